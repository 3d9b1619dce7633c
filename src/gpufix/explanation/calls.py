"""The releases in which a refused call or a missing attribute works, by the measured interfaces."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.interfaces import Interface, Scope, load_interface, load_measured_packages
from gpufix.catalog.packages import packages, runs_on_gpu
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.imports.calls import MAKERS, Call
from gpufix.versions import admits

_DISTINCT = r"[A-Z]\w+[A-Z][a-z]\w+"


class InterfaceChange(Struct, frozen=True):
    package: str
    specifier: str
    """The measured releases in which the call works."""
    says: str
    is_guess: bool = False
    """Only a class of one word, such as Series, points to the package."""


def find_changes(
    call: Call, caller: str, shown: Sequence[str], versions: Mapping[str, str]
) -> list[InterfaceChange]:
    """`caller` is the package that makes the call, and `shown` are all that the traceback shows.

    There are several changes only if the text does not tell whose class or function it is.
    """
    measured = sorted(load_measured_packages(), key=lambda name: name not in packages())
    is_passed = call.lack == "keyword" and caller in measured

    def list_changes(names: Sequence[str]) -> list[InterfaceChange]:
        callees = (n for n in names if n in measured and not (is_passed and n == caller))
        found = (_find_in(load_interface(name), call, name == caller) for name in callees)
        return [change for change in found if change and _is_news(change, versions)]

    if changes := list_changes(shown):
        return changes[:1]
    others = list_changes(measured) if call.owners or "_" in call.function.strip("_") else []
    passed = _find_passed(load_interface(caller), call) if is_passed else None
    if passed and _is_news(passed, versions) and not (call.owners and others):
        return [passed]
    is_guess = bool(call.owners) and not (call.function or re.fullmatch(_DISTINCT, call.owners[0]))
    others = [change for change in others if change.package in versions] or others
    return [replace(change, is_guess=is_guess) for change in others]


def find_class_owner(name: str) -> str:
    """The one package that has such a class. A single word, such as Model, tells none."""
    if not re.fullmatch(_DISTINCT, name):
        return ""
    interfaces = [load_interface(package) for package in load_measured_packages()]
    owners = [one for one in interfaces if one.find_scope(name)]
    owners = owners or [one for one in interfaces if _list_relatives(one, name)]
    return owners[0].package if len(owners) == 1 else ""


def can_repair_check(call: Call) -> bool:
    """For an attribute, a repair moves no package that runs on the GPU (`imports/callees.py`)."""
    owners = [] if call.function else _list_class_owners(call.owners[0])
    return not (call.is_of_python or (owners and all(map(runs_on_gpu, owners))))


def _list_class_owners(name: str) -> list[str]:
    return [one for one in load_measured_packages() if load_interface(one).find_scope(name)]


def _is_news(change: InterfaceChange, versions: Mapping[str, str]) -> bool:
    installed = versions.get(change.package)
    return not (installed and admits(change.specifier, installed))


def _find_in(interface: Interface, call: Call, is_caller: bool) -> InterfaceChange | None:
    scopes = _list_scopes(interface, call)
    spans = [span for scope in scopes for span in _list_spans(scope, call)]
    if not spans:
        return None
    first, last = min(span[0] for span in spans), max(span[-1] for span in spans)
    start = min(scope.span[0] for scope in scopes if any(_list_spans(scope, call)))
    if call.lack == "required":
        says = f"{call}() has got the argument {call.name}"
        return _make_earlier(interface, first, says) if first > start else None
    if call.lack == "attribute" and is_caller and first > start:
        # The installed release has the name. The object is from an old file, or of a subclass.
        return _make_earlier(interface, first, f"{call} needs the attribute {call.name}")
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


def _make_earlier(interface: Interface, first: int, says: str) -> InterfaceChange:
    package, before = interface.package, interface.releases[first - 1]
    says = f"After {package} {before}, {says}. The code does not expect that."
    return InterfaceChange(package, f"<={before}", says)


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
