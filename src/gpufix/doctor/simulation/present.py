"""Tells which installed package holds a library, and which files a package opens."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from gpufix.catalog.imports import Habit
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.packages import packages
from gpufix.environment.package import InstalledPackage


class LibraryOwners:
    """Which package holds which library."""

    def __init__(self, installed: Sequence[InstalledPackage]) -> None:
        self.installed = installed
        self.copies: dict[str, Path] = {}
        """An installed copy of each CUDA library, by its name in lower case."""
        self.wheels: dict[str, Path] = {}
        """Those of NVIDIA's wheels, by their names as they are and in lower case."""
        for file in (file for package in installed for file in package.files):
            if (name := parse_library(file.name)) and name.public and file.is_file():
                self.copies.setdefault(file.name.lower(), file)
                if "nvidia" in file.parts[-5:]:
                    self.wheels.setdefault(file.name, file)
                    self.wheels.setdefault(file.name.lower(), file)

    def named(self, name: str) -> InstalledPackage | None:
        return next((package for package in self.installed if package.name == name), None)

    def owner(self, path: Path) -> InstalledPackage | None:
        """The package that installed the file, under whichever name it was reached."""
        for package, file in self._by_name.get(path.name, ()):
            if file.exists() and file.samefile(path):
                return package
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[InstalledPackage, Path]]]:
        found: dict[str, list[tuple[InstalledPackage, Path]]] = {}
        for package in self.installed:
            for file in package.files:
                found.setdefault(file.name, []).append((package, file))
        return found


def opened_files(package: InstalledPackage, habit: Habit) -> list[Path]:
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
