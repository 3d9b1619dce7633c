"""Fetches one page of an index, from a server or from a folder."""

import requests

from gpufix.indexes import pages
from gpufix.indexes.pages import IndexFile
from gpufix.paths import path_of


def remote_listing(
    session: requests.Session, url: str, absent: tuple[int, ...]
) -> list[IndexFile] | None:
    """None if it answers with a status in `absent`. Failures are OSError, ValueError or TooSlow."""
    response = session.get(url, headers={"Accept": pages.ACCEPT})
    if response.status_code in absent:
        return None
    response.raise_for_status()
    if "json" in response.headers.get("Content-Type", ""):
        return pages.files_in_json(response.content, response.url)
    return pages.files_in_html(response.content.decode(errors="replace"), response.url)


def local_listing(url: str) -> list[IndexFile] | None:
    """None if there is nothing at `url`. A folder with no index.html lists its own files."""
    path = path_of(url)
    page = path / "index.html" if path.is_dir() else path
    if page.exists():
        return pages.files_in_html(page.read_text("utf-8"), url)
    if not path.is_dir():
        return None
    return [IndexFile(filename=file.name, url=file.as_uri()) for file in sorted(path.iterdir())]
