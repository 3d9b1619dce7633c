"""Finds the unlisted packages of a lock that hold GPU code, need a CUDA library or link to torch.

This module has the signs that cost no request. `gpu_signs` reads the files that they leave open.
Each answer is cached by the file's hash, also where the file has nothing to do with a GPU.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

import gpufix
from gpufix.catalog.builds import Build
from gpufix.catalog.exports import is_outdated
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.ordinary import has_cuda_sign, has_data
from gpufix.catalog.sources import DEFAULT_SOURCE, has_default_layout, locate
from gpufix.conda.records import CondaPackage
from gpufix.errors import GpufixError
from gpufix.fit import can_run_on_python
from gpufix.indexes.client import Indexes, map_concurrently
from gpufix.lockfiles.model import Download, Lock, PipPackage
from gpufix.lockfiles.tags import assume_glibc, rank_wheel
from gpufix.measurement import conda_screening
from gpufix.paths import get_cache_dir
from gpufix.system.textfiles import remember
from gpufix.target import Target
from gpufix.versions import normalise_name

if TYPE_CHECKING:
    from gpufix.indexes.pages import IndexFile

log = logging.getLogger(__name__)

_OTHER_SOURCE = "url"
_LARGEST_PURE = 2**20
"""A wheel for any platform may still hold a library. One with GPU code is larger than this."""

Builds = tuple[Build, ...]
"""Of one file: none if it has nothing to do with a GPU, and several if it picks among libraries."""


class Screening(Struct, frozen=True, kw_only=True):
    found: tuple[Builds, ...] = ()
    unbuilt: tuple[str, ...] = ()
    """The source packages. What they hold is known only once they are built."""
    unread: dict[str, str] = {}
    """The packages whose files could not be read, each with the reason."""


def screen_lock(lock: Lock, target: Target, catalog: Catalog, indexes: Indexes) -> Screening:
    """The files that no record tells of are read concurrently. It raises nothing for them."""
    unlisted = [package for package in lock.pip if not has_data(package.name)]
    wheels = [package for package in unlisted if _has_wheel(package, target)]
    answers: dict[str, Builds | None] = {
        p.name: _recall_package(p, target, catalog, indexes) for p in wheels
    }
    unread: dict[str, str] = {}

    def read(package: PipPackage | CondaPackage) -> Builds | None:
        try:
            if isinstance(package, CondaPackage):
                return _screen_conda(package, target, indexes)
            return _screen_package(package, target, catalog, indexes)
        except GpufixError as error:
            unread[package.name] = error.message
            return ()

    if waiting := [package for package in wheels if answers[package.name] is None]:
        if not indexes.offline:
            log.info("Looking for GPU code in %d more of the lock's wheels", len(waiting))
        names = (package.name for package in waiting)
        answers |= dict(zip(names, map_concurrently(read, waiting, indexes), strict=True))
    of_conda = (read(package) for package in lock.conda if package.name not in answers)
    return Screening(
        found=tuple(filter(None, (*answers.values(), *of_conda))),
        unbuilt=tuple(package.name for package in unlisted if answers.get(package.name) is None),
        unread=dict(sorted(unread.items())),
    )


def screen_wheel(
    file: IndexFile | Download, target: Target, catalog: Catalog, indexes: Indexes
) -> Builds:
    """For one wheel of an index. Raises a GpufixError if it cannot be read."""
    known = _recall_wheel(file, target, catalog, _is_on_default_index(file.url, indexes))
    if known is not None:
        return known
    # These load requests, which a run that finds every answer in the cache does without.
    from gpufix.indexes.pages import IndexFile
    from gpufix.measurement.gpu_signs import measure_if_suspect
    from gpufix.measurement.releases import group_releases

    wheel = IndexFile(filename=file.filename, url=file.url, sha256=file.sha256, size=file.size)
    releases = group_releases([wheel], *_locate_source(file.url, indexes), target.platform)
    if not releases:
        raise GpufixError(f"{file.filename} is not a wheel for CPython on {target.platform}")
    builds = _select_gpu_builds(measure_if_suspect(releases[0], indexes))
    if file.sha256:
        _remember(file.sha256, target, builds)
    return builds


def recall_release(name: str, release: str, target: Target, catalog: Catalog) -> Builds | None:
    """From the record of a release on the default index; None if the target gets another file."""
    records = _find_in_catalog(name, release, target, catalog)
    if records and rank_wheel(_name_for_python(records[0], target), target) is not None:
        return _select_gpu_builds(records)
    return None


def _name_for_python(record: Build, target: Target) -> str:
    """The name of the measured file's like for the target's Python."""
    if not record.pythons:
        return record.cite
    stem, platform = _split_filename(record.cite)
    return f"{stem}-cp{(target.python or '').replace('.', '')}-none-{platform}"


def _split_filename(filename: str) -> tuple[str, str]:
    """What stands before and after a wheel's tags for Python."""
    parts = filename.lower().split("-")
    return "-".join(parts[:-3]), parts[-1]


def _has_wheel(package: PipPackage, target: Target) -> bool:
    """Whether the target installs a wheel of it. A lock that names no files leaves that open."""
    if package.wheels and not package.sdist:
        return True
    return any(rank_wheel(wheel.filename, target) is not None for wheel in package.wheels)


