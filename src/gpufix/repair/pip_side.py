"""The wheels of a repair: the new builds, and the ordinary packages that they cannot do without."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.version import Version

from gpufix.catalog.builds import Build
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.errors import OutsideError
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import LockConflict, PipPackage
from gpufix.project.model import Entry, Project
from gpufix.repair.holdings import Holdings, applying, parsed, public
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.pip.stack_files import pin_builds
from gpufix.stack.model import Choice, Resolution
from gpufix.target import Target


def pinned_wheels(
    choices: Sequence[Choice], holdings: Holdings, indexes: Indexes
) -> dict[PipPackage, list[Requirement]]:
    """The file of each build, with what it requires here. Raises BuildsUnavailable."""
    builds, target = [choice.build for choice in choices], holdings.target
    if indexes.offline:
        found = [(_from_the_cache(build), list(build.requires)) for build in builds]
    else:
        found = [
            (pin.package, list(pin.stub.requires)) for pin in pin_builds(builds, target, indexes)
        ]
    return {
        package: applying(
            parsed(lines), target, {*choice.extras, *holdings.extras_for(package.name)}
        )
        for choice, (package, lines) in zip(choices, found, strict=True)
    }


def dependencies(
    unmet: Collection[Requirement],
    versions: Mapping[str, str],
    fixed: Collection[str],
    limits: Mapping[str, str],
    target: Target,
    indexes: Indexes,
) -> list[PipPackage]:
    """What to add or change for `unmet` to be met, with as many of `versions` kept as can be.

    Those named in `fixed` never move. Raises LockConflict.
    """
    wanted = _entries(
        f"{need.name}[{','.join(sorted(need.extras))}]"
        + (f" @ {need.url}" if need.url else public(need.specifier))
        for need in unmet
    )

    def solve(kept: Collection[str]) -> list[PipPackage]:
        given = {name: text for name, text in versions.items() if name in kept or name in fixed}
        held = _entries(name + limit for name, limit in limits.items() if name not in given)
        project = Project(entries=wanted, constraints=held)
        return list(lock_pip(project, Resolution(status="resolved", target=target), indexes, given))

    kept = versions.keys() - {need.name for need in unmet}
    with suppress(LockConflict):
        return solve(kept)
    # Something deeper has to move. Let everything, then take back each move that was not needed.
    solved = solve(())
    moved = {p.name for p in solved if p.name in kept and _differs(p, versions)}
    kept -= moved
    solved = solve(kept)
    for name in sorted(moved):
        with suppress(LockConflict):
            solved = solve(kept | {name})
            kept.add(name)
    return [package for package in solved if _differs(package, versions)]


def _differs(package: PipPackage, versions: Mapping[str, str]) -> bool:
    present = versions.get(package.name)
    return not (present and package.version) or Version(present) != Version(package.version)


def _entries(lines: Iterable[str]) -> tuple[Entry, ...]:
    return tuple(
        Entry(text=str(need), installer="pip", origin="a repair", name=need.name, requirement=need)
        for need in parsed(lines)
    )


def _from_the_cache(build: Build) -> PipPackage:
    if build.source != DEFAULT_SOURCE:
        raise OutsideError(
            f"finding the file of {build} on {build.source} needs the network",
            remedy=f"Run it again without --offline, or with --source {DEFAULT_SOURCE}.",
        )
    return PipPackage(name=build.name, version=build.full_version, by_name=True)
