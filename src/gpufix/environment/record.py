"""The one reader of RECORD, the CSV file in which a wheel's installer lists its files.

A row is a path from site-packages, a hash and a size: `six.py,sha256=TOOf...,34549`.
"""

import base64
import csv
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpufix.system.long_paths import extend

NATIVE = re.compile(r"\.(so(\.\d+)*|dll|pyd)$", re.IGNORECASE)
"""Finds the name of a shared library or an extension module."""


class RecordRow(NamedTuple):
    path: str
    hash: str = ""
    size: str = ""

    @property
    def sha256(self) -> str:
        """In hexadecimal; empty if the row has no hash of that kind."""
        kind, _, value = self.hash.partition("=")
        usable = kind == "sha256" and len(value) == 43
        return base64.urlsafe_b64decode(f"{value}=").hex() if usable else ""


def read_rows(dist_info: Path) -> list[RecordRow]:
    """All rows; none if the RECORD is absent or is not CSV."""
    try:
        return list(_parse(read_bytes_or_empty(dist_info / "RECORD").splitlines()))
    except csv.Error:
        return []


def scan_sizes(dist_info: Path, *marks: bytes) -> dict[str, int | None]:
    """The size of each file whose row contains one of `marks`, by its path.

    Only those rows are parsed: torch's RECORD has over ten thousand, and doctor needs a few.
    """
    try:
        data = read_bytes_or_empty(dist_info / "RECORD")
        rows = list(_parse(line for mark in marks for line in _find_lines(data, mark)))
    except (OSError, csv.Error):
        return {}
    return {r.path.replace("\\", "/"): int(r.size) if r.size.isdecimal() else None for r in rows}


def _find_lines(data: bytes, mark: bytes) -> Iterator[bytes]:
    at = data.find(mark)
    while at >= 0:
        end = data.find(b"\n", at)
        yield data[data.rfind(b"\n", 0, at) + 1 : end if end >= 0 else None].rstrip()
        at = data.find(mark, end) if end >= 0 else -1


def _parse(lines: Iterable[bytes]) -> Iterator[RecordRow]:
    whole = (os.fsdecode(line) for line in lines if b"\0" not in line)  # A crash leaves zeros.
    return (RecordRow(*row[:3]) for row in csv.reader(whole) if row)


def read_bytes_or_empty(path: Path, limit: int = -1) -> bytes:
    """Empty if there is no such file."""
    try:
        with extend(path).open("rb") as file:
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        return b""
