"""Packages that have no family and still depend on a CUDA or a platform."""

import re
from functools import cache
from typing import Literal

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read
from gpufix.catalog.packages import packages
from gpufix.project.model import Entry
from gpufix.versions import exact_version


class Bystander(Record, frozen=True, kw_only=True):
    pattern: str
    """On the normalised name and then `==VERSION`, if one is pinned (which the pattern may leave
    out). The groups "major" and "minor" are the CUDA that it asks for."""
    cite: str
    installer: Literal["pip", "conda", ""] = ""
    role: Literal["built", "part", "toolkit", "system"]
    """What becomes of it when the stack is not the one that it came with. One that is built for
    a CUDA stays, with a warning. A part of the old stack goes. A piece of the toolkit, whose
    versions are CUDA's, takes the new version. A system package goes on other platforms."""
    platforms: tuple[str, ...] = ()
    """Prefixes of the platforms that have a system package. With none it exists on all, in
    versions of their own, and goes where others show that the list is from another platform."""


class _File(Record, frozen=True, kw_only=True):
    bystander: tuple[Bystander, ...]


@cache
def _patterns() -> list[tuple[re.Pattern[str], Bystander]]:
    listed = read("bystanders.toml", _File).bystander
    return [(re.compile(rf"(?:{one.pattern})(?:==.*)?", re.VERBOSE), one) for one in listed]


def bystander(entry: Entry) -> tuple[Bystander, str] | None:
    """What the data says of `entry`, and the CUDA that it asks for: "11", "11.1" or ""."""
    if not entry.name or entry.name in packages():
        return None
    specifier = str(entry.requirement.specifier) if entry.requirement else ""
    return bystander_named(entry.name, specifier, entry.installer)


@cache
def bystander_named(name: str, specifier: str, installer: str) -> tuple[Bystander, str] | None:
    version = exact_version(specifier.removesuffix(".*"))
    text = f"{name}=={version}" if version else name
    for pattern, one in _patterns():
        if one.installer in ("", installer) and (found := pattern.fullmatch(text)):
            parts = (found.groupdict().get(part) for part in ("major", "minor"))
            return one, ".".join(filter(None, parts))
    return None
