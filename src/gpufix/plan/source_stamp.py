"""Tells whether a source folder has changed since its package was installed.

The package's version does not tell. Nor does uv, which looks at little more than pyproject.toml,
setup.py and setup.cfg: https://docs.astral.sh/uv/concepts/cache/
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpufix.environment.installed import Distribution
from gpufix.lockfiles.direct import Direct, is_local
from gpufix.lockfiles.model import PipPackage
from gpufix.paths import path_of

STAMP_NAME = "gpufix_source.txt"
"""In a dist-info folder: the stamp of the source folder, or the hash of the source archive."""

_PROJECT_FILES = {"pyproject.toml", "setup.py", "setup.cfg"}
_BUILD_OUTPUT = {"build", "dist", "_skbuild", "target"}
_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|.*\.egg-info")
_NOT_A_PROJECT = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
# An editable install runs the folder's own Python files, so only these call for a new build.
_BUILT_FROM = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|CMakeLists\.txt|meson\.build|Cargo\.toml"
    r"|.*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|f90)"
)


def folder_of(package: PipPackage) -> Direct | None:
    """Where `package` comes from, if that is a folder on this machine."""
    place = Direct.parse(package.direct) if package.direct else None
    is_folder = place and not place.vcs and is_local(place.url) and path_of(place.url).is_dir()
    return place if is_folder else None


def stamp_of(folder: Direct) -> str:
    """A digest of the names, sizes and times of its files. No file is read: some are data sets."""
    facts = sorted((path, found.st_size, found.st_mtime_ns) for path, found in _sources(folder))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def stamp_in(dist: Distribution) -> str:
    path = dist.path / STAMP_NAME
    return path.read_text("ascii", "replace") if path.is_file() else ""


def has_changed(folder: Direct, dist: Distribution) -> bool:
    if stamp := stamp_in(dist):
        return stamp != stamp_of(folder)
    installed = dist.path.stat().st_mtime_ns  # By another tool, so only the times can tell.
    return any(found.st_mtime_ns > installed for _, found in _sources(folder))


def _sources(folder: Direct) -> Iterator[tuple[str, os.stat_result]]:
    top = path_of(folder.url).resolve() / folder.subdirectory
    for parent, folders, files in os.walk(top):
        if parent != str(top) and not _NOT_A_PROJECT.isdisjoint([*files, *folders]):
            folders.clear()
            continue
        output = _BUILD_OUTPUT if _PROJECT_FILES.intersection(files) else ()
        folders[:] = [n for n in folders if n not in output and not _NOT_SOURCE.fullmatch(n)]
        for name in files:
            if _BUILT_FROM.fullmatch(name) if folder.editable else not name.startswith("."):
                with contextlib.suppress(OSError):  # A link that leads nowhere.
                    yield f"{parent}/{name}", Path(parent, name).stat()
