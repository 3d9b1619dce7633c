"""Judges a lock against this machine, plans the install, and hands the plan to `run_plan`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import translate_conda_name
from gpufix.commands.apply.request import ApplyRequest
from gpufix.commands.common.plan import (
    PlanOptions,
    PlanResult,
    list_frameworks,
    list_target_flags,
    run_plan,
)
from gpufix.commands.common.recovery import User
from gpufix.environment.interpreters import find_interpreter
from gpufix.environment.layout import read_environment
from gpufix.environment.model import Environment
from gpufix.environment.screened import find_locked_builds
from gpufix.environment.verdict import choose_lock_target, judge_lock
from gpufix.install.build_tools import check_build_tools, check_built, find_nvcc_download
from gpufix.install.execution import Check, check_installation, prefetch
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.lockfiles.files import detect_format, is_written_by_gpufix
from gpufix.lockfiles.inputs import list_resolve_words
from gpufix.lockfiles.model import Lock
from gpufix.plan.comparison import make_plan
from gpufix.plan.destination import Destination, check_suits
from gpufix.plan.model import Break, Installation, PackageKey, RepairOrders
from gpufix.system.shell import format_command, format_path
from gpufix.transactions.transaction import Transaction

_PROJECT_FILES = ("environment.yml", "environment.yaml", "requirements.txt")


class ApplyResult(PlanResult, frozen=True, kw_only=True):
    """Its findings are those on the lock."""

    downloads_python: bool = False
    downloads_nvcc: str = ""
    """Its release, where a known extension needs one that is not installed."""
    remedy: str = ""
    """If refused, the command that finds builds which fit."""
    leftovers: tuple[Break, ...] = ()
    """Like `breaks`, for packages that only an earlier lock asked for. They stop nothing."""


class Sequel(Struct, frozen=True):
    """What another command does inside the transaction. Its check takes the place of doctor's."""

    check: Check
    record: Callable[[Environment, Transaction], None]


def apply(
    request: ApplyRequest,
    options: PlanOptions,
    user: User,
    review: Callable[[ApplyResult], None],
    *,
    download_only: bool = False,
    sequel: Sequel | None = None,
) -> ApplyResult:
    """`review` is given the plan before the user is asked."""
    base = _start_python_search(request)
    found = find_locked_builds(request.lock, request.target, Catalog(), request.indexes)
    verdict = judge_lock(request.lock, found, request.target, request.destination.env)
    judged = ApplyResult(status="unchanged", findings=verdict.findings, unknown=verdict.unknown)
    if verdict.errors:
        refused = replace(judged, status="refused", remedy=_suggest_resolve(request, found))
        review(refused)
        return refused
    if download_only and not options.dry_run:
        # The environment is only read, so it need not be writable, and nothing is asked.
        work = _make_installation(request, found, base)
        if work.destination.env and work.plan.is_empty:
            return judged
        check_build_tools(work.plan, work.destination)
        review(replace(judged, status="planned", plan=work.plan))
        stack = work.plan.stack
        whole = partial(make_plan, request.lock, stack, None, request.target, request.indexes)
        with user.show_progress():
            prefetch(work, whole)
        return replace(judged, status="downloaded", plan=work.plan)

    def prepare() -> tuple[ApplyResult, Installation]:
        now = _reload_environment(request)
        check_suits(now.destination, now.target, brings_python=bool(now.lock.conda))
        work = replace(_make_installation(now, found, base), record=sequel and sequel.record)
        if work.destination.env and work.plan.is_empty:
            return replace(judged, plan=work.plan), work
        no_python = work.destination.is_new_venv and work.destination.base is None
        planned = replace(judged, status="planned", plan=work.plan, downloads_python=no_python)
        planned = replace(planned, downloads_nvcc=find_nvcc_download(work.plan, work.destination))
        return _add_breaks(planned, now), work

    place = request.destination.env or request.destination.prefix
    make_check = partial(_make_sequel_check, sequel) if sequel else partial(_make_check, request)
    return run_plan(place, user, options, judged, prepare, review, make_check)


def plan_sequel(request: ApplyRequest, env: Environment, before: Lock) -> Installation:
    """From `env`, which has just been given the lock `before`, to the lock of `request`."""
    lock, target, indexes = request.lock, request.target, request.indexes
    found = find_locked_builds(lock, target, Catalog(), indexes)
    old, new = (_list_keys(one) for one in (before, lock))
    fresh = old if request.destination.env is None else set()
    orders = RepairOrders(gone=dict.fromkeys(sorted(fresh - new), "nothing needs it any more"))
    plan = replace(make_plan(lock, found, env, target, indexes, orders), of_lock=True)
    work = Installation(plan, Destination.of(env), target, indexes, request.logins)
    check_installation(work)
    return work


