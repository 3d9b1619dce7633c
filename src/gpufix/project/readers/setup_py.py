"""Reads the dependencies that a setup.py spells out. The script is never run."""

import ast
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

from gpufix.errors import InputError
from gpufix.lockfiles.pip_lines import split_logical_lines
from gpufix.project.model import Origin
from gpufix.project.readers.declarations import Declarations, Line, read_declared
from gpufix.project.statements import LineEdit, ReaderContext, Statement, parse_python_limit
from gpufix.project.syntax.python_literals import ComputedValue, PythonScript
from gpufix.versions import normalise_name

_LIMIT = 2**20
_REMEDY = "Give --for the file that lists them, or name the packages. gpufix never runs a setup.py."


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    script = _parse_script(path, text)
    calls = script.calls_of("setup")
    if len(calls) != 1:
        problem = f"it has {len(calls)} calls of setup(), not one"
        raise InputError(problem, where=str(path), remedy=_REMEDY)
    try:
        declared = yield from _read_call(script, script.table(calls[0]), path)
    except (ComputedValue, RecursionError) as error:
        where = f"{path}:{error.line}" if isinstance(error, ComputedValue) else str(path)
        problem = "it works out its dependencies as it runs"
        raise InputError(problem, where=where, remedy=_REMEDY) from None
    if not (declared.main or declared.extras):
        raise InputError("it lists no dependencies", where=str(path), remedy=_REMEDY)
    yield from read_declared(declared, context)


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

    def lines(node: ast.expr | None, marker: str = "") -> list[Line]:
        return [
            Line(line, Origin(str(path), text.line + number - 1), marker)
            for text in (script.texts(node) if node else ())
            for number, line in split_logical_lines(text.value)
        ]

    declared = Declarations(path, main=lines(given.get("install_requires")))
    with suppress(ComputedValue):
        declared.name = "".join(line.text for line in lines(given.get("name")))
    for python in lines(given.get("python_requires")):
        yield parse_python_limit(python.text, python.origin)
    with suppress(ComputedValue):  # pip has ignored them since 19.0, so they decide nothing.
        for link in lines(given.get("dependency_links")):
            yield LineEdit("dependency_links", link.text, "", "pip ignores it too", link.origin)
    try:
        extras = script.table(given["extras_require"]) if "extras_require" in given else {}
    except ComputedValue as error:
        reason = "it works out its extras as it runs"
        yield LineEdit(
            "extras_require", "extras_require", "", reason, Origin(str(path), error.line)
        )
        return declared
    for key, node in extras.items():
        name, _, marker = key.partition(":")  # setuptools' own "extra:marker" and ":marker"
        if not name:
            declared.main += lines(node, marker)
            continue
        part = declared.extras.setdefault(normalise_name(name), [])
        try:
            part += lines(node, marker)
        except ComputedValue as error:
            problem, where = (
                f"it works out the extra {name} as it runs",
                Origin(str(path), error.line),
            )
            part.append(
                Line("", where, fault=InputError(problem, where=str(where), remedy=_REMEDY))
            )
    return declared
