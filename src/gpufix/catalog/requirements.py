"""What a build's metadata requires on a given target."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.target import Target
from gpufix.versions import admits, normalise_name, split_requirement

if TYPE_CHECKING:
    from packaging.markers import Marker

_NAME = re.compile(r"[\w.-]+")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")


class Dependency(Struct, frozen=True):
    name: str
    specifier: str = ""
    extras: frozenset[str] = frozenset()


@cache
def list_dependencies(
    build: Build,
    target: Target,
    extras: frozenset[str] = frozenset(),
    names: frozenset[str] | None = None,
) -> tuple[Dependency, ...]:
    """What `build` and its `extras` require on `target`; only of `names`, if that is given."""
    extras = extras and extras - list_dead_extras(build)
    texts = (text for text in build.requires if names is None or _parse_name(text) in names)
    return tuple(filter(None, (_parse_dependency(text, target, extras) for text in texts)))


@cache
def find_specifier(build: Build, name: str, target: Target) -> str | None:
    """What `build` asks of the package `name`; None if it does not require it."""
    texts = group_requirements(build).get(name, ())
    found = [need for text in texts if (need := _parse_dependency(text, target, frozenset()))]
    return ",".join(need.specifier for need in found if need.specifier) if found else None


@cache
def group_requirements(build: Build) -> dict[str, list[str]]:
    """The requirements of `build` by package name, not yet parsed or evaluated."""
    texts: dict[str, list[str]] = {}
    for text in build.requires:
        texts.setdefault(_parse_name(text), []).append(text)
    return texts


@cache
def list_extras(build: Build) -> frozenset[str]:
    return frozenset().union(*map(parse_extras, build.requires))


def list_dead_extras(build: Build) -> set[str]:
    dead = packages()[build.name].dead_extras if build.name in packages() else {}
    return {extra for extra, versions in dead.items() if admits(versions, build.version)}


def is_marker_true(marker: Marker | None, target: Target, extra: str = "") -> bool:
    return marker is None or marker.evaluate({**target.get_marker_variables(), "extra": extra})


@cache
def _parse_name(text: str) -> str:
    found = _NAME.match(text)
    return normalise_name(found[0]) if found else ""


@cache
def _parse_dependency(text: str, target: Target, extras: frozenset[str]) -> Dependency | None:
    # Parsing is the slow part of a search, and builds share their markers more than their pins.
    head, _, marker = text.partition(";")
    tried = ("", *(extras & parse_extras(marker)))
    if marker and not any(_is_true(marker.strip(), target, extra) for extra in tried):
        return None
    return Dependency(*split_requirement(head.strip()))


@cache
def _parse_marker(text: str) -> Marker:
    from packaging.markers import Marker

    return Marker(text)


@cache
def _is_true(marker: str, target: Target, extra: str) -> bool:
    return is_marker_true(_parse_marker(marker), target, extra)


@cache
def parse_extras(text: str) -> frozenset[str]:
    return frozenset(map(normalise_name, _EXTRA.findall(text)))
