"""Finds out whether an index is why uv waits or fails.

uv has no floor on throughput, and takes a sign-in page for a package with no releases. Its log
names each address that it requests, and gpufix asks the doubtful ones itself.
"""

from __future__ import annotations

import logging
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from threading import Event, Thread
from time import monotonic
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gpufix.catalog.sources import DEFAULT_SOURCE, INDEX_PREFIX, in_default_layout, locate
from gpufix.errors import GpufixError, SourceUnreachable
from gpufix.indexes.addresses import without_login
from gpufix.indexes.pace import REPORT_SECONDS, TooSlow
from gpufix.indexes.pages import FalseAnswer, SignInPage, is_archive

if TYPE_CHECKING:
    from gpufix.indexes.client import Indexes

log = logging.getLogger(__name__)

LOG_REQUESTS = {"RUST_LOG": "uv_client::cached_client=debug"}
_LOGGED = re.compile(r"DEBUG (?:.* request for: (https?://[^\s#]+))?")
_LACKING = re.compile(r"no\s+versions?\s+of\s+([\w.-]+)|([\w.-]+)\s+was\s+not\s+found\s+in")
_UNREADABLE = re.compile(
    r"Failed to (unzip|extract)|invalid\s+package\s+format|unexpected (JSON|HTML)|`Content-Type`"
)


class Watch:
    """Of one uv process, which was started with the variables LOG_REQUESTS."""

    def __init__(self, process: subprocess.Popen[str], indexes: Indexes) -> None:
        self._process, self._indexes = process, indexes
        self._requested: list[str] = []
        self._last_request = self._last_line = monotonic()
        self._ended = Event()
        self._failure: SourceUnreachable | None = None

    def lines(self, output: Iterable[str]) -> Iterator[str]:
        """uv's `output` less the log. If an index only trickles: ends uv, and SourceUnreachable."""
        Thread(target=self._guard, daemon=True).start()
        Thread(target=self._report, daemon=True).start()
        try:
            for line in output:
                self._last_line = monotonic()
                if not (logged := _LOGGED.match(line)):
                    yield line
                elif logged[1]:
                    self._requested.append(logged[1])
                    self._last_request = monotonic()
        finally:
            self._ended.set()
        if self._failure:
            raise self._failure

    def check_answers(self, error: str) -> None:
        """Raise SourceUnreachable if an index misled uv. `error` is empty if uv succeeded."""
        pages = [url for url in self._requested if not is_archive(url)]
        last_pages = {url.rstrip("/").rpartition("/")[0]: url for url in pages}.values()
        lacking = {f"/{one or other}/" for one, other in _LACKING.findall(error)}
        if lacking or _UNREADABLE.search(error):
            files = {urlsplit(u).netloc: u for u in self._requested if is_archive(u)}.values()
            named = (url for url in pages if url.endswith(tuple(lacking)))
            for url in dict.fromkeys([*named, *last_pages, *files]):
                self._probe(url, FalseAnswer)
        # uv passes over a find-links page that lists nothing, and takes a namesake elsewhere.
        for url in last_pages:
            if not url.startswith(self._indexes.url(DEFAULT_SOURCE)):
                self._probe(url, SignInPage)

    def _report(self) -> None:
        """Say that uv is silent after 5, 10 and 20 s, and then every 30 s. It costs no request."""
        since, due = self._last_line, REPORT_SECONDS
        while not self._ended.wait(REPORT_SECONDS / 10):
            if since != self._last_line:
                since, due = self._last_line, REPORT_SECONDS
            if self._requested and monotonic() - since >= due:
                host = urlsplit(self._requested[-1]).hostname
                log.info("  Waiting for uv (%g s). Its last request went to %s", due, host)
                due += min(due, 30)

    def _guard(self) -> None:
        probed: set[str] = set()
        patience = self._indexes.read_seconds / 3
        while not self._ended.wait(patience):
            for url in self._requested[::-1]:
                if self._ended.is_set() or monotonic() - self._last_request < patience:
                    break
                try:
                    if url not in probed:
                        probed.add(url)
                        self._probe(url, TooSlow)
                except SourceUnreachable as failure:
                    self._failure = failure
                    self._process.kill()
                    return

    def _probe(self, url: str, fault: type[Exception]) -> None:
        """Other faults are for uv to report: it may have a login that gpufix lacks."""
        failure = None
        with suppress(GpufixError):
            failure = self._indexes.probe(self._source_of(url), url)
        if failure and isinstance(failure.__cause__, fault):
            raise failure

    def _source_of(self, url: str) -> str:
        """The default index keeps its files on another host, so their layout tells."""
        if url.startswith(self._indexes.url(DEFAULT_SOURCE)) or in_default_layout(url):
            return DEFAULT_SOURCE
        for source, mirror in self._indexes.mirrors.items():
            if url.startswith(f"{without_login(mirror)}/"):
                return source
        place = locate(url)
        return place[0] if place else f"{INDEX_PREFIX}{urlsplit(url).hostname}"
