"""The options that choose what to read as the project."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpufix.errors import InputError

if TYPE_CHECKING:
    from gpufix.project.model import Project

_FILE_NAME = re.compile(
    r"(?!.*://)[^<>=@]*\.(txt|in|ya?ml|toml|cfg|lock)|(.*/)?setup\.py", re.IGNORECASE
)


def add_project_options(
    parser: argparse.ArgumentParser,
    purpose: str = "the project's dependency file or folder (repeatable); it is never edited",
) -> None:
    parser.add_argument(
        "--for",
        "-r",
        dest="files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help=purpose,
    )
    parser.add_argument("--recipe", metavar="NAME", help="a stack that ships with gpufix")
    for kind, part in (("extra", "an extra"), ("group", "a dependency group")):
        parser.add_argument(
            f"--{kind}",
            action="append",
            default=[],
            metavar="NAME",
            help=f"add {part} of the project (repeatable)",
        )


def specs_from(args: argparse.Namespace) -> list[str]:
    """The SPEC arguments. Those that name a file join --for."""
    specs = [spec for spec in args.specs if not _is_file(spec)]
    args.files = [*args.files, *(Path(spec) for spec in args.specs if spec not in specs)]
    return specs


def _is_file(spec: str) -> bool:
    """Whether --for was forgotten: "requirements.txt" would pass for a name, as ruamel.yaml is."""
    return bool(_FILE_NAME.fullmatch(spec)) and (Path(spec).exists() or not spec.endswith(".yaml"))


def files_from(args: argparse.Namespace) -> list[Path]:
    """The files that the options name, that of each folder found."""
    if not args.files and not args.recipe:
        return []
    from gpufix.project.discovery import project_file
    from gpufix.project.recipes import recipe_path

    return [*map(project_file, args.files), *([recipe_path(args.recipe)] if args.recipe else [])]


def one_file_from(args: argparse.Namespace) -> Path | None:
    files = files_from(args)
    if len(files) > 1:
        raise InputError("this takes one file at a time.", remedy="Give one --for or --recipe.")
    return files[0] if files else None


def project_from(
    args: argparse.Namespace,
    fetch: Callable[[str], bytes] | None = None,
    specs: Sequence[str] = (),
) -> "Project":
    """With nothing named, the project in the working folder."""
    from gpufix.project.arguments import named_project

    return named_project(args.files, args.recipe, args.extra, args.group, specs, fetch)
