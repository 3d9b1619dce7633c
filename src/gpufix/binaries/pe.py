"""Reads 64-bit Windows programs and DLLs.

The layouts are those of https://learn.microsoft.com/windows/win32/debug/pe-format.
"""

import mmap
import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from gpufix.binaries.image import Image, Import, ImportFilter, NativeFile, Span, select_undefined

_DOS_HEADER = struct.Struct("<60xI")
_COFF_HEADER = struct.Struct("<4sHH12xH2x")
_OPTIONAL_HEADER = struct.Struct("<H106xI")
_DIRECTORY = struct.Struct("<I4x")
_SECTION = struct.Struct("<8sIIII16x")
_EXPORTS = struct.Struct("<12xI8xI4xI4x")
_ADDRESS = struct.Struct("<I")
_IMPORT = struct.Struct("<I8xII")
_DELAY_IMPORT = struct.Struct("<4xI24x")
_LOOKUP = struct.Struct("<Q")

_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64"}
_PE32_PLUS = 0x20B
_EXPORT_TABLE, _IMPORT_TABLE, _DELAY_IMPORT_TABLE = 0, 1, 13
_MOST_DIRECTORIES = 16
_BY_ORDINAL = 1 << 63
_HINT_SIZE = 2
_GPU_SECTIONS = (b".nv_fatb", b"__nv_rel")  # Section names are cut to eight bytes.


class _Section(NamedTuple):
    address: int
    name: bytes
    contents: Span


class Pe(Image):
    def __init__(self, data: mmap.mmap) -> None:
        super().__init__(data)
        (at,) = _DOS_HEADER.unpack_from(data)
        signature, machine, count, optional_size = _COFF_HEADER.unpack_from(data, at)
        at += _COFF_HEADER.size
        magic, directories = _OPTIONAL_HEADER.unpack_from(data, at)
        if (signature, magic) != (b"PE\0\0", _PE32_PLUS):
            raise ValueError("it is not a 64-bit PE file")
        self._machine = _MACHINES.get(machine, hex(machine))
        directories = min(directories, _MOST_DIRECTORIES)
        rows = self.read_table(_DIRECTORY, at + _OPTIONAL_HEADER.size, directories)
        self._directories = {index: address for index, (address,) in enumerate(rows) if address}
        at += optional_size
        self._sections = sorted(self._read_section(at + i * _SECTION.size) for i in range(count))

    def describe(self) -> NativeFile:
        delayed = self._read_rows(_DELAY_IMPORT, self._directories.get(_DELAY_IMPORT_TABLE))
        own_name, _, _ = self._read_exports()
        return NativeFile(
            format="pe",
            machine=self._machine,
            soname=self._read_name(own_name) if own_name else "",
            needed=tuple(library for library, _ in self._list_import_tables()),
            delay_loaded=tuple(self._read_name(name) for (name,) in delayed),
        )

    def list_gpu_sections(self) -> list[Span]:
        found = {section.name: section.contents for section in self._sections}
        return [found[name] for name in _GPU_SECTIONS if name in found]

    def list_defined(self) -> frozenset[tuple[str, str]]:
        """Its exports by name, each with an empty version."""
        _, count, names = self._read_exports()
        rows = self.read_table(_ADDRESS, self._find_address(names).start, count) if count else ()
        return frozenset((self._read_name(name), "") for (name,) in rows)

    def select_lacking(self, symbols: frozenset[Import]) -> frozenset[Import]:
        return select_undefined(self.list_defined(), symbols)

    def imports(self, wanted: ImportFilter | None = None) -> frozenset[Import]:
        """The symbols that it imports by name. Imports by ordinal are left out."""
        imported = []
        slots_left = len(self.data) // _LOOKUP.size  # Corrupt tables can overlap.
        for library, table in self._list_import_tables():
            if wanted and not wanted.names(library):
                continue
            entries = [entry for (entry,) in self._read_rows(_LOOKUP, table)]
            slots_left -= len(entries)
            if slots_left < 0:
                raise ValueError("its import table is corrupt")
            imported += [
                Import(self._read_name(entry + _HINT_SIZE), "", library)
                for entry in entries
                if not entry & _BY_ORDINAL
            ]
        return frozenset(imported)

    def _read_section(self, at: int) -> _Section:
        name, used, address, stored, offset = _SECTION.unpack_from(self.data, at)
        start, end = self.span(offset, stored)  # Padded to the file's alignment.
        return _Section(address, name, Span(start, min(end, start + (used or stored))))

    def _read_exports(self) -> tuple[int, ...]:
        """The address of the DLL's own name, and the length and address of its list of names."""
        if _EXPORT_TABLE not in self._directories:
            return (0, 0, 0)
        table = self._find_address(self._directories[_EXPORT_TABLE])
        return _EXPORTS.unpack_from(self.data, table.start)

    def _list_import_tables(self) -> Iterator[tuple[str, int]]:
        """Each needed DLL, with the address of the list of what is imported from it."""
        for lookups, name, thunks in self._read_rows(_IMPORT, self._directories.get(_IMPORT_TABLE)):
            yield self._read_name(name), lookups or thunks

    def _read_rows(self, row: struct.Struct, address: int | None) -> Iterator[tuple[int, ...]]:
        """The rows of a table that ends with an empty one."""
        if address:
            for at in range(*self._find_address(address), row.size):
                fields = row.unpack_from(self.data, at)
                if not any(fields):
                    return
                yield fields

    def _read_name(self, address: int) -> str:
        return self.read_text(*self._find_address(address))

    def _find_address(self, address: int) -> Span:
        """The file's bytes from a relative virtual address to the end of its section."""
        index = bisect_right(self._sections, address, key=lambda section: section.address)
        if index:
            base, _, (start, end) = self._sections[index - 1]
            if start + address - base < end:
                return Span(start + address - base, end)
        raise ValueError("one of its tables lies outside it")
