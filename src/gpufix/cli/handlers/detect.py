"""`gpufix detect`: prints the target, and saves it for use on another machine."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from gpufix import api
from gpufix.cli import options, output
from gpufix.cli.views import detect as detect_view
from gpufix.commands.detect import find_python
from gpufix.errors import InputError
from gpufix.machine.target_file import write_target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save the target, for --target FILE"
    )
    options.add_switch(parser, "--discard-edits", "replace that file even if it was edited")
    options.add_env_option(parser)
    options.add_target_options(parser)


def run(args: argparse.Namespace) -> int:
    machine = api.detect(**options.read_keywords(args, api.detect))
    python = find_python(machine.target.python, args.env)
    saved = bool(args.output and machine.target.gpus)
    if saved:
        target = replace(machine.target, python=python.of_project)
        write_target(args.output, target, discard_edits=args.discard_edits)
    if args.json:
        output.show_json(detect_view.make_json(machine, python))
    else:
        detect_view.show(machine, python)
    detect_view.say_problem(machine)
    if args.output:
        output.say(f"Wrote {args.output}." if saved else f"{args.output} was not written.")
    if machine.broken:
        return 1
    return 0 if machine.target.gpus else InputError.exit_status
