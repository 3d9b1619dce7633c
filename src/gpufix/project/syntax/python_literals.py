"""Works out the plain values in a Python script without running it."""

import ast
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

_STEP_LIMIT = 200_000
# Calls that leave what they are given, or are called on, as it is.
_READING = {"setup", "print", "len", "list", "sum", "join", "copy", "keys", "values", "items"}


class Text(Struct, frozen=True):
    value: str
    line: int


class ComputedValue(Exception):
    """Only running the script would tell this value."""

    def __init__(self, node: ast.expr) -> None:
        self.line = node.lineno


class PythonScript:
    """A name has a known value if the script's top level sets it once and nothing can change it."""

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

    def calls_of(self, function: str) -> list[ast.Call]:
        return [call for call in self._calls if _get_called_name(call) == function]

    def texts(self, node: ast.expr) -> list[Text]:
        """A string, or the strings of a list."""
        match self._plain(node):
            case ast.Constant(value=str(value), lineno=line):
                return [Text(value, line)]
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return [text for item in items for text in self.texts(item)]
            case ast.Starred(value=inner):
                return self.texts(inner)
            case ast.BinOp(left=left, op=ast.Add(), right=right) if self._is_list(left):
                return self.texts(left) + self.texts(right)
        raise ComputedValue(node)

    def table(self, node: ast.expr) -> dict[str, ast.expr]:
        """A dictionary, or a call's keywords, with the values still to be worked out."""
        pairs: list[tuple[str | None, ast.expr]]
        match self._plain(node):
            case ast.Dict(keys=keys, values=values):
                names = (None if key is None else self._key(key) for key in keys)
                pairs = list(zip(names, values, strict=True))
            case ast.Call(args=[], keywords=keywords) as call if _get_called_name(call) in (
                "dict",
                "setup",
            ):
                pairs = [(keyword.arg, keyword.value) for keyword in keywords]
            case _:
                raise ComputedValue(node)
        table: dict[str, ast.expr] = {}
        for name, value in pairs:
            table |= self.table(value) if name is None else {name: value}
        return table

    def _key(self, node: ast.expr) -> str:
        return "".join(text.value for text in self.texts(node))

    def _is_list(self, node: ast.expr) -> bool:
        plain = self._plain(node)
        if isinstance(plain, ast.BinOp):
            return self._is_list(plain.left)
        return isinstance(plain, ast.List | ast.Tuple)

    def _plain(self, node: ast.expr) -> ast.expr:
        """The value of a name. Steps are counted: `b = a + a`, `c = b + b` doubles each time."""
        self._steps += 1
        if self._steps > _STEP_LIMIT:
            raise ComputedValue(node)
        if isinstance(node, ast.Name) and node.id in self._values:
            return self._plain(self._values[node.id])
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
