"""Gets the hash, size and metadata of an index's file from as few bytes as it can."""

import hashlib
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from gpufix.errors import OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import IndexFile
from gpufix.paths import get_cache_dir, make_large_scratch, parse_file_url
from gpufix.system import trees
from gpufix.system.progress import track
from gpufix.system.textfiles import remember

log = logging.getLogger(__name__)

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError)
"""What reading a damaged wheel raises."""


def describe_wheel(wheel: IndexFile, indexes: Indexes) -> tuple[IndexFile, str]:
    """`wheel` with its hash and size, and the headers of its METADATA."""
    if kept_files.is_sha256(wheel.sha256):
        if wheel.url.startswith("file:"):
            path = parse_file_url(wheel.url)
            sized = replace(wheel, size=path.stat().st_size)
            return sized, _read_local_metadata(path, wheel.filename)
        if known := _recall(wheel) or _read_remote_metadata(wheel, indexes):
            return known
    with fetch_file(wheel, indexes) as (whole, path):
        return _remember(whole, _read_local_metadata(path, wheel.filename))


@contextmanager
def fetch_file(
    file: IndexFile, indexes: Indexes, why: str = "its index does not give all that a lock needs"
) -> Iterator[tuple[IndexFile, Path]]:
    """`file` with its hash and size, and a copy of it, which the cache keeps if it can.

    A download is announced with `why`, unless that is empty.
    """
    if file.url.startswith("file:") and parse_file_url(file.url).is_file():
        path = parse_file_url(file.url)
        yield replace(file, sha256=trees.sha256(path), size=path.stat().st_size), path
        return
    # Taken before the download: if the file changes meanwhile, the next stamp will not match.
    stamp = "" if file.sha256 else _take_fingerprint(file, indexes)
    sha256 = file.sha256 or kept_files.recall_hash(file.url, stamp)
    with _make_scratch() as folder:
        if not (copy := kept_files.find(sha256, file.filename)):
            log.log(
                logging.INFO if why else logging.DEBUG, "Downloading %s: %s", file.filename, why
            )
            with track(file.filename.partition("-")[0], file.size or 0, lambda: _measure(folder)):
                sha256 = indexes.download(file.url, folder / "file", file.sha256 or None)
            copy = kept_files.keep(folder / "file", sha256, file.filename)
            if not file.sha256:
                kept_files.note_hash(file.url, stamp, sha256)
        yield replace(file, sha256=sha256, size=copy.stat().st_size), copy


def _measure(folder: Path) -> int:
    with suppress(OSError):  # The file gets its name when it is whole.
        return sum(path.stat().st_size for path in folder.iterdir())
    return 0


def _take_fingerprint(file: IndexFile, indexes: Indexes) -> str:
    """If the server gives no ETag, date or range, a copy is trusted for this run only."""
    from gpufix.indexes.downloads import fetch_fingerprint

    with suppress(OSError):  # The download then says what is wrong.
        url = indexes.logins.with_token(file.url)
        return fetch_fingerprint(indexes.session, url) or indexes.run_id
    return indexes.run_id


@contextmanager
def _make_scratch() -> Iterator[Path]:
    """A temporary folder beside the kept files, or anywhere if the cache is read-only."""
    beside = None
    with suppress(OSError):
        kept_files.locate_folder().mkdir(parents=True, exist_ok=True)
        beside = TemporaryDirectory(prefix=kept_files.PART, dir=kept_files.locate_folder())
    with beside or make_large_scratch() as folder:
        yield Path(folder)


def _recall(wheel: IndexFile) -> tuple[IndexFile, str] | None:
    with suppress(OSError, ValueError):
        path = get_cache_dir() / "metadata" / wheel.sha256
        size = wheel.size or int(path.with_suffix(".size").read_text("utf-8"))
        return replace(wheel, size=size or None), path.read_text("utf-8")
    return None


def _remember(wheel: IndexFile, metadata: str) -> tuple[IndexFile, str]:
    path = get_cache_dir() / "metadata" / wheel.sha256
    remember(path, metadata)
    remember(path.with_suffix(".size"), str(wheel.size or 0))
    return wheel, metadata


def _read_remote_metadata(wheel: IndexFile, indexes: Indexes) -> tuple[IndexFile, str] | None:
    from remotezip import RemoteZipError
    from urllib3.exceptions import HTTPError

    from gpufix.indexes.downloads import fetch_stamp, open_remote_zip

    with suppress(RemoteZipError, HTTPError, *_DAMAGE):
        wheel = replace(wheel, size=wheel.size or fetch_stamp(indexes.session, wheel.url).size)
        # With no size, the wheel itself may be missing or blocked. Its download will tell.
        if wheel.size and (metadata := _fetch_metadata_file(wheel, indexes)):
            return _remember(wheel, metadata)
        if wheel.size and (archive := open_remote_zip(wheel.url, indexes.session, wheel.size)):
            with archive:
                return _remember(wheel, _read_metadata(archive))
    return None


def _fetch_metadata_file(wheel: IndexFile, indexes: Indexes) -> str:
    """From the file of PEP 658. Mirrors copy the pages that offer it, and often not the file."""
    if wheel.metadata is None:
        return ""
    address, mark, query = wheel.url.partition("?")
    response = indexes.session.get(f"{address}.metadata{mark}{query}")
    intact = wheel.metadata in ("", hashlib.sha256(response.content).hexdigest())
    real = response.ok and intact and re.search(rb"(?im)^Metadata-Version:", response.content)
    return _extract_headers(response.content) if real else ""


def _read_local_metadata(path: Path, filename: str) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_metadata(archive)
    except _DAMAGE as error:
        raise OutsideError(f"cannot read the wheel {filename}: {error}") from error


def _read_metadata(wheel: zipfile.ZipFile) -> str:
    for member in wheel.namelist():
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", member):
            return _extract_headers(wheel.read(member))
    raise zipfile.BadZipFile("it has no METADATA")


def _extract_headers(metadata: bytes) -> str:
    return metadata.decode(errors="replace").replace("\r\n", "\n").partition("\n\n")[0] + "\n"
