"""The job of `apply`: from a file to an environment that matches it."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import name_for_conda
from gpufix.commands.apply.request import Applicable
from gpufix.commands.common.recovery import Asked, recovered, warn_of_users
from gpufix.environment.interpreters import find_interpreter
from gpufix.environment.layout import environment_at
from gpufix.environment.model import Environment
from gpufix.environment.verdict import judge_lock, meant_for
from gpufix.findings import Finding
from gpufix.fit import Verdict, family
from gpufix.install import execution as executing
from gpufix.install.build_tools import check_build_tools
from gpufix.install.execution import prefetch
from gpufix.lockfiles.builds import Identified, identify
from gpufix.lockfiles.files import format_of, written_by_gpufix
from gpufix.lockfiles.inputs import resolve_words
from gpufix.plan.comparison import make_plan
from gpufix.plan.destination import check_suits, check_writable
from gpufix.plan.equivalents import equivalent_commands
from gpufix.plan.model import Break, Installation, Plan
from gpufix.plan.preflight import users_of_old_libraries
from gpufix.system.shell import Command
from gpufix.transactions.exclusion import exclusive

Status = Literal["applied", "unchanged", "planned", "downloaded", "declined", "refused"]

_PROJECT_FILES = ("environment.yml", "environment.yaml", "requirements.txt")


class Outcome(Struct, frozen=True, kw_only=True):
    status: Status
    verdict: Verdict
    plan: Plan = Plan()
    downloads_python: bool = False
    remedy: str = ""
    """If refused, the command that finds builds which fit."""
    commands: tuple[Command, ...] = ()
    """After a dry run, the pip and conda commands that would do the same."""
    breaks: tuple[Break, ...] = ()
    """What the plan does to packages outside the lock. It goes ahead only if that is accepted."""
    leftovers: tuple[Break, ...] = ()
    """The same for packages that only an earlier lock asked for, which stop nothing."""


class User(Asked, Protocol):
    def review(self, outcome: Outcome) -> None:
        """Show what is planned."""

    def accepts_breaks(self) -> bool | None:
        """As `agrees`, for a plan that has breaks. None if there is no way to ask."""


def apply(
    job: Applicable,
    user: User,
    *,
    dry_run: bool = False,
    download_only: bool = False,
    system: bool = False,
    check: bool = True,
    keep_undo: bool = True,
) -> Outcome:
    """With `check`, a change in which doctor finds new errors is rolled back."""
    base = _base_search(job)
    found = identify(job.lock, job.target, Catalog(), job.indexes)
    verdict = judge_lock(job.lock, found, job.target, job.destination.env)
    if verdict.errors:
        return Outcome(status="refused", verdict=verdict, remedy=_resolve_command(job, found))
    if download_only and not dry_run:
        return _downloaded(_installation(job, found, base), job, verdict, user)
    with exclusive(job.destination.prefix):
        if not recovered(job.destination.env or job.destination.prefix, user, dry_run=dry_run):
            return Outcome(status="planned" if dry_run else "declined", verdict=verdict)
        job = _as_it_is_now(job)
        check_suits(job.destination, job.target, brings_python=bool(job.lock.conda))
        work = _installation(job, found, base)
        outcome = _with_breaks(_planned(work, verdict, system), job)
        user.review(outcome)
        if env := job.destination.env:
            warn_of_users(users_of_old_libraries(outcome.plan, env))
        if outcome.status == "unchanged":
            return outcome
        if dry_run:
            return replace(outcome, commands=equivalent_commands(work))
        agreed = user.accepts_breaks() if outcome.breaks else user.agrees("Go ahead?")
        if not agreed:
            return replace(outcome, status="refused" if agreed is None else "declined")
        with user.waiting():
            afterwards = _afterwards(job, outcome) if check else None
            edits = executing.execute(work, afterwards=afterwards, keep_undo=keep_undo)
    return replace(outcome, status="applied", plan=replace(outcome.plan, edits=edits))


def _base_search(job: Applicable) -> Callable[[], Path | None]:
    """Finding a new venv's Python starts every Python on PATH, so it runs beside the planning."""
    search = partial(find_interpreter, str(job.target.python), job.destination.prefix)
    if not job.destination.is_new_venv:
        return search
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1).submit(search).result


