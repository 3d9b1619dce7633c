"""`gpufix detect`: prints the target, and saves it for use on another machine."""

import argparse
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from gpufix import api
from gpufix.cli import output
from gpufix.cli.options import add_env_option, add_target_options, target_words
from gpufix.commands.detect import Python, find_python
from gpufix.errors import InputError
from gpufix.machine.model import Machine
from gpufix.machine.survey import NAME_A_TARGET
from gpufix.machine.target_file import target_document, write_target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save the target, for --target FILE"
    )
    parser.add_argument(
        "--discard-edits", action="store_true", help="replace that file even if it was edited"
    )
    add_env_option(parser)
    add_target_options(parser)


def run(args: argparse.Namespace) -> int:
    machine = api.detect(**target_words(args))
    python = find_python(machine.target.python, args.env)
    saved = bool(args.output and machine.target.gpus)
    if saved:
        target = replace(machine.target, python=python.of_project)
        write_target(args.output, target, discard_edits=args.discard_edits)
    if args.json:
        output.show_json(_as_json(machine, python))
    else:
        _show(machine, python)
    _say_problem(machine)
    if args.output:
        output.say(f"Wrote {args.output}." if saved else f"{args.output} was not written.")
    if machine.broken:
        return 1
    return 0 if machine.target.gpus else InputError.exit_status


def _as_json(machine: Machine, python: Python) -> dict[str, object]:
    return target_document(machine.target) | {
        "platform": machine.target.platform if machine.platform_known else None,
        "python": python.version,
        "python_from": python.origin,
        "findings": [machine.problem] if machine.problem else [],
    }


def _show(machine: Machine, python: Python) -> None:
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


def _say_problem(machine: Machine) -> None:
    if problem := machine.problem:
        output.say(f"\n{problem.summary}")
        for line in problem.evidence:
            output.say(f"  {line}")
        output.say(problem.fix)
    if not machine.target.gpus:
        output.say(NAME_A_TARGET)
