"""Locks a project around a stack that is already settled. No pin and no build moves."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock
from gpufix.project.model import Entry, Project
from gpufix.solver.constraints import Constraints, Keep
from gpufix.solver.lock import lock_both_sides
from gpufix.solver.loop import Attempt, Solver, Step, Trial
from gpufix.solver.rules import releases
from gpufix.stack.model import Resolution
from gpufix.stack.request import StackSettings


def lock_project(
    project: Project,
    stack: Resolution,
    indexes: Indexes,
    *,
    conda: bool,
    exclude_newer: str = "",
    sources: Collection[str] | None = None,
    installed: Sequence[Entry] = (),
) -> Lock:
    """`installed` are pins to keep if they can all stay. Raises a Conflict or SourceUnreachable."""

    def keep_installed(_: Attempt) -> Iterator[Step]:
        yield Step([Keep(entry, reason="it is installed") for entry in installed], Trial())

    allowed = None if sources is None else tuple(sources)
    settings = StackSettings(sources=allowed, conda=conda, exclude_newer=exclude_newer)
    solver = Solver(indexes, lambda _: stack, lock_both_sides)
    start = Constraints(project, stack.target, settings)
    attempt = solver.solve(start, (keep_installed, *releases.RULES))
    lock = attempt.require_lock()
    return replace(lock, notes=(*lock.notes, *releases.describe_holds(attempt, lock)))
