"""`gpufix resolve`."""

import argparse
from pathlib import Path

from gpufix import api
from gpufix.cli import options, output
from gpufix.cli.output import show_progress
from gpufix.cli.views import resolve as resolve_view
from gpufix.project.discovery import describe_recipes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", nargs="*", metavar="SPEC", help='such as torch or "torch==2.4.1"')
    options.add_project_options(parser)
    parser.add_argument("--list-recipes", action="store_true", help="show those stacks, and stop")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="pylock.toml, NAME.txt, conda-lock.yml or NAME.yml: the name picks the format",
    )
    parser.add_argument("--relax", action="store_true", help="accept the smallest change of pins")
    parser.add_argument("--upgrade", action="store_true", help="keep no version for being locked")
    parser.add_argument(
        "--discard-edits", action="store_true", help="replace the output even if it was edited"
    )
    parser.add_argument(
        "--stack-only",
        action="store_true",
        help="write just the GPU stack, as pip constraints (default: constraints.txt)",
    )
    parser.add_argument("--dry-run", action="store_true", help="write nothing")
    parser.add_argument(
        "--exclude-newer",
        default="",
        metavar="DATE",
        help="take no release from after this day (YYYY-MM-DD)",
    )
    options.add_env_option(parser)
    options.add_target_options(parser)
    options.add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.list_recipes:
        resolve_view.show_recipes(describe_recipes(), args.json)
        return 0
    specs = options.read_specs(args)
    with show_progress("Resolving"):
        result = api.resolve(
            *specs,
            files=args.files,
            recipe=args.recipe,
            extra=args.extra,
            group=args.group,
            output=args.output,
            relax=args.relax,
            upgrade=args.upgrade,
            discard_edits=args.discard_edits,
            stack_only=args.stack_only,
            dry_run=args.dry_run,
            exclude_newer=args.exclude_newer,
            env=args.env,
            source=args.source,
            mirror=args.mirror,
            offline=args.offline,
            **options.read_target_words(args),
        )
    if args.json:
        output.show_json(resolve_view.make_json(result))
    else:
        flags = ["--env", args.env] if args.env else []
        flags += [word for mirror in args.mirror for word in ("--mirror", mirror)]
        output.show(resolve_view.format_text(result, flags, dry_run=args.dry_run))
    return int(result.resolution.status == "impossible")
