"""Shows what `detect` found."""

from collections import Counter

from gpufix.cli import output
from gpufix.commands.detect import Python
from gpufix.machine.model import Machine
from gpufix.machine.survey import NAME_A_TARGET
from gpufix.machine.target_file import make_target_document


def make_json(machine: Machine, python: Python) -> dict[str, object]:
    return make_target_document(machine.target) | {
        "platform": machine.target.platform if machine.platform_known else None,
        "python": python.version,
        "python_from": python.origin,
        "findings": [machine.problem] if machine.problem else [],
    }


def show(machine: Machine, python: Python) -> None:
    target = machine.target
    gpus = [
        (f"{count} x " if count > 1 else "")
        + f"{gpu.name}, compute capability {gpu.compute_capability}"
        + (f", driver {gpu.driver}" if gpu.driver else "")
        for gpu, count in Counter(target.gpus).items()
    ]
    platform = target.platform + (f", glibc {target.glibc}" if target.glibc else "")
    rows = [
        *(("GPU", gpu) for gpu in gpus or ["none found"]),
        ("Driver", target.driver or "not known"),
        ("Platform", platform if machine.platform_known else "none that runs CUDA"),
        ("Python", f"{python.version}, from {python.origin}"),
    ]
    for label, value in rows:
        output.show(f"{label:<10}{value}")


def say_problem(machine: Machine) -> None:
    if problem := machine.problem:
        output.say(f"\n{problem.summary}")
        for line in problem.evidence:
            output.say(f"  {line}")
        output.say(problem.fix)
    if not machine.target.gpus:
        output.say(NAME_A_TARGET)
