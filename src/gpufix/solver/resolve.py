"""Decides the stack and locks the project: the solver as `gpufix resolve` runs it."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from gpufix.conflicts import BuildsUnavailable, Conflict
from gpufix.errors import GpufixError, OutsideError, SourceUnreachable
from gpufix.findings import Change
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock
from gpufix.project.index_policy import limit_to_sources
from gpufix.project.model import Project
from gpufix.solver import refusals
from gpufix.solver.constraints import (
    Accept,
    Bring,
    Constraint,
    Constraints,
    Correct,
    Exclude,
    Follow,
    NeedWheel,
    Suit,
)
from gpufix.solver.lock import lock_checked
from gpufix.solver.loop import Attempt, BudgetSpent, Solver
from gpufix.solver.new_releases import describe_newer_releases
from gpufix.solver.pins.changes import settle_pins
from gpufix.solver.pins.model import find_pins
from gpufix.solver.pip.availability import find_wheel_pythons
from gpufix.solver.pip.cutoffs import describe_exemptions
from gpufix.solver.pip.gpu_sources import describe_gpu_sources, suggest_repositories
from gpufix.solver.pip.placeholders import report_placeholder
from gpufix.solver.rules import pins, releases, stack, twins
from gpufix.solver.screening import add_screening
from gpufix.stack.decision import decide
from gpufix.stack.model import Resolution
from gpufix.stack.request import StackSettings
from gpufix.target import Target

_MOST_NAMED = 6


def solve_project(
    project: Project, target: Target, settings: StackSettings, indexes: Indexes, *, relax: bool
) -> tuple[Resolution, Lock | None]:
    """The lock is None if the request is impossible.

    A proposal is found by locking it, so it is the same with and without `relax`.
    """
    project, barred = limit_to_sources(project, settings.sources)
    start = Constraints(project, target, replace(settings, indexes_barred=bool(barred)))
    solver = Solver(indexes, choose_stack, lock_checked)
    attempt, lock = Attempt(solver, start), None
    try:
        attempt = solver.solve(start, stack.RULES)
        resolution, lock = read_result(attempt, relax)
    except BudgetSpent as error:
        resolution = refusals.refuse_unfinished(attempt.stack, error)
    except (OutsideError, BuildsUnavailable) as error:
        if relax or (resolution := _choose_strictly(attempt)).status != "impossible":
            raise
        note = f"Other pins may have to move too: {error.message}"
        resolution = replace(resolution, notes=(note, *resolution.notes))
    else:
        if not relax and resolution.status != "resolved":
            resolution = refusals.decline(_choose_strictly(attempt), resolution, attempt)
            lock = None
    notes = [*barred, *describe_constraints(attempt.constraints), *resolution.notes]
    notes += describe_newer_releases(resolution, attempt)
    notes += suggest_repositories([c.name for c in resolution.changes if not c.after], project)
    notes += describe_lock(attempt, lock, resolution) if lock else ()
    said = {finding.summary for finding in resolution.findings}
    return replace(resolution, notes=tuple(note for note in notes if note not in said)), lock


def choose_stack(
    attempt: Attempt, settings: StackSettings | None = None, *, relax: bool = True
) -> Resolution:
    """From the knowledge base. The index is asked only which Pythons the pins have wheels for."""
    known = attempt.constraints
    settings, served = settings or known.stack_settings(), partial(_find_served_pythons, attempt)
    found = decide(
        known.stack_project(), known.target, settings, attempt.catalog, relax=relax, served=served
    )
    found = _note_brought_twins(_explain_suited(found, attempt), attempt)
    followers: dict[str, Change] = {c.change.name: c.change for c in known.find(Follow)}
    if not (relax and followers) or found.status == "impossible":
        return found
    return found.moving(list(followers.values()))


def _note_brought_twins(found: Resolution, attempt: Attempt) -> Resolution:
    """A name that only a dependency has is not what the user wrote, so its twin is no change."""
    brought = [constraint.entry for constraint in attempt.constraints.find(Bring)]
    swaps = [one.change for one in found.rewrites if one.before in brought and one.after]
    notes = (
        f"{swap.after} stands in for {swap.before}, which another package needs: {swap.reason}."
        for swap in swaps
    )
    changes = tuple(change for change in found.changes if change not in swaps)
    return replace(found, changes=changes, notes=(*found.notes, *notes))


def _explain_suited(found: Resolution, attempt: Attempt) -> Resolution:
    """A pin that moved for a screened package gets that as its reason."""
    why = {
        move: replace(move, reason=suit.pins_move)
        for suit in attempt.constraints.find(Suit)
        for move in found.moves
        if suit.pins_move and any(name == move.name for name, *_ in suit.keys)
    }
    changes, moves = (tuple(why.get(c, c) for c in old) for old in (found.changes, found.moves))
    return replace(found, changes=changes, moves=moves)


def _choose_strictly(attempt: Attempt) -> Resolution:
    """With every pin of the user's kept, and no limit that would read as one of them."""
    known = attempt.constraints
    own = replace(known, added=tuple(c for c in known.added if not isinstance(c, Accept | Suit)))
    return choose_stack(Attempt(attempt.solver, own), relax=False)


