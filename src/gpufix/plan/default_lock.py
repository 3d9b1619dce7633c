"""Finds the file that `apply` takes when it is given none."""

from pathlib import Path

from gpufix.errors import InputError
from gpufix.lockfiles.files import files_written_in, header_in


def lock_in(folder: Path) -> Path | None:
    """The one file in `folder` that gpufix wrote; None if there is none."""
    ours = files_written_in(folder)
    if len(ours) > 1:
        ours = [file for file in ours if not _is_stack_only(file)] or ours
    if len(ours) > 1:
        raise InputError(
            f"gpufix wrote more than one file here: {', '.join(path.name for path in ours)}",
            remedy=f"Name the one to apply, as in: gpufix apply {ours[0].name}",
        )
    return ours[0] if ours else None


def _is_stack_only(path: Path) -> bool:
    header = header_in(path)
    return bool(header and header.inputs and header.inputs.stack_only)
