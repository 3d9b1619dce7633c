"""What a repair is asked to do: the environment, the machine, and the imports to mend."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.doctor.subjects import choose_examined_environment
from gpufix.environment.layout import get_platform, make_target_of
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.indexes.selection import choose_indexes
from gpufix.machine.flags import TargetWords, format_flags, parse_named
from gpufix.machine.host import get_host_platform
from gpufix.machine.model import Machine
from gpufix.machine.survey import NamedTarget, require_target
from gpufix.plan.destination import choose_destination
from gpufix.transactions.applied import find_machine


class RepairArguments(Struct, frozen=True, kw_only=True):
    env: Environment
    machine: Machine
    sources: tuple[str, ...] | None
    indexes: Indexes
    imports: tuple[str, ...] = ()
    log: str | None = None
    """The text of a log, whose imports are to be mended too."""
    flags: tuple[str, ...] = ()
    """The target options that the user gave, for the commands that fixes name."""


def make_repair_arguments(
    name: str | None,
    target: TargetWords,
    sources: tuple[str, ...] | None,
    mirror: str | Sequence[str],
    offline: bool,
    imports: Sequence[str],
    log: str | None,
) -> RepairArguments:
    named = parse_named(**target)
    env = _choose_environment(name, named)
    return RepairArguments(
        env=env,
        machine=_choose_machine(env, named),
        sources=sources,
        indexes=choose_indexes(mirror, offline),
        imports=tuple(imports),
        log=log,
        flags=tuple(format_flags(target, "gpu", "driver", "glibc", "target")),
    )


def _choose_environment(name: str | None, named: NamedTarget) -> Environment:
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


def _choose_machine(env: Environment, named: NamedTarget) -> Machine:
    """It may have no GPU, or a broken driver. Half a target is bad usage."""
    machine = find_machine(env, named)
    if not machine.broken and bool(machine.target.gpus) != bool(machine.target.driver):
        machine = Machine(target=require_target(named))
    target = make_target_of(env, machine.target)
    return replace(machine, target=target)
