"""Rules that get a package's twin for another CUDA, where the knowledge base alone cannot."""

from collections.abc import Iterator
from functools import partial

from gpufix.catalog.packages import packages
from gpufix.catalog.spellings import load_spellings, split_cuda
from gpufix.conflicts import LockConflict
from gpufix.fit import can_run_cuda
from gpufix.project.model import Entry
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import Avoid, Bring, KeepSpelling, LearnTwins, Restrict
from gpufix.solver.gpu_requests import list_gpu_requests, list_lost_extras
from gpufix.solver.loop import Attempt, Step, Trial
from gpufix.solver.pip.extras import find_twin_extras
from gpufix.solver.rules import releases, sources
from gpufix.stack.request import select_applicable
from gpufix.stack.twins import explain_misfit, list_written_twins

_LOCKING = (*sources.RULES, releases.ask_conda)


def learn_named_extras(attempt: Attempt) -> Iterator[Step]:
    """`kernels[cu13]` does not fit, and the metadata of `kernels` also has the extra cu12."""
    entries = (
        entry
        for entry in _list_with_extras(attempt)
        for twin, known in list_written_twins(entry)
        if twin.extra and not known and _is_misfit(twin.cuda, attempt)
    )
    yield Step([learnt for entry in entries for learnt in _learn(entry, attempt)])


def learn_other_extras(attempt: Attempt) -> Iterator[Step]:
    """`trainer[gpu]` brings kernels-cu13, and `trainer[legacy]` would bring kernels-cu12."""
    locked = attempt.lock.pip if attempt.lock else ()
    if any(_is_misfit(split_cuda(package.name)[1], attempt) for package in locked):
        yield Step([c for entry in _list_with_extras(attempt) for c in _learn(entry, attempt)])


def _list_with_extras(attempt: Attempt) -> list[Entry]:
    """Those that come from the default index."""
    entries = select_applicable(attempt.constraints.project.entries, attempt.stack.target)
    asking = (
        e for e in entries if e.requirement and e.requirement.extras and not e.requirement.url
    )
    return [e for e in asking if e.installer == "pip" and e.name not in packages() and not e.index]


def _is_misfit(cuda: str, attempt: Attempt) -> bool:
    return bool(cuda and explain_misfit(cuda, attempt.stack.target, attempt.stack.cudas))


def _learn(entry: Entry, attempt: Attempt) -> list[LearnTwins]:
    found = find_twin_extras(entry, attempt.stack.target, attempt.indexes)
    return [LearnTwins(twins, reason="its metadata has these extras") for twins in found]


def keep_spelling(attempt: Attempt) -> Iterator[Step]:
    """The twin lacks the pinned release. The name as written stays, if its CUDA runs at all."""
    if not isinstance(conflict := attempt.result, LockConflict):
        return
    kept, learnt = [], attempt.constraints.stack_settings().twins
    for rewrite in attempt.stack.rewrites:
        old, new = rewrite.before, rewrite.after
        cudas = [twin.cuda for twin, _ in list_written_twins(old, learnt)]
        runs = cudas and all(cuda and can_run_cuda(cuda, attempt.stack.target) for cuda in cudas)
        if runs and old.name and new and new.name in conflict.packages:
            reason = f"{old.text} stays, since {new.text} does not lock. But {rewrite.reason}."
            kept.append(KeepSpelling(old.name, reason=reason))
    yield Step(kept, Trial((*_LOCKING, keep_spelling)))


def keep_gpu_extras(attempt: Attempt) -> Iterator[Step]:
    """What `mlx[cuda]` brings clashes with torch, so uv takes an mlx from before that extra."""
    limits = {c.entry.name: c.entry.specifier for c in attempt.constraints.find(Restrict)}
    for request in list_gpu_requests(attempt) if attempt.lock else ():
        if lost := list_lost_extras(request, attempt):
            name, release = request.name, request.version
            reason = f"{name} {release} is passed over, since it has no extra [{lost[0]}]."
            newer = ",".join(filter(None, (limits.get(name), f">{release}")))
            yield Step([Avoid(make_entry(name, newer, reason), reason=reason)])


def avoid_other_cudas(attempt: Attempt) -> Iterator[Step]:
    """The newest `trainer` requires kernels-cu13, and an older one kernels-cu12."""
    named = {entry.name for entry in attempt.project.entries}
    locked = [package.name for package in attempt.lock.pip] if attempt.lock else []
    unfit = [name for name in locked if not _can_run(name, attempt)]
    # What the project's own unfit name brings has no twin in any release.
    for name in unfit if named.isdisjoint(unfit) else ():
        # A package that brings both twins picks one as it runs.
        if name not in packages() and not _has_twin(name, attempt):
            reason = f"Releases that bring {name} are passed over, since its CUDA cannot run here."
            avoid = Avoid(make_entry(name, "<0", reason), reason=reason)
            yield Step([avoid], Trial(_LOCKING, is_good=partial(_has_twin, name)))


def _can_run(name: str, attempt: Attempt) -> bool:
    cuda = split_cuda(name)[1]
    return not cuda or can_run_cuda(cuda, attempt.stack.target)


def _has_twin(name: str, attempt: Attempt) -> bool:
    """A far older dependent may do without any."""
    return bool(_find_twin(name, attempt))


def _find_twin(name: str, attempt: Attempt) -> str:
    """One in the lock that runs; or empty."""
    alike = (p for p in attempt.require_lock().pip if split_cuda(p.name)[0] == split_cuda(name)[0])
    return next((package.name for package in alike if _can_run(package.name, attempt)), "")


def describe_other_cudas(attempt: Attempt) -> Iterator[str]:
    """A note for each brought package whose name tells of a CUDA that cannot run here."""
    told = {entry.name for entry in attempt.project.entries} | packages().keys()
    told |= {name for finding in attempt.verdict.findings for name in finding.packages}
    for name in (package.name for package in attempt.require_lock().pip):
        if name not in told and not _can_run(name, attempt):
            note = (
                f"Another package requires {name}, whose CUDA does not run on this GPU and driver."
            )
            twin = _find_twin(name, attempt)
            yield f"{note} The lock also has {twin}, whose CUDA does." if twin else note


def bring_binary_twins(attempt: Attempt) -> Iterator[Step]:
    """Another package requires plain cupy, and one of its wheels can stand in for that."""
    names = {choice.sdist for choice in load_spellings()}
    names -= {entry.name or "" for entry in attempt.constraints.stack_project().entries}
    for package in attempt.lock.pip if attempt.lock else ():
        for limit in ("", f"<={package.version}") if package.name in names else ():
            entry = make_entry(package.name, limit, "a dependency of the project")
            trial = Trial(_LOCKING, is_good=partial(_does_without, package.name))
            yield Step([Bring(entry, reason="it would be compiled")], trial)


def _does_without(name: str, tried: Attempt) -> bool:
    return all(package.name != name for package in tried.require_lock().pip)


BEFORE_LOCKING = (learn_named_extras,)
RULES = (learn_other_extras, keep_spelling, keep_gpu_extras, bring_binary_twins)
"""`avoid_other_cudas` comes later, once the stack has all of the lock's GPU packages."""