def _list_keys(lock: Lock) -> set[PackageKey]:
    return {("pip", p.name) for p in lock.pip} | {("conda", p.name) for p in lock.conda}


def _make_sequel_check(sequel: Sequel, _: ApplyResult, work: Installation) -> Check:
    unchecked = [work]

    def check(env: Environment) -> Installation | None:
        check_built(env, unchecked.pop().plan, work.target, work.indexes)
        if more := sequel.check(env):
            unchecked.append(more)
        return more

    return check


def _start_python_search(request: ApplyRequest) -> Callable[[], Path | None]:
    """Finding a new venv's Python starts every Python on PATH, so it runs beside the planning."""
    search = partial(find_interpreter, str(request.target.python), request.destination.prefix)
    if not request.destination.is_new_venv:
        return search
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1).submit(search).result


def _make_installation(
    request: ApplyRequest, found: LockedBuilds, base: Callable[[], Path | None]
) -> Installation:
    destination = request.destination
    plan = make_plan(request.lock, found, destination.env, request.target, request.indexes)
    destination = replace(destination, base=base()) if destination.is_new_venv else destination
    target = choose_lock_target(request.lock.header, request.target)
    return Installation(plan, destination, target, request.indexes, request.logins)


def _add_breaks(result: ApplyResult, request: ApplyRequest) -> ApplyResult:
    if not (request.destination.env and result.plan.steps):
        return result
    from gpufix.environment.inventory import Inventory
    from gpufix.plan.breaks import find_breaks, find_leftovers

    inventory = Inventory(request.destination.env, target=request.target)
    breaks = list(find_breaks(inventory, result.plan.steps, request.lock))
    unwanted = find_leftovers(inventory, request.lock) if breaks else set()
    leftovers = tuple(each for each in breaks if (each.installer, each.name) in unwanted)
    counted = tuple(each for each in breaks if each not in leftovers)
    return replace(result, breaks=counted, leftovers=leftovers)


def _make_check(request: ApplyRequest, result: ApplyResult, work: Installation) -> Check:
    """A fault that the user has seen in the plan and accepted does not roll the change back."""
    from gpufix.commands.common.checks import identify_fault, make_error_check

    accepted = [*map(identify_fault, result.findings)]
    accepted += [("package-mismatch", (translate_conda_name(each.name),)) for each in result.breaks]
    resolve = _suggest_resolve(request, work.plan.stack)
    by_doctor = make_error_check(work.destination.env, request.target, accepted, resolve)

    def check(env: Environment) -> None:
        check_built(env, work.plan, request.target, request.indexes)
        by_doctor(env)

    return check


def _reload_environment(request: ApplyRequest) -> ApplyRequest:
    """Another run may have made or changed the environment while this one read its file."""
    known = request.destination.env
    if known and known.kind == "system":
        return request
    env = read_environment(request.destination.prefix)
    return replace(request, destination=replace(request.destination, env=env))


def _suggest_resolve(request: ApplyRequest, found: LockedBuilds) -> str:
    file, sources, ours = request.file, request.sources, is_written_by_gpufix(request.file)
    recorded = request.lock.header and request.lock.header.inputs
    inputs = [] if recorded else _guess_inputs(file, found, ours)
    words = ["gpufix", "resolve", *inputs]
    words = list_resolve_words(recorded, file.parent) if recorded else words
    words += list_target_flags(request.target)
    words += ["--env", str(request.destination.prefix)] if request.destination.env else []
    words += ["--source", ",".join(sources)] if sources and "--source" not in words else []
    words += ["-o", format_path(file)] if ours and format_path(file) not in inputs else []
    return format_command(words)


def _guess_inputs(file: Path, found: LockedBuilds, ours: bool) -> list[str]:
    """What a file that does not record its inputs was most likely resolved from."""
    readable = detect_format(file) in ("requirements", "environment")
    beside = (file.with_name(name) for name in _PROJECT_FILES)
    projects = [path for path in beside if path.is_file() and not is_written_by_gpufix(path)]
    if readable and not (ours and projects):
        return ["--for", format_path(file)]
    if projects:
        return ["--for", format_path(projects[0])]
    return list_frameworks(found)
