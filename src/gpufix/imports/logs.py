"""Finds in a user's log the imports that show its fault again. The log's code is never run."""

import re
from collections.abc import Callable, Iterator

from gpufix.catalog.import_errors import match_import_error
from gpufix.catalog.providers import find_listed_module
from gpufix.environment.inventory import Inventory
from gpufix.imports.layouts import list_loose_lines, restore_layout
from gpufix.imports.model import Import
from gpufix.imports.owners import INSTALLED, Owners, name_module
from gpufix.imports.statements import parse_imports
from gpufix.imports.tracebacks import Frame, Raised, parse_traceback, split_tracebacks

_STANDARD = re.compile(r"<frozen |[/\\]lib[/\\](?:python[\d.]+[/\\])?importlib[/\\]", re.IGNORECASE)
_LAZY_FAILURE = re.compile(r"(?:Failed to|Could not) import ([\w.]+) (?:because|python package)")
_LOOSE = re.compile(r"No module named|cannot import name|has no attribute")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TYPESET = str.maketrans("\xa0\u2018\u2019\u201c\u201d", " ''\"\"")
_BOLD_MAKER = re.compile(r"\*\*(init|new)\*\*")
_CAUGHT = re.compile(r"^\s*(?:Error|Exception): ")
_MOST_IMPORTS = 100


def read_log_imports(text: str, inventory: Inventory) -> list[Import]:
    """The log may come from another machine. Modules of the user's project are left out."""
    owners = Owners(inventory.dists.values())

    def is_known(wanted: Import) -> bool:
        return bool(owners.of_module(str(wanted)) or find_listed_module(str(wanted)))

    found = dict.fromkeys(one for c in _parse_log(text) for one in _list_imports(c, is_known))
    if not found:  # A program that catches the error often prints only its message.
        loose = (line for line in _list_messages(text) if _LOOSE.search(line))
        named = (one for line in dict.fromkeys(loose) for one in _find_named(Raised(line, ())))
        found = dict.fromkeys(filter(is_known, named))
    return list(found)[:_MOST_IMPORTS]


def read_log_errors(text: str) -> list[Raised]:
    """The exception that tells the cause of each traceback, or else each line as a message."""
    raised = [chain[0] for chain in _parse_log(text) if chain[0].message]
    return raised or [Raised(line, ()) for line in _list_messages(text)]


def _clean(text: str) -> str:
    """Take back what a terminal or a forum does: colours, curly quotes, and __init__ in bold."""
    return _BOLD_MAKER.sub(r"__\1__", _COLOUR.sub("", text).translate(_TYPESET))


def _list_messages(text: str) -> Iterator[str]:
    """A program that catches an error may print only "Error: " and its message."""
    return list_loose_lines(_CAUGHT.sub("", line) for line in _clean(text).splitlines())


def _parse_log(text: str) -> Iterator[list[Raised]]:
    for piece in dict.fromkeys(split_tracebacks(_clean(text))):
        restored = "\n".join(restore_layout(piece.splitlines()))
        yield from map(parse_traceback, split_tracebacks(restored))


def _list_imports(chain: list[Raised], is_known: Callable[[Import], bool]) -> list[Import]:
    """What the user's code imported. Only if that is unknown, what the error itself names.

    An import that a package makes is no aim in itself: a later release may do without it.
    """
    for find in (_find_statements, _find_modules, _find_named):
        for raised in chain:
            if found := list(filter(is_known, find(raised))):
                return found
    return []


def _find_statements(raised: Raised) -> list[Import]:
    own = [f for f in raised.frames if not (INSTALLED.match(f.file) or _STANDARD.search(f.file))]
    code = own[-1].code if own else ""
    is_cut = code.endswith("\\") or code.count("(") > code.count(")")  # The rest is not in the log.
    return [] if is_cut else parse_imports(code)


def _find_modules(raised: Raised) -> Iterator[Import]:
    """The outermost module that was being imported, as by a call or by a lazy name."""
    yield from map(Import, _LAZY_FAILURE.findall(raised.message)[:1])
    yield from [Import(m) for m in map(_name_running_module, raised.frames) if m][:1]


def _name_running_module(frame: Frame) -> str:
    installed = INSTALLED.match(frame.file) if frame.function == "<module>" else None
    module = name_module(installed[1]) if installed else ""
    return "" if module.endswith("__main__") else module


def _find_named(raised: Raised) -> list[Import]:
    if not (found := match_import_error(raised.message)):
        return []
    error, parts = found
    module = parts.get("module") or error.supplier
    is_missing = module and error.kind.startswith("missing")
    return [Import(module, parts.get("name", ""))] if is_missing else []
