"""Checks, without the network, that a repair would work before a fix names it."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpufix.catalog.imports import list_companions
from gpufix.catalog.packages import packages
from gpufix.catalog.rules import load_rules
from gpufix.doctor.report import Report
from gpufix.environment.inventory import Inventory
from gpufix.environment.layout import get_platform, make_target_of
from gpufix.environment.model import Environment, make_repair_command
from gpufix.errors import GpufixError
from gpufix.findings import Finding
from gpufix.machine.host import get_host_platform
from gpufix.machine.model import Machine
from gpufix.plan.destination import Destination, check_writable
from gpufix.repair.outlook import Outlook
from gpufix.stack.model import Resolution
from gpufix.system.shell import quote_word

_NO_REPAIR = "A repair cannot cure this here."
_NAME_A_GPU = "Add --gpu NAME --driver VERSION to this command:"


def check_fixes(
    findings: Sequence[Finding],
    env: Environment,
    machine: Machine,
    flags: Sequence[str] = (),
    sources: tuple[str, ...] | None = None,
    examined: tuple[Inventory, Report] | None = None,
) -> tuple[Finding, ...]:
    """Replace the repair command by a manual step, where a repair would not cure the fault."""
    command = make_repair_command(env, flags)
    if obstacle := _find_obstacle(env, machine):
        return _replace_repairs(findings, f"{obstacle} {command}")
    if not (machine.target.gpus and machine.target.driver):
        stays = [] if machine.target.gpus else list(filter(_shows_on_import, findings))
        return _replace_repairs(findings, f"{_NAME_A_GPU} {command}", but=stays)
    target = make_target_of(env, machine.target)
    request = Outlook(env, target, sources, examined)
    outlook = request.foresee()
    if outlook.status == "impossible":
        return _replace_repairs(findings, _describe_way_out(request, outlook, command))
    return tuple(
        replace(finding, remedy="advice", fix=step)
        if finding.remedy == "repair" and (step := request.find_manual_step(finding))
        else finding
        for finding in findings
    )


def _find_obstacle(env: Environment, machine: Machine) -> str:
    """What keeps the command from starting, as words to put before it."""
    if machine.broken:
        return "Mend the driver first, then run:"
    if get_platform(env) != get_host_platform():
        return "On the machine that this environment is for, run:"
    try:
        check_writable(Destination.of(env), system=False)
    except GpufixError as error:
        return f"{error.message[0].upper()}{error.message[1:]} {error.remedy} The command is:"
    return ""


def _shows_on_import(finding: Finding) -> bool:
    """Whether a repair finds it by running the imports. That part of a repair needs no GPU."""
    if finding.rule:
        return any(rule.id == finding.rule and (rule.hold or rule.module) for rule in load_rules())
    if finding.cause != "package-mismatch" or len(finding.packages) < 2:
        return False
    name, other = finding.packages[:2]
    return other in list_companions(name) or _extends(name, other) or _extends(other, name)


def _extends(name: str, host: str) -> bool:
    return name in packages() and packages()[name].extends == host


def _describe_way_out(request: Outlook, refusal: Resolution, command: str) -> str:
    if holders := request.find_blockers():
        named = ", ".join(f"{user} (it requires {quote_word(need)})" for user, need in holders)
        return f"Upgrade or remove {named}, then run: {command}"
    steps = dict.fromkeys(filter(None, (finding.fix for finding in refusal.findings)))
    return " ".join([_NO_REPAIR, *(refusal.notes or list(steps)[:1])])


def _replace_repairs(
    findings: Sequence[Finding], step: str, but: Sequence[Finding] = ()
) -> tuple[Finding, ...]:
    return tuple(
        replace(f, remedy="advice", fix=step) if f.remedy == "repair" and f not in but else f
        for f in findings
    )
