"""Finds in a text the failed import, or the call, that shows two packages to be out of step."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.import_errors import match_import_error
from gpufix.catalog.packages import packages
from gpufix.catalog.providers import is_standard, load_providers
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.explanation.calls import find_class_owner
from gpufix.explanation.demands import Demand, list_demands
from gpufix.explanation.package_names import (
    LogNames,
    find_known_package,
    find_prefix,
    find_pythons,
    list_named_packages,
    name_known_package,
)
from gpufix.explanation.passages import select_cued_lines
from gpufix.imports.blame import PackageNames, blame
from gpufix.imports.calls import Call, parse_call
from gpufix.imports.layouts import list_loose_lines, restore_layout
from gpufix.imports.model import Import, ImportFailure
from gpufix.imports.statements import parse_imports
from gpufix.imports.tracebacks import Frame, Raised, parse_traceback, split_tracebacks

_KEPT = 3000
_MOST_TRACEBACKS = 20
_DEEPEST = 80
"""The lines of a traceback that are kept before its error."""
_CUES = (
    "error", "exception", "requir", "import", "module", "numpy", "descriptors", "argument",
    "has no", "incompatible",
)  # fmt: skip
_BARE = r"(?i)import name|no module named|size changed|created directly|removed in|jaxlib.*version"
_UNNAMED = r"has no attribute|\(\) (?:got an unexpected|missing \d|takes )"
_DEMANDING = r"[Tt]his version of [\w -]{1,40} requires"
_RUNNING = r"(?:sys\.exit\(|\w*(?:main|cli|app|run)\w*[.(])"
"""The last line of a module that is run as a program."""
_BUILDING = r"pip-(?:build-env|install|req-build)-|builds-v0|subprocess-exited-with-error"
_MESSAGE_LINES = 4
_VAGUE = ("inner", "own", "other")
_RELAYS = r"torch.nn.modules.module\.py|_contextlib\.py|grad_mode\.py|hooks\.py|deprecation\.py"
"""Files that only pass a call on."""
_RETIRED = r"no longer (?:supported|available)|(?:has been|was|is deprecated and) removed"
_CALL = (
    r"TypeError: .{0,200}(?:unexpected keyword argument|positional argument|multiple values for"
    r"|incompatible (?:function|constructor) arguments"
    r"|(?:takes|expected|missing) .{0,30}arguments?\b)"
)
_SLIP = r"(?:Attribute|Type|Key|Name|UnboundLocal)Error|ValueError: .{0,80}values to unpack"
"""No package raises these on purpose at another, as it does to refuse a user's input."""
_REFUSED = r"""Error: (?:type object )?['"]?(?:\w+\.)*?(\w+)(?:' object has|' has|(?:\.\w+)?\(\))"""

ClashKind = Literal[
    "name", "module", "python", "binary", "version", "demand", "call", "retired",
    "symbol", "library", "inner", "own", "other"
]  # fmt: skip
"""
name, module  a package lacks a name; no package has a module
python        the standard library lacks a name or a module
binary        compiled or generated code was made for another release of the supplier
version       a package refuses the version of another
demand        the text itself states the versions that are needed
call          one package calls another in a way that it does not accept
retired       a package says that it no longer has what the code asks for
symbol        a binary does not load beside its framework or its libraries
library       a shared library is absent
inner         a package's own code slips, or fails an assertion, while the program runs
own           a call fails, and the text shows no package on either side
other         any other error inside a package
"""


class Clash(Struct, frozen=True, kw_only=True):
    kind: ClashKind
    failure: ImportFailure
    message: str
    """Those of all the exceptions in its chain."""
    on_import: bool
    """An import shows it again, so that a repair can search for the cure."""
    is_last: bool = True
    """No other exception follows. If one does, the program may have caught this one."""
    demand: Demand | None = None
    call: Call | None = None
    caller: str = ""
    """The package that makes the call."""
    named: tuple[str, ...] = ()
    """For a `call`, the known packages that the text names near it."""
    in_build: bool = False
    """It stopped an installer that was building a package."""
    prefix: str = ""
    """The environment that its frames are in, if they show it."""

    def find_hidden_failure(self, versions: Mapping[str, str]) -> str:
        """The package that the message calls absent, though `versions` have it."""
        demand = self.demand
        if not demand or demand.specifier or demand.upgrades or demand.extra:
            return ""
        is_unexplained = self.failure.kind == "other" and self.message.startswith("ImportError")
        return demand.name if is_unexplained and demand.name in versions else ""


