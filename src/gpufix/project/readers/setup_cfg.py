"""Reads the dependencies of a setup.cfg."""

import configparser
import re
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.errors import InputError
from gpufix.lockfiles.pip_lines import logical_lines
from gpufix.project.draft import Draft
from gpufix.project.readers.declarations import Declared, Line, add_declared
from gpufix.project.readers.requirements import lines_in

_REFERENCE = re.compile(r"%\(([\w.-]+)\)s")
_MARKER = r"[(\s]*(?:(?:python|sys|platform|os|implementation)[_.]|extra\b)"


def read(path: Path, text: str, draft: Draft) -> None:
    sections = _sections(path, text)
    options = {key.replace("-", "_"): value for key, value in sections.get("options", {}).items()}
    extras = sections.get("options.extras_require", {})
    if "install_requires" not in options and not extras:
        remedy = "Give --for the file that lists them, such as setup.py or requirements.txt."
        raise InputError("it lists no dependencies", where=str(path), remedy=remedy)
    numbers = {line: number for number, line in reversed(list(logical_lines(text)))}

    def listed(value: str) -> list[Line]:
        if value.startswith("file:"):
            files = (path.parent / name.strip() for name in value[5:].split(","))
            return [Line(*line) for file in files for line in lines_in(file, draft)]
        value = value if "\n" in value else re.sub(rf";(?!{_MARKER})", "\n", value)
        texts = (line for _, line in logical_lines(value))
        return [Line(t, f"{path}:{numbers[t]}" if t in numbers else str(path)) for t in texts]

    def extra(name: str) -> list[Line]:
        """An extra may repeat others, as `%(other)s`."""
        names, lines = [name], []
        for one in names:
            names += [
                n for n in _REFERENCE.findall(extras[one].lower()) if n in extras.keys() - names
            ]
            lines += listed(_REFERENCE.sub("", extras[one]))
        return lines

    draft.limit_python(options.get("python_requires", ""), str(path))
    for link in listed(options.get("dependency_links", "")):
        draft.report("dependency_links", link.text, "", "pip ignores it too", link.origin)
    name = sections.get("metadata", {}).get("name", "")
    parts = {str(canonicalize_name(key)): extra(key) for key in extras}
    add_declared(Declared(path, name, listed(options.get("install_requires", "")), parts), draft)


def _sections(path: Path, text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text.replace("\xa0", " "))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        remedy = "Write `key = value` under a [section], and indent the lines that continue one."
        raise InputError("not a setup.cfg line", where=f"{path}:{line}", remedy=remedy) from None
    return {name.strip().lower(): dict(parser[name]) for name in parser.sections()}
