"""Finds the installed class or function that a logged call has failed on, and a check for it.

Such an error shows only while a program runs, and gpufix runs no program. But an import can look
at the signature, and so tell which releases would take the call.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.packages import runs_on_gpu
from gpufix.imports.calls import FRAMES_READ, MAKERS, Call, parse_call
from gpufix.imports.check import ImportCheck
from gpufix.imports.model import Import, Overlay
from gpufix.imports.owners import INSTALLED, Owners, name_module
from gpufix.imports.sources import (
    defines_class,
    list_imported_modules,
    list_made_classes,
    list_origins,
)
from gpufix.imports.tracebacks import Frame, Raised
from gpufix.system.textfiles import read_or_empty
from gpufix.system.wording import name_first

_SOURCE = re.compile(r"\.py$")
_COPY_OR_TEST = re.compile(r"\.(?:_?vendor(?:ed)?|_?extern(?:al)?s?|tests?|testing)(?:\.|$)")
_CLASS = re.compile(rb"^class (\w+)", re.MULTILINE)
_MOST_DEFINITIONS = 8
_MOST_CALLS = 5
_MOST_NAMED = 4
_NOT_FOUND = (
    "gpufix found no installed {} that fails as the log shows. The fault may be mended already, "
    "or be in your own code or in compiled code."
)


class _Definition(Struct, frozen=True):
    package: str
    module: str
    name: str
    """Such as "Client.__init__"."""

    def list_checks(self, call: Call) -> list[Import]:
        """One for its module and for each above it, the outermost first."""
        parts = self.module.split(".")
        modules = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        return [Import(one, self.name, need=call.lack, needed=call.name) for one in modules]

    def is_among(self, dotted_names: Collection[str]) -> bool:
        """Whether one of them is its name, in its module or in one above it."""
        symbol = self.name.partition(".")[0]
        modules = (one.partition(f".{symbol}")[0] for one in dotted_names)
        return any(f"{self.module}.".startswith(f"{module}.") for module in modules)


def find_call_checks(errors: list[Raised], check: ImportCheck) -> tuple[list[Import], list[str]]:
    """The checks that fail as `errors` did, and a sentence for each error that has none."""
    parsed = ((parse_call(one.headline, one.frames), one) for one in errors)
    calls = {call: raised for call, raised in parsed if call and not call.is_of_python}
    checks, unchecked = list[Import](), list[str]()
    for call, raised in list(calls.items())[-_MOST_CALLS:]:
        if isinstance(found := _find_check(call, raised, check), Import):
            checks.append(found)
        else:
            unchecked.append(found)
    return checks, unchecked


def _find_check(call: Call, raised: Raised, check: ImportCheck) -> Import | str:
    owners = check.find_owners(Overlay())
    frames = [replace(frame, file=owners.find_here(frame.file)) for frame in raised.frames]
    if call.function in MAKERS and call.is_guessed:
        call = replace(call, owners=_find_classes(frames))
        if not call.owners:
            return f"The log does not show whose {call.function} has failed."
    own = [frame for frame in frames if not owners.of_file(frame.file)]
    if call.owners and any(defines_class(frame, call.owners[0]) for frame in own):
        return f"{call} is defined outside the installed packages, so no release mends it."
    definitions = _list_likeliest(call, frames, owners)
    if len(definitions) > _MOST_DEFINITIONS:
        return _describe_doubt(call, definitions)
    failing = _find_failing(call, definitions, check)
    if len({(one.package, one.name) for one in failing}) > 1:
        return _describe_doubt(call, list(failing))
    return next(iter(failing.values()), _NOT_FOUND.format(call))


def _describe_doubt(call: Call, definitions: Sequence[_Definition]) -> str:
    names = name_first([f"{one.module}.{one.name}" for one in definitions], _MOST_NAMED)
    return f"The log does not show which {call} has failed: {names}."


def _find_classes(frames: Sequence[Frame]) -> tuple[str, ...]:
    """Those whose constructor may have refused the call. Before 3.10, Python names none."""
    for frame in reversed(frames[-FRAMES_READ:]):
        # A constructor that is running has accepted its own arguments.
        if (classes := list_made_classes(frame)) or frame.function in MAKERS:
            return tuple(classes)
    return ()


def _find_failing(
    call: Call, definitions: Sequence[_Definition], check: ImportCheck
) -> dict[_Definition, Import]:
    checks = {one: one.list_checks(call) for one in definitions}
    failures = check.run(wanted for own in checks.values() for wanted in own)
    refused = {failure.wanted for failure in failures if failure.is_refusal}
    failing = {}
    for definition, own in checks.items():
        if shown := [wanted for wanted in own if wanted in refused]:
            failing[definition] = replace(shown[0], also_in=tuple(w.module for w in shown[1:]))
    return failing


def _list_likeliest(call: Call, frames: Sequence[Frame], owners: Owners) -> list[_Definition]:
    """The definitions in the first group of packages that has any."""
    symbol, last = (*call.owners, call.function)[0], frames[-1:]
    named = [origin for frame in last for origin in list_origins(frame, symbol, call.name)]
    # The user's own file may be on another machine. Then only the line itself tells.
    named = named or [one for frame in last for one in _list_spelt(frame.code, symbol, owners)]
    imported = (module for frame in last for module in list_imported_modules(frame))
    near = {*map(owners.of_module, imported), *(owners.of_file(frame.file) for frame in frames)}
    for group in (set(map(owners.of_module, named)), near, set(owners.dists)):
        names = sorted(group & owners.dists.keys())
        found = [one for name in names for one in _list_definitions(call, name, owners)]
        if found := _narrow(list(dict.fromkeys(found)), named, last):
            # It is mostly a wrong type when a tensor lacks a name, and a trial takes gigabytes.
            return [one for one in found if call.function or not runs_on_gpu(one.package)]
    return []


def _list_spelt(code: str, symbol: str, owners: Owners) -> list[str]:
    """Such as yaml.load, if an installed package has the module."""
    spelt = (one for one in re.findall(r"[\w.]+", code) if symbol in one.split(".")[1:])
    return list(filter(owners.of_module, map(owners.expand_short_name, spelt)))


def _narrow(
    found: list[_Definition], named: Collection[str], last: Sequence[Frame]
) -> list[_Definition]:
    """Those that the failing file imports or defines, else the plain functions, else all."""
    inside = (INSTALLED.match(frame.file) for frame in last)
    modules = {name_module(path[1]) for path in inside if path}
    plain = [one for one in found if "." not in one.name]
    spelt = [one for one in plain or found if one.is_among(named)]
    own = [one for one in plain if one.module in modules]
    return sorted(spelt or own or plain or found, key=lambda one: len(one.module))


def _list_definitions(call: Call, package: str, owners: Owners) -> Iterator[_Definition]:
    root, files = owners.dists[package].find_module_files(_SOURCE)
    for file in files:
        module = name_module(str(file.relative_to(root)))
        if module and not _COPY_OR_TEST.search(module):
            find = _find_class_names if call.owners else _find_function_names
            for name in find(call, read_or_empty(file)):
                yield _Definition(package, module, name)


def _find_class_names(call: Call, source: bytes) -> Iterator[str]:
    """With the method, if the call has one. Code may use a second name, as in `Str = String`."""
    names = "|".join(call.owners)
    second_name = rf"|\n({names}) = [A-Z]\w+\s" if call.is_guessed else ""
    for found in re.finditer(rf"class ({names})\b{second_name}".encode(), source):
        yield ".".join(filter(None, (found[found.lastindex or 1].decode(), call.function)))


def _find_function_names(call: Call, source: bytes) -> Iterator[str]:
    """A method is named with its class."""
    for found in re.finditer(rf"def {call.function}\(".encode(), source):
        line = source.rfind(b"\n", 0, found.start()) + 1
        is_method = source[line : line + 1].isspace()
        classes = _CLASS.findall(source, 0, line) if is_method else []
        yield f"{classes[-1].decode()}.{call.function}" if classes else call.function
