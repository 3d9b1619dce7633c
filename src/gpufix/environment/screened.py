"""Joins a lock's listed builds and its screened ones, alike for `resolve`, `apply` and `doctor`."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.ordinary import has_cuda_sign
from gpufix.catalog.requirements import find_specifier
from gpufix.conda.records import get_stem
from gpufix.findings import Finding, sort_errors_first
from gpufix.fit import find_unmet_needs, judge_build, judge_pair
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import LockedBuilds, identify
from gpufix.lockfiles.model import Lock, RecordedScreening
from gpufix.measurement.conda_screening import is_in_doubt
from gpufix.measurement.screening import screen_lock
from gpufix.target import Target
from gpufix.versions import admits, find_exact_version, split_requirement

_TOLERATED = "it only comes with another package, which may never load it"


def find_locked_builds(
    lock: Lock,
    target: Target,
    catalog: Catalog,
    indexes: Indexes,
    tolerated: Collection[str] = (),
    installed: Iterable[Build] = (),
) -> LockedBuilds:
    """Screens the lock, unless its header records that. Of `installed`, those that it lacks count.

    Only `resolve` knows whose faults are `tolerated`. The others take that from its record.
    """
    found, record = identify(lock, target, catalog, indexes), lock.header and lock.header.screening
    found = replace(found, tolerated=frozenset((*tolerated, *(record.tolerated if record else ()))))
    locked = {*found.unknown, *(build.name for build in found.builds)}
    found = replace(found, builds=(*found.builds, *(b for b in installed if b.name not in locked)))
    is_whole = record and not record.unread and record.key == _make_key(lock, target)
    recorded = record.read_builds() if record and is_whole else None
    if record and recorded is not None and not any(is_in_doubt(b, target) for b in recorded):
        return replace(found, screened=recorded, unbuilt=record.unbuilt)
    screening = screen_lock(lock, target, catalog, indexes)
    screened = choose_builds(screening.found, found.builds, target)
    return replace(found, screened=screened, unbuilt=screening.unbuilt, unread=screening.unread)


def choose_builds(
    found: Iterable[Sequence[Build]], stack: Sequence[Build], target: Target
) -> tuple[Build, ...]:
    """One build for each screened file."""
    chosen = [choose_build(builds, stack, target) for builds in found]
    return tuple(_trust_pins(build, [*stack, *chosen], target) for build in chosen)


def _trust_pins(build: Build, others: Sequence[Build], target: Target) -> Build:
    """A package that pins both an extension and its host was released with that pair.

    That outranks a guess from the upload date, but not a symbol that the host lacks.
    """
    if not (build.built_for and build.links_with):
        return build
    host, guessed, _ = split_requirement(build.built_for)
    for other in others:
        pins = (find_specifier(other, name, target) or "" for name in (build.name, host))
        own, wanted = map(find_exact_version, pins)
        if own == build.version and wanted and admits(build.links_with, wanted):
            if admits(guessed, wanted):
                return build
            return replace(build, built_for=f"{host}=={wanted}")
    return build


def choose_build(builds: Sequence[Build], stack: Sequence[Build], target: Target) -> Build:
    """Of the builds of one file, the one that the package would pick beside `stack`."""

    def count_faults(build: Build) -> tuple[int, ...]:
        paired = [finding for other in stack for finding in judge_pair(build, other, target)]
        unmet = find_unmet_needs([build, *stack]).get(build, ())
        errors = sum(finding.severity == "error" for finding in paired)
        return errors, len(paired), len(unmet), len(judge_build(build, target).errors)

    return min(builds, key=count_faults) if builds[1:] else builds[0]


def record_screening(lock: Lock, found: LockedBuilds, target: Target) -> RecordedScreening:
    # An unlisted package's requirements are no part of its judgement, and they are long.
    builds = (replace(build, requires=(), released="") for build in found.screened)
    return RecordedScreening(
        key=_make_key(lock, target),
        builds=tuple(map(msgspec.to_builtins, builds)),
        tolerated=tuple(sorted(found.tolerated)),
        unbuilt=found.unbuilt,
        unread=tuple(found.unread),
    )


def _make_key(lock: Lock, target: Target) -> str:
    wheels = sorted((p.name, p.version, [f.sha256 for f in p.files[:1]]) for p in lock.pip)
    facts = (wheels, sorted(map(get_stem, lock.conda)), target.platform, target.python)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def tolerate(findings: Iterable[Finding], names: Collection[str]) -> tuple[Finding, ...]:
    """`findings`, in which the faults of the packages `names` are warnings."""
    return sort_errors_first(
        replace(f, severity="warning", evidence=(_TOLERATED, *f.evidence))
        if f.severity == "error" and any(name in names for name in f.packages)
        else f
        for f in findings
    )


def assume_libraries(lock: Lock, found: LockedBuilds) -> set[str]:
    """The libraries that screened builds need, and that a package which was not read may hold.

    conda names a library's package after it: libnpp holds libnppicc.so.12.
    """
    listed = {name for build in found.builds for name in build.needs}
    needs = {name for build in found.screened for name in build.needs} - listed
    if any(map(has_cuda_sign, found.not_checked)):
        return needs
    stems = tuple(p.name.removeprefix("lib").removeprefix("cuda-") for p in lock.conda)
    parsed = {name: library for name in needs if (library := parse_library(name))}
    return {name for name, library in parsed.items() if library.stem.lower().startswith(stems)}


def describe_unread(found: LockedBuilds) -> list[str]:
    """A sentence for each reason."""
    names: dict[str, list[str]] = {}
    for name, reason in found.unread.items():
        names.setdefault(reason.rstrip("."), []).append(name)
    return [f"Not checked for GPU code: {', '.join(n)} ({why})." for why, n in names.items()]
