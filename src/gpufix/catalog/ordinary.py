"""What gpufix knows of packages without a family: `knowledge/ordinary.toml`, `bystanders.toml`."""

import re
from functools import cache
from typing import Literal

from gpufix.catalog.files import CatalogRecord, read_entries, read_knowledge
from gpufix.catalog.packages import packages
from gpufix.versions import find_exact_version, normalise_name


class _File(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    gpu_names: str
    """A regular expression that finds a sign of CUDA in a name or a conda build string."""
    names: str
    """Packages that have no GPU code and bring none, normalised and separated by spaces."""


@cache
def _load_file() -> _File:
    return read_knowledge("ordinary.toml", _File)


@cache
def _load_known_names() -> frozenset[str]:
    stand_ins = (name for package in packages().values() for name in package.replaces)
    return frozenset((*_load_file().names.split(), *packages(), *stand_ins))


def has_data(name: str) -> bool:
    """Whether it has a family, as torch has, or is known to need no GPU, as numpy is."""
    return normalise_name(name) in _load_known_names()


def has_cuda_sign(text: str) -> bool:
    """True for "cudf-cu12", and for conda's "cuda120py311_0"."""
    return bool(re.search(_load_file().gpu_names, text))


class Bystander(CatalogRecord, frozen=True, kw_only=True):
    pattern: str
    """A regular expression on "name" or "name==version". It may leave out the version. Its groups
    "major" and "minor" give the CUDA that the package is for."""
    cite: str
    installer: Literal["pip", "conda", ""] = ""
    role: Literal["built", "part", "toolkit", "system"]
    """What happens to it when the stack changes. "built": it is built for one CUDA, and stays with
    a warning. "part": it belongs to the old stack, and is removed. "toolkit": it is numbered like
    CUDA, and gets the new version. "system": it is removed on other platforms."""
    platforms: tuple[str, ...] = ()
    """For a "system" package, prefixes of the platforms that have it, such as "linux". If empty,
    each platform has its own versions, and it is removed from a list exported on another
    platform."""


@cache
def _load_bystanders() -> list[tuple[re.Pattern[str], Bystander]]:
    listed = read_entries("bystanders.toml", "bystander", Bystander)
    return [(re.compile(rf"(?:{one.pattern})(?:==.*)?", re.VERBOSE), one) for one in listed]


@cache
def find_bystander_by_name(
    name: str, specifier: str, installer: str
) -> tuple[Bystander, str] | None:
    version = find_exact_version(specifier.removesuffix(".*"))
    text = f"{name}=={version}" if version else name
    for pattern, one in _load_bystanders():
        if one.installer in ("", installer) and (found := pattern.fullmatch(text)):
            parts = (found.groupdict().get(part) for part in ("major", "minor"))
            return one, ".".join(filter(None, parts))
    return None