def _find_served_pythons(attempt: Attempt) -> list[str] | None:
    known, indexes = attempt.constraints, attempt.indexes
    entries = (*known.project.entries, *(c.entry for c in known.find(NeedWheel)))
    project = replace(known.project, entries=entries)
    ask = partial(find_wheel_pythons, project, known.target, indexes)
    return indexes.remember((find_wheel_pythons, entries, known.target), ask)


def read_result(attempt: Attempt, relax: bool) -> tuple[Resolution, Lock | None]:
    """What `--relax` would answer."""
    result = attempt.result
    if isinstance(result, SourceUnreachable):
        offer = partial(choose_stack, attempt, relax=relax)
        refusals.add_offer(result, attempt.constraints.stack_settings(), offer)
    if isinstance(result, Conflict) and not isinstance(result, BuildsUnavailable):
        return refusals.refuse_conflict(attempt, result), None
    if isinstance(result, GpufixError):
        raise result
    if result is None:
        return attempt.stack, None
    target, sources = attempt.stack.target, attempt.constraints.settings.sources
    # Who names a package with no version wants the real one. A frozen list may hold any leftover.
    wanted = {entry.name for entry in attempt.constraints.project.entries if not entry.specifier}
    held = [
        found
        for found in attempt.placeholders
        if found.is_for_gpu or (found.contents.raises and found.name in wanted)
    ]
    own = find_pins(attempt.constraints.project, attempt.stack) if held else {}
    unreal = tuple(
        report_placeholder(found, own.get(found.name), target, attempt.indexes, sources)
        for found in held
    )
    if errors := unreal or refusals.select_causes(attempt.errors, attempt.constraints.project):
        return Resolution(status="impossible", target=attempt.stack.target, findings=errors), None
    return add_screening(attempt, settle_pins(attempt))


def describe_constraints(constraints: Constraints) -> Iterator[str]:
    if lacking := [constraint.reason for constraint in constraints.find(Exclude)]:
        yield from lacking[:_MOST_NAMED]
        if more := lacking[_MOST_NAMED:]:
            yield f"Nor have {len(more)} more builds."
    yield from (c.reason for c in constraints.find(Constraint) if c.is_note and c.reason)
    declined = (constraint for group in constraints.declined for constraint in group)
    yield from (c.if_declined for c in declined if c.is_note and c.if_declined)


def describe_lock(attempt: Attempt, lock: Lock, resolution: Resolution) -> Iterator[str]:
    known = attempt.constraints
    yield from lock.notes
    yield from releases.describe_holds(attempt, lock)
    yield from pins.describe_compiling(attempt)
    yield from twins.describe_other_cudas(attempt)
    yield from describe_gpu_sources(lock.pip, attempt.indexes)
    inferred = {constraint.build.key for constraint in known.find(Correct) if constraint.inferred}
    for build in (build for build in resolution.builds if build.key in inferred):
        yield (
            f"Only its index tells of {build}, so it is judged by {build.cite}. To measure it: "
            f"gpufix learn {build.name}=={build.full_version} --source {build.source}"
        )
    if day := known.settings.exclude_newer:
        yield from describe_exemptions(day, lock, known.project, resolution, attempt.indexes)
