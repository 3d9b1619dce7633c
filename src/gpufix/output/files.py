"""Writes a lock, or only a stack's pins, in the format that the file's name asks for."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.files import FORMATS, Format, detect_format, is_written_by_gpufix
from gpufix.lockfiles.model import Header, Lock
from gpufix.output import pins
from gpufix.output.header import make_header
from gpufix.project.model import Project
from gpufix.seals import write_sealed
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import make_format_error


def _dump_environment(lock: Lock, project: Project, path: Path) -> str:
    from gpufix.output import environment_yml

    return environment_yml.dumps(lock.with_paths(path.parent, relative=True), project, path.name)


def _dump_environment_pins(given: pins.Pins, path: Path) -> str:
    from gpufix.output import environment_yml

    project, resolution, indexes, sources, header = given
    lines, _ = pins.list_pip_lines(project, resolution, indexes, path.parent)
    return environment_yml.dumps_pins(project, resolution, lines, path.name, sources, header)


_PROJECT_WRITERS: dict[Format, Callable[[Lock, Project, Path], str]] = {
    "environment": _dump_environment
}
"""The formats that repeat a part of the project, and so have no `dumps` in FORMATS."""
_PIN_WRITERS: dict[Format, Callable[[pins.Pins, Path], str]] = {
    "requirements": pins.dumps,
    "environment": _dump_environment_pins,
}
"""The formats that can be written with no lock."""


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise InputError unless gpufix may write `path`, having read the files `inputs`."""
    detect_format(path)
    remedy = "Give another name with -o."
    if not path.parent.is_dir():
        problem, remedy = "its folder does not exist", f"Create {path.parent}, or change -o."
    elif path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        problem = "this is an input file, and gpufix never edits those"
    elif path.exists() and not is_written_by_gpufix(path):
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
    row = FORMATS[kind := detect_format(path)]
    if lock.conda and not row.holds_conda:
        raise make_format_error([package.name for package in lock.conda])
    if row.dumps:
        write_sealed(path, row.dumps(lock, path))
    else:
        write_sealed(path, _PROJECT_WRITERS[kind](lock, project or Project(), path))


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
    if not (dumps := _PIN_WRITERS.get(detect_format(path))):
        raise InputError(
            "a lock lists the files of every package, so it needs the network",
            where=str(path),
            remedy="Leave out --offline, or write -o NAME.txt or -o environment.yml.",
        )
    header = header or make_header(resolution)
    write_sealed(path, dumps(pins.Pins(project, resolution, indexes, sources, header), path))


def write_stack(
    path: Path,
    resolution: Resolution,
    lock: Lock | None,
    header: Header,
    indexes: Indexes,
    sources: Collection[str] | None,
) -> None:
    """Write the stack and its holds alone: as constraints, or as an environment.yml."""
    if detect_format(path) == "requirements":
        check_writable(path)
        write_sealed(path, pins.dumps_constraints(resolution, lock, header, indexes, path))
    else:
        write_pins(path, Project(), resolution, indexes, sources, header)
