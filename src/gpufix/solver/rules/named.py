"""The rule that a package which the project names outranks the newest stack."""

from collections.abc import Iterator

from gpufix.indexes.uv import get_retried
from gpufix.lockfiles.model import Lock
from gpufix.solver.constraints import MakeWay
from gpufix.solver.loop import Attempt, Step, Trial
from gpufix.solver.misfits import list_unfit
from gpufix.solver.rules import dependents
from gpufix.stack.remainder import list_pinned
from gpufix.versions import version


def prefer_named(attempt: Attempt) -> Iterator[Step]:
    """Each sglang pins its torch. Beside the newest torch, uv goes back to one that pins none."""
    stack, entries = attempt.stack, attempt.constraints.project.entries
    if not (stack.stack and (lock := attempt.lock)):
        return
    free = {entry.name for entry in entries} - stack.names - set(list_pinned(entries))
    if free.isdisjoint(get_retried(attempt.indexes)):
        return
    draft = dependents.make_draft(attempt).lock
    if not draft or not (behind := list_set_back(attempt, draft, lock)):
        return

    def is_good(tried: Attempt) -> bool:
        after = tried.require_lock()
        better = list_set_back(attempt, after, lock) and not list_set_back(attempt, lock, after)
        return bool(better) and dependents.has_sound_stack(tried)

    names = ", ".join(behind)
    note = MakeWay(reason=f"The stack is the one for the newest {names} that fits.")
    trial = Trial(dependents.KEEPING, lambda tried: tried.status == stack.status, is_good)
    yield from (Step([*group, note], trial) for group in dependents.follow_draft(attempt, draft))


def list_set_back(attempt: Attempt, before: Lock, after: Lock) -> list[str]:
    """The ordinary packages that the project names, and of which `after` has an older release."""
    named = {entry.name for entry in attempt.constraints.project.entries} - attempt.stack.names
    was = {p.name: version(p.version) for p in before.pip if p.name in named and p.version}
    now = (p for p in after.pip if p.name in was and p.version)
    return [package.name for package in now if version(package.version) < was[package.name]]


def is_worse(before: Attempt, tried: Attempt) -> bool:
    back = list_set_back(before, before.require_lock(), tried.require_lock())
    return bool(tried.errors or list_unfit(tried) - list_unfit(before) or back)


RULES = (*dependents.BRINGING, prefer_named, *dependents.AFTER_BRINGING)
"""A lock that `prefer_named` gives up is never judged, so none of its wheels is read."""