def _choose_wheel(files: Sequence[Download], target: Target) -> Download | None:
    if len(files) == 1:
        return files[0] if files[0].filename.endswith(".whl") else None
    for machine in (assume_glibc(target), target):
        if ranks := {r: f for f in files if (r := rank_wheel(f.filename, machine)) is not None}:
            return ranks[min(ranks)]
    return None


def _recall_package(
    package: PipPackage, target: Target, catalog: Catalog, indexes: Indexes
) -> Builds | None:
    if wheel := _choose_wheel(package.wheels, target):
        is_default = package.by_name or _is_on_default_index(wheel.url, indexes)
        return _recall_wheel(wheel, target, catalog, is_default)
    if (
        package.by_name
        and (known := recall_release(package.name, package.version, target, catalog)) is not None
    ):
        return known
    return _recall(_join_hashes(package, target), target)


def _screen_package(
    package: PipPackage, target: Target, catalog: Catalog, indexes: Indexes
) -> Builds | None:
    """None if the lock's hashes turn out to be those of a source package."""
    wheel = _choose_wheel(package.wheels, target)
    if wheel and wheel.url and not _is_at_mirror(package, wheel, indexes):
        return screen_wheel(wheel, target, catalog, indexes)
    hashes = {file.sha256 for file in package.files}
    listed = [
        Download(file.filename, file.url, file.sha256, file.size)
        for file in indexes.list_files(DEFAULT_SOURCE, "", package.name)
        if file.sha256 in hashes
    ]
    if not (wheel := _choose_wheel(listed, target) or (wheel if wheel and wheel.url else None)):
        if listed:
            return None
        raise GpufixError("the default index has no file of it with the lock's hashes")
    builds = screen_wheel(wheel, target, catalog, indexes)
    _remember(_join_hashes(package, target), target, builds)
    return builds


def _is_at_mirror(package: PipPackage, wheel: Download, indexes: Indexes) -> bool:
    """Whether the lock names another host than the user's mirror of the default index."""
    mirror = package.by_name and indexes.mirrors.get(DEFAULT_SOURCE)
    return bool(mirror and urlsplit(mirror).hostname != urlsplit(wheel.url).hostname)


def _recall_wheel(
    file: IndexFile | Download, target: Target, catalog: Catalog, is_default: bool
) -> Builds | None:
    """None if only the file can tell.

    A record speaks for the measured file and its likes for other Pythons. A file for another glibc,
    or a namesake outside the default index, may be built for another CUDA or for none.
    """
    stem, _, rest = file.filename.partition("-")
    name = normalise_name(stem)
    pure = file.filename.endswith("-any.whl") and (file.size or 0) <= _LARGEST_PURE
    if has_data(name) or (pure and not has_cuda_sign(name)):
        return ()
    records = _find_in_catalog(name, rest.partition("-")[0], target, catalog) if is_default else []
    if records and _split_filename(records[0].cite) == _split_filename(file.filename):
        return _select_gpu_builds(records)
    return _recall(file.sha256, target)


def _find_in_catalog(name: str, version: str, target: Target, catalog: Catalog) -> list[Build]:
    return [
        build
        for build in catalog.builds(name, target.platform)
        if (build.full_version, build.source, build.evidence)
        == (version, DEFAULT_SOURCE, "measured")
        if can_run_on_python(build, target.python or "") and not is_outdated(build)
    ]


def _select_gpu_builds(builds: Sequence[Build]) -> Builds:
    """Less what they say of Python and glibc, since the installer picks a file that suits."""
    return tuple(
        replace(build, pythons=(), requires_python="", glibc="", tags=())
        for build in builds
        if build.uses_gpu_stack
    )


def _is_on_default_index(url: str, indexes: Indexes) -> bool:
    return _locate_source(url, indexes)[0] == DEFAULT_SOURCE


def _locate_source(url: str, indexes: Indexes) -> tuple[str, str]:
    default = urlsplit(indexes.get_url(DEFAULT_SOURCE)).netloc
    is_default = has_default_layout(url) or (default and urlsplit(url).netloc == default)
    return locate(url) or (DEFAULT_SOURCE if is_default else _OTHER_SOURCE, "")


def _join_hashes(package: PipPackage, target: Target) -> str:
    """The cache's key for a package of which the lock has only hashes."""
    hashes = sorted(file.sha256 for file in package.files)
    facts = (package.name, package.version, hashes, target.python, target.glibc)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _locate_answer(sha256: str, target: Target) -> Path:
    """Another version of gpufix may measure better, so each has its own."""
    name = f"{Path(sha256).name}.{target.platform}.json"
    return get_cache_dir().joinpath("screened", gpufix.__version__, name)


def _recall(sha256: str, target: Target) -> Builds | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        builds = msgspec.json.decode(_locate_answer(sha256, target).read_bytes(), type=Builds)
        return None if any(map(is_outdated, builds)) else builds
    return None


def _remember(sha256: str, target: Target, builds: Builds) -> None:
    remember(_locate_answer(sha256, target), msgspec.json.encode(builds).decode())


def _screen_conda(package: CondaPackage, target: Target, indexes: Indexes) -> Builds:
    if not (build := conda_screening.read_record(package, target)):
        return ()
    if not conda_screening.is_in_doubt(build, target):
        return (build,)
    digest = package.sha256 or package.md5
    if (builds := _recall(digest, target)) is None:
        builds = tuple(conda_screening.measure_archive(build, package, indexes))
        if digest:
            _remember(digest, target, builds)
    return builds
