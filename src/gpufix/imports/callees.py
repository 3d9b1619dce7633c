"""Finds the installed class or function that a logged call has failed on, and a check for it.

Such an error shows only while a program runs, and gpufix runs no program. But an import can look
at the signature, and so tell which releases would take the call.
"""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.imports.calls import Call, parse_call
from gpufix.imports.check import ImportCheck
from gpufix.imports.model import Import, Overlay
from gpufix.imports.owners import Owners, name_module
from gpufix.imports.sources import list_imported_modules, list_origins
from gpufix.imports.tracebacks import Frame, Raised
from gpufix.system.textfiles import read_or_empty
from gpufix.system.wording import name_first

_SOURCE = re.compile(r"\.py$")
_COPY_OR_TEST = re.compile(r"\.(?:_?vendor(?:ed)?|_?extern(?:al)?s?|tests?|testing)(?:\.|$)")
_CLASS = re.compile(rb"^class (\w+)", re.MULTILINE)
_MOST_DEFINITIONS = 8
_MOST_CALLS = 5
_MOST_NAMED = 4


class _Definition(Struct, frozen=True):
    package: str
    module: str
    name: str
    """Such as "Client.__init__"."""

    def list_checks(self, call: Call) -> list[Import]:
        """The outermost module first: a private one is often gone in another release."""
        parts = self.module.split(".")
        modules = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        return [Import(one, self.name, need=call.lack, needed=call.name) for one in modules]


def find_call_checks(errors: list[Raised], check: ImportCheck) -> tuple[list[Import], list[str]]:
    """The checks that fail as `errors` did, and a sentence for each error of unclear origin."""
    calls = {call: one for one in errors if (call := parse_call(one.headline, one.frames))}
    found, unclear = list[Import](), list[str]()
    for call, raised in [pair for pair in calls.items() if not pair[0].is_of_python][-_MOST_CALLS:]:
        definitions = _list_likeliest(call, raised.frames, check.find_owners(Overlay()))
        if len(definitions) <= _MOST_DEFINITIONS:
            failing = _find_failing(call, definitions, check)
            definitions = list(failing)
        if len({(one.package, one.name) for one in definitions}) > 1:
            names = name_first([f"{one.module}.{one.name}" for one in definitions], _MOST_NAMED)
            unclear.append(f"The log does not show which {call} has failed: {names}.")
        elif definitions:
            found.append(failing[definitions[0]])
    return found, unclear


def _find_failing(
    call: Call, definitions: list[_Definition], check: ImportCheck
) -> dict[_Definition, Import]:
    checks = {one: one.list_checks(call) for one in definitions}
    failures = check.run(wanted for own in checks.values() for wanted in own)
    refused = {failure.wanted for failure in failures if failure.is_refusal}
    shown = {one: [wanted for wanted in own if wanted in refused] for one, own in checks.items()}
    return {one: own[0] for one, own in shown.items() if own}


def _list_likeliest(call: Call, frames: tuple[Frame, ...], owners: Owners) -> list[_Definition]:
    """The definitions in the first group of packages that has any."""
    frames = tuple(replace(frame, file=owners.find_here(frame.file)) for frame in frames)
    symbol, last = (*call.owners, call.function)[0], frames[-1:]
    named = (origin for frame in last for origin in list_origins(frame, symbol, call.name))
    imported = (module for frame in last for module in list_imported_modules(frame))
    near = {*map(owners.of_module, imported), *(owners.of_file(frame.file) for frame in frames)}
    for group in (set(map(owners.of_module, named)), near, set(owners.dists)):
        names = sorted(group & owners.dists.keys())
        found = [one for name in names for one in _list_definitions(call, name, owners)]
        if found := [one for one in found if "." not in one.name] or found:
            found.sort(key=lambda one: len(one.module))
            # It is mostly a wrong type when a tensor lacks a name, and a trial takes gigabytes.
            return [one for one in found if call.function or one.package not in packages()]
    return []


def _list_definitions(call: Call, package: str, owners: Owners) -> Iterator[_Definition]:
    start = rf"class ({'|'.join(call.owners)})\b" if call.owners else rf"def ({call.function})\("
    pattern = re.compile(start.encode())
    root, files = owners.dists[package].find_module_files(_SOURCE)
    for file in files:
        module = name_module(str(file.relative_to(root)))
        source = read_or_empty(file) if module and not _COPY_OR_TEST.search(module) else b""
        for found in pattern.finditer(source):
            is_method = not call.owners and source[found.start() - 1 : found.start()] == b" "
            holder = _CLASS.findall(source, 0, found.start())[-1:] if is_method else []
            parts = [part.decode() for part in (*holder, found[1])]
            parts += [call.function] if call.owners and call.function else []
            yield _Definition(package, module, ".".join(parts))
