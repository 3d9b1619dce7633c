"""Picks a lock's format from its file name, and writes and reads it."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.direct import Direct
from gpufix.lockfiles.formats import pins, pylock, requirements_txt
from gpufix.lockfiles.formats.header import RECORD_PREFIX, header_for, read_header
from gpufix.lockfiles.model import Format, Header, Lock
from gpufix.project.model import Project
from gpufix.seals import write_sealed
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import needs_conda_format
from gpufix.system.textfiles import read_text
from gpufix.target import Target

_NAMES: dict[Format, str] = {
    "pylock": r"pylock(\.[^.]+)?\.toml",
    "requirements": r"(?i).*\.txt",
    "conda-lock": r"(?i).*lock\.yml",
    "environment": r"(?i).*\.ya?ml",
}
_PATTERNS = ("pylock*.toml", "*.txt", "*.yml", "*.yaml")


def format_of(path: Path) -> Format:
    for kind, pattern in _NAMES.items():
        if re.fullmatch(pattern, path.name):
            return kind
    raise InputError(
        "cannot tell the format from this name",
        where=str(path),
        remedy="Name it pylock.toml, pylock.NAME.toml, NAME.txt, conda-lock.yml or NAME.yml.",
    )


def written_by_gpufix(path: Path) -> bool:
    try:
        text = read_text(path) if path.is_file() else ""
    except InputError:
        return False
    return any(
        line.startswith((RECORD_PREFIX + "{", pylock.SIGNATURE)) for line in text.split("\n")
    )


def files_written_in(folder: Path) -> list[Path]:
    files = sorted(path for pattern in _PATTERNS for path in folder.glob(pattern))
    return [f for f in files if f.is_file() and _may_be_ours(f) and written_by_gpufix(f)]


def _may_be_ours(path: Path) -> bool:
    """Data sets are often .txt files too, and are not worth decoding."""
    try:
        with path.open("rb") as file:
            return b"gpufix" in file.read(1 << 16).replace(b"\0", b"")
    except OSError:
        return False


def header_in(path: Path) -> Header | None:
    """The record of a file in any format, whatever state its packages are in."""
    read = pylock.read_header if format_of(path) == "pylock" else read_header
    return read(read_text(path), str(path))


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise InputError unless gpufix may write `path`, having read the files `inputs`."""
    format_of(path)
    remedy = "Give another name with -o."
    if not path.parent.is_dir():
        problem, remedy = "its folder does not exist", f"Create {path.parent}, or change -o."
    elif path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        problem = "this is an input file, and gpufix never edits those"
    elif path.exists() and not written_by_gpufix(path):
        problem = "it exists and gpufix did not write it"
        remedy = "Move it away, or give another name with -o."
    elif not os.access(path.parent, os.W_OK):
        problem = "its folder is not writable"
    else:
        return
    raise InputError(problem, where=str(path), remedy=remedy)


def write_lock(path: Path, lock: Lock, project: Project | None = None) -> None:
    """`project` is for an environment.yml, which repeats what it asks of conda."""
    check_writable(path, project.files if project else ())
    kind = format_of(path)
    if kind == "conda-lock":
        from gpufix.lockfiles.formats import conda_lock

        text = conda_lock.dumps(_with_paths(lock, path.parent, relative=True), path.name)
    elif kind == "environment":
        from gpufix.lockfiles.formats import environment_yml

        relative = _with_paths(lock, path.parent, relative=True)
        text = environment_yml.dumps(relative, project or Project(), path.name)
    elif lock.conda:
        raise needs_conda_format([package.name for package in lock.conda])
    else:
        text = (pylock if kind == "pylock" else requirements_txt).dumps(lock, path)
    write_sealed(path, text)


def write_pins(
    path: Path,
    project: Project,
    resolution: Resolution,
    indexes: Indexes,
    sources: Collection[str] | None = None,
    header: Header | None = None,
) -> None:
    """Write the stack pinned and all else as the project has it, with no network.

    `sources` is `--source`, which limits the channels; None sets no limit.
    """
    check_writable(path, project.files)
    kind, header = format_of(path), header or header_for(resolution)
    if kind == "requirements":
        text = pins.dumps(project, resolution, indexes, path, header)
    elif kind == "environment":
        from gpufix.lockfiles.formats import environment_yml

        lines, _ = pins.pip_lines(project, resolution, indexes, path.parent)
        text = environment_yml.dumps_pins(project, resolution, lines, path.name, sources, header)
    else:
        raise InputError(
            "a lock lists the files of every package, so it needs the network",
            where=str(path),
            remedy="Leave out --offline, or write -o NAME.txt or -o environment.yml.",
        )
    write_sealed(path, text)


def write_stack(
    path: Path,
    resolution: Resolution,
    lock: Lock | None,
    header: Header,
    indexes: Indexes,
    sources: Collection[str] | None,
) -> None:
    """Write the stack and its holds alone: as constraints, or as an environment.yml."""
    if format_of(path) != "requirements":
        write_pins(path, Project(), resolution, indexes, sources, header)
        return
    from gpufix.lockfiles.formats import constraints

    check_writable(path)
    write_sealed(path, constraints.dumps(resolution, lock, header, indexes, path))


def read_lock(path: Path, target: Target | None = None) -> Lock | None:
    """None for a file that still has to be resolved. Local places come back as absolute URLs.

    The markers of a file that another tool wrote are evaluated for `target`.
    """
    kind, text = format_of(path), read_text(path)
    if kind == "conda-lock":
        from gpufix.lockfiles.formats import conda_lock

        return _with_paths(conda_lock.loads(text, str(path)), path.parent, relative=False)
    if kind == "environment":
        return None
    if kind == "pylock":
        return pylock.loads(text, path, target)
    return requirements_txt.loads(text, path, target)


def _with_paths(lock: Lock, folder: Path, *, relative: bool) -> Lock:
    """`lock` with its folders named from `folder`, or absolutely."""
    start = folder if relative else None
    moved = (
        replace(p, direct=Direct.parse(p.direct, folder).line(start)) if p.direct else p
        for p in lock.pip
    )
    return replace(lock, pip=tuple(moved))
