"""`gpufix undo`."""

import argparse

from gpufix.cli import output
from gpufix.cli.options import add_env_option
from gpufix.cli.questions import TerminalUser
from gpufix.cli.views.plan import step_lines
from gpufix.commands.common.recovery import listed, listed_losses
from gpufix.commands.undo import UndoResult, choose, drop, undo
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
    env, user = choose(args.env), TerminalUser(args, "Restoring")
    prefix = Journal.of(env).prefix
    user.tell([f"Environment: {env}"])
    if args.drop:
        result = drop(env, user, dry_run=args.dry_run)
    else:
        result = undo(env, user, lambda plan: user.tell(_format_review(plan)), dry_run=args.dry_run)
    removed = result.removes_environment and result.status in _CLOSING
    closing = _CLOSING.get(result.status, "Nothing was changed.")
    rest = " The folder stays, with what was not part of it." if prefix.exists() else ""
    user.tell(["", f"Done: the environment {prefix} is removed.{rest}" if removed else closing])
    if args.json:
        output.show_json(
            {
                "status": result.status,
                "environment": {"prefix": str(prefix)},
                "changes": result.steps,
                "removes_environment": result.removes_environment,
                "losses": result.losses,
                "kept": result.kept,
                "breaks": result.breaks,
            }
        )
    return int(result.status == "declined")


def _format_review(result: UndoResult) -> list[str]:
    lines = ["", *step_lines(result.steps)] if result.steps else []
    if result.removes_environment:
        lines += ["", "The last apply created this environment, so undo removes it."]
    if result.kept:
        lines += ["", "These files were added since, and stay:", listed(result.kept)]
    if result.breaks:
        words = "warning: these were installed since, and would lack what they need:"
        lines += ["", words, listed(result.breaks)]
    if result.losses:
        words = "These changes were made since, and would be lost:"
        lines += ["", words, listed_losses(result.losses)]
    return lines
