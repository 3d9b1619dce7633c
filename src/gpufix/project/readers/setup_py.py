"""Reads the dependencies that a setup.py spells out. The script is never run."""

import ast
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gpufix.errors import InputError, UnlistedDependencies
from gpufix.lockfiles.pip_lines import split_logical_lines
from gpufix.project.model import Origin
from gpufix.project.readers.declarations import Declarations, Line, make_fault, read_declared
from gpufix.project.statements import LineEdit, ReaderContext, Statement, parse_python_limit
from gpufix.versions import normalise_name

_LIMIT = 2**20
_REMEDY = "Give --for the file that lists them, or name the packages. gpufix never runs a setup.py."
_STEP_LIMIT = 200_000
# Calls that leave what they are given, or are called on, as it is.
_READING = {"setup", "print", "len", "list", "sum", "join", "copy", "keys", "values", "items"}
_TABLES = ("dict", "setup")  # Calls whose keywords are read as a table.


class Text(Struct, frozen=True):
    value: str
    line: int


class ComputedValue(Exception):
    """Only running the script would tell this value."""

    def __init__(self, node: ast.expr) -> None:
        self.line = node.lineno


class PythonScript:
    """Works out the plain values in a script without running it.

    A name has a known value if the script's top level sets it once and nothing can change it.
    """

    def __init__(self, tree: ast.Module) -> None:
        nodes = list(ast.walk(tree))
        self._calls = [node for node in nodes if isinstance(node, ast.Call)]
        assigned = dict(_list_assignments(tree.body))
        changes = Counter(name for node in nodes for name in _list_changed_names(node))
        # After `b = a`, what changes b changes a too.
        for name, value in reversed(assigned.items()):
            if changes[name] > 1 and isinstance(value, ast.Name):
                changes[value.id] += 1
        self._values = {name: value for name, value in assigned.items() if changes[name] == 1}
        self._steps = 0

    def list_calls(self, function: str) -> list[ast.Call]:
        return [call for call in self._calls if _get_called_name(call) == function]

    def read_texts(self, node: ast.expr) -> list[Text]:
        """A string, or the strings of a list."""
        match self._resolve(node):
            case ast.Constant(value=str(value), lineno=line):
                return [Text(value, line)]
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return [text for item in items for text in self.read_texts(item)]
            case ast.Starred(value=inner):
                return self.read_texts(inner)
            case ast.BinOp(left=left, op=ast.Add(), right=right) if self._is_list(left):
                return self.read_texts(left) + self.read_texts(right)
        raise ComputedValue(node)

    def read_table(self, node: ast.expr) -> dict[str, ast.expr]:
        """A dictionary, or a call's keywords, with the values still to be worked out."""
        pairs: list[tuple[str | None, ast.expr]]
        match self._resolve(node):
            case ast.Dict(keys=keys, values=values):
                names = (None if key is None else self._read_key(key) for key in keys)
                pairs = list(zip(names, values, strict=True))
            case ast.Call(args=[], keywords=keywords) as call if _get_called_name(call) in _TABLES:
                pairs = [(keyword.arg, keyword.value) for keyword in keywords]
            case _:
                raise ComputedValue(node)
        table: dict[str, ast.expr] = {}
        for name, value in pairs:
            table |= self.read_table(value) if name is None else {name: value}
        return table

    def _read_key(self, node: ast.expr) -> str:
        return "".join(text.value for text in self.read_texts(node))

    def _is_list(self, node: ast.expr) -> bool:
        plain = self._resolve(node)
        if isinstance(plain, ast.BinOp):
            return self._is_list(plain.left)
        return isinstance(plain, ast.List | ast.Tuple)

    def _resolve(self, node: ast.expr) -> ast.expr:
        """The value of a name. Steps are counted: `b = a + a`, `c = b + b` doubles each time."""
        self._steps += 1
        if self._steps > _STEP_LIMIT:
            raise ComputedValue(node)
        if isinstance(node, ast.Name) and node.id in self._values:
            return self._resolve(self._values[node.id])
        return node


def _list_assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    for statement in body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                yield name, value
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                yield name, value
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
                yield from _list_assignments(statement.body)


