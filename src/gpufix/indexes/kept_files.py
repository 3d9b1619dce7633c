"""The cache of files that had to be downloaded for a lock, so that none is downloaded twice.

downloads/<sha256>/<filename>   The file. A lock's hash finds it.
                                Its folder's modification time is that of its last use.
downloads/stamps/<key>          The hash of what a URL gave while it had one stamp.
"""

import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from gpufix.paths import get_cache_dir
from gpufix.system import trees
from gpufix.system.textfiles import remember

_UNTOUCHED = 10**9
"""The modification time of each kept file. One with another time is hashed before it is used."""
SIZE_BOUND = 10 * 2**30
_IN_USE_SECONDS = 3600
"""A file that was used this lately stays whatever the bound: an install may be about to read it."""
PART = "part-"
"""Starts the name of an unfinished download's folder. A killed run leaves that behind."""
_ABANDONED_SECONDS = 24 * 3600


def locate_folder() -> Path:
    return get_cache_dir() / "downloads"


def is_sha256(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{64}", text))


def find(sha256: str, filename: str) -> Path | None:
    path = _locate(sha256, filename)
    with suppress(OSError):
        if is_sha256(sha256) and (
            path.stat().st_mtime == _UNTOUCHED or trees.sha256(path) == sha256
        ):
            with suppress(OSError):
                os.utime(path.parent)
            return path
    return None


def keep(file: Path, sha256: str, filename: str) -> Path:
    """Move `file` into the cache, and return where it is. A read-only cache leaves it in place."""
    with suppress(OSError):
        os.utime(file, (_UNTOUCHED, _UNTOUCHED))
        (path := _locate(sha256, filename)).parent.mkdir(parents=True, exist_ok=True)
        file = file.replace(path)
        _evict()
    return file


def _evict() -> None:
    """Delete the files that were used longest ago, until the rest are within the bound."""
    files = (path for path in locate_folder().glob("*/*") if is_sha256(path.parent.name))
    kept = [(path.parent.stat().st_mtime, path.stat().st_size, path.parent) for path in files]
    excess = sum(size for _, size, _ in kept) - SIZE_BOUND
    for used, size, folder in sorted(kept):
        if excess > 0 and used < time.time() - _IN_USE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
            excess -= size
    for part in locate_folder().glob(f"{PART}*"):
        if part.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            shutil.rmtree(part, ignore_errors=True)


def recall_hash(url: str, stamp: str) -> str:
    """Empty if `url` has not been downloaded with this stamp."""
    with suppress(OSError, ValueError):
        if is_sha256(sha256 := _locate_stamp(url, stamp).read_text("utf-8")):
            return sha256
    return ""


def note_hash(url: str, stamp: str, sha256: str) -> None:
    remember(_locate_stamp(url, stamp), sha256)


def _locate(sha256: str, filename: str) -> Path:
    return locate_folder() / sha256 / Path(filename).name


def _locate_stamp(url: str, stamp: str) -> Path:
    return locate_folder() / "stamps" / hashlib.sha256(f"{url} {stamp}".encode()).hexdigest()
