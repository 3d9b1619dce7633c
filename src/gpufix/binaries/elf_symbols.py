"""Reads the dynamic symbols of an ELF file, and their versions.

torch's libraries define some 100,000 symbols, so a file is asked through its own hash table
(https://flapenguin.me/elf-dt-gnu-hash), as the loader asks it, and names are decoded on demand.
"""

import struct
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import repeat

from gpufix.binaries.elf import Elf, Section
from gpufix.binaries.image import Import, ImportFilter, Span, select_undefined

_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_VERDEF = struct.Struct("<2xHH6xII")
_VERDAUX = struct.Struct("<I4x")
_VERNEED = struct.Struct("<4xIII")
_VERNAUX = struct.Struct("<6xHII")
_HASH_HEADER = struct.Struct("<III4x")  # buckets, first hashed symbol, words of the filter
_WORD, _HALF = struct.Struct("<I"), struct.Struct("<H")

_SHT_DYNSYM, _SHT_GNU_HASH = 11, 0x6FFFFFF6
_SHT_VERDEF, _SHT_VERNEED, _SHT_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_STB_LOCAL, _STB_GLOBAL = 0, 1
_VER_FLG_BASE = 1
_VERSION_INDEX = 0x7FFF  # The top bit marks a version that is not the default.


class ElfSymbols:
    def __init__(self, elf: Elf) -> None:
        if not elf.sections:
            raise ValueError("its table of sections has been removed")
        self._elf, self._data = elf, elf.data
        table = elf.find_section(_SHT_DYNSYM)
        self._start = table.offset if table else 0
        self._count = table.size // _SYMBOL.size if table else 0
        self._names = elf.contents(table.link) if table else Span(0, 0)
        self._versions = elf.find_section(_SHT_VERSYM)
        self._hashes = elf.find_section(_SHT_GNU_HASH)

    def imports(self, wanted: ImportFilter | None = None) -> frozenset[Import]:
        """The symbols that must be found elsewhere. Weak references are left out."""
        needed = self.read_needed_versions()
        taken = {i for i, (_, library) in needed.items() if not wanted or wanted.names(library)}
        prefix, (start, end) = wanted and wanted.prefix, self._names
        return frozenset(
            Import(self._read_name(name), *needed.get(version, ("", "")))
            for (name, info, section), version in self._read_rows(self._count_unhashed())
            if not section and info >> 4 == _STB_GLOBAL
            if version in taken
            or not wanted
            or (prefix and version not in needed and prefix.match(self._data, start + name, end))
        )

    def list_defined(self) -> frozenset[tuple[str, str]]:
        """Pairs of name and version; the version is empty if there is none."""
        return frozenset(
            (self._read_name(name), self.own_versions.get(version, ""))
            for (name, info, section), version in self._read_rows(self._count)
            if section and info >> 4 != _STB_LOCAL
        )

    def select_lacking(self, symbols: frozenset[Import]) -> frozenset[Import]:
        if self._hashes is None:
            return select_undefined(self.list_defined(), symbols)
        return frozenset(symbol for symbol in symbols if not self._defines(symbol, self._hashes))

    @cached_property
    def own_versions(self) -> dict[int, str]:
        """The versions that it defines, by their index."""
        section = self._elf.find_section(_SHT_VERDEF)
        rows = self._walk_chain(_VERDEF, section.offset) if section else ()
        return {
            index: self._read_name(*_VERDAUX.unpack_from(self._data, at + aux))
            for at, (flags, index, aux) in rows
            if not flags & _VER_FLG_BASE
        }

    def read_needed_versions(self) -> dict[int, tuple[str, str]]:
        """The versions that it needs, each with its library, by their index."""
        section = self._elf.find_section(_SHT_VERNEED)
        versions: dict[int, tuple[str, str]] = {}
        for at, (library, aux) in self._walk_chain(_VERNEED, section.offset) if section else ():
            for _, (index, name) in self._walk_chain(_VERNAUX, at + aux):
                if index & _VERSION_INDEX in versions:
                    raise ValueError("its table of symbol versions is corrupt")
                versions[index & _VERSION_INDEX] = (self._read_name(name), self._read_name(library))
        return versions

    def _read_rows(self, count: int) -> Iterator[tuple[tuple[int, ...], int]]:
        """The first `count` symbols, each with the index of its version."""
        rows = self._elf.read_table(_SYMBOL, self._start, count)
        if self._versions is None:
            return zip(rows, repeat(0))
        halves = self._elf.read_table(_HALF, self._versions.offset, count)
        return zip(rows, [index & _VERSION_INDEX for (index,) in halves], strict=True)

    def _count_unhashed(self) -> int:
        """How many symbols come before those that it defines, which linkers put last."""
        first = _HASH_HEADER.unpack_from(self._data, self._hashes.offset)[1] if self._hashes else 0
        # A file that defines nothing has a table that starts at 1 all the same.
        return min(first, self._count) if first > 1 else self._count

    def _defines(self, symbol: Import, hashes: Section) -> bool:
        count, first, words = _HASH_HEADER.unpack_from(self._data, hashes.offset)
        if not count:
            return False
        buckets = hashes.offset + _HASH_HEADER.size + 8 * words
        code = _hash(symbol.name)
        (index,) = _WORD.unpack_from(self._data, buckets + 4 * (code % count))
        while index and index >= first:
            (entry,) = _WORD.unpack_from(self._data, buckets + 4 * (count + index - first))
            if entry | 1 == code | 1 and self._is_symbol(index, symbol):
                return True
            index = 0 if entry & 1 else index + 1
        return False

    def _is_symbol(self, index: int, symbol: Import) -> bool:
        name, _, section = _SYMBOL.unpack_from(self._data, self._start + index * _SYMBOL.size)
        if not section or self._read_name(name) != symbol.name:
            return False
        if not (symbol.version and self._versions):
            return True
        (version,) = _HALF.unpack_from(self._data, self._versions.offset + _HALF.size * index)
        return self.own_versions.get(version & _VERSION_INDEX, symbol.version) == symbol.version

    def _read_name(self, offset: int) -> str:
        return self._elf.read_text(self._names.start + offset, self._names.end)

    def _walk_chain(self, row: struct.Struct, at: int) -> Iterator[tuple[int, list[int]]]:
        """Walk records whose last field is the distance to the next, or zero in the last."""
        while True:
            *fields, step = row.unpack_from(self._data, at)
            yield at, fields
            if not step:
                return
            at += step


@cache
def _hash(name: str) -> int:
    code = 5381
    for byte in name.encode():
        code = (code * 33 + byte) & 0xFFFFFFFF
    return code
