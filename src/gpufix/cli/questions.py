"""Talks to the person who runs a command that changes an environment."""

import argparse
import sys

from gpufix.cli import output
from gpufix.errors import InputError


class Asking:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args

    def tell(self, lines: list[str]) -> None:
        if lines:
            (output.say if self._args.json else output.show)("\n".join(lines))

    def agrees(self, question: str) -> bool:
        remedy = "Add --yes to go ahead, or --dry-run to see the plan alone."
        return self._args.yes or _ask(question, remedy)

    def gives_up(self, question: str) -> bool:
        remedy = "Save what you need. `gpufix undo --force` then goes ahead and loses the rest."
        return getattr(self._args, "force", False) or _ask(question, remedy)


def _ask(question: str, remedy: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on, so nothing was changed", remedy=remedy)
    output.say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
