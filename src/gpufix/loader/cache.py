"""Reads ld.so.cache, whose layout is in glibc's sysdeps/generic/dl-cache.h."""

import os
import struct
from pathlib import Path

_OLD_MAGIC, _MAGIC = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _OLD_ENTRY_SIZE = struct.Struct("<12xI"), 12
_HEADER = struct.Struct("<20xI24x")
_ENTRY = struct.Struct("<4xII4xQ")  # name, path, the processor features that it asks for


def read_cache(path: Path) -> dict[str, list[str]]:
    """Each name's files, best first. As for glibc, a cache that cannot be read is empty."""
    try:
        return _entries(path.read_bytes())
    except (OSError, ValueError, struct.error):
        return {}


def _entries(data: bytes) -> dict[str, list[str]]:
    if data.startswith(_OLD_MAGIC):  # To glibc 2.31, a table in an older format comes first.
        (count,) = _OLD_HEADER.unpack_from(data)
        data = data[data.index(_MAGIC, _OLD_HEADER.size + count * _OLD_ENTRY_SIZE) :]
    if not data.startswith(_MAGIC):
        return {}

    def text(start: int) -> str:
        return os.fsdecode(data[start : data.index(0, start)])

    (count,) = _HEADER.unpack_from(data)
    table = data[_HEADER.size : _HEADER.size + count * _ENTRY.size]
    entries: dict[str, list[str]] = {}
    for name, file, features in _ENTRY.iter_unpack(table):
        if not features:
            entries.setdefault(text(name), []).append(text(file))
    return entries
