"""Packages that compile GPU code, and what they need for it: `knowledge/compiling.toml`."""

import re
from collections.abc import Collection
from functools import cache

from msgspec import field

from gpufix.catalog.files import Record, read
from gpufix.versions import admits


class Compiling(Record, frozen=True, kw_only=True):
    """A package that compiles its kernels when they are first used, unless it came with them."""

    name: str
    host: str
    cite: str


class Need(Record, frozen=True, kw_only=True):
    """A package that old build scripts use without declaring it."""

    said: str
    """A pattern in the output of a build that lacks it."""
    requirement: str
    cite: str


class Host(Record, frozen=True, kw_only=True):
    """The framework that extensions import in their build scripts."""

    name: str
    cite: str
    kernels: str
    """A word in the build script of an extension that needs nvcc."""
    tools: tuple[str, ...]
    tools_by_release: dict[str, str]
    variables: dict[str, str]
    """In a value, {archs} becomes "8.6;9.0+PTX" and {majors} becomes "80;90"."""


class Tools(Record, frozen=True, kw_only=True):
    cite: str
    as_locked: tuple[str, ...]
    """Build requirements that get the version that the lock has."""
    conda_compilers: tuple[str, ...]
    conda_nvcc: tuple[str, ...]


class Sdist(Record, frozen=True, kw_only=True):
    """Sdists that need a compiler. `tools` and `variables` add to the host's."""

    names: tuple[str, ...]
    versions: str = ""
    hosted: bool = False
    cite: str
    tools: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


class _File(Record, frozen=True, kw_only=True):
    package: tuple[Compiling, ...]
    need: tuple[Need, ...]
    host: Host
    tools: Tools
    sdist: tuple[Sdist, ...]


@cache
def _file() -> _File:
    return read("compiling.toml", _File)


def compiling_packages() -> tuple[Compiling, ...]:
    return _file().package


def host() -> Host:
    return _file().host


def tools() -> Tools:
    return _file().tools


def known_sdist(name: str, version: str) -> Sdist | None:
    named = (sdist for sdist in _file().sdist if name in sdist.names)
    return next((s for s in named if not version or admits(s.versions, version)), None)


def build_need(said: str, tried: Collection[str]) -> str | None:
    """The requirement that a failed build may lack, going by its output `said`."""
    needs = (need for need in _file().need if need.requirement not in tried)
    return next((need.requirement for need in needs if re.search(need.said, said)), None)
