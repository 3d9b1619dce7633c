"""Reads the options that name a target, and fills in the default target of the settings."""

import logging
import os
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypedDict

from msgspec.structs import replace

from gpufix import settings
from gpufix.catalog.gpus import find_gpu
from gpufix.errors import InputError
from gpufix.machine.survey import NamedTarget
from gpufix.machine.values import parse_driver, parse_glibc, parse_platform, parse_python
from gpufix.system.redaction import strip_credentials

log = logging.getLogger(__name__)

Word = str | PathLike[str]
Words = Word | Sequence[Word]


class TargetWords(TypedDict, total=False):
    """The target options of the command line, as keywords."""

    gpu: str | Sequence[str]
    driver: str | None
    python: str | None
    platform: str | None
    glibc: str | None
    target: Words


def make_list(words: Words | None) -> list[Word]:
    return [words] if isinstance(words, str | PathLike) else list(words or ())


def format_flags(options: Mapping[str, object], *names: str) -> list[str]:
    """Those of `names` that have a value in `options`, for a suggested command that needs them."""
    words = []
    for name in names:
        given = options.get(name)
        for value in filter(None, given if isinstance(given, list | tuple) else [given]):
            words += [f"--{name}", strip_credentials(str(value))]
    return words


def parse_named(
    *,
    gpu: str | Sequence[str] = (),
    driver: str | None = None,
    python: str | None = None,
    platform: str | None = None,
    glibc: str | None = None,
    target: Words = (),
) -> NamedTarget:
    return NamedTarget(
        gpus=tuple(find_gpu(str(name)) for name in make_list(gpu)),
        driver=None if driver is None else parse_driver(driver),
        platform=None if platform is None else parse_platform(platform),
        glibc=None if glibc is None else parse_glibc(glibc),
        python=None if python is None else parse_python(python),
        files=tuple(map(Path, make_list(target))),
    )


def apply_default(named: NamedTarget) -> NamedTarget:
    """Apply the default target even if this machine has a GPU, as for `resolve`."""
    if named.gpus or named.files or not (found := _find_default()):
        return named
    default, origin = found
    log.info("Using the default target of %s; --gpu or --target overrides it.", origin)
    return replace(
        _take_gpus(default, named),
        python=named.python or default.python,
        platform=named.platform or default.platform,
    )


def apply_default_without_gpu(named: NamedTarget) -> NamedTarget:
    """Apply the default target only if this machine has no GPU, not even a broken one."""
    if named.gpus or named.files or not (found := _find_default()):
        return named
    from gpufix.machine.detection import detect

    if detect().has_gpu:
        return named
    log.info("No GPU was found, so the default target of %s is used.", found[1])
    return _take_gpus(found[0], named)


def _take_gpus(default: NamedTarget, named: NamedTarget) -> NamedTarget:
    windows = (named.platform or default.platform) == "win-64"
    return replace(
        named,
        gpus=default.gpus,
        files=default.files,
        driver=named.driver or default.driver,
        glibc=named.glibc or (None if windows else default.glibc),
    )


def _find_default() -> tuple[NamedTarget, str] | None:
    """The default target, and the variable or file that sets it."""
    if path := os.environ.get("GPUFIX_TARGET"):
        return NamedTarget(files=(Path(path),)), "GPUFIX_TARGET"
    file = next((file for file in settings.load_settings() if file.values.target is not None), None)
    if not file or (given := file.values.target) is None:
        return None
    given = settings.TargetTable(file=given) if isinstance(given, str) else given
    with settings.blame(f"{file.path}: target"):
        if not (given.gpu or given.file):
            example = settings.EXAMPLES["target"]
            raise InputError("it names no gpu or file", remedy=f"Write {example}.")
        named = parse_named(
            gpu=given.gpu,
            driver=None if given.driver is None else str(given.driver),
            python=given.python,
            platform=given.platform,
            glibc=given.glibc,
            target=[file.locate(str(name)) for name in make_list(given.file)],
        )
    return named, str(file.path)
