"""The options that several commands share, and the readers of their values."""

import argparse
import re
from pathlib import Path

from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.indexes.selection import choose_indexes, choose_sources
from gpufix.machine.flags import TargetWords, apply_default_without_gpu, parse_named
from gpufix.machine.survey import NamedTarget, choose_target
from gpufix.target import Target

_FILE_NAME = re.compile(
    r"(?!.*://)[^<>=@]*\.(txt|in|ya?ml|toml|cfg|lock)|(.*/)?setup\.py", re.IGNORECASE
)


def add_target_options(parser: argparse.ArgumentParser, default: str = "this machine") -> None:
    group = parser.add_argument_group(f"target (default: {default})")
    group.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME_OR_CC",
        help='such as "RTX 3090", 8.6 or sm_86; repeat it for several GPUs',
    )
    group.add_argument("--driver", metavar="VERSION", help="such as 550.54.14 or 550")
    group.add_argument("--python", metavar="X.Y", help="such as 3.10")
    group.add_argument("--platform", help="linux-64, linux-aarch64 or win-64")
    group.add_argument("--glibc", metavar="X.Y", help="such as 2.28")
    group.add_argument(
        "--target",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a file from `gpufix detect -o`; repeat it for a fleet",
    )


def read_target_words(args: argparse.Namespace) -> TargetWords:
    return TargetWords(
        gpu=args.gpu,
        driver=args.driver,
        python=args.python,
        platform=args.platform,
        glibc=args.glibc,
        target=args.target,
    )


def read_named(args: argparse.Namespace) -> NamedTarget:
    return parse_named(**read_target_words(args))


def read_target(args: argparse.Namespace) -> Target | None:
    """None without a GPU. It has a Python only if --python or a target file gives one."""
    return choose_target(apply_default_without_gpu(read_named(args)))


def add_source_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sources")
    group.add_argument(
        "--source",
        action="append",
        metavar="LIST",
        help="take builds only from these: pypi, pytorch, onnxruntime, conda-forge, conda:CHANNEL",
    )
    group.add_argument(
        "--mirror",
        action="append",
        default=[],
        metavar="SOURCE=URL",
        help="reach a source at this address (repeatable; also GPUFIX_MIRRORS)",
    )


def read_sources(args: argparse.Namespace) -> tuple[str, ...] | None:
    """None if the user sets no limit."""
    return choose_sources(args.source)


def read_indexes(args: argparse.Namespace, index_url: str | None = None) -> Indexes:
    return choose_indexes(args.mirror, args.offline, index_url)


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


def read_specs(args: argparse.Namespace) -> list[str]:
    """The SPEC arguments. Those that name a file join --for."""
    specs = [spec for spec in args.specs if not _is_file(spec)]
    args.files = [*args.files, *(Path(spec) for spec in args.specs if spec not in specs)]
    return specs


def _is_file(spec: str) -> bool:
    """The word "requirements.txt" is a file without its --for, but "ruamel.yaml" is a package."""
    return bool(_FILE_NAME.fullmatch(spec)) and (Path(spec).exists() or not spec.endswith(".yaml"))


def add_env_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        metavar="ENV",
        help="a folder, a conda name or an interpreter (default: the active one, then ./.venv)",
    )


def add_markdown_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--markdown",
        action="store_true",
        help="print a report for a bug tracker, without user names, host names or credentials",
    )


def check_one_format(args: argparse.Namespace) -> None:
    if args.json and args.markdown:
        raise InputError("--json and --markdown exclude each other.", remedy="Give one of them.")
