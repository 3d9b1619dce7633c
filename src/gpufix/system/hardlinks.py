"""Gives a file its own copy of its data, so that an edit does not reach its other hard links."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from io import FileIO

# A prefix has tens of thousands of files, and pathlib is slow.
# ruff: noqa: PTH101, PTH105, PTH108, PTH118, PTH120, PTH123

_LARGE = 1 << 20
_HEAD = 8000  # git calls a file binary if it has a zero byte this early.


def unshare(paths: Iterable[str], *, precious: bool = False) -> None:
    """Unless a file is `precious`, a kill may leave it cut short. That is twice as fast on ext4."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = os.lstat(path)
            if found.st_nlink < 2 or not is_editable(path, found):
                continue
            if precious or os.name == "nt":  # Windows cannot delete an open file.
                copy_over(path, path)
            else:
                with open(path, "rb", 0) as old:
                    os.unlink(path)
                    _write(old, found, path)


def is_editable(path: str, found: os.stat_result) -> bool:
    """Large binaries can stay links: they are most of the size, and people do not edit them."""
    return stat.S_ISREG(found.st_mode) and (found.st_size < _LARGE or _is_text(path))


def copy_over(source: str, target: str) -> None:
    """Put a copy, with the mode and times of `source`, at `target` in one step."""
    draft = os.path.join(os.path.dirname(target), f".gpufix-{os.urandom(6).hex()}.part")
    try:
        with open(source, "rb", 0) as old:
            _write(old, os.fstat(old.fileno()), draft)
        os.replace(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _write(old: FileIO, found: os.stat_result, path: str) -> None:
    with open(path, "xb") as new:
        done = 0
        with contextlib.suppress(AttributeError, OSError):  # Linux alone has the call.
            # On XFS and Btrfs it clones: the data is shared until one file is written to.
            done = os.copy_file_range(old.fileno(), new.fileno(), found.st_size)
        if done < found.st_size:
            shutil.copyfileobj(old, new)
    os.chmod(path, stat.S_IMODE(found.st_mode))
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(_HEAD)
