"""Reads a library or program of either platform, without loading it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpufix.binaries.elf import Elf
from gpufix.binaries.elf_symbols import ElfSymbols
from gpufix.binaries.image import Import, ImportFilter, NativeFile, map_file
from gpufix.binaries.pe import Pe


def read_native(path: Path) -> NativeFile:
    """The file's soname, the libraries that it needs, and its search paths. Raises `Unreadable`."""
    with open_image(path) as image:
        return image.describe()


def read_imports(path: Path, wanted: ImportFilter | None = None) -> frozenset[Import]:
    """The symbols that it takes from other files, or only the `wanted`. Raises `Unreadable`."""
    with open_symbols(path) as table:
        return table.imports(wanted)


@contextmanager
def open_symbols(path: Path) -> Iterator[ElfSymbols | Pe]:
    with open_image(path) as image:
        yield ElfSymbols(image) if isinstance(image, Elf) else image


@contextmanager
def open_image(path: Path) -> Iterator[Elf | Pe]:
    with map_file(path) as data:
        if data[:4] == b"\x7fELF":
            yield Elf(data)
        elif data[:2] == b"MZ":
            yield Pe(data)
        else:
            raise ValueError("it is neither an ELF nor a PE file")