class ClashReader:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_KEPT)

    def read(self, lines: Sequence[str]) -> None:
        self._lines += select_cued_lines(lines, _CUES, neighbours=_DEEPEST)

    def find_clash(self, names: PackageNames | None) -> Clash | None:
        """The last one that is understood. Without `names`, the text's paths tell the packages."""
        text = "\n".join(restore_layout(self._lines))
        prefix = find_prefix(text)
        if names is None:
            # The text is from any machine, so none of its paths is to be opened on this one.
            names, text = LogNames(text), text.replace('  File "', '  File "elsewhere:')
        tracebacks = [t for t in split_tracebacks(text) if parse_traceback(t)[0].message]
        clashes = [_read_traceback(t, names) for t in tracebacks[-_MOST_TRACEBACKS:]]
        found = [replace(c, is_last=c is clashes[-1]) for c in reversed(clashes) if c]
        if not any(clash.kind not in _VAGUE for clash in found):
            loose = self._read_loose_lines(names, has_traceback=bool(tracebacks))
            found += (replace(clash, is_last=not clashes) for clash in loose)
        clash = min(found, key=lambda clash: clash.kind in _VAGUE, default=None)
        stated = load_explain_tables().installer_demands
        demands = list(list_demands(self._lines, stated, lambda n: name_known_package(n) or n))
        if not clash:
            return _make_demand_clash(demands[0]) if demands else None
        about = (d for d in demands if d.name == clash.failure.supplier)
        clash = replace(clash, demand=clash.demand or next(about, None), prefix=prefix)
        if clash.call:
            clash = replace(clash, named=list_named_packages(text))
        if re.search(_BUILDING, clash.failure.traceback):
            return replace(clash, in_build=True, on_import=False)
        return clash

    def _read_loose_lines(self, names: PackageNames, *, has_traceback: bool) -> Iterator[Clash]:
        """The messages that have lost the name of their exception."""
        bare = (line for line in self._lines if re.search(f"{_BARE}|{_UNNAMED}|{_DEMANDING}", line))
        for line in islice(list_loose_lines(bare), _MOST_TRACEBACKS):
            if match_import_error(message := _respell(line)) or re.search(_DEMANDING, line):
                kind = "ImportError"
            elif not has_traceback and re.search(_UNNAMED, line):
                kind = "AttributeError" if "attribute" in line else "TypeError"
            else:
                continue
            if clash := _read_traceback(f"{kind}: {message}", names, line):
                yield clash


def _respell(line: str) -> str:
    """People who retype a message often change its letter case."""
    for words in ("No module named", "cannot import name"):
        line = re.sub(words, words, line, flags=re.IGNORECASE)
    return line


def _read_traceback(text: str, names: PackageNames, line: str = "") -> Clash | None:
    """`line` is the message as the text has it, where it has no traceback."""
    chain, failure = parse_traceback(text), blame(Import(""), text, names)
    message = "\n".join(raised.message for raised in chain)
    if "No module named" in failure.headline and "." not in failure.missing:
        asker = "".join(failure.packages[:1])
        failure = replace(failure, kind="missing-module", supplier="", asker=asker)
    if not failure.supplier and (callee := _find_callee(chain[0], names)):
        asker = next((name for name in failure.packages if name != callee), "")
        failure = replace(failure, kind="other", supplier=callee, asker=asker)
    raised = chain[0]
    if not failure.packages and (lazy := re.search(r"Failed to import ([\w.]+)", message)):
        owner = names.of_module(lazy[1])
        if owner and owner != failure.supplier:
            failure = replace(failure, asker=owner, packages=(owner,))
    is_inside = bool(raised.frames and names.of_file(raised.frames[-1].file))
    demand = _find_demand(chain, failure, is_trusted=is_inside)
    callers = (frame for frame in reversed(raised.frames) if not re.search(_RELAYS, frame.file))
    is_importing = _is_importing(raised, names)
    kind = "demand" if demand else _classify(failure, raised, names)
    call = parse_call(raised.headline, raised.frames)
    if kind == "inner" and is_importing:
        kind = "other"
    if kind is None and failure.is_about_packages:
        kind = "other" if is_importing else "own" if call else None
    if kind is None:
        return None
    return Clash(
        kind=kind,
        failure=replace(failure, headline=line or failure.headline),
        message=message,
        on_import=is_importing
        or failure.kind == "missing-name"
        or (failure.kind == "version" and not raised.frames)
        or kind not in ("call", "retired", "demand", "version", *_VAGUE),
        demand=demand,
        call=call,
        caller=names.of_file(next(callers, Frame("")).file),
    )


