"""Reads 64-bit little-endian ELF files. Names and layouts are those of `man 5 elf`."""

import mmap
import struct
from functools import cached_property
from typing import NamedTuple

from gpufix.binaries.image import Image, NativeFile, Span

_HEADER = struct.Struct("<4xBB12xH12xQQ8xH2xHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SECTION = struct.Struct("<II16xQQI20x")
_DYNAMIC = struct.Struct("<qQ")

_MACHINES = {62: "x86_64", 183: "aarch64"}
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 0, 1, 5, 14, 15, 29
_SHT_NOBITS = 8
_SHN_XINDEX = 0xFFFF
_GPU_SECTIONS = (".nv_fatbin", "__nv_relfatbin")


class _Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int


class Elf(Image):
    def __init__(self, data: mmap.mmap) -> None:
        super().__init__(data)
        bits, order, machine, phoff, shoff, phnum, shnum, shstrndx = _HEADER.unpack_from(data)
        if (bits, order) != (2, 1):
            raise ValueError("it is not a 64-bit little-endian ELF file")
        self._machine = _MACHINES.get(machine, hex(machine))
        self._segments = [_Segment(*row) for row in self.read_table(_SEGMENT, phoff, phnum)]
        for segment in self._segments:
            if segment.type == _PT_LOAD and segment.size:
                self.span(segment.offset, segment.size)
        if shoff:  # Numbers too large for the header are in the first section's entry.
            first = Section(*_SECTION.unpack_from(data, shoff))
            shnum = shnum or first.size
            shstrndx = first.link if shstrndx == _SHN_XINDEX else shstrndx
        self._section_table = self.span(shoff, shnum * _SECTION.size)
        self._section_names: int = shstrndx

    @cached_property
    def sections(self) -> list[Section]:
        rows = _SECTION.iter_unpack(self.data[slice(*self._section_table)])
        return list(map(Section._make, rows))

    def describe(self) -> NativeFile:
        """Read the dynamic segment as the loader does, without the help of sections."""
        tags = self._read_dynamic_tags()
        table = self._find_address(tags[_DT_STRTAB][-1]) if _DT_STRTAB in tags else Span(0, 0)

        def strings(tag: int) -> tuple[str, ...]:
            return tuple(self._read_name(table, offset) for offset in tags.get(tag, ()))

        def last(tag: int) -> str:
            return ("", *strings(tag))[-1]

        rpath, runpath = last(_DT_RPATH), last(_DT_RUNPATH)
        return NativeFile(
            format="elf",
            machine=self._machine,
            soname=last(_DT_SONAME),
            needed=strings(_DT_NEEDED),
            rpath=tuple(rpath.split(":")) if rpath else (),
            runpath=tuple(runpath.split(":")) if runpath else (),
        )

    def list_gpu_sections(self) -> list[Span]:
        names = self.contents(self._section_names)
        found = {
            self._read_name(names, section.name): section
            for section in self.sections
            if section.type != _SHT_NOBITS
        }
        return [self.span(s.offset, s.size) for name, s in found.items() if name in _GPU_SECTIONS]

    def find_section(self, kind: int) -> Section | None:
        return next((section for section in self.sections if section.type == kind), None)

    def contents(self, index: int) -> Span:
        if not 0 < index < len(self.sections):
            raise ValueError("its table of sections is corrupt or has been removed")
        return self.span(self.sections[index].offset, self.sections[index].size)

    def _read_dynamic_tags(self) -> dict[int, list[int]]:
        tags: dict[int, list[int]] = {}
        if segment := next((s for s in self._segments if s.type == _PT_DYNAMIC), None):
            count = segment.size // _DYNAMIC.size
            for tag, value in self.read_table(_DYNAMIC, segment.offset, count):
                if tag == _DT_NULL:
                    break
                tags.setdefault(tag, []).append(value)
        return tags

    def _find_address(self, address: int) -> Span:
        """The file's bytes from a memory address to the end of its segment."""
        for kind, offset, base, size in self._segments:
            if kind == _PT_LOAD and base <= address < base + size:
                return Span(offset + address - base, offset + size)
        raise ValueError("its table of names lies outside it")

    def _read_name(self, table: Span, offset: int) -> str:
        return self.read_text(table.start + offset, table.end)
