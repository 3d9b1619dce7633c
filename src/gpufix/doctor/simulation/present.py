"""The packages whose loading is simulated, and the files that they hold."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.imports import Habit
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.packages import packages


class Present(Struct, frozen=True, kw_only=True, eq=False):
    """An installed package. One that gpufix has no data on is checked if it links a framework."""

    name: str
    version: str
    build: Build | None = None
    files: Sequence[Path] = ()
    """Its shared libraries and extension modules (`native_files`), as absolute paths."""


class Holdings:
    """Which package holds which library."""

    def __init__(self, present: Sequence[Present]) -> None:
        self.present = present
        self.copies: dict[str, Path] = {}
        """An installed copy of each CUDA library, by its name in lower case."""
        self.wheels: dict[str, Path] = {}
        """Those of NVIDIA's wheels, by their names as they are and in lower case."""
        for file in (file for package in present for file in package.files):
            if (name := parse_library(file.name)) and name.public and file.is_file():
                self.copies.setdefault(file.name.lower(), file)
                if "nvidia" in file.parts[-5:]:
                    self.wheels.setdefault(file.name, file)
                    self.wheels.setdefault(file.name.lower(), file)

    def named(self, name: str) -> Present | None:
        return next((package for package in self.present if package.name == name), None)

    def owner(self, path: Path) -> Present | None:
        """The package that installed the file, under whichever name it was reached."""
        for package, file in self._by_name.get(path.name, ()):
            if file.exists() and file.samefile(path):
                return package
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Present, Path]]]:
        found: dict[str, list[tuple[Present, Path]]] = {}
        for package in self.present:
            for file in package.files:
                found.setdefault(file.name, []).append((package, file))
        return found


def opened_files(package: Present, habit: Habit) -> list[Path]:
    """The files that a package which gpufix knows opens by path, in order."""
    measuring = packages()[package.name].measuring
    found = (
        _matching(package.files, g) for g in (habit.opens, measuring.core, measuring.older_core)
    )
    files = next(filter(None, found), [])
    if not measuring.per_cuda:
        return files
    cuda = package.build.cuda if package.build else None
    named = ((file, re.search(measuring.per_cuda, file.name)) for file in files)
    return [file for file, match in named if match and ".".join(match.groups()) == cuda][:1]


def _matching(files: Iterable[Path], globs: Iterable[str]) -> list[Path]:
    paths = {str(file).replace(os.sep, "/"): file for file in files}
    return [
        file
        for glob in globs
        for path, file in paths.items()
        if fnmatchcase("/".join(path.split("/")[-1 - glob.count("/") :]), glob)
    ]
