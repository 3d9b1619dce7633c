"""Reads the failing line, and the imports of its file, for the module that a message leaves out."""

import ast
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path

from gpufix.imports.statements import parse_imports
from gpufix.imports.tracebacks import Frame
from gpufix.system.textfiles import read_or_empty

_DOTTED = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
_CALLED = re.compile(rf"({_DOTTED.pattern})\(")
_LARGEST_FILE = 2**21
_CLASS_CALL = re.compile(r"\b(_?[A-Z]\w+)(?:\.__init__)?\(")


def find_imported_module(frame: Frame) -> str:
    """The `a.b` of `from a.b import c`, which Python 3.6 does not name when `c` is absent."""
    return next((wanted.module for wanted in parse_imports(frame.code)), "")


def list_origins(frame: Frame, symbol: str, name: str) -> list[str]:
    """Where the class or function `symbol` may come from, as dotted names, the likeliest first.

    `name` is the attribute that it lacks, if any.
    """
    text = _read_source(frame.file)
    near = [one for one in _DOTTED.findall(frame.code) if {symbol, name} & set(one.split(".")[1:])]
    elsewhere = [one for one in _DOTTED.findall(text) if one.endswith(f".{symbol}")]
    # Before Python 3.10, the message on a constructor does not name its class.
    called = _CALLED.findall(frame.code)[:1] if symbol in ("__init__", "__new__") else []
    likely = (*called, *near) if called else (*near, symbol, *elsewhere)
    bound, split = _map_imported_names(text), (dotted.partition(".") for dotted in likely)
    return [bound[root] + dot + rest for root, dot, rest in split if root in bound]


def list_imported_modules(frame: Frame) -> list[str]:
    return list(_map_imported_names(_read_source(frame.file)).values())


def defines_class(frame: Frame, name: str) -> bool:
    """Whether the file of `frame` has a class of this name at its top level."""
    return bool(re.search(rf"(?m)^class {name}\b", _read_source(frame.file)))


def list_made_classes(frame: Frame) -> list[str]:
    """The classes whose constructors the failing statement calls. For `super()`, the bases.

    A log shows one line of a statement. The file shows the rest, if it is the same here.
    """
    text = _read_source(frame.file)
    line = "".join(text.split("\n")[frame.line - 1 : frame.line])
    if not (frame.code and line.strip() == frame.code):
        return _CLASS_CALL.findall(frame.code)
    nodes = (n for n in ast.walk(parse_source(text)) if isinstance(n, ast.Call | ast.ClassDef))
    around = [node for node in nodes if node.lineno <= frame.line <= (node.end_lineno or 0)]
    called = [ast.unparse(node.func) for node in around if isinstance(node, ast.Call)]
    classes = [node for node in around if isinstance(node, ast.ClassDef)]
    if classes and "super" in called:
        called = [ast.unparse(base).partition("[")[0] for base in classes[-1].bases]
    return _CLASS_CALL.findall(" ".join(f"{name}(" for name in called))


def parse_source(text: str) -> ast.Module:
    """An empty module if this Python cannot read `text`."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old code has escapes that Python now warns of.
        return ast.parse(text.removeprefix("\ufeff"))
    return ast.Module([], [])


def _read_source(file: str) -> str:
    """Empty if the file is not on this machine."""
    is_source = file.endswith(".py") and Path(file).is_absolute() and os.path.isfile(file)  # noqa: PTH113
    return read_or_empty(Path(file), _LARGEST_FILE).decode(errors="replace") if is_source else ""


def _map_imported_names(text: str) -> dict[str, str]:
    bound: dict[str, str] = {}
    for node in ast.walk(parse_source(text)):
        if isinstance(node, ast.ImportFrom) and not node.level:
            bound |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
    return bound
