"""Decodes a TOML or JSON project file, and finds the lines that its values are on."""

import re
from pathlib import Path
from typing import TypeVar

import msgspec

from gpufix.errors import InputError
from gpufix.project.model import Origin
from gpufix.system.redaction import strip_credentials

T = TypeVar("T")


class FileTable(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """A TOML table or JSON object. Keys that it has no field for are ignored."""


def decode_table(path: Path, text: str, kind: type[T]) -> T:
    text = text.replace("\xa0", " ")
    try:
        if text.lstrip().startswith("{"):
            return msgspec.json.decode(text, type=kind)
        return msgspec.toml.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        problem = strip_credentials(str(error))[:300]
        line = re.search(r"at line (\d+)", problem)
        where = f"{path}:{line[1]}" if line else str(path)
        remedy = "Correct it; the project's own tools refuse it too."
        raise InputError(f"cannot be read: {problem}", where=where, remedy=remedy) from None


class Origins:
    """TOML parsers keep no positions, so a value's origin is the first line that has it."""

    def __init__(self, path: Path, text: str) -> None:
        self.file = Origin(str(path))
        self._lines: dict[str, int] = {}
        for number, line in enumerate(text.split("\n"), 1):
            for words in re.findall(r"""^\s*([\w.-]+)\s*=|"([^"]*)"|'([^']*)'|#.*""", line):
                self._lines.setdefault("".join(words), number)

    def find(self, value: str) -> Origin:
        return Origin(self.file.file, self._lines.get(value, 0))
