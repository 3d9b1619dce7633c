"""`gpufix apply --repair`: diagnoses an environment, and hands the plan of a cure to `run_plan`."""

import os
import shlex
from collections.abc import Callable

from msgspec.structs import replace

from gpufix.commands.common.checks import FaultKey, make_error_check
from gpufix.commands.common.plan import (
    PlanOptions,
    PlanResult,
    list_frameworks,
    list_target_flags,
    run_plan,
)
from gpufix.commands.common.recovery import User
from gpufix.doctor.examination import diagnose
from gpufix.doctor.report import Report
from gpufix.doctor.subjects import choose_examined_environment
from gpufix.environment.inventory import Inventory
from gpufix.environment.layout import get_platform
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.findings import Cause, Finding
from gpufix.indexes.client import Indexes
from gpufix.machine.host import get_host_platform
from gpufix.machine.model import Machine
from gpufix.machine.survey import NamedTarget, require_target
from gpufix.plan.destination import Destination, check_suits, choose_destination
from gpufix.plan.model import Installation
from gpufix.repair.cure import Cure
from gpufix.target import Target
from gpufix.transactions.applied import find_machine

_OF_A_BROKEN_EXTENSION: tuple[Cause, ...] = (
    "package-mismatch",
    "missing-library",
    "library-conflict",
    "toolchain-mismatch",
)
_NO_CURE = (
    "No change of this environment's packages that gpufix knows cures this. If the package is in "
    "the user site or on PYTHONPATH, remove it there. `gpufix resolve` makes a new environment."
)
_AFTER_THE_DRIVER = "Mend the driver first, then run this again."


class RepairResult(PlanResult, frozen=True, kw_only=True):
    """Its findings are those that the repair leaves, each with the step that cures it."""

    target: Target
    cure: Cure | None = None
    """None if there was nothing for an install to cure."""


def choose_environment(name: str | None, named: NamedTarget) -> Environment:
    """conda's base and a system Python count only if `name` names them."""
    if name is None:
        if (default := choose_destination(None, conda=False).env) is None:
            raise InputError(
                "there is no environment to repair, and no lock to apply",
                remedy="Name an environment with --env. Or make a lock with "
                "`gpufix resolve --for requirements.txt`, or name a file.",
            )
        name = str(default.prefix)
    env, _ = choose_examined_environment(name, named)
    if get_platform(env) != get_host_platform():
        remedy = "Run this on the machine that the environment is for."
        raise InputError(f"this machine cannot install packages in {env}", remedy=remedy)
    return env


def choose_machine(env: Environment, named: NamedTarget) -> Machine:
    """A broken driver is a finding. Any other lack of a GPU or a driver is bad usage."""
    machine = find_machine(env, named)
    if machine.broken or (machine.target.gpus and machine.target.driver):
        return machine
    return Machine(target=require_target(named))


def repair(
    env: Environment,
    machine: Machine,
    sources: tuple[str, ...] | None,
    indexes: Indexes,
    options: PlanOptions,
    user: User,
    review: Callable[[RepairResult], None],
) -> RepairResult:
    """`review` is given the plan before the user is asked."""
    target = replace(machine.target, python=env.python, platform=get_platform(env))

    def prepare() -> tuple[RepairResult, Installation]:
        result = _plan_repair(env, replace(machine, target=target), sources, indexes)
        return result, Installation(result.plan, Destination.of(env), target, indexes)

    def make_check(result: RepairResult, work: Installation) -> Callable[[Environment], None]:
        words = [*list_frameworks(work.plan.stack), *list_target_flags(target)]
        resolve = shlex.join(["gpufix", "resolve", *words])
        return make_error_check(env, target, _list_foreseen(result), resolve)

    unplanned = RepairResult(status="unchanged", target=target)
    result = run_plan(env, user, options, unplanned, prepare, review, make_check)
    if result.status != "applied":
        return result
    report = diagnose(env, target)
    return replace(result, findings=_replace_repair_fixes(report), unknown=report.unknown)


def _plan_repair(
    env: Environment, machine: Machine, sources: tuple[str, ...] | None, indexes: Indexes
) -> RepairResult:
    target, found = machine.target, Inventory(env, os.environ)
    report = diagnose(env, target, machine.problem, os.environ, found=found)
    findings = _replace_repair_fixes(report, _AFTER_THE_DRIVER if machine.broken else "")
    as_it_is = RepairResult(
        status="unchanged", target=target, findings=findings, unknown=report.unknown
    )
    # Which builds fit cannot be told before the driver is mended.
    if machine.broken or not any(finding.remedy == "repair" for finding in report.findings):
        return as_it_is
    from gpufix.repair.request import RepairRequest

    check_suits(Destination.of(env), target, brings_python=False)
    cure = RepairRequest(env, target, sources, indexes).run()
    manual = tuple(finding for finding in report.errors if finding.remedy != "repair")
    if cure.resolution.status == "impossible":
        # The solver may give, as its reason, a fault that doctor has found too.
        seen = {(f.cause, f.packages, f.rule) for f in manual}
        own = (f for f in cure.resolution.findings if (f.cause, f.packages, f.rule) not in seen)
        reasons = (*dict.fromkeys(own), *manual) or as_it_is.errors
        return replace(as_it_is, status="refused", cure=cure, findings=reasons)
    if cure.plan.is_empty:
        return as_it_is
    return replace(as_it_is, status="planned", plan=cure.plan, cure=cure, findings=manual)


def _replace_repair_fixes(report: Report, step: str = "") -> tuple[Finding, ...]:
    """Where a fix says to run `apply --repair`, put `step` or what a person can do by hand."""

    def by_hand(finding: Finding) -> Finding:
        own = step or report.find_manual_fix(finding)
        fix = own or (_NO_CURE if finding.severity == "error" else "")
        return replace(finding, remedy="advice", fix=fix)

    return tuple(by_hand(f) if f.remedy == "repair" else f for f in report.findings)


def _list_foreseen(result: RepairResult) -> list[FaultKey]:
    """The plan warns of extensions that have to be compiled again, so they do not roll it back."""
    names = result.cure.breaks if result.cure else ()
    return [(cause, (name,)) for name in names for cause in _OF_A_BROKEN_EXTENSION]
