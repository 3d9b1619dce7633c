"""Packages that compile GPU code, and what they need for it: `knowledge/compiling.toml`."""

import re
from collections.abc import Collection
from functools import cache

from msgspec import field

from gpufix.catalog.files import CatalogRecord, read_knowledge
from gpufix.versions import admits, parse_numbers


class JitPackage(CatalogRecord, frozen=True, kw_only=True):
    """A package that compiles its kernels when they are first used, unless it came with them."""

    name: str
    host: str
    cite: str


class UndeclaredNeed(CatalogRecord, frozen=True, kw_only=True):
    """A package that old build scripts use without declaring it."""

    said: str
    """A pattern in the output of a build that lacks it."""
    requirement: str
    cite: str


class BuildHost(CatalogRecord, frozen=True, kw_only=True):
    """The framework that extensions import in their build scripts."""

    name: str
    cite: str
    kernels: str
    """A word in the build script of an extension that needs nvcc."""
    tools: tuple[str, ...]
    tools_by_release: dict[str, str]
    variables: dict[str, str]
    """In a value, {archs} becomes "8.6;9.0+PTX" and {majors} becomes "80;90", and
    {digits} becomes "86;90"."""


class BuildTools(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    as_locked: tuple[str, ...]
    """Build requirements that get the version that the lock has."""
    conda_compilers: tuple[str, ...]
    conda_nvcc: tuple[str, ...]


class NvccSource(CatalogRecord, frozen=True, kw_only=True):
    """Where gpufix gets an nvcc."""

    channel: str
    package: str
    cite: str
    oldest: str
    oldest_by_gcc: dict[str, str]
    """For a major of gcc, the oldest release that accepts it."""

    def find_oldest_for(self, gcc: int) -> str:
        found = (cuda for major, cuda in self.oldest_by_gcc.items() if int(major) <= gcc)
        return max(found, key=parse_numbers, default=self.oldest)


class Sdist(CatalogRecord, frozen=True, kw_only=True):
    """Sdists that need a compiler. `tools` and `variables` add to the host's."""

    names: tuple[str, ...]
    versions: str = ""
    hosted: bool = False
    slow: bool = False
    """Its build can take hours, so gpufix downloads an nvcc for it only if told to."""
    cite: str
    tools: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    on_cpu: tuple[str, str] | None = None
    """Set if it has kernels and no host: the variable and the text with which a user asks for a
    build without them."""
    needs_nvcc_unless: str = ""
    """Set if its build script stops without nvcc: the variable that lets it go on."""
    follows_host: bool = False
    """Its build requires the twin for its host's CUDA, whichever twin its metadata names."""

    @property
    def cpu_advice(self) -> str:
        return f"To accept a CPU build, set {'='.join(self.on_cpu)}." if self.on_cpu else ""


class Repository(CatalogRecord, frozen=True, kw_only=True):
    """Where the source of a package is, if the default index has no sdist of it."""

    name: str
    url: str
    cite: str


class PlaceholderSigns(CatalogRecord, frozen=True, kw_only=True):
    """Regular expressions for a release that stands in for the real one."""

    cite: str
    said: str
    backends: str
    """Build backends that download a wheel, by default from `source`."""
    tools: tuple[str, ...]
    """The packages that hold those backends."""
    source: str
    source_words: str


class _File(CatalogRecord, frozen=True, kw_only=True):
    package: tuple[JitPackage, ...]
    need: tuple[UndeclaredNeed, ...]
    host: BuildHost
    tools: BuildTools
    nvcc: NvccSource
    sdist: tuple[Sdist, ...]
    repository: tuple[Repository, ...]
    placeholders: PlaceholderSigns


@cache
def _load_file() -> _File:
    return read_knowledge("compiling.toml", _File)


def load_jit_packages() -> tuple[JitPackage, ...]:
    return _load_file().package


def load_host() -> BuildHost:
    return _load_file().host


def load_build_tools() -> BuildTools:
    return _load_file().tools


def load_nvcc_source() -> NvccSource:
    return _load_file().nvcc


def load_repositories() -> tuple[Repository, ...]:
    return _load_file().repository


def load_placeholder_signs() -> PlaceholderSigns:
    return _load_file().placeholders


def find_known_sdist(name: str, version: str) -> Sdist | None:
    named = (sdist for sdist in _load_file().sdist if name in sdist.names)
    return next((s for s in named if not version or admits(s.versions, version)), None)


def list_build_needs() -> list[str]:
    return list(dict.fromkeys(need.requirement for need in _load_file().need))


def find_build_need(said: str, tried: Collection[str]) -> str | None:
    """The requirement that a failed build may lack, going by its output `said`."""
    needs = (need for need in _load_file().need if need.requirement not in tried)
    return next((need.requirement for need in needs if re.search(need.said, said)), None)
