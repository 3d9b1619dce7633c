"""Rules that add what a screened package needs and does not require, and move none."""

from collections.abc import Iterator

from gpufix.catalog.builds import Build
from gpufix.catalog.requirements import find_specifier
from gpufix.catalog.spellings import SpellingSet, load_spellings
from gpufix.environment.extra_libraries import list_extra_libraries
from gpufix.fit import (
    find_unmet_needs,
)
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import (
    BringSupport,
    Supply,
    SupplyExtra,
    Tolerate,
)
from gpufix.solver.loop import Attempt, Step, Trial
from gpufix.solver.misfits import is_refused, list_brought
from gpufix.solver.outside_libraries import confirm_holders, is_in_lock
from gpufix.solver.rules import dependents, named
from gpufix.solver.screened_releases import find_faults
from gpufix.stack.pool import Pool
from gpufix.stack.spellings import find_gpu_spelling
from gpufix.versions import agree, version

_NEEDED = "a library that the project's packages need"


def bring_gpu_support(attempt: Attempt) -> Iterator[Step]:
    """flash-attn-jax has kernels and requires plain jax, which would run on the CPU."""
    if not attempt.lock:
        return
    target, locked = attempt.stack.target, {p.name: p.version for p in attempt.lock.pip}
    decided = {entry.name for entry in attempt.constraints.stack_project().entries}
    users = [b for b in attempt.screened if b.name in decided and b.code and not b.optional]
    for choice in (c for c in load_spellings() if c.plain in locked.keys() - decided):
        name = choice.plain
        user = next((b for b in users if find_specifier(b, name, target) is not None), None)
        if user and not (_has_gpu_part(choice, attempt) or is_refused(attempt)):
            spelling = find_gpu_spelling(name, (user.cuda or "").partition(".")[0]) or name
            support = BringSupport(
                make_entry(name, f"{spelling.removeprefix(name)}<={locked[name]}", _NEEDED),
                reason=f"{spelling} is added, since {user.name} has kernels for {name}.",
                if_declined=f"{user.name} has kernels for {name}, but {spelling} does not fit "
                f"beside the other packages. So {name} will run on the CPU only.",
            )
            yield Step([support], _make_support_trial(attempt, choice))


def _has_gpu_part(choice: SpellingSet, attempt: Attempt) -> bool:
    return any(build.name in choice.parts and build.cuda for build in attempt.locked_builds.builds)


def _make_support_trial(before: Attempt, choice: SpellingSet) -> Trial:
    def is_good(tried: Attempt) -> bool:
        return _has_gpu_part(choice, tried) and not named.is_worse(before, tried)

    rules = (*dependents.KEEPING, add_libraries, tolerate_brought)
    return Trial(rules, lambda stack: stack.status == before.stack.status, is_good)


def add_extra_libraries(attempt: Attempt) -> Iterator[Step]:
    """deepmd-kit's part for torch links libmpi.so.12, and only its extra [torch] brings mpich."""
    if not (lock := attempt.lock):
        return
    target, indexes = attempt.stack.target, attempt.indexes
    present = {package.name for package in lock.pip} | attempt.stack.names
    for build in attempt.screened:
        offers = list_extra_libraries(build, target, present)
        lacking = (one for one in offers if not is_in_lock(one.library, lock, target, indexes))
        for offer, _ in confirm_holders(lacking, target, indexes):
            reason = (
                f"{offer.name} is added: {build.name} needs {offer.library}, "
                f"and only its extra [{offer.extra}] brings that."
            )
            entry = make_entry(offer.name, offer.specifier, _NEEDED)
            yield Step([SupplyExtra(entry, reason=reason)], Trial(dependents.KEEPING))


def add_libraries(attempt: Attempt) -> Iterator[Step]:
    """A wheel may link to a CUDA library that it neither holds nor requires."""
    if not (attempt.lock and attempt.screened):
        return
    pool, listed = attempt.pool, attempt.locked_builds.builds
    unmet = find_unmet_needs([*listed, *attempt.screened])
    for build in attempt.screened:
        usable = not (
            build.conda or build.optional or find_faults(build, attempt.stack.builds, pool)
        )
        libraries = unmet.get(build, ()) if usable else ()
        holders = {_find_holder(library, build, attempt, pool) for library in libraries}
        reason = f"{build.name} needs it, and does not declare it"
        entries = [make_entry(name, pin, _NEEDED) for name, pin in sorted(filter(None, holders))]
        yield Step([Supply(e, reason=reason) for e in entries], Trial(dependents.KEEPING))


def _find_holder(library: str, user: Build, attempt: Attempt, pool: Pool) -> tuple[str, str] | None:
    """The name of a library wheel that holds `library`, and a specifier for such releases."""
    for name in pool.catalog.list_providers(library, pool.target.platform):
        holders = [b for b in pool.offered(name) if library in b.provides and not b.conda]
        alike = (b for b in holders if not (b.cuda and user.cuda) or agree(b.cuda, user.cuda, 1))
        fitting = [version(build.version) for build in alike if not pool.objection(build)]
        if fitting and name not in attempt.stack.names:
            return name, f">={min(fitting)},<={max(fitting)}"
    return None


def tolerate_brought(attempt: Attempt) -> Iterator[Step]:
    """A package that only comes with another may never be loaded, so it refuses no lock."""
    if attempt.lock and attempt.screened:
        blamed = {name for error in attempt.errors for name in error.packages}
        names = sorted(blamed & list_brought(attempt))
        yield Step([Tolerate(name, reason="the project does not name it") for name in names])


RULES = (add_libraries, add_extra_libraries, bring_gpu_support, tolerate_brought)
