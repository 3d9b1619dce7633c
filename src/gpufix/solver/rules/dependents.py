"""Rules for the GPU packages that the project's other packages bring, or limit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace as with_fields

from msgspec.structs import replace

from gpufix.catalog.packages import is_library, packages, runs_on_gpu, translate_conda_name
from gpufix.catalog.requirements import list_dependencies
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.conflicts import LockConflict
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.project.model import Entry, Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import (
    Accept,
    Avoid,
    Bring,
    Constraint,
    GiveUp,
    Limit,
    Move,
    PassOver,
    PinCarrier,
    PreferLibrary,
)
from gpufix.solver.loop import Attempt, Result, Rule, Step, Trial
from gpufix.solver.pins.moves import move_pins
from gpufix.solver.pip.uv_compile import find_plain_versions
from gpufix.solver.rules import pins, sources, twins
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import list_pinned

_BROUGHT = "a dependency of the project"


def bring_gpu_packages(attempt: Attempt) -> Iterator[Step]:
    """A project may list only `timm`, and its lock then holds a torch that nobody has judged."""
    if lock := attempt.lock:
        brought = _bring(attempt, lock, filter(runs_on_gpu, packages()))
        yield Step([*brought, *_prefer_libraries(attempt, lock)] if brought else [])


def _prefer_libraries(attempt: Attempt, lock: Lock) -> Iterator[PreferLibrary]:
    """cupy takes any cuBLAS, and cuml only one. With another, uv would try every older cuml."""
    kept = {build.name for build in attempt.constraints.settings.kept}
    for package in lock.pip:
        if is_library(package.name) and package.name not in kept:
            for build in attempt.catalog.builds(package.name, attempt.stack.target.platform):
                if build.version == package.version and build.source == DEFAULT_SOURCE:
                    yield PreferLibrary(build, reason="the other packages accept it")


def _bring(attempt: Attempt, lock: Lock, names: Iterable[str]) -> list[Constraint]:
    """Those of `names` that `lock` holds, and that neither the project nor the stack has."""
    wanted = set(names) - {entry.name for entry in attempt.constraints.stack_project().entries}
    wanted -= attempt.stack.names
    entries = {p.name: _make_entry(p.name) for p in lock.pip if p.name in wanted}
    for name in (translate_conda_name(package.name) for package in lock.conda):
        entries |= {name: replace(_make_entry(name), installer="conda")} if name in wanted else {}
    return [Bring(entry, reason="other packages require it") for entry in entries.values()]


def _make_entry(name: str, specifier: str = "") -> Entry:
    return make_entry(name, specifier, _BROUGHT)


def pin_carriers(attempt: Attempt) -> Iterator[Step]:
    """uv takes torchtext 0.18 beside any torch from 2.3 on, and it imports only with 2.3."""
    if not (lock := attempt.lock):
        return
    blamed = {name for error in attempt.errors for name in error.packages}
    blamed -= attempt.constraints.stack_settings().pinned
    names = sorted(n for n in blamed if n in packages() and packages()[n].kind == "carrier")
    reason = "the installer's choice does not fit"
    # Whatever requires one of them accepts the locked release, and maybe no newer one.
    limits = [Limit(p.name, f"<={p.version}", reason=reason) for p in lock.pip if p.name in names]
    pinned = [PinCarrier(name, reason=reason) for name in names]
    yield Step([*_bring(attempt, lock, names), *pinned, *limits])


def avoid_libraries(attempt: Attempt) -> Iterator[Step]:
    """The newest xgboost requires nvidia-nccl-cu13, and an older one nvidia-nccl-cu12."""
    if not attempt.lock:
        return
    blamed = {name for error in attempt.errors for name in error.packages if is_library(name)}
    avoided = []
    for name in sorted(blamed - attempt.stack.names):
        if unfit := attempt.pool.exclude_unfit(name, attempt.stack.builds):
            reason = f"Releases that bring an unfit {name} are passed over."
            avoided.append(Avoid(_make_entry(name, unfit), reason=reason))
    yield Step(avoided, Trial(MOVING))


def accept_older_stack(attempt: Attempt) -> Iterator[Step]:
    """The project allows any torch, and its `trainer` only torch<1.9. uv alone says which it takes.

    If the dependents accept none that fits, it is what their nearest releases accept.
    """
    conflict, known, stack = attempt.result, attempt.constraints, attempt.stack
    searched = known.find(GiveUp) or any(move.evidence for move in known.find(Move))
    if not isinstance(conflict, LockConflict) or _has_accepted(attempt) or searched:
        return
    draft, rules = make_draft(attempt), KEEPING
    if not draft.lock and _involves_open_range(attempt, conflict):
        draft, rules = draft.solver.solve(known, (pins.move_conflicting,)), MOVING
    if not (lock := draft.lock):
        return
    trial = Trial(rules, lambda tried: tried.status == stack.status, has_sound_stack)
    yield from (Step(group, trial) for group in follow_draft(attempt, lock))
    yield Step(_bring(attempt, lock, filter(runs_on_gpu, packages())))


def has_sound_stack(attempt: Attempt) -> bool:
    """Whether every error is about a screened package, for which later rules have a cure.

    That cure also ends the clashes of the CUDA libraries that such a package brings.
    """
    screened = {build.name for build in attempt.screened}
    blamed = {name for error in attempt.errors for name in error.packages}
    for build in (build for build in attempt.screened if build.name in blamed):
        needs = {need.name for need in list_dependencies(build, attempt.stack.target)}
        screened |= set(filter(is_library, needs)) - attempt.stack.names
    return all(screened.intersection(error.packages) for error in attempt.errors)


def _has_accepted(attempt: Attempt) -> bool:
    """Once releases are passed over, the dependents are other ones, and are asked again."""
    found = [c for c in attempt.constraints.added if isinstance(c, Accept | PassOver)]
    return bool(found) and isinstance(found[-1], Accept)


def make_draft(attempt: Attempt) -> Attempt:
    """The attempt in which uv alone chooses every release, also those of the stack."""
    earlier: dict[tuple[Project, Resolution], Result] = attempt.indexes.remember(_lock_draft, dict)
    drafts = with_fields(attempt.solver, lock=_lock_draft, results=earlier)
    return Attempt(drafts, attempt.constraints)


def follow_draft(attempt: Attempt, lock: Lock) -> Iterator[list[Constraint]]:
    """The groups of constraints that bring the stack to the draft `lock`, the loosest first."""
    stack, brought = attempt.stack, _bring(attempt, lock, filter(runs_on_gpu, packages()))
    brought += _prefer_libraries(attempt, lock)
    versions = {p.name: p.version.partition("+")[0] for p in lock.pip if runs_on_gpu(p.name)}
    for change in stack.changes if stack.status == "relaxed" else ():
        versions.pop(change.name, None)  # A limit would read as a part of the user's pin.
    for operator in ("<=", "==") if versions else ():
        limits = [_make_entry(name, operator + version) for name, version in versions.items()]
        accepted = [Accept(entry, reason="its dependents accept this") for entry in limits]
        yield [*brought, *accepted]


def _involves_open_range(attempt: Attempt, conflict: LockConflict) -> bool:
    """Whether the conflict is about a GPU package that has no exact pin."""
    unpinned = attempt.stack.names.difference(list_pinned(attempt.constraints.project.entries))
    return any(map(runs_on_gpu, unpinned.intersection(conflict.packages)))


def _lock_draft(attempt: Attempt) -> Lock:
    """Versions only: uv's choice, among the releases of which some build fits the target."""
    stack, settings = attempt.stack, attempt.constraints.stack_settings()
    decided = {build.name: f"=={build.version}" for build in stack.builds}
    changed = {change.name for change in stack.changes} & packages().keys()
    relaxed = {name: decided.get(name, "") for name in changed if stack.status == "relaxed"}
    unfit = {name: attempt.pool.exclude_unfit(name) for name in filter(runs_on_gpu, packages())}
    project = move_pins(attempt.project, relaxed)
    # uv keeps the newest of what it meets first, and the stack is to follow the other packages.
    entries = tuple(sorted(project.entries, key=lambda entry: entry.name in stack.names))
    found = find_plain_versions(
        replace(project, entries=entries),
        stack.target,
        attempt.indexes,
        constraints=[name + releases for name, releases in unfit.items() if releases],
        exclude_newer=settings.exclude_newer or None,
    )
    return Lock(header=None, pip=tuple(PipPackage(name=n, version=v) for n, v in found.items()))


BRINGING: tuple[Rule, ...] = (
    *sources.BEFORE_LOCKING,
    *twins.BEFORE_LOCKING,
    pins.move_unusable,
    *sources.RULES,
    *twins.RULES,
    bring_gpu_packages,
)
"""All that it takes to have a lock whose every listed GPU package is decided."""
_MENDING = (twins.avoid_other_cudas, *pins.RULES, pin_carriers, avoid_libraries)
KEEPING = (*BRINGING, *_MENDING)
"""All that it takes to lock a stack, with no search for further pins to move."""
MOVING = (*KEEPING, pins.move_conflicting)
AFTER_BRINGING = (*_MENDING, accept_older_stack, pins.move_conflicting)
