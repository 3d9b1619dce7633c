"""`gpufix completion`."""

import argparse
from typing import get_args

import shtab

from gpufix.catalog.sources import list_source_names
from gpufix.cli import output
from gpufix.cli.main import make_parsers
from gpufix.project.discovery import describe_recipes
from gpufix.target import Platform

_PATHS = {
    **dict.fromkeys(("FILE", "BINARY", "SPEC", "SPEC_OR_WHEEL", "ENV"), shtab.FILE),
    "DIR": shtab.DIRECTORY,
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shell", type=str.lower, choices=("bash", "zsh", "fish"), help="the shell to complete for"
    )
    parser.set_defaults(cache_dir=None, no_cache=False)


def run(args: argparse.Namespace) -> int:
    words = {
        "recipe": describe_recipes(),
        "platform": get_args(Platform),
        "source": list_source_names(),
    }
    parser, commands = make_parsers(configured=True)
    for action in (action for command in commands.values() for action in command._actions):
        if action.dest in words:
            action.choices = list(words[action.dest])
        elif paths := _PATHS.get(str(action.metavar)):
            action.complete = paths  # type: ignore[attr-defined]
    output.show(shtab.complete(parser, args.shell))
    return 0
