"""`gpufix setup`."""

import argparse
from pathlib import Path

from gpufix import api
from gpufix.cli import options, output
from gpufix.cli.output import TerminalUser


def configure(parser: argparse.ArgumentParser) -> None:
    purpose = "the repository (default: this folder)"
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help=purpose)
    purpose = "a script that has to work (repeatable; default: those that the README runs)"
    options.add_repeatable(parser, "--entry", metavar="FILE", help=purpose)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    options.add_switch(parser, "--dry-run", "show the plan and change nothing")
    options.add_project_options(parser, "the dependency file, if not the usual one (repeatable)")
    options.add_lock_options(parser)
    options.add_install_options(parser)
    options.add_switch(parser, "--no-check", "install the lock, and run no imports")
    options.add_env_option(parser)
    options.add_target_options(parser)
    options.add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    from gpufix.cli.handlers.apply import verify_changed
    from gpufix.cli.views import setup as setup_view
    from gpufix.commands.setup.main import set_up
    from gpufix.commands.setup.request import SetupArguments
    from gpufix.commands.setup.result import SetupResult
    from gpufix.environment.layout import read_environment

    words = options.read_arguments(args, api.setup)
    user = TerminalUser(args, "Working")
    shown = []

    def review(plan: SetupResult) -> None:
        shown.append(plan)
        user.tell(setup_view.format_review(plan, in_full=args.dry_run))

    result = set_up(
        SetupArguments(folder=args.folder, **words), user, review, may_offer=user.is_asked
    )
    user.tell(
        setup_view.format_closing(result, shown[-1] if shown else None, undoable=not args.no_undo)
    )
    verified = None
    if result.destination and result.installation and result.installation.status == "applied":
        env = result.destination.env or read_environment(result.destination.prefix)
        verified = verify_changed(env, args, user)
    if args.json:
        output.show_json(setup_view.make_json(result) | {"verification": verified})
    return int(result.status not in ("working", "planned"))
