"""The releases of an ordinary package on the default index, as one target sees them."""

from collections import defaultdict

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import IndexFile
from gpufix.lockfiles.tags import rank_wheel
from gpufix.solver.pip.stack_files import parse_file_version
from gpufix.target import Target

_PLATFORM_WORDS = {"linux-64": "x86_64", "linux-aarch64": "aarch64", "win-64": "win_amd64"}


class ListedRelease(Struct, frozen=True, kw_only=True):
    version: Version
    wheel: bool
    """It has one for the target."""
    plain_sdist: bool
    """It has an sdist for this Python, and no binary wheels to show that it needs a compiler."""
    stable: bool
    day: str
    """When its first file for the target was uploaded; empty if the index does not say."""

    @property
    def usable(self) -> bool:
        return self.wheel or self.plain_sdist


def list_releases(name: str, target: Target, indexes: Indexes) -> list[ListedRelease]:
    """Oldest first."""
    return indexes.remember(
        (ListedRelease, name, target), lambda: _read_releases(name, target, indexes)
    )


def _read_releases(name: str, target: Target, indexes: Indexes) -> list[ListedRelease]:
    by_version = defaultdict(list)
    for file in indexes.list_files(DEFAULT_SOURCE, "", name):
        if version := parse_file_version(file.filename):
            by_version[version].append(file)
    return [_make_release(version, by_version[version], target) for version in sorted(by_version)]


def _make_release(version: Version, files: list[IndexFile], target: Target) -> ListedRelease:
    wheels = [file for file in files if is_installable(file, target)]
    sdists = [f for f in files if not f.filename.endswith(".whl") and _allows_python(f, target)]
    ending = f"{_PLATFORM_WORDS[target.platform]}.whl"
    compiled = any(f.filename.endswith(ending) and "macosx" not in f.filename for f in files)
    return ListedRelease(
        version=version,
        wheel=bool(wheels),
        plain_sdist=bool(sdists) and not compiled,
        stable=not (version.is_prerelease or all(file.yanked for file in files)),
        day=min(file.upload_time for file in wheels or files)[:10],
    )


def is_installable(file: IndexFile, target: Target) -> bool:
    """Whether it is a wheel for the target."""
    return rank_wheel(file.filename, target) is not None and _allows_python(file, target)


def _allows_python(file: IndexFile, target: Target) -> bool:
    try:
        allowed = SpecifierSet(file.requires_python)
    except InvalidSpecifier:
        return True  # As pip has it.
    return not allowed or target.get_marker_variables()["python_full_version"] in allowed
