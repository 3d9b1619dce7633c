"""`gpufix undo`."""

import argparse

from gpufix.cli import options, output
from gpufix.cli.output import TerminalUser
from gpufix.cli.views import undo as undo_view
from gpufix.commands.undo import choose_environment, drop, undo
from gpufix.transactions.journal import Journal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, if nothing is lost")
    options.add_switch(parser, "--force", "do not ask, even if later changes are lost")
    options.add_switch(parser, "--dry-run", "show the plan and change nothing")
    options.add_switch(parser, "--drop", "delete the undo data, to free space")
    options.add_env_option(parser)


def run(args: argparse.Namespace) -> int:
    args.yes |= args.force
    env, user = choose_environment(args.env), TerminalUser(args, "Restoring")
    prefix = Journal.of(env).prefix
    user.tell([f"Environment: {env}"])
    if args.drop:
        result = drop(env, user, dry_run=args.dry_run)
    else:
        result = undo(
            env, user, lambda plan: user.tell(undo_view.format_review(plan)), dry_run=args.dry_run
        )
    user.tell(undo_view.format_closing(prefix, result))
    if args.json:
        output.show_json(undo_view.make_json(prefix, result))
    return int(result.status == "declined")
