"""The way to every index: their addresses, their lists of files, and downloads.

Making an `Indexes` costs nothing. Settings are read, and requests is imported, on first use.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from gpufix.errors import GpufixError, OutsideError, SourceUnreachable
from gpufix.indexes.addresses import as_url, without_login
from gpufix.knowledge.sources import DEFAULT_SOURCE, locate, source_of_channel, wheel_sources
from gpufix.paths import path_of
from gpufix.redaction import without_credentials
from gpufix.textfiles import SIZE_LIMIT
from gpufix.variables import expanded

if TYPE_CHECKING:
    import requests

    from gpufix.indexes.pages import IndexFile
    from gpufix.indexes.settings import Settings


class Indexes:
    def __init__(
        self, mirrors: Mapping[str, str] = {}, offline: bool = False, index_url: str | None = None
    ) -> None:
        """`mirrors` maps sources to URLs. `index_url` is a project's own default index."""
        self.mirrors = dict(mirrors)
        self.offline = offline
        self._index_url = index_url
        self._pages: dict[str, list[IndexFile]] = {}
        self._unreachable: dict[str, SourceUnreachable] = {}

    def url(self, source: str, index: str = "") -> str:
        """The address of one index of a wheel source, with no credentials and no last slash."""
        return self._below_root(source, wheel_sources()[source].path, index)

    def wheel_url(self, source: str, index: str, filename: str) -> str | None:
        """Where one index keeps a wheel; None if only its pages tell."""
        known = wheel_sources()[source]
        for word in known.capitals:
            filename = filename.replace(word.lower(), word)
        folder = known.files and self._below_root(source, known.files, index)
        return f"{folder}/{quote(filename)}" if folder else None

    def _below_root(self, source: str, path: str, index: str) -> str:
        known = wheel_sources()[source]
        root = self._default if source == DEFAULT_SOURCE else self.mirrors.get(source, known.root)
        url = f"{root.rstrip('/')}/{path.format(index=quote(index))}"
        return without_login(url).rstrip("/")

    def places(self) -> list[object]:
        """Where packages are looked for, as far as the user's settings say."""
        return [self.mirrors, self._settings.default_index, self._settings.extra_indexes]

    def channel_url(self, channel: str) -> str | None:
        """The mirror of a conda channel, or None where conda's own settings decide."""
        return self.mirrors.get(source_of_channel(channel))

    def files(self, source: str, index: str, name: str) -> list[IndexFile]:
        """The files of the package `name` on one index; none if it lacks the package.

        An index whose address ends in ".html" is one page of links for all its packages.
        """
        from packaging.utils import canonicalize_name

        name, url = canonicalize_name(name), self.url(source, index)
        if not (url.endswith(".html") or wheel_sources()[source].one_page):
            return list(self._page(source, url, f"{url}/{name}/"))
        named = re.compile(rf"{name}-\d")
        return [
            f for f in self._page(source, url, url) if named.match(canonicalize_name(f.filename))
        ]

    def has_listed(self, source: str, index: str, name: str) -> bool:
        """Whether `files` would answer without asking the index."""
        url = self.url(source, index)
        return url in self._pages or f"{url}/{name}/" in self._pages

    def download(
        self,
        url: str,
        dest: Path,
        sha256: str | None,
        on_bytes: Callable[[int], object] | None = None,
    ) -> str:
        """Save `url` as `dest` and return its SHA-256, which must be `sha256` if that is given.

        `on_bytes` is told the size of each piece. On any failure, `dest` is as it was.
        """
        from gpufix.indexes.downloads import save

        with _downloading(url):
            return save(self._chunks(url), dest, url=url, sha256=sha256, on_bytes=on_bytes)

    def size(self, url: str) -> int | None:
        """The bytes of the file at `url`, without a download. None if they cannot be learned."""
        from gpufix.indexes.downloads import remote_size

        with suppress(OSError, GpufixError):
            url = expanded(url)
            if url.startswith("file:"):
                return path_of(url).stat().st_size
            return remote_size(self.session, url)
        return None

    def content(self, url: str) -> bytes:
        """The bytes of a text file at `url`. Reading stops once they are too many for one."""
        data = bytearray()
        with _downloading(url):
            for chunk in self._chunks(url):
                data += chunk
                if len(data) > SIZE_LIMIT:
                    break
        return bytes(data)

    @cached_property
    def session(self) -> requests.Session:
        from gpufix.indexes.session import make_session, offline_session

        if self.offline:
            return offline_session()
        urls = [*self.mirrors.values(), self._project_index, *self._settings.logins]
        return make_session(self._settings, urls)

    def uv_environment(self) -> dict[str, str]:
        """The variables that give a uv process the same settings. They may hold credentials."""
        offline = {"UV_OFFLINE": "1"} if self.offline else {}
        return self._settings.uv_variables() | offline | {"UV_DEFAULT_INDEX": self._default}

    @cached_property
    def _settings(self) -> Settings:
        from gpufix.indexes.settings import read_settings

        return read_settings()

    @property
    def _project_index(self) -> str:
        # An index line that names another source chooses a build, not where all else comes from.
        given = self._index_url
        return as_url(expanded(given)) if given and not locate(given) else ""

    @cached_property
    def _default(self) -> str:
        from gpufix.indexes.uv import built_in_index

        chosen = self.mirrors.get(DEFAULT_SOURCE) or self._project_index
        return as_url(chosen or self._settings.default_index or built_in_index())

    def _chunks(self, url: str) -> Iterator[bytes]:
        from gpufix.indexes.downloads import local_chunks, remote_chunks

        url = expanded(url)
        return local_chunks(url) if url.startswith("file:") else remote_chunks(self.session, url)

    def _page(self, source: str, index_url: str, url: str) -> list[IndexFile]:
        from gpufix.indexes.session import failure_reason

        if url not in self._pages:
            if index_url in self._unreachable:
                raise self._unreachable[index_url]
            try:
                self._pages[url] = self._fetch(url, wheel_sources()[source].absent)
            except (OSError, ValueError) as error:
                self._unreachable[index_url] = _unreachable(source, url, failure_reason(error))
                raise self._unreachable[index_url] from error
        return self._pages[url]

    def _fetch(self, url: str, absent: tuple[int, ...]) -> list[IndexFile]:
        from gpufix.indexes import pages

        if url.startswith("file:"):
            page = path_of(url)
            if url.endswith("/") and page.parent.is_dir() and not page.exists():
                return []
            page = page / "index.html" if page.is_dir() else page
            return pages.files_in_html(page.read_text("utf-8"), url)
        response = self.session.get(url, headers={"Accept": pages.ACCEPT})
        if response.status_code in absent:
            return []
        response.raise_for_status()
        if "json" in response.headers.get("Content-Type", ""):
            return pages.files_in_json(response.content, response.url)
        return pages.files_in_html(response.content.decode(errors="replace"), response.url)


@contextmanager
def _downloading(url: str) -> Iterator[None]:
    from gpufix.indexes.session import failure_reason

    try:
        yield
    except OSError as error:
        problem = f"cannot download {without_credentials(url)}: {failure_reason(error)}"
        raise OutsideError(problem) from error


def _unreachable(source: str, url: str, reason: str) -> SourceUnreachable:
    return SourceUnreachable(
        source,
        f"cannot reach the source {source} at {without_credentials(url)}: {reason}",
        remedy=f"Check the network and your credentials, give --mirror {source}=URL, "
        "or leave it out with --source.",
    )
