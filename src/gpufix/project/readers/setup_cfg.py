"""Reads the dependencies of a setup.cfg."""

import configparser
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.errors import InputError, UnlistedDependencies
from gpufix.lockfiles.pip_lines import split_logical_lines
from gpufix.project.model import Origin
from gpufix.project.readers.declarations import Declarations, Line, read_declared, read_listed
from gpufix.project.statements import LineEdit, ReaderContext, Statement, parse_python_limit

_REFERENCE = re.compile(r"%\(([\w.-]+)\)s")
_MARKER = r"[(\s]*(?:(?:python|sys|platform|os|implementation)[_.]|extra\b)"


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    sections = _parse_sections(path, text)
    options = {key.replace("-", "_"): value for key, value in sections.get("options", {}).items()}
    extras = sections.get("options.extras_require", {})
    if "install_requires" not in options and not extras:
        remedy = "Give --for the file that lists them, such as setup.py or requirements.txt."
        raise UnlistedDependencies("it lists no dependencies", where=str(path), remedy=remedy)
    numbers = {line: number for number, line in reversed(list(split_logical_lines(text)))}

    def read_value(value: str) -> Generator[Statement, None, list[Line]]:
        if value.startswith("file:"):
            files = (path.parent / name.strip() for name in value[5:].split(","))
            return (yield from read_listed(files, context))
        value = value if "\n" in value else re.sub(rf";(?!{_MARKER})", "\n", value)
        texts = (line for _, line in split_logical_lines(value))
        return [Line(line, Origin(str(path), numbers.get(line, 0))) for line in texts]

    yield parse_python_limit(options.get("python_requires", ""), Origin(str(path)))
    for link in (yield from read_value(options.get("dependency_links", ""))):
        yield LineEdit("dependency_links", link.text, "", "pip ignores it too", link.origin)
    declared = Declarations(path, sections.get("metadata", {}).get("name", ""))
    for name in extras:
        lines = declared.extras[canonicalize_name(name)] = []
        for value in _list_values(name, extras):
            lines += yield from read_value(value)
    declared.main = yield from read_value(options.get("install_requires", ""))
    yield from read_declared(declared, context)


def _list_values(name: str, extras: dict[str, str]) -> Iterator[str]:
    """The text of the extra `name`, and of each other that it repeats as `%(other)s`."""
    names = [name]
    for one in names:
        names += [n for n in _REFERENCE.findall(extras[one].lower()) if n in extras.keys() - names]
        yield _REFERENCE.sub("", extras[one])


def _parse_sections(path: Path, text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text.replace("\xa0", " "))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        remedy = "Write `key = value` under a [section], and indent the lines that continue one."
        raise InputError("not a setup.cfg line", where=f"{path}:{line}", remedy=remedy) from None
    return {name.strip().lower(): dict(parser[name]) for name in parser.sections()}
