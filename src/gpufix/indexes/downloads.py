"""Copies a URL to a file, which appears only once it is whole and has the right hash."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import requests

from gpufix.errors import OutsideError
from gpufix.paths import path_of
from gpufix.redaction import without_credentials
from gpufix.textfiles import replacing

_CHUNK = 2**16  # What a cut transfer has sent of its last piece is lost.


def local_chunks(url: str) -> Iterator[bytes]:
    with path_of(url).open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def remote_chunks(session: requests.Session, url: str) -> Iterator[bytes]:
    """The body at `url`. A transfer that is cut goes on from where it stopped, where it can."""
    received = 0
    while True:
        start = received
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with session.get(url, headers=headers, stream=True) as response:
            response.raise_for_status()
            if urlsplit(url).path.endswith("gz"):
                # Some servers label a .tar.gz as gzip-encoded, but its hash is of the packed file.
                response.raw.headers.discard("Content-Encoding")
            position = start if response.status_code == requests.codes.partial_content else 0
            try:
                for chunk in response.iter_content(_CHUNK):
                    new = chunk[max(received - position, 0) :]
                    position += len(chunk)
                    received += len(new)
                    yield new
            except requests.RequestException:
                if received == start:
                    raise
            else:
                return


def remote_size(session: requests.Session, url: str) -> int | None:
    """Microsoft's feeds refuse HEAD, so where it fails, this asks for the first byte."""
    whole = {"Accept-Encoding": "identity"}
    if size := _stated_size(session.head(url, headers=whole, allow_redirects=True)):
        return size
    with session.get(url, headers=whole | {"Range": "bytes=0-0"}, stream=True) as response:
        return _stated_size(response)


def _stated_size(response: requests.Response) -> int | None:
    if not response.ok or "html" in response.headers.get("Content-Type", ""):
        return None
    partial = response.status_code == requests.codes.partial_content
    size = response.headers.get("Content-Range" if partial else "Content-Length", "")
    size = size.rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def save(
    chunks: Iterable[bytes],
    dest: Path,
    *,
    url: str,
    sha256: str | None,
    on_bytes: Callable[[int], object] | None,
) -> str:
    digest = hashlib.sha256()
    with replacing(dest) as file:
        for chunk in chunks:
            file.write(chunk)
            digest.update(chunk)
            if on_bytes:
                on_bytes(len(chunk))
        if sha256 and digest.hexdigest() != sha256.lower():
            raise OutsideError(
                f"{without_credentials(url)} has the wrong hash: "
                f"expected sha256 {sha256}, got {digest.hexdigest()}",
                remedy="The file is corrupt or was replaced. Try again, or use another mirror.",
            )
    return digest.hexdigest()
