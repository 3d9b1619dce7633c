"""Fetches one page of an index: from a server, a mirror or a folder."""

from collections.abc import Callable

import requests
from msgspec.structs import replace

from gpufix.catalog.sources import Source, locate
from gpufix.indexes import pages
from gpufix.indexes.pages import IndexFile
from gpufix.paths import parse_file_url


def fetch_listing(
    session: requests.Session, url: str, absent: tuple[int, ...]
) -> list[IndexFile] | None:
    """None if it answers with a status in `absent`. Failures are OSError, ValueError or TooSlow."""
    response = session.get(url, headers={"Accept": pages.ACCEPT})
    if response.status_code in absent:
        return None
    response.raise_for_status()
    if "json" in response.headers.get("Content-Type", ""):
        return pages.parse_json_page(response.content, response.url)
    return pages.parse_html_page(response.content.decode(errors="replace"), response.url)


def read_local_listing(url: str) -> list[IndexFile] | None:
    """None if there is nothing at `url`. A folder with no index.html lists its own files."""
    path = parse_file_url(url)
    page = path / "index.html" if path.is_dir() else path
    if page.exists():
        return pages.parse_html_page(page.read_text("utf-8"), url)
    if not path.is_dir():
        return None
    return [IndexFile(filename=file.name, url=file.as_uri()) for file in sorted(path.iterdir())]


def point_at_mirror(
    files: list[IndexFile], source: Source, mirror: str, exists: Callable[[str], object]
) -> list[IndexFile]:
    """`files` with their links pointed at the mirror, which may have copied the pages as they are.

    A link to any other host than the publisher's may be to the mirror's own file store. It moves
    only if the file `exists` at the new address.
    https://github.com/ustclug/ustcmirror-images/pull/154
    """
    folder = f"/{source.root.rpartition('/')[2]}/"  # Such as "/whl/".
    moved = {
        # Google's page has a bare "+" in its links, which a mirror on S3 reads as a space.
        file.url: f"{mirror}/{file.url.partition(folder)[2].replace('+', '%2B')}"
        for file in files
        if folder in file.url and not file.url.startswith(f"{mirror}/")
    }
    doubtful = [url for url in moved if not locate(url)]
    if not any(exists(moved[url]) for url in dict.fromkeys(doubtful[-1:] + doubtful[:1])):
        for url in doubtful:
            del moved[url]
    return [replace(file, url=moved[file.url]) if file.url in moved else file for file in files]