def _installation(
    job: Applicable, found: Identified, base: Callable[[], Path | None]
) -> Installation:
    destination = job.destination
    plan = make_plan(job.lock, found, destination.env, job.target, job.indexes)
    destination = replace(destination, base=base()) if destination.is_new_venv else destination
    return Installation(plan, destination, meant_for(job.lock, job.target), job.indexes, job.logins)


def _downloaded(work: Installation, job: Applicable, verdict: Verdict, user: User) -> Outcome:
    """The environment is only read, so it need not be writable, and nothing is asked."""
    if work.destination.env and work.plan.is_empty:
        return Outcome(status="unchanged", verdict=verdict)
    check_build_tools(work.plan, work.destination)
    outcome = Outcome(status="planned", verdict=verdict, plan=work.plan)
    user.review(outcome)
    with user.waiting():
        prefetch(work, partial(make_plan, job.lock, work.plan.stack, None, job.target, job.indexes))
    return replace(outcome, status="downloaded")


def _with_breaks(outcome: Outcome, job: Applicable) -> Outcome:
    if not (job.destination.env and outcome.plan.steps):
        return outcome
    from gpufix.commands.common.dependents import breaks_of, leftovers_in
    from gpufix.repair.holdings import Holdings

    holdings = Holdings(job.destination.env, job.target)
    breaks = list(breaks_of(holdings, outcome.plan.steps, job.lock))
    unwanted = leftovers_in(holdings, job.lock) if breaks else set()
    leftovers = tuple(each for each in breaks if (each.installer, each.name) in unwanted)
    counted = tuple(each for each in breaks if each not in leftovers)
    return replace(outcome, breaks=counted, leftovers=leftovers)


def _afterwards(job: Applicable, outcome: Outcome) -> executing.Check:
    """What the user has seen in the plan and accepted is no reason to roll it back."""
    from gpufix.commands.apply.built_packages import check_built
    from gpufix.commands.common.checks import no_new_errors

    names = (name_for_conda(each.name) for each in outcome.breaks)
    broken = (Finding(cause="package-mismatch", summary="", packages=(name,)) for name in names)
    by_doctor = no_new_errors(job.destination.env, job.target, [*outcome.verdict.findings, *broken])

    def check(env: Environment) -> None:
        check_built(env, outcome.plan, job.target)
        by_doctor(env)

    return check


def _as_it_is_now(job: Applicable) -> Applicable:
    """Another run may have made or changed the environment while this one read its file."""
    known = job.destination.env
    if known and known.kind == "system":
        return job
    env = environment_at(job.destination.prefix)
    return replace(job, destination=replace(job.destination, env=env))


def _planned(work: Installation, verdict: Verdict, system: bool) -> Outcome:
    destination, plan = work.destination, work.plan
    if destination.env and plan.is_empty:
        return Outcome(status="unchanged", verdict=verdict)
    check_writable(destination, system=system)
    executing.check(work)
    downloads_python = destination.is_new_venv and destination.base is None
    return Outcome(status="planned", verdict=verdict, plan=plan, downloads_python=downloads_python)


def _resolve_command(job: Applicable, found: Identified) -> str:
    ours, target = written_by_gpufix(job.file), job.target
    recorded = job.lock.header and job.lock.header.inputs
    inputs = [] if recorded else _inputs(job.file, found, ours)
    words = resolve_words(recorded, job.file.parent) if recorded else ["gpufix", "resolve", *inputs]
    for gpu in dict.fromkeys(target.gpus):
        words += ["--gpu", gpu.compute_capability]
    words += ["--driver", target.driver] if target.driver else []
    words += ["--python", str(target.python)]
    words += ["--env", str(job.destination.prefix)] if job.destination.env else []
    words += ["--source", ",".join(job.sources)] if job.sources and "--source" not in words else []
    words += ["-o", str(job.file)] if ours and str(job.file) not in inputs else []
    return shlex.join(words)


def _inputs(file: Path, found: Identified, ours: bool) -> list[str]:
    """What a file that does not record its inputs was most likely resolved from."""
    readable = format_of(file) in ("requirements", "environment")
    beside = (file.with_name(name) for name in _PROJECT_FILES)
    projects = [path for path in beside if path.is_file() and not written_by_gpufix(path)]
    if readable and not (ours and projects):
        return ["--for", str(file)]
    if projects:
        return ["--for", str(projects[0])]
    return [build.name for build in found.builds if family(build).kind != "library"]
