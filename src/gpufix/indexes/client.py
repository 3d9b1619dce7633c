"""The client for all package indexes: their addresses, their lists of files, and downloads.

Making an `Indexes` costs nothing. Settings are read, and requests is imported, on first use.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast
from urllib.parse import quote

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.sources import (
    DEFAULT_SOURCE,
    find_mirrors,
    get_channel_source,
    load_wheel_sources,
    locate,
)
from gpufix.conflicts import LockConflict
from gpufix.errors import GpufixError, OutsideError, SourceUnreachable
from gpufix.indexes.addresses import parse_address, strip_login
from gpufix.indexes.logins import Logins
from gpufix.paths import parse_file_url
from gpufix.system.redaction import strip_credentials
from gpufix.system.textfiles import SIZE_LIMIT
from gpufix.system.variables import expand_variables
from gpufix.versions import normalise_name

if TYPE_CHECKING:
    import requests

    from gpufix.indexes.pages import IndexFile
    from gpufix.indexes.settings import IndexSettings

T = TypeVar("T")
R = TypeVar("R")

_FEWEST_CONNECTIONS, _MOST_CONNECTIONS = 3, 16
_ITEMS_FOR_ONE_MORE = 12


class Indexes:
    def __init__(
        self, mirrors: Mapping[str, str] = {}, offline: bool = False, index_url: str | None = None
    ) -> None:
        """`mirrors` maps sources to URLs. `index_url` is a project's own default index."""
        self._given_mirrors = dict(mirrors)
        self.offline = offline
        self.logins = Logins()
        """The logins in the project's URLs; see `add_project`."""
        self.run_id = os.urandom(8).hex()
        self._index_url = index_url
        self._answers: dict[Hashable, object] = {}
        self._pages: dict[str, list[IndexFile] | None] = {}
        """None for a page that its index says it does not have."""
        self._probed: dict[str, SourceUnreachable | None] = {}
        self._unreachable: dict[str, SourceUnreachable] = {}

    @cached_property
    def mirrors(self) -> dict[str, str]:
        """Each source's mirror: from --mirror and settings, or from an index URL of pip or uv."""
        named = [self._index_url or "", *self._settings.logins]
        return find_mirrors(map(strip_login, named)) | self._given_mirrors

    def add_project(self, places: Sequence[str]) -> None:
        """Take the logins and the mirrors that are in a project's URLs."""
        self.logins.add(places)
        self.mirrors = find_mirrors(map(strip_login, places)) | self.mirrors

    def get_url(self, source: str, index: str = "") -> str:
        """The address of one index of a wheel source, with no credentials and no last slash."""
        return self._join_root(source, load_wheel_sources()[source].path, index)

    def get_wheel_url(self, source: str, index: str, filename: str) -> str | None:
        """The URL of a wheel, with no request. None if the index has no fixed layout."""
        known = load_wheel_sources()[source]
        for word in known.capitals:
            filename = filename.replace(word.lower(), word)
        folder = known.files and self._join_root(source, known.files, index)
        return f"{folder}/{quote(filename)}" if folder else None

    def _join_root(self, source: str, path: str, index: str) -> str:
        known = load_wheel_sources()[source]
        root = self._default if source == DEFAULT_SOURCE else self.mirrors.get(source, known.root)
        url = f"{root.rstrip('/')}/{path.format(index=quote(index))}"
        return strip_login(url).rstrip("/")

    def _get_page_url(self, source: str, index: str, name: str) -> str:
        url = self.get_url(source, index)
        is_one_page = url.endswith(".html") or load_wheel_sources()[source].one_page
        return url if is_one_page else f"{url}/{name}/"

    def remember(self, question: Hashable, answer: Callable[[], T]) -> T:
        """What `answer` gave for `question` earlier in this run, or the conflict that it raised.

        The indexes do not change during a run, and a search asks the same things many times.
        """
        if question not in self._answers:
            try:
                self._answers[question] = answer()
            except LockConflict as conflict:
                self._answers[question] = conflict
        if isinstance(found := self._answers[question], LockConflict):
            raise found
        return cast("T", found)

    def list_places(self) -> list[object]:
        """Where packages are looked for, as far as the user's settings say."""
        settings = self._settings
        mirrors = find_mirrors(map(strip_login, settings.logins)) | self._given_mirrors
        return [mirrors, settings.default_index, settings.extra_indexes]

    def get_channel_url(self, channel: str) -> str | None:
        """The mirror of a conda channel, or None where conda's own settings decide."""
        return self.mirrors.get(get_channel_source(channel))

    def list_files(self, source: str, index: str, name: str) -> list[IndexFile]:
        """The files of the package `name` on one index; none if it lacks the package.

        An index whose address ends in ".html" is one page of links for all its packages. Some
        mirrors have such a page in place of each index. Raises SourceUnreachable.
        """
        name, url = normalise_name(name), self.get_url(source, index)
        page = self._get_page_url(source, index, name)
        files = self._read_page(source, url, page)
        if files is not None and page != url:
            return list(files)
        if files is None and page != url and source != DEFAULT_SOURCE and source in self.mirrors:
            files = self._read_page(source, url, f"{url}/")
        if files is None:
            self._check_is_there(source, page)
        named = re.compile(rf"{name}-\d")
        return [file for file in files or () if named.match(normalise_name(file.filename))]

    def has_listed(self, source: str, index: str, name: str) -> bool:
        """Whether `list_files` would answer without asking the index."""
        return self._get_page_url(source, index, name) in self._pages

    def probe(self, source: str, url: str) -> SourceUnreachable | None:
        """The failure, if any, of a request for a page or for the start of a file."""
        from gpufix.indexes.downloads import sample
        from gpufix.indexes.pages import fetch_listing, is_archive

        if url not in self._probed:
            try:
                with blame_source(source, url):
                    if is_archive(url):
                        sample(self.session, url)
                    elif url not in self._pages:
                        fetch_listing(self.session, url, ())
                self._probed[url] = None
            except SourceUnreachable as failure:
                self._probed[url] = failure
        return self._probed[url]

    def download(self, url: str, dest: Path, sha256: str | None) -> str:
        """Save `url` as `dest` and return its SHA-256, which must be `sha256` if that is given.

        On any failure, `dest` is as it was.
        """
        from gpufix.indexes.downloads import save

        with _report_download_failure(url):
            return save(self._read_chunks(url), dest, url=url, sha256=sha256)

    def fetch_size(self, url: str) -> int | None:
        """The bytes of the file at `url`, without a download. None if they cannot be learned."""
        from gpufix.indexes.downloads import fetch_stamp

        with suppress(OSError, GpufixError):
            url = self.logins.with_token(url)
            if url.startswith("file:"):
                return parse_file_url(url).stat().st_size
            return fetch_stamp(self.session, url).size
        return None

    def fetch_content(self, url: str) -> bytes:
        """The bytes of a text file at `url`. Reading stops once they are too many for one."""
        data = bytearray()
        with _report_download_failure(url):
            for chunk in self._read_chunks(url):
                data += chunk
                if len(data) > SIZE_LIMIT:
                    break
        return bytes(data)

    @cached_property
    def session(self) -> requests.Session:
        from gpufix.indexes.session import ConfiguredAdapter, OfflineAdapter, make_session

        if self.offline:
            return make_session(OfflineAdapter())
        urls = [*self.mirrors.values(), self._project_index, *self._settings.logins]
        return make_session(ConfiguredAdapter(self._settings, urls, self.logins))

    @property
    def read_seconds(self) -> int:
        """How long a server may be silent."""
        return self._settings.read_seconds

    def make_uv_variables(self) -> dict[str, str]:
        """The variables that give a uv process the same settings. They may hold credentials."""
        offline = {"UV_OFFLINE": "1"} if self.offline else {}
        return self._settings.make_uv_variables() | offline | {"UV_DEFAULT_INDEX": self._default}

    @property
    def is_default_built_in(self) -> bool:
        """Whether no setting, mirror or project names the default index."""
        return not (self._chosen_default or self._settings.default_index)

    @property
    def _chosen_default(self) -> str:
        return self.mirrors.get(DEFAULT_SOURCE) or self._project_index

    @cached_property
    def _settings(self) -> IndexSettings:
        from gpufix.indexes.settings import read_index_settings

        return read_index_settings()

    @property
    def _project_index(self) -> str:
        # An index line that names another source chooses a build, not where all else comes from.
        if not self._index_url or locate(self._index_url):
            return ""
        return parse_address(self.logins.fill_credentials(expand_variables(self._index_url)))

    @cached_property
    def _default(self) -> str:
        return parse_address(self._chosen_default or self._settings.find_default_index())

    def _read_chunks(self, url: str) -> Iterator[bytes]:
        from gpufix.indexes.downloads import read_local_chunks, read_remote_chunks

        url = self.logins.with_token(url)
        if url.startswith("file:"):
            return read_local_chunks(url)
        return read_remote_chunks(self.session, url)

    def _read_page(self, source: str, index_url: str, url: str) -> list[IndexFile] | None:
        if url not in self._pages:
            if index_url in self._unreachable:
                raise self._unreachable[index_url]
            try:
                with blame_source(source, url):
                    self._pages[url] = self._fetch(source, url)
            except SourceUnreachable as failure:
                self._unreachable[index_url] = failure
                raise
        return self._pages[url]

    def _fetch(self, source: str, url: str) -> list[IndexFile] | None:
        from gpufix.indexes.pages import fetch_listing, point_at_mirror, read_local_listing

        known, root = load_wheel_sources()[source], self._join_root(source, "", "")
        if url.startswith("file:"):
            parse_file_url(root).stat()  # A missing page is a missing package, but not so its root.
            files = read_local_listing(url)
        else:
            files = fetch_listing(self.session, url, known.absent)
        if files and known.root and source in self.mirrors:
            return point_at_mirror(files, known, root, self.fetch_size)
        return files

    def _check_is_there(self, source: str, missing: str) -> None:
        """An S3 bucket says "forbidden" of a missing page, as a firewall does of every page."""
        known, root = load_wheel_sources()[source], self._join_root(source, "", "")
        if not known.landmark or root.startswith("file:"):
            return
        listed = [url for url, files in list(self._pages.items()) if files is not None]
        if any(url.startswith(f"{root}/") for url in listed):
            return
        for url in self._list_landmarks(source):
            if self._read_page(source, root, url) is not None:
                return
        statuses = " or ".join(map(str, known.absent))
        reason = f"every page gets HTTP {statuses}, so a firewall blocks it or the address is wrong"
        raise _make_unreachable_error(source, missing, reason)

    def _list_landmarks(self, source: str) -> Iterator[str]:
        """Pages that must exist. A mirror may copy only some indexes, so all are listed for it."""
        index, name = load_wheel_sources()[source].landmark or ("", "")
        yield self._get_page_url(source, index, name)
        if source in self.mirrors:
            yield f"{self._join_root(source, '', '')}/"
            builds = Catalog().builds(name, "linux-64")
            for index in sorted({build.index for build in builds if build.source == source}):
                yield self._get_page_url(source, index, name)


