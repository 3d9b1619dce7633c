"""What a simulated load gives, and what each platform's search has to supply."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from gpufix.binaries.native import NativeFile

Step = Literal[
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


class Loaded(Struct, frozen=True, kw_only=True, eq=False):
    """A file in the simulated process."""

    name: str
    """As it was first asked for, without a folder."""
    path: Path
    """Links are followed in its folder's part only, as `$ORIGIN` needs."""
    step: Step
    native: NativeFile
    loader: "Loaded | None" = None
    """The file that links it; None for one that was opened at run time."""

    def chain(self) -> Iterator["Loaded"]:
        """Itself, its loader, and so on up."""
        link: Loaded | None = self
        while link:
            yield link
            link = link.loader


class Absent(Struct, frozen=True):
    name: str
    needed_by: Loaded | None
    damage: str = ""
    """If the search ended at a file that cannot be loaded: which, and why."""


class Opening(Struct, frozen=True):
    """The result of starting a program or opening a library."""

    files: tuple[Loaded, ...] = ()
    """The file and all that it links, breadth first, whether or not they were loaded before."""
    absent: tuple[Absent, ...] = ()
    """The real loader stops at the first of these."""


class Request(Struct, frozen=True, kw_only=True):
    name: str
    by: Loaded | None
    program: Loaded | None
    folders: tuple[str, ...] = ()
    """Windows: those that `os.add_dll_directory` has added."""
    with_path: bool = True
    """Windows: whether the call is one that searches PATH."""


class Search(Protocol):
    machine: str

    def key(self, name: str) -> str:
        """The form in which two names of one library are equal."""

    def preloads(self) -> list[str]:
        """What is loaded into every program before its own libraries."""

    def candidates(self, request: Request) -> Iterator[tuple[Step, str]]:
        """The paths to try, in order. They need not exist."""
