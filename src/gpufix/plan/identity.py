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
from gpufix.catalog.sources import DEFAULT_SOURCE, in_default_layout
from gpufix.conda.specs import pep440
from gpufix.environment.distribution import DirectUrl, Distribution, native_files, origin_of
from gpufix.environment.preload import linked_by
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import Identified
from gpufix.lockfiles.direct import Direct, is_local
from gpufix.lockfiles.model import PipPackage
from gpufix.paths import path_of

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


def difference(
    dist: Distribution, package: PipPackage, found: Identified, indexes: Indexes
) -> str | None:
    """None if `dist` is `package`; otherwise the reason, which is "" if the versions differ."""
    if package.version and (pep440(dist.version) or "") != pep440(package.version):
        return ""
    if dist.path.suffix == ".dist-info" and not _is_whole(dist):
        return "some of its files are missing"
    if package.direct:
        wanted = Direct.parse(package.direct)
        if not (dist.direct_url and _is_from(dist.direct_url, wanted)):
            return "from another place or commit"
        if wanted.sha256 and wanted.sha256 not in (stamp_in(dist), origin_of(dist)[1]):
            return _OTHER_BUILD
        folder = folder_of(package)
        return "its folder has changed" if folder and has_changed(folder, dist) else None
    url, sha256 = origin_of(dist)
    if sha256:
        return None if sha256 in {file.sha256 for file in package.files} else _OTHER_BUILD
    if url:  # It has no hash, and the file at that address may have changed since.
        return _UNTOLD
    elsewhere = package.name not in found.sources and not _is_on_an_index(package, indexes)
    return _UNTOLD if elsewhere or _could_be_another(dist, found) else None


def _is_on_an_index(package: PipPackage, indexes: Indexes) -> bool:
    """False for a fork's wheel at some URL, which may have the same version as the index's."""
    url = package.files[0].url if package.files else ""
    if package.by_name or not url or in_default_layout(url):
        return True
    host = urlsplit(url).netloc
    return not is_local(url) and host == urlsplit(indexes.get_url(DEFAULT_SOURCE)).netloc


def _is_whole(dist: Distribution) -> bool:
    if dist.installer in ("pip", "uv", "") and not (dist.path / "RECORD").exists():
        return False
    return dist.name not in packages() or all(file.exists() for file in native_files(dist))


def _could_be_another(dist: Distribution, found: Identified) -> bool:
    """Whether two indexes have builds of this version, and the installed files fit both."""
    build = next((build for build in found.builds if build.name == dist.name), None)
    if build is None or build.conda:
        untagged = "+" not in dist.version
        return untagged and found.sources.get(dist.name, DEFAULT_SOURCE) != DEFAULT_SOURCE
    twins = found.twins.get(dist.name, ())
    if not twins:
        return build.source != DEFAULT_SOURCE and not build.local
    linked = {name.lower() for file in native_files(dist) for name in linked_by(file)}
    own = linked & {name.lower() for name in build.needs}
    return any(own <= {name.lower() for name in twin.needs} for twin in twins)


def _is_from(installed: DirectUrl, wanted: Direct) -> bool:
    if installed.subdirectory != wanted.subdirectory:
        return False
    if installed.vcs_info:
        return installed.vcs_info.commit_id == wanted.commit
    if installed.dir_info and is_local(wanted.url):
        same_folder = path_of(installed.url).resolve() == path_of(wanted.url).resolve()
        return same_folder and installed.dir_info.editable == wanted.editable
    return unquote(installed.url.partition("#")[0]) == unquote(wanted.url)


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
    installed = dist.path.stat().st_mtime_ns  # Another tool installed it, and left no stamp.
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
