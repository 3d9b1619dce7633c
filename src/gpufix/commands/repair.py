"""Diagnoses an environment, plans its cure, and carries that out as one transaction."""

import os
from collections.abc import Iterable, Iterator
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.lookup import Catalog
from gpufix.commands.apply.main import Status
from gpufix.commands.common.checks import no_new_errors
from gpufix.commands.common.recovery import Asked, recovered, warn_of_users
from gpufix.doctor.examination import diagnose
from gpufix.doctor.report import Report
from gpufix.doctor.subjects import environment_to_examine
from gpufix.environment.inventory.scan import inventory, platform_of
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.findings import Cause, Finding, Findings
from gpufix.indexes.client import Indexes
from gpufix.install import execution as executing
from gpufix.machine.host import host_platform
from gpufix.machine.model import Machine
from gpufix.machine.survey import Named, require_target
from gpufix.plan.destination import (
    Destination,
    check_suits,
    check_writable,
    choose_destination,
)
from gpufix.plan.equivalents import equivalent_commands
from gpufix.plan.model import Installation, Plan
from gpufix.plan.preflight import users_of_old_libraries
from gpufix.repair.cure import Cure
from gpufix.system.shell import Command
from gpufix.target import Target
from gpufix.transactions.applied import machine_for
from gpufix.transactions.exclusion import exclusive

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


class Options(Struct, frozen=True, kw_only=True):
    sources: tuple[str, ...] | None = None
    dry_run: bool = False
    system: bool = False
    check: bool = True
    keep_undo: bool = True


class Outcome(Findings, frozen=True, kw_only=True):
    """Its findings are those that the repair leaves, each with the step that cures it."""

    status: Status
    target: Target
    cure: Cure | None = None
    """None if there was nothing for an install to cure."""
    commands: tuple[Command, ...] = ()
    """After a dry run, the pip and conda commands that would do the same."""

    @property
    def plan(self) -> Plan:
        return self.cure.plan if self.cure else Plan()


class User(Asked, Protocol):
    def review(self, outcome: Outcome) -> None:
        """Show what is planned, and why."""


def environment_to_repair(name: str | None, named: Named) -> Environment:
    """conda's base and a system Python count only if `name` names them."""
    if name is None:
        if (default := choose_destination(None, conda=False).env) is None:
            raise InputError(
                "there is no environment to repair, and no lock to apply",
                remedy="Name an environment with --env. Or make a lock with "
                "`gpufix resolve --for requirements.txt`, or name a file.",
            )
        name = str(default.prefix)
    env, _ = environment_to_examine(name, named)
    if platform_of(env) != host_platform():
        remedy = "Run this on the machine that the environment is for."
        raise InputError(f"this machine cannot install packages in {env}", remedy=remedy)
    return env


def machine_to_repair_for(env: Environment, named: Named) -> Machine:
    """A broken driver is a finding. Any other lack of a GPU or a driver is bad usage."""
    machine = machine_for(env, named)
    if machine.broken or (machine.target.gpus and machine.target.driver):
        return machine
    return Machine(target=require_target(named))


def repair(
    env: Environment, machine: Machine, options: Options, indexes: Indexes, user: User
) -> Outcome:
    target = replace(machine.target, python=env.python, platform=platform_of(env))
    with exclusive(env.prefix):
        if not recovered(env, user, dry_run=options.dry_run):
            return Outcome(status="planned" if options.dry_run else "declined", target=target)
        outcome = _planned(env, replace(machine, target=target), options, indexes)
        user.review(outcome)
        if outcome.status != "planned":
            return outcome
        warn_of_users(users_of_old_libraries(outcome.plan, env))
        work = Installation(outcome.plan, Destination.of(env), target, indexes)
        if options.dry_run:
            return replace(outcome, commands=equivalent_commands(work))
        if not user.agrees("Go ahead?"):
            return replace(outcome, status="declined")
        check = no_new_errors(env, target, list(_foreseen(outcome))) if options.check else None
        with user.waiting():
            edits = executing.execute(work, afterwards=check, keep_undo=options.keep_undo)
        report = diagnose(env, target)
    findings = _left(report.findings, report)
    cure = outcome.cure and replace(outcome.cure, plan=replace(outcome.plan, edits=edits))
    return replace(outcome, status="applied", cure=cure, findings=findings, unknown=report.unknown)


def _planned(env: Environment, machine: Machine, options: Options, indexes: Indexes) -> Outcome:
    target, found = machine.target, inventory(env, Catalog())
    report = diagnose(env, target, machine.problem, os.environ, found=found)
    findings = _left(report.findings, report)
    as_it_is = Outcome(status="unchanged", target=target, findings=findings, unknown=report.unknown)
    if machine.broken:  # Which builds fit cannot be told before the driver is mended.
        return replace(as_it_is, findings=_left(report.findings, report, _AFTER_THE_DRIVER))
    if not any(finding.remedy == "repair" for finding in report.findings):
        return as_it_is
    from gpufix.repair.request import Curing

    check_suits(Destination.of(env), target, brings_python=False)
    cure = Curing(env, target, options.sources, indexes).run()
    if cure.resolution.status == "impossible":
        return replace(as_it_is, status="refused", cure=cure, findings=_refusal(cure, report))
    if cure.plan.is_empty:
        return as_it_is
    check_writable(Destination.of(env), system=options.system)
    executing.check(Installation(cure.plan, Destination.of(env), target, indexes))
    return replace(as_it_is, status="planned", cure=cure, findings=_steps(report))


def _steps(report: Report) -> tuple[Finding, ...]:
    """The errors that no install cures."""
    return tuple(finding for finding in report.errors if finding.remedy != "repair")


def _refusal(cure: Cure, report: Report) -> tuple[Finding, ...]:
    reasons = {f.summary: f for f in (*cure.resolution.findings, *_steps(report))}
    return tuple(reasons.values()) or _left(report.errors, report)


def _left(findings: Iterable[Finding], report: Report, step: str = "") -> tuple[Finding, ...]:
    """`findings`, none of which sends the user back to this command."""

    def by_hand(finding: Finding) -> Finding:
        own = step or report.by_hand.get(finding.summary)
        fix = own or (_NO_CURE if finding.severity == "error" else "")
        return replace(finding, remedy="advice", fix=fix)

    return tuple(by_hand(f) if f.remedy == "repair" else f for f in findings)


def _foreseen(outcome: Outcome) -> Iterator[Finding]:
    """The errors that the plan warned of, which are no reason to roll it back."""
    for name in outcome.cure.breaks if outcome.cure else ():
        for cause in _OF_A_BROKEN_EXTENSION:
            yield Finding(cause=cause, summary="", packages=(name,))