@contextmanager
def blame_source(source: str, url: str) -> Iterator[None]:
    """A request in this block that fails is a failure of `source`: SourceUnreachable."""
    from gpufix.indexes.pace import TooSlow
    from gpufix.indexes.session import describe_failure

    try:
        yield
    except DownloadFailed as error:
        raise SourceUnreachable(source, error.message, remedy=_advise(source)) from error
    except (OSError, ValueError, TooSlow) as error:
        raise _make_unreachable_error(source, url, describe_failure(error)) from error


class DownloadFailed(OutsideError):
    """The server or the network failed. A failure of the local disk is a plain OutsideError."""


class LoginRefused(DownloadFailed):
    """The server wants a login. `files` has the names of those that it is known to withhold."""

    def __init__(self, message: str, files: Sequence[str]) -> None:
        super().__init__(message)
        self.files = files


@contextmanager
def _report_download_failure(url: str) -> Iterator[None]:
    from requests import HTTPError, RequestException

    from gpufix.indexes.pace import TooSlow
    from gpufix.indexes.pages import FalseAnswer
    from gpufix.indexes.session import describe_failure

    try:
        yield
    except (OSError, TooSlow) as error:
        remote = isinstance(error, RequestException | FalseAnswer | TooSlow)
        problem = f"cannot download {strip_credentials(url)}: {describe_failure(error)}"
        if isinstance(error, HTTPError) and error.response.status_code in (401, 403):
            raise LoginRefused(problem, [strip_credentials(url).rpartition("/")[2]]) from error
        raise (DownloadFailed if remote else OutsideError)(problem) from error


def _make_unreachable_error(source: str, url: str, reason: str) -> SourceUnreachable:
    problem = f"cannot reach the source {source} at {strip_credentials(url)}: {reason}"
    return SourceUnreachable(source, problem, remedy=_advise(source))


def _advise(source: str) -> str:
    if source not in load_wheel_sources():
        return "Check the network, the address and your credentials."
    return (
        f"Check the network and your credentials, give --mirror {source}=URL, "
        "or leave it out with --source."
    )


def map_concurrently(function: Callable[[T], R], items: Sequence[T], indexes: Indexes) -> list[R]:
    """`function` of each item, in order, for work that waits on `indexes`."""
    if indexes.offline or not items:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    # Each connection costs a TLS handshake and a DNS query. Resolvers that limit bursts drop a
    # query, which is then repeated only after 5 s.
    connections = _FEWEST_CONNECTIONS + len(items) // _ITEMS_FOR_ONE_MORE
    with ThreadPoolExecutor(min(connections, _MOST_CONNECTIONS)) as pool:
        # Both are made once, before the threads ask. The first mostly waits for uv.
        address = pool.submit(indexes.get_url, DEFAULT_SOURCE)
        _ = indexes.session, address.result()
        return list(pool.map(function, items))
