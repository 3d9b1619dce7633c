"""Which packages may be at fault for a failing import, and in which direction each should move.

Two packages that fail together were mostly released far apart. The newer one goes back to the day
of the older, or else the older comes forward.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import islice

from msgspec import Struct
from packaging.version import Version

from gpufix.environment.distribution import Distribution
from gpufix.environment.requirements import parse_requirements
from gpufix.imports.model import ImportFailure
from gpufix.repair.imports.bisection import gallop
from gpufix.repair.imports.releases import Releases, add_days
from gpufix.solver.pip.releases import ListedRelease
from gpufix.versions import admits, normalise_name, version

_DAYS_TO_MEND = 90
"""About how long a package takes to follow a change in another."""
_MOST_BYSTANDERS = 6
_MOST_STOPS = 6


class Suspect(Struct, frozen=True):
    name: str
    down: bool
    other: str = ""
    """The package that it fails with, if that is known."""
    day: str = ""
    """When the installed release of `other` came out."""
    is_named: bool = True
    """The error is about it. If not, only its date speaks against it."""


def list_suspects(
    failure: ImportFailure, dists: Mapping[str, Distribution], releases: Releases
) -> list[Suspect]:
    """The two sides of the fault, the likeliest move first."""
    asker, supplier = failure.asker, failure.supplier
    if not (asker and supplier):
        mates = _list_mentioned(failure, dists)[:2] if asker else []
        ways = (False, True) if is_own_mistake(failure) else (True, False)
        return [one for mate in mates for one in _pair(asker, mate, dists, releases)] or [
            Suspect(supplier, down) for down in ways if supplier
        ]
    return _pair(asker, supplier, dists, releases)


def is_own_mistake(failure: ImportFailure) -> bool:
    """A release uses a name of its own that it lacks. The next one mostly mends that."""
    is_alone = failure.packages == (failure.supplier,)
    return failure.kind == "missing-name" and is_alone and not failure.misses_wanted


def list_further_suspects(
    failure: ImportFailure, dists: Mapping[str, Distribution], releases: Releases
) -> Iterator[Suspect]:
    """The rest of the traceback, what the asker requires, and the moves against the dates."""
    asker = failure.asker or failure.supplier
    if asker not in dists or failure.is_refusal:  # A signature depends on no other package.
        return
    for mate in _list_mentioned(failure, dists)[:3]:
        yield from _pair(asker, mate, dists, releases)
    if not failure.missing:
        for mate in _list_out_of_step(asker, dists, releases)[:_MOST_BYSTANDERS]:
            for one in _pair(asker, mate, dists, releases):
                yield Suspect(one.name, one.down, one.other, one.day, one.name == asker)
    for name, other in ((asker, failure.supplier), (failure.supplier, failure.asker)):
        yield from (Suspect(name, down, other) for down in (False, True) if name in dists)


def list_candidates(suspect: Suspect, installed: str, releases: Releases) -> list[ListedRelease]:
    """Nearest first. For an absent package that is the newest."""
    usable = releases.list_usable(suspect.name)
    if not installed:
        return usable[::-1]
    own = version(version(installed).public)
    if suspect.down:
        return [release for release in reversed(usable) if release.version < own]
    return [release for release in usable if release.version > own]


def list_stops(suspect: Suspect, candidates: Sequence[ListedRelease], is_costly: bool) -> list[int]:
    """The places to try first: the release of the other side's day, and some beyond it."""
    versions: list[Version] = [release.version for release in candidates]
    if not (suspect.day and candidates[0].day):
        return [0, *islice(gallop(versions, 0), 1 if is_costly else None)]
    days, later = enumerate(r.day for r in candidates), add_days(suspect.day, _DAYS_TO_MEND)
    reached = (n for n, day in days if (day <= suspect.day if suspect.down else day >= later))
    first = next(reached, len(candidates) - 1)
    if is_costly:
        return sorted({0, first})
    return [first, *islice(gallop(versions, first), _MOST_STOPS - 1 if suspect.is_named else 0)]


def _pair(
    asker: str, other: str, dists: Mapping[str, Distribution], releases: Releases
) -> list[Suspect]:
    releases.fetch([asker, other])
    asked, supplied = (releases.find_day(name, dists[name].version) for name in (asker, other))
    if supplied and asked > supplied:
        pair = [Suspect(asker, True, other, supplied), Suspect(other, False, asker, asked)]
        return pair[::-1] if _rules_out(dists[asker], dists[other]) else pair
    return [Suspect(other, True, asker, asked), Suspect(asker, False, other, supplied)]


def _rules_out(asker: Distribution, other: Distribution) -> bool:
    """Then `other` is the one out of place, even if it must go further than `asker` declares."""
    needs = (need for need in parse_requirements(asker.requires) if need.name == other.name)
    admitted = [admits(str(need.specifier), other.version) for need in needs]
    return bool(admitted) and not any(admitted)


def _list_mentioned(failure: ImportFailure, dists: Mapping[str, Distribution]) -> list[str]:
    """The other packages that the error names, and then those of its traceback."""
    words = map(normalise_name, re.findall(r"[A-Za-z][\w-]*", failure.headline))
    found = dict.fromkeys([*(word for word in words if word in dists), *failure.packages])
    return [
        name for name in found if name in dists and name not in (failure.asker, failure.supplier)
    ]


def _list_out_of_step(
    asker: str, dists: Mapping[str, Distribution], releases: Releases
) -> list[str]:
    """What `asker` requires, in any extra, in another release than that of its day.

    The furthest comes first, and a new major release counts as a year.
    """
    needs = {need.name for need in parse_requirements(dists[asker].requires)} - {asker}
    names = sorted(needs & dists.keys() - releases.unmovable)
    releases.fetch([asker, *names])
    day, gaps = releases.find_day(asker, dists[asker].version), {}
    for name in names:
        own, then = releases.find_day(name, dists[name].version), releases.find_newest(name, day)
        if not (day and own and then):
            gaps[name] = 0
        elif then.day != own:
            is_major = then.version.major != version(dists[name].version).major
            apart = abs(date.fromisoformat(own) - date.fromisoformat(day)).days
            gaps[name] = apart + 365 * is_major
    return sorted(gaps, key=lambda name: -gaps[name])
