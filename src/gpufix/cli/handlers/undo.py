"""`gpufix undo`."""

import argparse
from contextlib import AbstractContextManager

from gpufix.cli import output
from gpufix.cli.options import add_env_option
from gpufix.cli.output import working
from gpufix.cli.questions import Asking
from gpufix.cli.views.plan import step_lines
from gpufix.commands.common.recovery import listed, listed_losses
from gpufix.commands.undo import Outcome, choose, drop, undo
from gpufix.transactions.journal import Journal

_CLOSING = {
    "undone": "Done: the environment is as it was before the last apply.",
    "recovered": "Done: the environment is as it was before the change.",
    "dropped": "Done: the undo data is deleted.",
    "nothing": "Nothing to undo: gpufix keeps one step back, and has none for this environment.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, if nothing is lost")
    parser.add_argument(
        "--force", action="store_true", help="do not ask, even if later changes are lost"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the plan and change nothing")
    parser.add_argument("--drop", action="store_true", help="delete the undo data, to free space")
    add_env_option(parser)


def run(args: argparse.Namespace) -> int:
    args.yes |= args.force
    env, user = choose(args.env), _Terminal(args)
    prefix = Journal.of(env).prefix
    user.tell([f"Environment: {env}"])
    outcome = (drop if args.drop else undo)(env, user, dry_run=args.dry_run)
    removed = outcome.removes_environment and outcome.status in _CLOSING
    closing = _CLOSING.get(outcome.status, "Nothing was changed.")
    rest = " The folder stays, with what was not part of it." if prefix.exists() else ""
    user.tell(["", f"Done: the environment {prefix} is removed.{rest}" if removed else closing])
    if args.json:
        output.show_json(
            {
                "status": outcome.status,
                "environment": {"prefix": str(prefix)},
                "changes": outcome.steps,
                "removes_environment": outcome.removes_environment,
                "losses": outcome.losses,
                "kept": outcome.kept,
                "breaks": outcome.breaks,
            }
        )
    return int(outcome.status == "declined")


class _Terminal(Asking):
    def review(self, outcome: Outcome) -> None:
        if outcome.steps:
            self.tell(["", *step_lines(outcome.steps)])
        if outcome.removes_environment:
            self.tell(["", "The last apply created this environment, so undo removes it."])
        if outcome.kept:
            self.tell(["", "These files were added since, and stay:", listed(outcome.kept)])
        if outcome.breaks:
            words = "warning: these were installed since, and would lack what they need:"
            self.tell(["", words, listed(outcome.breaks)])
        if outcome.losses:
            lines = listed_losses(outcome.losses)
            self.tell(["", "These changes were made since, and would be lost:", lines])

    def waiting(self) -> AbstractContextManager[None]:
        return working("Restoring")
