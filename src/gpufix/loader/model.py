"""The results of a simulated load, and the interface of a platform's library search."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from gpufix.binaries.image import NativeFile

SearchStep = Literal[
    "its path",
    "preloading",
    "LD_PRELOAD",
    "RPATH",
    "LD_LIBRARY_PATH",
    "RUNPATH",
    "ld.so.cache",
    "the system's folders",
    "the module's folder",
    "the program's folder",
    "add_dll_directory",
    "PATH",
]


class LoadedFile(Struct, frozen=True, kw_only=True, eq=False):
    """A file in the simulated process."""

    name: str
    """As it was first asked for, without a folder."""
    path: Path
    """Symbolic links are resolved in the folder but not in the file's name, as for `$ORIGIN`."""
    step: SearchStep
    native: NativeFile
    loader: LoadedFile | None = None
    """The file that links it; None for one that was opened at run time."""

    def chain(self) -> Iterator[LoadedFile]:
        """This file, the file that links it, the one that links that, and so on."""
        link: LoadedFile | None = self
        while link:
            yield link
            link = link.loader


class AbsentLibrary(Struct, frozen=True):
    name: str
    needed_by: LoadedFile | None
    damage: str = ""
    """If a file was found and cannot be loaded: its path and the reason."""


class LoadResult(Struct, frozen=True):
    """The result of starting a program or opening a library."""

    files: tuple[LoadedFile, ...] = ()
    """The file and all that it links, breadth first, whether or not they were loaded before."""
    absent: tuple[AbsentLibrary, ...] = ()
    """The real loader stops at the first of these."""


class LoadRequest(Struct, frozen=True, kw_only=True):
    name: str
    by: LoadedFile | None
    program: LoadedFile | None
    folders: tuple[str, ...] = ()
    """Windows: those that `os.add_dll_directory` has added."""
    with_path: bool = True
    """Windows: whether the call is one that searches PATH."""


class LoaderSearch(Protocol):
    machine: str

    def key(self, name: str) -> str:
        """The name in a form for comparing: Windows ignores letter case, and Linux does not."""

    def list_preloads(self) -> list[str]:
        """What is loaded into every program before its own libraries."""

    def list_candidates(self, request: LoadRequest) -> Iterator[tuple[SearchStep, str]]:
        """The paths to try, in order. They need not exist."""