def _find_demand(
    chain: Sequence[Raised], failure: ImportFailure, *, is_trusted: bool
) -> Demand | None:
    """An unknown name counts only where an installed package itself gives it to pip."""
    said = [" ".join(raised.message.splitlines()[:_MESSAGE_LINES]) for raised in chain]

    def name_package(word: str) -> str:
        told = rf"pip3? install (?:-U |--upgrade )?['\"]?{word.replace('-', '[-_]')}(?![\w+:./-])"
        is_told = is_trusted and re.search(told, " ".join(said), re.IGNORECASE)
        return name_known_package(word) or (word if is_told or word in failure.packages else "")

    demands = list_demands(said, load_explain_tables().demands, name_package)
    is_vague = failure.kind in ("other", "missing-module", "version")
    return next((d for d in demands if d.specifier or is_vague), None)


def _is_importing(raised: Raised, names: PackageNames) -> bool:
    """Whether the error stopped the import of an installed package."""
    if not raised.frames:
        return bool(re.match(r"\w+: (?:Failed to|Could not) import ", raised.headline))
    for before, frame in pairwise([Frame(""), *raised.frames]):
        is_program = "runpy" in before.file or re.match(_RUNNING, frame.code)
        if frame.function == "<module>" and names.of_file(frame.file) and not is_program:
            return True
        if any(names.of_module(str(wanted)) for wanted in parse_imports(frame.code)):
            return True
    return False


def _find_callee(raised: Raised, names: PackageNames) -> str:
    """The package whose class or function lacks a name or refuses its arguments."""
    is_refusal = re.match(_CALL, raised.headline) or raised.headline.startswith("AttributeError")
    if not (is_refusal and (symbol := re.search(_REFUSED, raised.headline))):
        return ""
    if (told := parse_call(raised.headline, ())) and told.module:
        return names.of_module(told.module)
    last = raised.frames[-1] if raised.frames else Frame("")
    call = re.search(rf"(?<![\w.])(\w+)\.(?:\w+\.)*{symbol[1]}\(", last.code)
    module = load_providers().short_names.get(call[1], call[1]) if call else ""
    callee = names.of_module(module) or find_class_owner(symbol[1])
    return "" if callee == names.of_file(last.file) else callee


def _classify(failure: ImportFailure, raised: Raised, names: PackageNames) -> ClashKind | None:
    in_python = is_standard(failure.missing)
    match failure.kind:
        case "missing-module" if find_known_package(failure.missing):
            return "module"
        case "missing-name" | "missing-module" if in_python and not failure.supplier:
            is_sure = failure.asker or find_pythons(failure.missing)
            return "python" if is_sure or "import" in failure.headline else None
        case "missing-name":
            # With no frame and no path, nothing shows that the module is the user's own.
            is_open = failure.missing and not raised.frames and "(" not in failure.headline
            return "name" if failure.supplier or failure.asker or is_open else None
        case "missing-module":
            return "module"
        case "binary":
            is_framework = failure.supplier in packages()
            return "binary" if failure.supplier and not is_framework else "symbol"
        case "version" if failure.supplier:
            return "version"
        case "system-library":
            return "library"
        case "gpu" | "display":
            return None
    if raised.frames and re.search(_RETIRED, raised.headline) and failure.packages:
        return "retired"
    if not (failure.supplier or (raised.frames and names.of_file(raised.frames[-1].file))):
        return None
    between_two = len(failure.packages) > 1 and re.match(_SLIP, failure.headline)
    if failure.supplier or between_two or re.match(_CALL, failure.headline):
        return "call"
    return "inner" if re.match(f"{_SLIP}|AssertionError", failure.headline) else "other"


def _make_demand_clash(demand: Demand) -> Clash:
    failure = ImportFailure(
        wanted=Import(""),
        kind="version",
        headline=demand.line,
        asker=demand.asker,
        supplier=demand.name,
    )
    return Clash(
        kind="demand", failure=failure, message="", on_import=False, is_last=False, demand=demand
    )
