"""Finds the symbols and symbol versions that a file needs and its process does not have."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpufix.binaries.elf_symbols import ElfSymbols
from gpufix.binaries.image import Import, ImportFilter, Unreadable
from gpufix.binaries.native import open_symbols, read_imports
from gpufix.loader.model import LoadedFile


class SymbolTables:
    """Caches symbol tables. A table that cannot be read is assumed to lack nothing."""

    def __init__(self) -> None:
        self._imports, self._lacking = cache(_read_imports), cache(_read_lacking)
        self._needed_versions = cache(_read_needed_versions)
        self._own_versions = cache(_read_own_versions)

    def imports(self, file: LoadedFile, wanted: ImportFilter) -> frozenset[Import]:
        return self._imports(file.path, wanted)

    def find_unresolved(
        self, imports: Iterable[Import], scope: Iterable[LoadedFile]
    ) -> tuple[Import, ...]:
        """Those of `imports` that `scope` lacks. Put the likeliest files first."""
        left = frozenset(imports)
        for other in scope:
            if left:
                left = self._lacking(other.path, left)
        return tuple(sorted(left))

    def find_absent_versions(self, file: LoadedFile, library: LoadedFile) -> list[Import]:
        """The versions that `file` needs of `library` and that it lacks, each with no symbol.

        The loader refuses these before it looks at any symbol, unless the library has no versions
        at all (`match_symbol` in glibc's elf/dl-version.c).
        """
        has = self._own_versions(library.path)
        return [
            Import("", version, name)
            for version, name in (self._needed_versions(file.path) if has else ())
            if name == library.native.soname and version not in has
        ]


def _read_imports(path: Path, wanted: ImportFilter) -> frozenset[Import]:
    with suppress(Unreadable):
        return read_imports(path, wanted)
    return frozenset()


def _read_lacking(path: Path, imports: frozenset[Import]) -> frozenset[Import]:
    with suppress(Unreadable), open_symbols(path) as table:
        return table.select_lacking(imports)
    return frozenset()


def _read_needed_versions(path: Path) -> list[tuple[str, str]]:
    with suppress(Unreadable), open_symbols(path) as table:
        if isinstance(table, ElfSymbols):
            return sorted(table.read_needed_versions().values())
    return []


def _read_own_versions(path: Path) -> frozenset[str]:
    with suppress(Unreadable), open_symbols(path) as table:
        if isinstance(table, ElfSymbols):
            return frozenset(table.own_versions.values())
    return frozenset()
