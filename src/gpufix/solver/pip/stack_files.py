"""Finds the file of each GPU build on its own source's index, and what that file requires."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import find_specifier, group_requirements
from gpufix.catalog.sources import DEFAULT_SOURCE, load_wheel_sources
from gpufix.conflicts import BuildsUnavailable
from gpufix.indexes.client import Indexes, blame_source, map_concurrently
from gpufix.indexes.contents import describe_wheel, fetch_file
from gpufix.indexes.pages import IndexFile
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.lockfiles.tags import rank_wheel
from gpufix.solver.pip.stubs import Stub
from gpufix.target import Target
from gpufix.versions import find_exact_version


class PinnedFile(Struct, frozen=True):
    package: PipPackage
    stub: Stub


def pin_builds(builds: Sequence[Build], target: Target, indexes: Indexes) -> list[PinnedFile]:
    def pin(build: Build) -> PinnedFile | None:
        files = select_release(
            indexes.list_files(build.source, build.index, build.name), build.full_version
        )
        if wheel := find_best_wheel(files, target, build.index):
            whole = _has_its_parts(build, target, indexes)
            return pin_wheel(build.name, wheel, build.source, indexes) if whole else None
        # Beside wheels, an sdist would compile into something that nobody has judged.
        if files and not any(
            name.endswith(".whl") for name in (build.cite, *_list_filenames(files))
        ):
            return _pin_sdist(build, files[0], indexes)
        return None

    found = map_concurrently(pin, builds, indexes)
    if missing := [build for build, pinned in zip(builds, found, strict=True) if not pinned]:
        places = (
            f"{b} in {load_wheel_sources()[b.source].title} {b.index}".strip() for b in missing
        )
        problem = f"no wheel for Python {target.python} on {target.platform}: {', '.join(places)}"
        raise BuildsUnavailable(missing, problem)
    return [pinned for pinned in found if pinned]


def _has_its_parts(build: Build, target: Target, indexes: Indexes) -> bool:
    """Whether the index still has the carriers that `build` pins, such as a JAX plugin's PJRT."""
    return build.source != DEFAULT_SOURCE or all(
        select_release(indexes.list_files(DEFAULT_SOURCE, "", name), version)
        for name in group_requirements(build).keys() & packages().keys()
        if packages()[name].kind == "carrier"
        if (asked := find_specifier(build, name, target)) and (version := find_exact_version(asked))
    )


def select_release(files: Iterable[IndexFile], version: str) -> list[IndexFile]:
    """The wheels and sdists of exactly this version and local tag."""
    wanted = Version(version)
    start = f"-{wanted.release[0]}"
    return [f for f in files if start in f.filename and _parse_version(f.filename) == wanted]


def find_best_wheel(
    files: Iterable[IndexFile], target: Target, index: str = ""
) -> IndexFile | None:
    """Old wheels have no local tag, and an index also links others': its own folder comes first."""
    fitting = [file for file in files if rank_wheel(file.filename, target) is not None]
    fitting.sort(key=lambda file: parse_wheel_filename(file.filename)[2], reverse=True)
    return min(
        fitting,
        key=lambda f: (f"/{index}/" not in f.url, f.yanked, rank_wheel(f.filename, target)),
        default=None,
    )


def pin_wheel(name: str, wheel: IndexFile, source: str, indexes: Indexes) -> PinnedFile:
    """Raises SourceUnreachable. The wheel is downloaded only if no part of it would do."""
    with blame_source(source, wheel.url):
        file, metadata = describe_wheel(wheel, indexes)
    version = str(_parse_version(file.filename))
    package = PipPackage(
        name=name,
        version=version,
        wheels=(_make_download(file),),
        by_name=source == DEFAULT_SOURCE,
    )
    return PinnedFile(package, Stub.of(name, version, metadata))


def add_hash(file: Download, indexes: Indexes) -> Download:
    """`file` with its SHA-256, which takes a download where its index gave none."""
    if file.sha256:
        return file
    with fetch_file(IndexFile(filename=file.filename, url=file.url), indexes) as (whole, _):
        return _make_download(whole)


def _pin_sdist(build: Build, sdist: IndexFile, indexes: Indexes) -> PinnedFile:
    """Its requirements come from the knowledge base, since reading them would compile it."""
    package = PipPackage(
        name=build.name,
        version=build.full_version,
        sdist=add_hash(_make_download(sdist), indexes),
        by_name=build.source == DEFAULT_SOURCE,
    )
    return PinnedFile(package, Stub(build.name, build.full_version, build.requires))


def _make_download(file: IndexFile) -> Download:
    return Download(file.filename, file.url, file.sha256, file.size)


def _list_filenames(files: Iterable[IndexFile]) -> list[str]:
    return [file.filename for file in files]


def _parse_version(filename: str) -> Version | None:
    parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
    try:
        return parse(filename)[1]
    except ValueError:
        return None
