"""The releases in which a refused call or a missing attribute works, by the measured interfaces."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.interfaces import Interface, Scope, load_interface, load_measured_packages
from gpufix.catalog.packages import packages, runs_on_gpu
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.imports.calls import MAKERS, Call
from gpufix.versions import admits

_DISTINCT = r"[A-Z]\w+[A-Z][a-z]\w+"
_MOST_MAKERS = 2
_ScopeFinder = Callable[[Interface, Call], list[Scope]]


class InterfaceChange(Struct, frozen=True):
    package: str
    specifier: str
    """The measured releases in which the call works."""
    says: str
    is_guess: bool = False
    """Only a common name, such as Series or load(), points to the package."""


def find_changes(
    call: Call, caller: str, shown: Sequence[str], named: Sequence[str], versions: Mapping[str, str]
) -> list[InterfaceChange]:
    """`caller` makes the call. The traceback has the `shown` packages, and the text the `named`.

    There are several changes only if the text does not tell whose class or function it is.
    """
    measured = sorted(load_measured_packages(), key=lambda name: name not in packages())
    measured = [name for name in measured if name in shown] if call.module else measured
    is_passed = call.lack == "keyword" and caller in measured

    def list_changes(names: Sequence[str], find: _ScopeFinder) -> list[InterfaceChange]:
        callees = (n for n in names if n in measured and not (is_passed and n == caller))
        found = (
            _find_in(one, find(one, call), call, caller, versions.get(one.package, ""))
            for one in map(load_interface, callees)
        )
        return [change for change in found if change and _is_news(change, versions)]

    if changes := list_changes(shown, _list_scopes):
        return changes[:1]
    is_telling = call.owners or "_" in call.function.strip("_")
    others = list_changes(measured, _list_scopes) if is_telling else []
    passed = _find_passed(load_interface(caller), call) if is_passed else None
    if passed and _is_news(passed, versions) and not (call.owners and others):
        return [passed]
    is_guess = bool(call.owners) and not (call.function or re.fullmatch(_DISTINCT, call.owners[0]))
    if not is_telling:
        # Nearly every text names its framework, so that tells nothing of a name such as load().
        hinted = [name for name in named if not runs_on_gpu(name)]
        hinted = [name for name in hinted if name in versions or call.function not in MAKERS]
        others = list_changes(hinted, _list_plain_scopes)
    others = [one for one in others if one.package in (*versions, *named)] or others
    return [replace(change, is_guess=is_guess or not is_telling) for change in others]


def find_class_owner(name: str) -> str:
    """The one package that has such a class. A single word, such as Model, tells none."""
    if not re.fullmatch(_DISTINCT, name):
        return ""
    owners = _list_class_owners(name) or [
        one for one in load_measured_packages() if _list_relatives(load_interface(one), name)
    ]
    return owners[0] if len(owners) == 1 else ""


def find_named_owner(call: Call, named: Sequence[str]) -> str:
    """The one of the `named` packages that has the class of `call`."""
    owners = set(_list_class_owners(call.owners[0]) if call.owners else ()).intersection(named)
    return owners.pop() if len(owners) == 1 and not call.module else ""


def can_repair_check(call: Call, named: Sequence[str]) -> bool:
    """For an attribute, a repair moves no package that runs on the GPU (`imports/callees.py`)."""
    owners = [] if call.function else _list_class_owners(call.owners[0])
    owners = [name for name in owners if name in named] or owners
    return not (call.is_of_python or (owners and all(map(runs_on_gpu, owners))))


def _list_class_owners(name: str) -> list[str]:
    return [one for one in load_measured_packages() if load_interface(one).find_scope(name)]


def _is_news(change: InterfaceChange, versions: Mapping[str, str]) -> bool:
    installed = versions.get(change.package)
    return not (installed and admits(change.specifier, installed))


def _find_in(
    interface: Interface, scopes: Sequence[Scope], call: Call, caller: str, installed: str
) -> InterfaceChange | None:
    spans = [span for scope in scopes for span in _list_spans(scope, call)]
    if not spans:
        return None
    first, last = min(span[0] for span in spans), max(span[-1] for span in spans)
    start = min(scope.span[0] for scope in scopes if any(_list_spans(scope, call)))
    if call.lack == "required":
        says = f"{call}() requires the argument {call.name}"
        return _make_earlier(interface, first, says) if first > start else None
    if call.lack == "attribute" and first > start:
        # Only its own package reads a private name, so the installed release has it.
        is_private = re.match(r"_[a-z]", call.name) and caller in ("", interface.package)
        is_current = last == len(interface.releases) - 1
        has_it = admits(f">{interface.releases[first - 1]}", installed) if installed else is_current
        if caller == interface.package or (is_private and has_it):
            says = f"{call} needs the attribute {call.name}"
            return _make_earlier(interface, first, says, "An old saved object or subclass lacks it")
    low = f">={interface.releases[first]}" if first > start else ""
    high = f"<={interface.releases[last]}" if last < len(interface.releases) - 1 else ""
    needs = {
        "attribute": f"{call}.{call.name}",
        "keyword": f"the argument {call.name} of {call}()",
        "count": f"{call.name} positional arguments of {call}()",
    }[call.lack]
    specifier = ",".join(filter(None, (low, high)))
    if first == last and low and high:
        specifier = f"=={interface.releases[first]}"
    says = f"The code uses {needs}, which {interface.package}{specifier} has."
    return InterfaceChange(interface.package, specifier, says) if specifier else None


def _find_passed(interface: Interface, call: Call) -> InterfaceChange | None:
    """A package calls a method that other code has replaced, with an argument that is newer."""
    scopes = interface.list_functions(call.function) if call.function not in MAKERS else []
    first = min((span[0] for scope in scopes for span in _list_spans(scope, call)), default=0)
    says = f"{call.function}() is called with the argument {call.name}"
    return _make_earlier(interface, first, says) if first else None


def _make_earlier(
    interface: Interface, first: int, says: str, trouble: str = "The code does not expect that"
) -> InterfaceChange:
    package, before = interface.package, interface.releases[first - 1]
    return InterfaceChange(package, f"<={before}", f"After {package} {before}, {says}. {trouble}.")


def _list_scopes(interface: Interface, call: Call) -> list[Scope]:
    if not call.owners:
        is_plain = "_" not in call.function.strip("_") + call.name
        return [] if is_plain else interface.list_functions(call.function)
    for owner in call.owners:
        lineage = interface.list_lineage(owner) or _list_relatives(interface, owner)
        if lineage and call.function:
            methods = (interface.find_scope(f"{one.name}.{call.function}()") for one in lineage)
            return list(filter(None, methods))
        if lineage:
            return lineage
    return []


def _list_plain_scopes(interface: Interface, call: Call) -> list[Scope]:
    """The function of a common name, or the few classes that are made with a rare keyword."""
    if call.function not in MAKERS:
        return list(filter(None, [interface.find_scope(f"{call.function}()")]))
    makers = [one for one in interface.list_functions(call.function) if call.name in one.changes]
    return makers if call.lack == "keyword" and len(makers) <= _MOST_MAKERS else []


def _list_relatives(interface: Interface, owner: str) -> list[Scope]:
    """A class that is named like the package's own is most likely derived from the same bases."""
    kinds = load_explain_tables().classes.get(interface.package, {})
    bases = (base for pattern, base in kinds.items() if re.fullmatch(pattern, owner))
    return [scope for base in bases for scope in interface.list_lineage(base)]


def _list_spans(scope: Scope, call: Call) -> Iterator[range]:
    for name, span in scope.changes.items():
        is_enough = call.lack == "count" and name[0] == "#" and int(name[1:]) >= int(call.name)
        if is_enough or name == call.name:
            yield span