def _list_changed_names(node: ast.AST) -> Iterator[str]:
    """The names that `node` binds, or whose value it may change in place."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            yield name
        case ast.alias(name=name, asname=alias):
            yield alias or name
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            yield from _find_root_name(node)
        case ast.Call() if _get_called_name(node) not in _READING:
            given = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
            # `dict(install_requires=needed)` only passes it on.
            for part in given if _get_called_name(node) != "dict" else ():
                yield from _find_root_name(part)


def _find_root_name(node: ast.expr) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def _get_called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None) or ""


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    script = _parse_script(path, text)
    calls = script.list_calls("setup")
    if len(calls) != 1:
        problem = f"it has {len(calls)} calls of setup(), not one"
        raise UnlistedDependencies(problem, where=str(path), remedy=_REMEDY)
    try:
        declared = yield from _read_call(script, script.read_table(calls[0]), path)
    except (ComputedValue, RecursionError) as error:
        where = f"{path}:{error.line}" if isinstance(error, ComputedValue) else str(path)
        problem = "it works out its dependencies as it runs"
        raise UnlistedDependencies(problem, where=where, remedy=_REMEDY) from None
    if not (declared.main or declared.extras):
        raise UnlistedDependencies("it lists no dependencies", where=str(path), remedy=_REMEDY)
    yield from read_declared(declared, context)


def read_name(path: Path, text: str) -> str:
    """Empty if the script does not spell it out."""
    script = _parse_script(path, text)
    for call in script.list_calls("setup")[:1]:
        for keyword in (keyword for keyword in call.keywords if keyword.arg == "name"):
            with suppress(ComputedValue, RecursionError):
                return "".join(text.value for text in script.read_texts(keyword.value))
    return ""


def _parse_script(path: Path, text: str) -> PythonScript:
    if len(text) > _LIMIT:
        raise InputError("larger than the limit of 1 MiB", where=str(path), remedy=_REMEDY)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Old scripts have escapes such as "\d".
            return PythonScript(ast.parse(text.replace("\xa0", " ")))
    except SyntaxError as error:
        problem, where = f"not Python 3: {error.msg}", f"{path}:{error.lineno}"
        raise InputError(problem, where=where, remedy=_REMEDY) from None
    except (RecursionError, MemoryError):  # The parser raises either for deep nesting.
        raise InputError("nested too deep", where=str(path), remedy=_REMEDY) from None


def _read_call(
    script: PythonScript, given: dict[str, ast.expr], path: Path
) -> Generator[Statement, None, Declarations]:
    """Returns the dependencies among `given`, the keywords of `setup()`."""

    def read_lines(node: ast.expr | None, marker: str = "") -> list[Line]:
        return [
            Line(line, Origin(str(path), text.line + number - 1), marker)
            for text in (script.read_texts(node) if node else ())
            for number, line in split_logical_lines(text.value)
        ]

    declared = Declarations(path, main=read_lines(given.get("install_requires")))
    with suppress(ComputedValue):
        declared.name = "".join(line.text for line in read_lines(given.get("name")))
    for python in read_lines(given.get("python_requires")):
        yield parse_python_limit(python.text, python.origin)
    with suppress(ComputedValue):  # pip has ignored them since 19.0, so they decide nothing.
        for link in read_lines(given.get("dependency_links")):
            yield LineEdit("dependency_links", link.text, "", "pip ignores it too", link.origin)
    try:
        extras = script.read_table(given["extras_require"]) if "extras_require" in given else {}
    except ComputedValue as error:
        reason, origin = "it works out its extras as it runs", Origin(str(path), error.line)
        yield LineEdit("extras_require", "extras_require", "", reason, origin)
        return declared
    for key, node in extras.items():
        name, _, marker = key.partition(":")  # setuptools' own "extra:marker" and ":marker"
        if not name:
            declared.main += read_lines(node, marker)
            continue
        part = declared.extras.setdefault(normalise_name(name), [])
        try:
            part += read_lines(node, marker)
        except ComputedValue as error:
            problem = f"it works out the extra {name} as it runs"
            part.append(make_fault(Origin(str(path), error.line), problem, _REMEDY))
    return declared
