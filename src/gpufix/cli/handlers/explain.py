"""`gpufix explain`."""

import argparse
import sys
from pathlib import Path
from typing import BinaryIO

from gpufix import api
from gpufix.cli import options, output
from gpufix.cli.views import explain as explain_view
from gpufix.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a log or bug report (default: standard input)"
    )
    options.add_project_options(parser, "the dependency file or folder of the program that failed")
    parser.add_argument(
        "--env", metavar="ENV", help="the error is from this environment, on this machine"
    )
    options.add_markdown_option(parser)
    options.add_target_options(parser, default="what the text says")


def run(args: argparse.Namespace) -> int:
    options.check_one_format(args)
    log = _open_standard_input() if args.file in (None, "-") else Path(args.file)
    explanation = api.explain(log, **options.read_keywords(args, api.explain))
    if args.json:
        output.show_json(explanation)
    elif args.markdown:
        output.show(explain_view.make_markdown(explanation))
    else:
        output.show("\n".join(explain_view.format_lines(explanation)))
    return int(any(finding.severity == "error" for finding in explanation.findings))


def _open_standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise InputError("standard input is closed.", remedy="Name a file.")
    if sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        output.say(f"Reading standard input. Paste the error, then press {end} on a new line.")
    return sys.stdin.buffer
