"""The cache of what import checks have compiled. `probe.py` fills it, and this bounds it."""

import time
from contextlib import suppress
from pathlib import Path

from gpufix.paths import get_cache_dir

SIZE_BOUND = 2 * 2**30
_SECONDS_BETWEEN_TRIMS = 24 * 3600
"""A trim looks at every file, and there may be a hundred thousand."""


def get_bytecode_dir() -> Path:
    return get_cache_dir() / "bytecode"


def trim_bytecode() -> None:
    """Once a day, delete the oldest files until the rest are within the bound."""
    folder = get_bytecode_dir()
    mark = folder / ".trimmed"
    with suppress(OSError):  # The cache may be absent or read-only, or another run may trim it too.
        if mark.exists() and time.time() - mark.stat().st_mtime < _SECONDS_BETWEEN_TRIMS:
            return
        mark.touch()
        files = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
        size = 0
        for path in sorted(files, key=lambda path: files[path].st_mtime, reverse=True):
            size += files[path].st_size
            if size > SIZE_BOUND:
                path.unlink(missing_ok=True)
