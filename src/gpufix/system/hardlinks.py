"""Gives a file its own copy of its data, so that an edit does not reach its other hard links."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable

# A prefix has tens of thousands of files, and pathlib is slow.
# ruff: noqa: PTH101, PTH105, PTH108, PTH118, PTH120, PTH123

_LARGE = 1 << 20
_HEAD = 8000  # git calls a file binary if it has a zero byte this early.


def unshare(paths: Iterable[str]) -> None:
    """Large binaries stay links: they are most of the size, and people do not edit them."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = os.lstat(path)
            shared = stat.S_ISREG(found.st_mode) and found.st_nlink > 1
            if shared and (found.st_size < _LARGE or _is_text(path)):
                copy_over(path, path)


def copy_over(source: str, target: str) -> None:
    """Put a copy, with the mode and times of `source`, at `target` in one step."""
    draft = os.path.join(os.path.dirname(target), f".gpufix-{os.urandom(6).hex()}.part")
    found = os.stat(source)  # noqa: PTH116
    try:
        if not _clone(source, draft, found.st_size):
            shutil.copyfile(source, draft)
        os.chmod(draft, stat.S_IMODE(found.st_mode))
        os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))
        os.replace(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _clone(source: str, target: str, size: int) -> bool:
    """On XFS and Btrfs, this call shares the data until one of the files is written to."""
    if copy_range := getattr(os, "copy_file_range", None):
        with (
            contextlib.suppress(OSError),
            open(source, "rb", 0) as old,
            open(target, "wb", 0) as new,
        ):
            return bool(copy_range(old.fileno(), new.fileno(), size) == size)
    return False


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(_HEAD)
