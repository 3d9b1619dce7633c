"""`gpufix doctor`."""

import argparse
from pathlib import Path

from gpufix import api
from gpufix.cli import options, output
from gpufix.cli.views import doctor as doctor_view
from gpufix.cli.views.text import summarise_environment
from gpufix.commands.doctor import Diagnosis
from gpufix.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "binary", nargs="?", type=Path, metavar="BINARY", help="a native program or library"
    )
    options.add_project_options(parser, "judge a lock or dependency file, without an environment")
    options.add_env_option(parser)
    options.add_markdown_option(parser)
    options.add_target_options(parser)
    options.add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    options.check_one_format(args)
    args.program, args.file = args.binary, _find_file(args)
    with output.show_progress("Examining"):
        found = api.diagnose(args.env, **options.read_keywords(args, api.diagnose))
    (heading, subject), report = _describe_subject(found), found.report
    if args.json:
        output.show_json(doctor_view.make_json(subject, report))
    elif args.markdown:
        output.show(doctor_view.make_markdown(heading, report))
    else:
        output.show("\n".join(doctor_view.format_lines(heading, report)))
    return int(bool(report.errors))


def _find_file(args: argparse.Namespace) -> Path | None:
    """The file that --for or --recipe names. For a folder, the project file in it."""
    if not args.files and not args.recipe:
        return None
    from gpufix.project.discovery import find_project_file, find_recipe

    files = list(map(find_project_file, args.files))
    files += [find_recipe(args.recipe)] if args.recipe else []
    if len(files) > 1:
        raise InputError("this takes one file at a time.", remedy="Give one --for or --recipe.")
    return files[0]


def _describe_subject(found: Diagnosis) -> tuple[str, dict[str, object]]:
    """What was examined: as a heading, and as JSON."""
    if env := found.environment:
        return f"Environment: {env}{found.why}", {"environment": summarise_environment(env)}
    kind, path = ("Program", found.program) if found.program else ("File", found.file)
    return f"{kind}: {path}", {kind.lower(): str(path)}
