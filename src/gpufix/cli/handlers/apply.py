"""`gpufix apply`."""

import argparse
import sys
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpufix.cli import output
from gpufix.cli.handlers.after_apply import verification
from gpufix.cli.options import (
    add_env_option,
    add_source_options,
    add_target_options,
    indexes_from,
    named_in,
    sources_from,
    target_from,
)
from gpufix.cli.output import working
from gpufix.cli.questions import Asking
from gpufix.cli.views import plan as plan_view
from gpufix.commands.apply.main import Outcome, apply
from gpufix.commands.apply.outdated import Outdated, outdated
from gpufix.commands.apply.request import Applicable, Options, applicable
from gpufix.environment.layout import environment_at
from gpufix.errors import InputError
from gpufix.lockfiles.local_files import LocalFileChanged
from gpufix.machine.flags import as_flags
from gpufix.machine.host import host_platform
from gpufix.paths import chosen_cache
from gpufix.plan.default_lock import lock_in
from gpufix.system.shell import command_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="a lock, requirements or environment file (default: the one that gpufix wrote here)",
    )
    parser.add_argument(
        "--repair",
        action="store_true",
        help="fix what doctor finds, with the smallest change (the default where there is no lock)",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and change nothing")
    parser.add_argument(
        "--download-only",
        action="store_true",
        help="change no environment, and fill the cache for a later apply --offline",
    )
    parser.add_argument(
        "--system", action="store_true", help="allow --env to name an externally managed Python"
    )
    parser.add_argument("--no-undo", action="store_true", help="keep no undo data, as in an image")
    parser.add_argument(
        "--allow-breaks",
        action="store_true",
        help="go ahead though packages outside the file would have unmet requirements",
    )
    parser.add_argument(
        "--no-check",
        action="store_true",
        help="keep a change in which doctor finds new errors (implies --allow-breaks)",
    )
    parser.add_argument(
        "--no-verify", action="store_true", help="do not end by running operations on the GPU"
    )
    add_env_option(parser)
    add_target_options(parser)
    add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.repair and args.file:
        raise InputError("--repair takes no file.", remedy="Give FILE or --repair, not both.")
    file = None if args.repair else args.file or lock_in(Path())
    if args.download_only and (file is None or args.no_cache):
        problem = "--download-only needs a file to apply, and a cache to keep its packages in."
        raise InputError(problem, remedy="Name the file, and leave out --repair and --no-cache.")
    if file is None:
        from gpufix.cli.handlers import repair

        return repair.run(args)
    machine = target_from(args, required=False)
    options = Options(
        env=args.env,
        machine=machine,
        python=machine.python if machine else named_in(args).python,
        sources=sources_from(args),
        indexes=partial(indexes_from, args),
    )
    job = applicable(file, options)
    user = _Terminal(args)
    user.tell([plan_view.environment_line(job)])
    stale = _warn_if_outdated(job, args)
    try:
        outcome = apply(
            job,
            user,
            dry_run=args.dry_run,
            download_only=args.download_only,
            system=args.system,
            check=not args.no_check,
            keep_undo=not args.no_undo,
        )
    except LocalFileChanged as error:
        if not stale:
            raise
        remedy = f"Nothing was changed. To update the lock: {stale.remedy}"
        raise LocalFileChanged(error.message, remedy=remedy) from error
    if outcome.status == "refused" and outcome.breaks:
        kept = ("system", "no_undo", "no_verify", "no_cache", "offline", "json")
        switches = [f"--{name.replace('_', '-')}" for name in kept if getattr(args, name)]
        remedy = _again(file, args, "--yes", "--allow-breaks", *switches)
        outcome = replace(outcome, remedy=remedy)
    elif outcome.status == "refused":
        user.review(outcome)
    user.tell(["", *plan_view.closing_lines(job, outcome, undoable=not args.no_undo)])
    if outcome.status == "downloaded":
        user.tell([f"  {_again(file, args, '--offline')}"])
    verified = None
    if outcome.status == "applied":
        verified = verification(job.destination.env or environment_at(job.destination.prefix), args)
    if args.json:
        more = {"out_of_date": stale, "verification": verified}
        output.show_json(plan_view.as_json(job, outcome) | more)
    return int(outcome.status in ("refused", "declined"))


def _warn_if_outdated(job: Applicable, args: argparse.Namespace) -> Outdated | None:
    # The updated lock has to suit the Python of an environment that exists.
    said = {"python": job.destination.env and job.target.python, "mirror": args.mirror}
    stale = outdated(job.file, job.lock, job.indexes.content, as_flags(said, *said))
    if stale:
        changed = "a variable in " * stale.by_variable + ", ".join(stale.files)
        output.say(f"warning: {job.file} is out of date: {changed} changed. To update it:")
        output.say(f"  {stale.remedy}")
    return stale


def _again(file: Path, args: argparse.Namespace, *options: str) -> str:
    """This command for the same file, environment and sources, with `options`."""
    repeated = ("env", "gpu", "driver", "python", "target", "source", "mirror")
    words = ["gpufix", "apply", str(file), *options, *as_flags(vars(args), *repeated)]
    words += ["--cache-dir", str(chosen_cache())] if args.cache_dir else []
    return command_line(words, host_platform() or "")


class _Terminal(Asking):
    def review(self, outcome: Outcome) -> None:
        self.tell(plan_view.review_lines(outcome))

    def accepts_breaks(self) -> bool | None:
        if self._args.allow_breaks or self._args.no_check:
            return self.agrees("Go ahead?")
        can_ask = not self._args.yes and sys.stdin and sys.stdin.isatty()
        return self.agrees("Go ahead, and break those?") if can_ask else None

    def waiting(self) -> AbstractContextManager[None]:
        return working("Downloading" if self._args.download_only else "Downloading and installing")
