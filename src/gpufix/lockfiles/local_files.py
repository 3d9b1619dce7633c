"""The wheels and archives that a lock takes from this machine's disk."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpufix.errors import OutsideError
from gpufix.lockfiles.direct import DirectReference, is_local
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.paths import parse_file_url
from gpufix.system.trees import sha256

_QUICK_BYTES = 100_000_000


class LocalFileChanged(OutsideError):
    """It no longer has the hash that the lock records."""


def find_rebuilt(packages: Iterable[PipPackage], locked_at: float = 0) -> Iterator[Path]:
    """The files whose content is not the locked one. A missing file is not among them.

    A large file is not hashed if it has the locked size and is older than the time `locked_at`.
    """
    for file in _list_files(packages):
        if file.sha256 and is_local(file.url):
            with suppress(OSError):
                found = (path := parse_file_url(file.url)).stat()
                same = file.size in (None, found.st_size) and found.st_ctime < locked_at
                if not (same and found.st_size > _QUICK_BYTES) and sha256(path) != file.sha256:
                    yield path


def _list_files(packages: Iterable[PipPackage]) -> Iterator[Download]:
    for package in packages:
        if package.direct:
            place = DirectReference.parse(package.direct)
            yield Download("", place.url, place.sha256)
        elif not package.by_name:
            yield from package.files
