"""Decides whether an installed distribution is the one that a lock names.

For a package from a local folder, the version does not show a change. uv looks at little more than
pyproject.toml, setup.py and setup.cfg (https://docs.astral.sh/uv/concepts/cache/), so gpufix keeps
a stamp of the whole folder.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE, has_default_layout
from gpufix.conda.specs import parse_pep440
from gpufix.environment.distribution import DirectUrl, Distribution, list_native_files, read_origin
from gpufix.environment.preload import read_linked_libraries
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.lockfiles.direct import DirectReference, is_local
from gpufix.lockfiles.model import PipPackage
from gpufix.paths import parse_file_url

_OTHER_BUILD = "another build of this version"
_UNTOLD = "nothing shows which build it is"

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


def find_difference(
    dist: Distribution, package: PipPackage, found: LockedBuilds, indexes: Indexes
) -> str | None:
    """None if `dist` is `package`; otherwise the reason, which is "" if the versions differ."""
    if package.version and (parse_pep440(dist.version) or "") != parse_pep440(package.version):
        return ""
    if dist.path.suffix == ".dist-info" and not _is_whole(dist):
        return "some of its files are missing"
    if package.direct:
        wanted = DirectReference.parse(package.direct)
        if not (dist.direct_url and _is_from(dist.direct_url, wanted)):
            return "from another place or commit"
        if wanted.sha256 and wanted.sha256 not in (read_source_stamp(dist), read_origin(dist)[1]):
            return _OTHER_BUILD
        folder = get_source_folder(package)
        return "its folder has changed" if folder and has_changed(folder, dist) else None
    url, sha256 = read_origin(dist)
    if sha256:
        return None if sha256 in {file.sha256 for file in package.files} else _OTHER_BUILD
    if url:  # It has no hash, and the file at that address may have changed since.
        return _UNTOLD
    elsewhere = package.name not in found.sources and not _is_on_an_index(package, indexes)
    return _UNTOLD if elsewhere or _can_be_another(dist, found) else None


def _is_on_an_index(package: PipPackage, indexes: Indexes) -> bool:
    """False for a fork's wheel at some URL, which may have the same version as the index's."""
    url = package.files[0].url if package.files else ""
    if package.by_name or not url or has_default_layout(url):
        return True
    host = urlsplit(url).netloc
    return not is_local(url) and host == urlsplit(indexes.get_url(DEFAULT_SOURCE)).netloc


def _is_whole(dist: Distribution) -> bool:
    if dist.installer in ("pip", "uv", "") and not (dist.path / "RECORD").exists():
        return False
    return dist.name not in packages() or all(file.exists() for file in list_native_files(dist))


def _can_be_another(dist: Distribution, found: LockedBuilds) -> bool:
    """Whether two indexes have builds of this version, and the installed files fit both."""
    build = next((build for build in found.builds if build.name == dist.name), None)
    if build is None or build.conda:
        untagged = "+" not in dist.version
        return untagged and found.sources.get(dist.name, DEFAULT_SOURCE) != DEFAULT_SOURCE
    twins = found.twins.get(dist.name, ())
    if not twins:
        return build.source != DEFAULT_SOURCE and not build.local
    files = list_native_files(dist)
    linked = {name.lower() for file in files for name in read_linked_libraries(file)}
    own = linked & {name.lower() for name in build.needs}
    return any(own <= {name.lower() for name in twin.needs} for twin in twins)


def _is_from(installed: DirectUrl, wanted: DirectReference) -> bool:
    if installed.subdirectory != wanted.subdirectory:
        return False
    if installed.vcs_info:
        return installed.vcs_info.commit_id == wanted.commit
    if installed.dir_info and is_local(wanted.url):
        one, other = parse_file_url(installed.url), parse_file_url(wanted.url)
        return one.resolve() == other.resolve() and installed.dir_info.editable == wanted.editable
    return unquote(installed.url.partition("#")[0]) == unquote(wanted.url)


def get_source_folder(package: PipPackage) -> DirectReference | None:
    """Where `package` comes from, if that is a folder on this machine."""
    place = DirectReference.parse(package.direct) if package.direct else None
    if place and not place.vcs and is_local(place.url) and parse_file_url(place.url).is_dir():
        return place
    return None


def make_folder_stamp(folder: DirectReference) -> str:
    """A digest of the names, sizes and times of its files. No file is read: some are data sets."""
    facts = sorted((path, stat.st_size, stat.st_mtime_ns) for path, stat in _walk_sources(folder))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def read_source_stamp(dist: Distribution) -> str:
    path = dist.path / STAMP_NAME
    return path.read_text("ascii", "replace") if path.is_file() else ""


def has_changed(folder: DirectReference, dist: Distribution) -> bool:
    if stamp := read_source_stamp(dist):
        return stamp != make_folder_stamp(folder)
    installed = dist.path.stat().st_mtime_ns  # Another tool installed it, and left no stamp.
    return any(found.st_mtime_ns > installed for _, found in _walk_sources(folder))


def _walk_sources(folder: DirectReference) -> Iterator[tuple[str, os.stat_result]]:
    top = parse_file_url(folder.url).resolve() / folder.subdirectory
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
