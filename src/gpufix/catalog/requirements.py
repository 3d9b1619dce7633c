"""What a build's metadata requires on a given target."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.target import Target
from gpufix.versions import admits, normalised, requirement_parts

if TYPE_CHECKING:
    from packaging.markers import Marker

_NAME = re.compile(r"[\w.-]+")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")


class Required(Struct, frozen=True):
    name: str
    specifier: str = ""
    extras: frozenset[str] = frozenset()


@cache
def required_by(
    build: Build,
    target: Target,
    extras: frozenset[str] = frozenset(),
    names: frozenset[str] | None = None,
) -> tuple[Required, ...]:
    """What `build` and its `extras` require on `target`; only of `names`, if that is given."""
    extras = extras and extras - dead_extras(build)
    texts = (text for text in build.requires if names is None or _name(text) in names)
    return tuple(filter(None, (_required(text, target, extras) for text in texts)))


@cache
def specifier_on(build: Build, name: str, target: Target) -> str | None:
    """What `build` asks of the package `name`; None if it does not require it."""
    texts = requirement_texts(build).get(name, ())
    found = [need for text in texts if (need := _required(text, target, frozenset()))]
    return ",".join(need.specifier for need in found if need.specifier) if found else None


@cache
def requirement_texts(build: Build) -> dict[str, list[str]]:
    """The requirements of `build` by package name, not yet parsed or evaluated."""
    texts: dict[str, list[str]] = {}
    for text in build.requires:
        texts.setdefault(_name(text), []).append(text)
    return texts


@cache
def extras_of(build: Build) -> frozenset[str]:
    return frozenset().union(*map(extras_in, build.requires))


def dead_extras(build: Build) -> set[str]:
    dead = packages()[build.name].dead_extras if build.name in packages() else {}
    return {extra for extra, versions in dead.items() if admits(versions, build.version)}


def marker_holds(marker: Marker | None, target: Target, extra: str = "") -> bool:
    return marker is None or marker.evaluate({**target.get_marker_variables(), "extra": extra})


@cache
def _name(text: str) -> str:
    found = _NAME.match(text)
    return normalised(found[0]) if found else ""


@cache
def _required(text: str, target: Target, extras: frozenset[str]) -> Required | None:
    # Parsing is the slow part of a search, and builds share their markers more than their pins.
    head, _, marker = text.partition(";")
    tried = ("", *(extras & extras_in(marker)))
    if marker and not any(_holds(marker.strip(), target, extra) for extra in tried):
        return None
    return Required(*requirement_parts(head.strip()))


@cache
def _marker(text: str) -> Marker:
    from packaging.markers import Marker

    return Marker(text)


@cache
def _holds(marker: str, target: Target, extra: str) -> bool:
    return marker_holds(_marker(marker), target, extra)


@cache
def extras_in(text: str) -> frozenset[str]:
    return frozenset(map(normalised, _EXTRA.findall(text)))
