"""The wheels of a repair: the new builds, and the ordinary packages that they cannot do without."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from gpufix.catalog.builds import Build
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.environment.inventory import Inventory
from gpufix.environment.requirements import parse_requirements, select_applicable, strip_local_tags
from gpufix.errors import OutsideError
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.project.model import Entry, Origin, Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import Constraints, Keep
from gpufix.solver.loop import Attempt, Budget, Solver, Step, Trial
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.pip.stack_files import pin_builds
from gpufix.solver.rules.releases import prefer_wheels
from gpufix.stack.model import Choice, Resolution
from gpufix.stack.request import StackSettings
from gpufix.target import Target


def pin_wheels(
    choices: Sequence[Choice], inventory: Inventory, indexes: Indexes
) -> dict[PipPackage, list[Requirement]]:
    """The file of each build, with what it requires here. Raises BuildsUnavailable."""
    builds, target = [choice.build for choice in choices], inventory.target
    if indexes.offline:
        found = [(_pin_offline(build), list(build.requires)) for build in builds]
    else:
        pins = pin_builds(builds, target, indexes)
        found = [(pin.package, list(pin.stub.requires)) for pin in pins]
    return {
        package: select_applicable(
            parse_requirements(lines),
            target,
            {*choice.extras, *inventory.requirements.find_extras(package.name)},
        )
        for choice, (package, lines) in zip(choices, found, strict=True)
    }


def solve_dependencies(
    unmet: Collection[Requirement],
    versions: Mapping[str, str],
    fixed: Collection[str],
    limits: Mapping[str, str],
    target: Target,
    indexes: Indexes,
    budget: Budget,
) -> list[PipPackage]:
    """What to add or change for `unmet` to be met, with as many of `versions` kept as can be.

    Those named in `fixed` never move. Raises LockConflict.
    """
    wanted = _make_entries(
        f"{need.name}[{','.join(sorted(need.extras))}]"
        + (f" @ {need.url}" if need.url else strip_local_tags(need.specifier))
        for need in unmet
    )

    free = sorted(versions.keys() - {need.name for need in unmet} - set(fixed))
    keep = {name: Keep(make_entry(name, "", "a repair"), reason="it is installed") for name in free}

    def lock(attempt: Attempt) -> Lock:
        kept = {*fixed, *(constraint.entry.name for constraint in attempt.constraints.find(Keep))}
        given = {name: text for name, text in versions.items() if name in kept}
        held = _make_entries(name + limit for name, limit in limits.items() if name not in given)
        project = replace(attempt.project, constraints=held)
        return Lock(header=None, pip=lock_pip(project, attempt.stack, indexes, given))

    def keep_installed(attempt: Attempt) -> Iterator[Step]:
        yield Step(list(keep.values()), Trial())
        # Something deeper has to move. Let everything, then take back each move not needed.
        if found := attempt.lock:
            moved = {package.name for package in found.pip if _is_changed(package, versions)}
            yield Step([keep[name] for name in free if name not in moved], Trial())
            yield Step([keep[name] for name in free if name in moved], Trial(halves=True))

    solver = Solver(indexes, lambda _: Resolution(status="resolved", target=target), lock, budget)
    start = Constraints(Project(entries=wanted), target, StackSettings())
    solved = solver.solve(start, (keep_installed, prefer_wheels)).require_lock()
    return [package for package in solved.pip if _is_changed(package, versions)]


def _is_changed(package: PipPackage, versions: Mapping[str, str]) -> bool:
    present = versions.get(package.name)
    return not (present and package.version) or Version(present) != Version(package.version)


def _make_entries(lines: Iterable[str]) -> tuple[Entry, ...]:
    origin = Origin("a repair")
    return tuple(
        Entry(text=str(need), installer="pip", origin=origin, name=need.name, requirement=need)
        for need in parse_requirements(lines)
    )


def _pin_offline(build: Build) -> PipPackage:
    if build.source != DEFAULT_SOURCE:
        raise OutsideError(
            f"finding the file of {build} on {build.source} needs the network",
            remedy=f"Run it again without --offline, or with --source {DEFAULT_SOURCE}.",
        )
    return PipPackage(name=build.name, version=build.full_version, by_name=True)
