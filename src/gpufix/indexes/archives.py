"""Opens a zip file on a server, fetching only the parts that are read."""

from functools import partial
from typing import Any
from zipfile import BadZipFile, ZipFile

import requests
from remotezip import RemoteFetcher, RemoteZip, RemoteZipError

from gpufix.indexes.downloads import remote_stamp


def remote_zip(url: str, session: requests.Session, size: int | None = None) -> ZipFile | None:
    """None if the server gives no parts of it. Its `size` spares a request."""
    if not (size := size or remote_stamp(session, url).size):
        return None
    try:
        archive: ZipFile = RemoteZip(
            url,
            session=session,
            fetcher=partial(_Sized, size),
            # The default index's file host and Microsoft's refuse ranges that count from the end.
            support_suffix_range=False,
            headers={"Accept-Encoding": "identity"},
        )
    except (RemoteZipError, BadZipFile):
        return None
    return archive


class _Sized(RemoteFetcher):  # type: ignore[misc]
    def __init__(self, size: int, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._size = size

    def get_file_size(self) -> int:
        return self._size
