"""Rules that choose among the releases which the project's pins allow. They move no pin."""

import logging
from collections.abc import Iterator
from functools import partial

from gpufix.conflicts import CondaChoseBadly
from gpufix.fit.variants import list_variants
from gpufix.lockfiles.model import Lock
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import AskConda, Avoid, HoldBack, PreferWheel, Restrict
from gpufix.solver.loop import Attempt, Step, Trial
from gpufix.solver.pip.availability import find_avoidable_builds
from gpufix.solver.pip.placeholders import Placeholder, exclude_placeholder
from gpufix.solver.unstated import find_breaches

log = logging.getLogger(__name__)


def ask_conda(attempt: Attempt) -> Iterator[Step]:
    """conda solves first, and takes numpy 2 without knowing that a pip package needs numpy 1."""
    if isinstance(conflict := attempt.result, CondaChoseBadly):
        asked = {constraint.entry.name for constraint in attempt.constraints.find(AskConda)}
        pins = [make_entry(name, f"=={text}", "pip") for name, text in conflict.versions.items()]
        if not asked.issuperset(conflict.versions):
            yield Step([AskConda(entry, reason="the pip packages need it") for entry in pins])


def prefer_wheels(attempt: Attempt) -> Iterator[Step]:
    """The newest release of a package may have no wheel for this Python, and an older one may."""
    if lock := attempt.lock:
        rest = [package for package in lock.pip if package.name not in attempt.stack.names]
        names = find_avoidable_builds(rest, attempt.project, attempt.stack.target, attempt.indexes)
        wheels = [PreferWheel(name, reason="another release needs no compiler") for name in names]
        yield Step(wheels, Trial([ask_conda], is_good=partial(_has_wheels, attempt), halves=True))


def _has_wheels(before: Attempt, tried: Attempt) -> bool:
    """A solver can also get rid of such a package, by taking a far older dependent."""
    names = [c.name for c in tried.constraints.find(PreferWheel) if before.constraints.is_new(c)]
    if good := {package.name for package in tried.require_lock().pip}.issuperset(names):
        for name in names:
            log.info("Taking the newest %s that has a wheel for this target", name)
    return good


def pass_over_placeholders(attempt: Attempt) -> Iterator[Step]:
    """uv takes a placeholder like any release, and gladly, since it requires nothing."""
    # One for the GPU refuses the lock, so those go together or not at all. RAPIDS has a dozen.
    for_gpu = [found for found in attempt.placeholders if found.is_for_gpu]
    for group in (for_gpu, *([found] for found in attempt.placeholders if found not in for_gpu)):
        keeps = partial(_keeps, {found.name for found in group})
        trial = Trial([ask_conda, pass_over_placeholders], is_good=keeps)
        yield Step([_avoid(found, attempt) for found in group], trial)


def _avoid(found: Placeholder, attempt: Attempt) -> Avoid:
    limits = {c.entry.name: c.entry.specifier for c in attempt.constraints.find(Restrict)}
    versions = exclude_placeholder(found, attempt.stack.target, attempt.indexes)
    clauses = dict.fromkeys([limits.get(found.name, ""), *(f"!={v}" for v in versions)])
    reason = f"{found}, so it is passed over."
    entry = make_entry(found.name, ",".join(filter(None, clauses)), reason)
    return Avoid(entry, reason=reason, if_declined="" if found.is_for_gpu else f"{found}.")


def _keeps(names: set[str], tried: Attempt) -> bool:
    return names <= {package.name for package in tried.require_lock().pip}


def hold_back(attempt: Attempt) -> Iterator[Step]:
    """diffusers 0.27 allows any huggingface-hub, and does not import with 0.26."""
    found = attempt.breaches
    holds = [HoldBack(b, reason=b.hold.reason) for b in found if not b.on_stack(attempt.stack)]
    yield Step(holds, Trial([ask_conda], halves=True))


def match_variants(attempt: Attempt) -> Iterator[Step]:
    """The variants of opencv write over each other, and files of two releases do not import."""
    project = attempt.constraints.project
    pinned = {entry.name for entry in (*project.entries, *project.constraints) if entry.specifier}
    locked = {p.name: p.version for p in (attempt.lock.pip if attempt.lock else ()) if p.by_name}
    for name in filter(pinned.__contains__, locked):
        others = [other for other in list_variants(name) if other in locked]
        if pinned.isdisjoint(others):
            reason = f"The variants of {name} get its release, since they share its files."
            differing = (other for other in others if locked[other] != locked[name])
            pins = (make_entry(other, f"=={locked[name]}", reason) for other in differing)
            limits = [Avoid(pin, reason=reason) for pin in pins]
            yield Step(limits, Trial([ask_conda], is_good=partial(_builds_no_more, attempt)))


def _builds_no_more(before: Attempt, tried: Attempt) -> bool:
    old, new = ({p.name for p in a.require_lock().pip if not p.wheels} for a in (before, tried))
    return new <= old


def describe_holds(attempt: Attempt, lock: Lock) -> list[str]:
    """A project's own pin outranks an unstated limit. Either way, a note tells."""
    known, left = attempt.constraints, set(find_breaches(lock, attempt.solver.present))
    tried = [c.breach for c in (*known.find(HoldBack), *known.find_declined(HoldBack))]
    # One note does for a limit that is kept, however many packages need it.
    kept = {c.breach.limit.hold: c.breach for c in known.find(HoldBack) if c.breach not in left}
    notes = [breach.note(mended=False) for breach in tried if breach in left]
    return notes + [breach.note(mended=True) for breach in kept.values()]


RULES = (ask_conda, pass_over_placeholders, prefer_wheels, hold_back)
