"""Settles the target: flags override target files, and those override detection."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.gpus import is_arm_only
from gpufix.errors import InputError
from gpufix.machine.host import get_host_glibc, get_host_platform
from gpufix.machine.model import Machine
from gpufix.machine.target_file import read_target
from gpufix.target import Gpu, Platform, Target
from gpufix.versions import parse_numbers

log = logging.getLogger(__name__)

T = TypeVar("T")

NAME_A_TARGET = (
    'Or name the target: --gpu "RTX 3090" --driver 550.54.14, or --target FILE with a file from '
    "`gpufix detect -o FILE` on the machine that has the GPU."
)


class NamedTarget(Struct, frozen=True, kw_only=True):
    """The parts of the target that the user gave, with --gpu, --driver or --target."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    platform: Platform | None = None
    glibc: str | None = None
    python: str | None = None
    files: tuple[Path, ...] = ()


def choose_target(named: NamedTarget) -> Target | None:
    """None if no GPU is found or named. The driver may be unknown."""
    machine = survey(named)
    if machine.problem and machine.broken:
        log.warning("%s %s", machine.problem.summary, machine.problem.fix)
    return machine.target if machine.target.gpus else None


def require_target(named: NamedTarget) -> Target:
    """A target with GPUs and a driver, or an InputError that says how to name one."""
    machine = survey(named)
    target, problem = machine.target, machine.problem
    if not target.gpus:
        raise make_no_gpu_error(machine)
    if not target.driver:
        names = ", ".join(dict.fromkeys(gpu.name for gpu in target.gpus if not gpu.driver))
        why = f" {problem.summary}" if problem else ""
        raise InputError(
            f"The driver for {names} is not known.{why}",
            remedy="Name it, as in --driver 550.54.14 or --driver 550. `nvidia-smi` on the "
            "machine that has the GPU shows it.",
        )
    if problem:
        log.warning("%s %s", problem.summary, problem.fix)
    return target


def make_no_gpu_error(machine: Machine) -> InputError:
    summary, fix = (machine.problem.summary, machine.problem.fix) if machine.problem else ("", "")
    return InputError(f"No GPU was found or named. {summary}", remedy=f"{fix}\n{NAME_A_TARGET}")


def survey(named: NamedTarget) -> Machine:
    """The machine that `named` describes. The driver is asked only for what is missing."""
    if named.files:
        files = {str(path): override_target(read_target(path), named) for path in named.files}
        machine = Machine(target=join(files))
        if named.gpus:
            machine = Machine(target=replace(machine.target, gpus=named.gpus))
    else:
        machine = _survey_this_machine(named)
    for note in machine.notes:
        log.info("%s", note)
    glibc = _choose_glibc(machine.target, named)
    return replace(machine, target=replace(machine.target, glibc=glibc))


def _survey_this_machine(named: NamedTarget) -> Machine:
    arm = next(filter(is_arm_only, named.gpus), None)
    if arm and not named.platform:
        log.info("The %s comes only in Arm machines, so this is for linux-aarch64.", arm.name)
        named = replace(named, platform="linux-aarch64")
    platform = named.platform or get_host_platform()
    if named.gpus and platform is None:
        raise InputError(
            "CUDA does not run on this machine's platform, so the target's is not known.",
            remedy="Add --platform linux-64, linux-aarch64 or win-64.",
        )
    if named.gpus and named.driver and platform:
        found = Machine(target=Target(gpus=named.gpus, driver=named.driver, platform=platform))
    else:
        from gpufix.machine.detection import detect

        found = detect()
        if named.gpus:
            driver = found.target.driver
            found = Machine(
                target=replace(found.target, gpus=named.gpus),
                problem=None if driver else found.problem,
                notes=(f"Using this machine's driver, {driver}.",) if driver else (),
            )
    target = override_target(replace(found.target, glibc=None), named)
    return replace(found, target=target, platform_known=platform is not None)


def override_target(target: Target, named: NamedTarget) -> Target:
    """`target` with the driver, platform and Python that are named."""
    if named.driver:
        gpus = tuple(replace(gpu, driver=None) for gpu in target.gpus)
        target = replace(target, gpus=gpus, driver=named.driver)
    return replace(
        target, platform=named.platform or target.platform, python=named.python or target.python
    )


def _choose_glibc(target: Target, named: NamedTarget) -> str | None:
    if target.platform == "win-64":
        if named.glibc:
            raise InputError("Windows has no glibc.", remedy="Leave out --glibc.")
        return None
    here = get_host_glibc() if target.platform == get_host_platform() else None
    return named.glibc or target.glibc or here


def join(machines: Mapping[str, Target]) -> Target:
    """The fleet of `machines`, which are keyed by the names of their files."""
    targets = list(machines.values())
    if len(targets) == 1 and not any(gpu.driver for gpu in targets[0].gpus):
        return targets[0]
    gpus: Counter[Gpu] = Counter()
    for target in targets:
        gpus |= Counter(replace(gpu, driver=gpu.driver or target.driver) for gpu in target.gpus)
    drivers = [gpu.driver for gpu in gpus]
    pythons = {name: target.python for name, target in machines.items() if target.python}
    return Target(
        gpus=tuple(gpus.elements()),
        driver=_pick_oldest(drivers) if all(drivers) else None,
        platform=_require_shared("platform", {name: t.platform for name, t in machines.items()}),
        glibc=_pick_oldest([target.glibc for target in targets]),
        python=_require_shared("python", pythons) if pythons else None,
    )


def _pick_oldest(versions: Sequence[str | None]) -> str | None:
    # A bare branch ("470") stands for its last release.
    known = [version for version in versions if version]
    return min(known, key=lambda v: (*parse_numbers(v), math.inf), default=None)


def _require_shared(option: str, values: Mapping[str, T]) -> T:
    first_with = {value: name for name, value in reversed(list(values.items()))}
    if len(first_with) > 1:
        listed = ", ".join(sorted(f"{name} has {value}" for value, name in first_with.items()))
        raise InputError(
            f"The target files differ in their {option}: {listed}.",
            remedy=f"Choose one with --{option}, or resolve for each file on its own.",
        )
    return next(iter(first_with))
