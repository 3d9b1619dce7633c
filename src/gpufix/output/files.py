"""Writes a lock, or only a stack's pins, in the format that the file's name asks for."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.files import FORMATS, detect_format, is_written_by_gpufix
from gpufix.lockfiles.model import Header, Lock
from gpufix.output import pins
from gpufix.output.header import make_header
from gpufix.project.model import Project
from gpufix.seals import write_sealed
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import make_format_error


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
    row = FORMATS[detect_format(path)]
    if lock.conda and not row.holds_conda:
        raise make_format_error([package.name for package in lock.conda])
    if row.dumps:
        text = row.dumps(lock, path)
    else:
        from gpufix.output import environment_yml  # It loads yaml.

        lock = lock.with_paths(path.parent, relative=True)
        text = environment_yml.dumps(lock, project or Project(), path.name)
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
    if (kind := detect_format(path)) not in ("requirements", "environment"):
        raise InputError(
            "a lock lists the files of every package, so it needs the network",
            where=str(path),
            remedy="Leave out --offline, or write -o NAME.txt or -o environment.yml.",
        )
    header = header or make_header(resolution)
    if kind == "requirements":
        text = pins.dumps(project, resolution, header, indexes, path)
    else:
        from gpufix.output import environment_yml  # It loads yaml.

        lines, _ = pins.list_pip_lines(project, resolution, indexes, path.parent)
        text = environment_yml.dumps_pins(project, resolution, lines, path.name, sources, header)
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
    if detect_format(path) == "requirements":
        check_writable(path)
        write_sealed(path, pins.dumps_constraints(resolution, lock, header, indexes, path))
    else:
        write_pins(path, Project(), resolution, indexes, sources, header)
