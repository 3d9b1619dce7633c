"""Runs the uv that gpufix depends on, and watches its requests."""

import logging
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Thread
from time import monotonic
from urllib.parse import urlsplit

from gpufix.catalog.sources import DEFAULT_SOURCE, INDEX_PREFIX, has_default_layout, locate
from gpufix.errors import GpufixError, OutsideError, SourceUnreachable
from gpufix.indexes import uv_messages
from gpufix.indexes.addresses import strip_login
from gpufix.indexes.client import Indexes
from gpufix.indexes.pace import REPORT_SECONDS, TooSlow
from gpufix.indexes.pages import FalseAnswer, SignInPage, is_archive
from gpufix.indexes.uv_settings import find_uv
from gpufix.system.tools import ToolFailed

log = logging.getLogger(__name__)

# In an install, the lock decides these. uv treats each as a flag, and fails if the opposite flag
# is given too. https://docs.astral.sh/uv/reference/environment/
_OVERRULED = (
    "UV_COMPILE_BYTECODE",
    "UV_NO_EDITABLE",
    "UV_NO_INSTALLER_METADATA",
    "UV_NO_VERIFY_HASHES",
    "UV_TORCH_BACKEND",
    "UV_VENV_SEED",
)


def run_uv(
    args: Sequence[str | Path],
    indexes: Indexes,
    cwd: Path | None = None,
    env: Mapping[str, str | None] = {},
) -> str:
    """Run `uv ARGS` with the settings of `indexes`, and return its standard output."""
    own = indexes.make_uv_variables()
    cache = indexes.logins.choose_uv_cache([*indexes.logins.urls, *own.values()])
    with start_uv(args, {**own, **env, **cache}, indexes, cwd, installs=False) as finish:
        return finish()


def get_retried(indexes: Indexes) -> set[str]:
    """The packages for which some uv of this run did not keep its first choice of release."""
    return indexes.remember(get_retried, set)


def get_requested(indexes: Indexes) -> set[str]:
    """The addresses that some uv of this run has asked for."""
    return indexes.remember(get_requested, set)


def get_lacking_extras(indexes: Indexes) -> set[str]:
    """The packages in which some uv of this run has missed an extra."""
    return indexes.remember(get_lacking_extras, set)


def get_downloaded(indexes: Indexes) -> set[str]:
    """The large packages that some uv of this run has finished downloading."""
    return indexes.remember(get_downloaded, set)


@contextmanager
def start_uv(
    args: Sequence[str | Path],
    variables: Mapping[str, str | None],
    indexes: Indexes | None = None,
    cwd: Path | None = None,
    *,
    installs: bool = True,
) -> Iterator[Callable[[], str]]:
    """Start `uv ARGS`, and give a function that waits for it and returns its standard output.

    That raises SourceUnreachable if one of `indexes` misled uv or was too slow, and otherwise
    ToolFailed. A variable that is None is unset. uv is ended with the block, so it cannot write
    after a rollback.
    """
    # With a torch backend, uv would choose GPU builds by itself.
    unset = dict.fromkeys(_OVERRULED if installs else ["UV_TORCH_BACKEND"])
    merged = {**os.environ, **variables, **(uv_messages.LOG_REQUESTS if indexes else {}), **unset}

    def finish() -> str:
        watch, said = Watch(process, indexes) if indexes else None, ""
        for line in watch.read_lines(process.stderr or ()) if watch else process.stderr or ():
            said += line
            if installs and uv_messages.is_progress(line.strip()):
                log.debug("  %s", line.strip())
            if indexes and (name := uv_messages.find_downloaded(line.strip())):
                get_downloaded(indexes).add(name)
        status = process.wait()
        if indexes:
            get_lacking_extras(indexes).update(uv_messages.list_lacking_extras(said))
        if watch and (status or not installs):
            watch.check_answers(said if status else "")
        output.seek(0)
        answer = output.read().decode(errors="replace").replace("\r\n", "\n")
        if status:
            raise ToolFailed("uv", status, answer, said)
        return answer

    with TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                [find_uv(), *args],
                env={name: value for name, value in merged.items() if value is not None},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise OutsideError(f"cannot run uv: {error}") from error
        with process:
            try:
                yield finish
            finally:
                process.kill()
                process.wait()


class Watch:
    """Finds out whether an index is why a uv process waits or fails. Start uv with LOG_REQUESTS.

    uv has no floor on throughput, and takes a sign-in page for a package with no releases. Its log
    names each address that it requests, and gpufix asks the doubtful ones itself.
    """

    def __init__(self, process: subprocess.Popen[str], indexes: Indexes) -> None:
        self._process, self._indexes = process, indexes
        self._requested: list[str] = []
        self._last_request = self._last_line = monotonic()
        self._ended = Event()
        self._failure: SourceUnreachable | None = None

    def read_lines(self, output: Iterable[str]) -> Iterator[str]:
        """uv's `output` less the log. If an index only trickles: ends uv, and SourceUnreachable."""
        Thread(target=self._guard, daemon=True).start()
        Thread(target=self._report, daemon=True).start()
        try:
            for line in output:
                self._last_line = monotonic()
                if (url := uv_messages.read_request(line)) is None:
                    yield line
                elif url:
                    self._requested.append(url)
                    get_requested(self._indexes).add(url)
                    self._last_request = monotonic()
                elif names := uv_messages.read_retried(line):
                    get_retried(self._indexes).update(names)
        finally:
            self._ended.set()
        if self._failure:
            raise self._failure

    def check_answers(self, error: str) -> None:
        """Raise SourceUnreachable if an index misled uv. `error` is empty if uv succeeded."""
        pages = [url for url in self._requested if not is_archive(url)]
        last_pages = {url.rstrip("/").rpartition("/")[0]: url for url in pages}.values()
        lacking = {f"/{name}/" for name in uv_messages.list_absent_packages(error)}
        if lacking or uv_messages.has_unreadable_answer(error):
            files = {urlsplit(u).netloc: u for u in self._requested if is_archive(u)}.values()
            named = (url for url in pages if url.endswith(tuple(lacking)))
            for url in dict.fromkeys([*named, *last_pages, *files]):
                self._probe(url, FalseAnswer)
        # uv passes over a find-links page that lists nothing, and takes a namesake elsewhere.
        for url in last_pages:
            if not url.startswith(self._indexes.get_url(DEFAULT_SOURCE)):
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
        """Raise only for `fault`. uv reports the others: it may have a login that gpufix lacks."""
        failure = None
        with suppress(GpufixError):
            failure = self._indexes.probe(self._find_source(url), url)
        if failure and isinstance(failure.__cause__, fault):
            raise failure

    def _find_source(self, url: str) -> str:
        """The default index keeps its files on another host, so their layout tells."""
        if url.startswith(self._indexes.get_url(DEFAULT_SOURCE)) or has_default_layout(url):
            return DEFAULT_SOURCE
        for source, mirror in self._indexes.mirrors.items():
            if url.startswith(f"{strip_login(mirror)}/"):
                return source
        place = locate(url)
        return place[0] if place else f"{INDEX_PREFIX}{urlsplit(url).hostname}"
