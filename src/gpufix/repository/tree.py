"""Lists a repository's code and pages, and passes over its data and its environments."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, join

from gpufix.errors import InputError

MOST_FILES = 200_000
BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

_KEPT = re.compile(
    r"(?i).*\.(pyx?|so|pyd|md|rst|txt|sh|ipynb|ya?ml|toml|cfg)|.*dockerfile.*|[a-z]+"
)
_PASSED_OVER = re.compile(r"\..*|__pycache__|node_modules|site-packages|.*\.(egg|dist)-info")
_OF_AN_ENVIRONMENT = frozenset({"pyvenv.cfg", "conda-meta"})
# A folder without code is data if it has more files or folders than this, or lies deeper.
_DATA_FILES, _DATA_FOLDERS, _DATA_DEPTH = 1000, 40, 4


def find_project_folder(root: str) -> str:
    """The folder with the build files of the packages in `root`."""
    return dirname(root) if basename(root) == "src" else root


def list_folders_above(file: str) -> Iterator[str]:
    while file := dirname(file):
        yield file


class Tree:
    """Paths are from `folder`, with slashes. The folder itself is ""."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: set[str] = set()
        self.empty: set[str] = set()
        """Folders with nothing in them, as git leaves a submodule that was not fetched."""
        waiting = [("", 0)]
        while waiting:
            place, depth = waiting.pop()
            waiting += self._read(place, depth)
            if len(self.files) > MOST_FILES:
                problem = f"it has more than {MOST_FILES:,} files of code and text"
                remedy = "Name the project's own folder, or its dependency file with --for."
                raise InputError(problem, where=str(folder), remedy=remedy)

    def _read(self, place: str, depth: int) -> list[tuple[str, int]]:
        """Returns its folders. `depth` counts the folders without code just above it."""
        files, folders, has_code = list[str](), list[str](), not place
        with suppress(OSError), os.scandir(self.folder / place) as entries:
            for entry in entries:
                has_code = has_code or entry.name.endswith(".py")
                is_folder = entry.is_dir(follow_symlinks=False) or self._links_package(place, entry)
                (folders if is_folder else files).append(entry.name)
                if not has_code and len(files) > _DATA_FILES:
                    return []
        if place and not _OF_AN_ENVIRONMENT.isdisjoint((*files, *folders)):
            return []
        if not (files or folders):
            self.empty.add(place)
        self.files.update(join(place, name) for name in files if _KEPT.fullmatch(name))
        is_wide = len(folders) > _DATA_FOLDERS and not self._has_code(place, sorted(folders)[:3])
        if not has_code and (is_wide or depth >= _DATA_DEPTH):
            return []
        inner = (name for name in folders if not _PASSED_OVER.fullmatch(name))
        return [(join(place, name), 0 if has_code else depth + 1) for name in inner]

    def _links_package(self, place: str, entry: os.DirEntry[str]) -> bool:
        """Whether it is a link to a package of the repository. No link leads on to a second one."""
        if not (entry.is_symlink() and Path(entry, "__init__.py").is_file()):
            return False
        root, target = self.folder.resolve(), Path(entry).resolve()
        is_direct = (root / place).resolve() == root / place
        return is_direct and root in target.parents and not (root / place).is_relative_to(target)

    def _has_code(self, place: str, folders: list[str]) -> bool:
        return any(any((self.folder / place / name).glob("*.py")) for name in folders)

    @cached_property
    def code(self) -> list[str]:
        """The Python files, the shallowest first."""
        found = (file for file in self.files if file.endswith(".py"))
        return sorted(found, key=lambda file: (file.count("/"), file))

    @cached_property
    def code_folders(self) -> set[str]:
        """Those with a Python file, however deep."""
        return {folder for file in self.code for folder in list_folders_above(file)}

    @cached_property
    def compiled(self) -> set[str]:
        """The extension modules, built or not, less their suffixes."""
        built = (file for file in self.files if file.endswith((".so", ".pyd", ".pyx")))
        return {join(dirname(file), basename(file).partition(".")[0]) for file in built}

    @cached_property
    def homes(self) -> dict[str, list[str]]:
        """For the name of each module or folder of code, the folders that hold one."""
        found = defaultdict(list)
        for path in (*sorted(self.code_folders), *(file[:-3] for file in self.code)):
            found[basename(path)].append(dirname(path))
        return dict(found)

    def find_module(self, stem: str) -> str | None:
        """The file of a package or module. Empty if it has none to read; None if it is absent."""
        for file in (join(stem, "__init__.py"), f"{stem}.py"):
            if file in self.files:
                return file
        return "" if stem in self.code_folders else None

    def list_beside(self, file: str) -> list[str]:
        """The public modules in the same folder."""
        return self._by_folder[dirname(file)]

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file in (file for file in self.code if not basename(file).startswith("_")):
            found[dirname(file)].append(file)
        return found
