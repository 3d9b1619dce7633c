"""Version limits for faults that only the files show, such as a library that lacks a symbol."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.imports import list_companions
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import find_specifier, group_requirements, list_dependencies
from gpufix.doctor.checks.companions import find_companion_range, find_mismatched_companions
from gpufix.doctor.simulation.owners import Shortfall
from gpufix.environment.verdict import select_system_libraries
from gpufix.target import Target
from gpufix.versions import admits, find_exact_version, version

Limits = Mapping[str, str]
"""A specifier for each package."""


def list_companion_limits(stack: Sequence[Build], catalog: Catalog, target: Target) -> list[Limits]:
    """The cures for the first mismatch of companions, as jax 0.4.30 with jaxlib 0.4.20.

    Either jaxlib moves to what jax asks for, or jax moves to a release that accepts jaxlib.
    """
    for build, companion, wanted in find_mismatched_companions(stack, target):
        if build.conda:
            continue
        ways: list[Limits] = [{build.name: f"=={build.version}", companion.name: wanted}]
        matching = [
            version(other.version)
            for other in catalog.builds(build.name, target.platform)
            if (asked := find_companion_range(other, companion.name, target))
            and admits(asked, companion.version)
        ]
        if matching:
            span = f">={min(matching)},<={max(matching)},!={build.version}"
            # An old jax accepts a span of releases, and its parts are safest from one of them.
            same = f"=={companion.version}"
            parts = {
                other.name: same
                for other in stack
                if other.name in list_companions(build.name)
                if any(admits(same, b.version) for b in catalog.builds(other.name, target.platform))
            }
            ways.append({**parts, build.name: span, companion.name: same})
        return ways
    return []


def find_library_limits(
    shortfalls: Collection[Shortfall], staying: Sequence[Build], catalog: Catalog, target: Target
) -> Limits:
    """Limits for library wheels that are absent or too old.

    Each goes to the release that its framework asks for, or else to a newer one, since libraries
    only gain symbols. A framework that is replaced brings its own libraries, so it needs none.
    """
    builds = {build.name: build for build in staying if not build.conda}
    limits: dict[str, str] = {}
    for fault in shortfalls:
        library, framework = builds.get(fault.library), builds.get(fault.framework)
        if framework and not (library or fault.conda):
            limits[fault.library] = find_specifier(framework, fault.library, target) or ">=0"
            limits |= _find_other_absent(framework, builds, catalog, target)
        if not (library and framework):
            continue
        pin = find_specifier(framework, library.name, target) or ""
        exact = bool(pin and find_exact_version(pin))
        moves = _move_to_pins(library, framework, builds, target, upward=True)
        # If the library is at its pinned version, the library that uses it may be too new.
        if exact and is_library(fault.user) and fault.user in builds:
            moves |= _move_to_pins(builds[fault.user], framework, builds, target, upward=False)
        # A user that is being replaced may no longer need the symbols.
        going = is_library(fault.user) and all(b.name != fault.user for b in staying)
        limits |= moves or ({} if exact and going else {library.name: f">{library.version}"})
    return limits


def _find_other_absent(
    framework: Build, present: Collection[str], catalog: Catalog, target: Target
) -> dict[str, str]:
    """The other library wheels that it requires and lacks. Some are opened only at first use."""
    absent = {}
    for need in list_dependencies(framework, target):
        if is_library(need.name) and need.name not in present:
            known = catalog.builds(need.name, target.platform)
            held = {n for b in known if admits(need.specifier, b.version) for n in b.provides}
            if held and not select_system_libraries(held):
                absent[need.name] = need.specifier or ">=0"
    return absent


def _move_to_pins(
    first: Build, framework: Build, builds: Mapping[str, Build], target: Target, *, upward: bool
) -> dict[str, str]:
    """Move `first` to the version that `framework` pins, with the libraries that must follow.

    A library may be newer than one that uses it, but not older. So upgrading cuSPARSE also upgrades
    nvJitLink, and downgrading nvJitLink also downgrades cuSPARSE.
    """
    moves, waiting = dict[str, str](), [first]
    while waiting:
        build = waiting.pop()
        pin = find_specifier(framework, build.name, target)
        if not pin or admits(pin, build.version) or build.name in moves:
            continue
        pinned = find_exact_version(pin)
        if (version(pinned) > version(build.version)) != upward if pinned else not upward:
            continue
        moves[build.name] = pin
        for other in builds.values():
            user, used = (build, other) if upward else (other, build)
            if is_library(other.name) and used.name in group_requirements(user):
                waiting.append(other)
    return moves


def list_conda_moves(
    shortfalls: Collection[Shortfall], staying: Sequence[Build], target: Target
) -> Iterator[tuple[str, str]]:
    """The same faults among conda's packages, each with a specifier; "" for a newer release."""
    names = {build.name for build in staying}
    yield from ((f.conda, "") for f in shortfalls if f.conda and f.framework in names)
    for build, companion, wanted in find_mismatched_companions(staying, target):
        if build.conda and companion.conda:
            yield companion.conda.name, wanted
