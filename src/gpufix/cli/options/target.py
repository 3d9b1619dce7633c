"""The options that name a target, which `gpufix.machine.survey` interprets."""

import argparse
from pathlib import Path
from typing import Literal, overload

from gpufix.machine.flags import TargetWords, or_default_without_gpu, parse_named
from gpufix.machine.survey import Named, choose_target, require_target
from gpufix.target import Target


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


def target_words(args: argparse.Namespace) -> TargetWords:
    return TargetWords(
        gpu=args.gpu,
        driver=args.driver,
        python=args.python,
        platform=args.platform,
        glibc=args.glibc,
        target=args.target,
    )


def named_in(args: argparse.Namespace) -> Named:
    return parse_named(**target_words(args))


@overload
def target_from(args: argparse.Namespace, *, required: Literal[True] = True) -> Target: ...
@overload
def target_from(args: argparse.Namespace, *, required: bool) -> Target | None: ...
def target_from(args: argparse.Namespace, *, required: bool = True) -> Target | None:
    """The target. It has a Python only if --python or a target file gives one.

    If `required`, it has GPUs and a driver, or InputError is raised. Otherwise it is None
    without a GPU, and its driver may be None.
    """
    named = or_default_without_gpu(named_in(args))
    return require_target(named) if required else choose_target(named)
