"""Writes and reads target files: a machine described in JSON, for use on another one."""

import json
import logging
import re
from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpufix.catalog.gpus import find_gpu
from gpufix.errors import InputError
from gpufix.machine.values import parse_driver, parse_glibc, parse_platform, parse_python
from gpufix.system.textfiles import read_text, write_atomically
from gpufix.target import Gpu, Target

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RUNNING_INTERPRETER = "the running interpreter"
"""With this `python_from`, the file's Python is only gpufix's own, and is ignored."""

_GENERATOR = "gpufix detect"
_REMEDY = "Make a target file with `gpufix detect -o FILE` on the machine that it describes."


class _Gpu(Struct, frozen=True):
    name: str = ""
    compute_capability: str = ""
    driver: str | None = None


class _File(Struct, frozen=True):
    gpus: Annotated[tuple[_Gpu, ...], Meta(min_length=1)]
    platform: str
    driver: str | None = None
    glibc: str | None = None
    python: str | None = None
    python_from: str | None = None


def make_target_document(target: Target) -> dict[str, object]:
    """What a target file holds, and `detect --json` begins with."""
    return {"format": FORMAT_VERSION, "generator": _GENERATOR, **msgspec.to_builtins(target)}


def write_target(path: Path, target: Target, *, discard_edits: bool = False) -> None:
    # It loads OpenSSL, which doctor, a reader of target files, should not wait for.
    from gpufix.seals import BLANK, check_unedited, find_seal, write_sealed

    document = make_target_document(target)
    if path.exists() and not _is_replaceable(path):
        raise InputError(
            "This exists and is not a target file that this gpufix wrote, so it was left alone.",
            where=str(path),
            remedy="Choose another name for -o, or delete it.",
        )
    if path.exists() and (text := read_text(path)) and not discard_edits:
        if find_seal(text):
            check_unedited(path, "Choose another name for -o, or add --discard-edits.")
        elif json.loads(text) != json.loads(json.dumps(document)):
            _keep_copy(path, text)
    write_sealed(path, json.dumps(document | {"seal": BLANK}, indent=2) + "\n")


def _keep_copy(path: Path, text: str) -> None:
    """For a file with no seal, such as one of gpufix 0.2: it may have been edited."""
    names = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
    copy = next(name for name in names if not name.exists())
    write_atomically(copy, text)
    log.info("%s has no seal to show whether it was edited. It is kept as %s.", path, copy)


def read_target(path: Path) -> Target:
    """The target in a file from `detect -o` or `detect --json`, or one written by hand."""
    document = _read_document(path)
    try:
        file = msgspec.convert(document, _File)
        python = None if file.python_from == RUNNING_INTERPRETER else file.python
        return Target(
            gpus=tuple(map(_convert_gpu, file.gpus)),
            driver=parse_driver(file.driver) if file.driver else None,
            platform=parse_platform(file.platform),
            glibc=parse_glibc(file.glibc) if file.glibc else None,
            python=parse_python(python) if python else None,
        )
    except msgspec.ValidationError as error:
        message = f"This does not describe a machine with a GPU: {error}."
        raise InputError(message, where=str(path), remedy=_REMEDY) from error
    except InputError as error:
        raise InputError(error.message, where=str(path), remedy=error.remedy) from error


def _read_document(path: Path) -> dict[str, object]:
    try:
        # Numbers stay as written: Python 3.10 is not 3.1.
        document = json.loads(read_text(path), parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        where = f"{path}:{error.lineno}"
        raise InputError(f"This is not JSON: {error.msg}.", where=where, remedy=_REMEDY) from error
    except RecursionError:
        document = None
    if not isinstance(document, dict):
        raise InputError("This is not a target file.", where=str(path), remedy=_REMEDY)
    version = str(document.get("format", FORMAT_VERSION)).removesuffix(".0")
    if version != str(FORMAT_VERSION):
        raise InputError(
            f"This has format {version}, and this gpufix reads format {FORMAT_VERSION}.",
            where=str(path),
            remedy="Upgrade gpufix." if version.isdigit() else _REMEDY,
        )
    return document


def _is_replaceable(path: Path) -> bool:
    try:
        return path.is_file() and (
            path.stat().st_size == 0 or _read_document(path).get("generator") == _GENERATOR
        )
    except InputError:
        return False


def _convert_gpu(entry: _Gpu) -> Gpu:
    name, capability = entry.name.strip(), entry.compute_capability.strip()
    # A capability that a driver reported stands even if it is newer than the knowledge base.
    if not (name and re.fullmatch(r"[1-9]\d?\.\d", capability, re.ASCII)):
        known = find_gpu(capability or name)
        name, capability = name or known.name, known.compute_capability
    return Gpu(name, capability, parse_driver(entry.driver) if entry.driver else None)
