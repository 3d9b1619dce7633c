"""Talks to the person who runs a command that changes an environment."""

import argparse
import sys
from contextlib import AbstractContextManager

from gpufix.cli import output
from gpufix.errors import InputError


class TerminalUser:
    """The `User` of `gpufix.commands.common.recovery`. Options such as --yes answer for them."""

    def __init__(self, args: argparse.Namespace, activity: str) -> None:
        self._args, self._activity = args, activity

    def tell(self, lines: list[str]) -> None:
        """With --json, on standard error, so that standard output holds only the JSON."""
        if lines:
            (output.say if self._args.json else output.show)("\n".join(lines))

    def agrees(self, question: str) -> bool:
        remedy = "Add --yes to go ahead, or --dry-run to see the plan alone."
        return self._args.yes or _ask(question, remedy)

    def accepts_loss(self, question: str) -> bool:
        remedy = "Save what you need. `gpufix undo --force` then goes ahead and loses the rest."
        return getattr(self._args, "force", False) or _ask(question, remedy)

    def accepts_breaks(self) -> bool | None:
        if self._args.allow_breaks or self._args.no_check:
            return self.agrees("Go ahead?")
        can_ask = not self._args.yes and sys.stdin and sys.stdin.isatty()
        return self.agrees("Go ahead, and break those?") if can_ask else None

    def show_progress(self) -> AbstractContextManager[None]:
        return output.show_progress(self._activity)


def _ask(question: str, remedy: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on, so nothing was changed", remedy=remedy)
    output.say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
