"""Runs `uv pip install` for an environment, into a folder that is not part of it."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.environment.installed import Distribution, distributions_in
from gpufix.environment.model import Environment
from gpufix.environment.provenance import write_recorded
from gpufix.errors import OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.client import DownloadFailed, Indexes
from gpufix.indexes.contents import fetched
from gpufix.indexes.logins import REFUSAL
from gpufix.indexes.pages import IndexFile
from gpufix.indexes.uv import uv_settings_in
from gpufix.indexes.uv_errors import failed_download
from gpufix.install.uv_runs import started
from gpufix.lockfiles.direct import Direct
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.paths import cache_dir, large_scratch
from gpufix.plan.downloads import chosen_file
from gpufix.plan.identity import STAMP_NAME, folder_of, stamp_of
from gpufix.system.redaction import scrubbed
from gpufix.system.textfiles import remember
from gpufix.system.tools import ToolFailed

_OPTIONS = ("--no-compile-bytecode", "--color", "never", "--preview-features", "pylock")


class Installer(Struct, frozen=True):
    """Its methods raise ToolFailed or SourceUnreachable."""

    env: Environment
    into: Path
    indexes: Indexes
    logins: Sequence[str]
    """Index URLs with passwords."""

    def install_wheels(self, packages: Sequence[PipPackage]) -> None:
        by_url = [(p, file) for p in packages if (file := chosen_file(p)) and file.url]
        by_name = [p for p in packages if not ((file := chosen_file(p)) and file.url)]
        if by_url:
            # uv takes a host's password from any index on it. The mirrors of GPU indexes go only
            # to this run, which looks nothing up by name.
            mirrors = [url for url in self.indexes.mirrors.values() if "@" in url]
            own = filter(None, (self.indexes.logins.login_for(file.url) for _, file in by_url))
            variables = _logins(list(dict.fromkeys([*self.logins, *mirrors, *own])))
            text = _pylock(by_url, self.indexes)
            try:
                # Online, uv fetches a cached wheel anew if its server sent no cache headers. The
                # lock's hash vouches for the cached one.
                self._locked("pylock.toml", text, ["--offline"], variables)
            except ToolFailed:
                if self.indexes.offline:
                    raise
                with self._listing([package for package, _ in by_url if package.by_name]):
                    self._locked("pylock.toml", text, [], variables)
        if by_name:
            self._locked("requirements.txt", "".join(map(_line, by_name)))

    def build(
        self, package: PipPackage, variables: Mapping[str, str], settings: dict[str, Any]
    ) -> None:
        """`settings` are those of a uv.toml."""
        if (file := chosen_file(package)) and file.url:
            text = _pylock([(package, file)], self.indexes)
            self._locked("pylock.toml", text, [], variables, settings)
        elif place := Direct.parse(package.direct) if package.direct else None:
            self._build_from(place, package, variables, settings)
        else:
            self._locked("requirements.txt", _line(package), [], variables, settings)

    def _build_from(
        self,
        place: Direct,
        package: PipPackage,
        variables: Mapping[str, str],
        settings: dict[str, Any],
    ) -> None:
        """uv's cached wheel of a folder serves only if it was built from the folder as it is."""
        folder, cache = folder_of(package), variables.get("UV_CACHE_DIR", os.getenv("UV_CACHE_DIR"))
        key = ascii((place, self.env.python, cache, sorted(variables))).encode()
        note = cache_dir() / "builds" / "folders" / hashlib.sha256(key).hexdigest()
        stale = folder and not (note.is_file() and note.read_text() == stamp_of(folder))
        options = ["--reinstall-package", package.name] if stale else []
        line = self.indexes.logins.in_full(_line(package))
        self._locked("requirements.txt", line, options, variables, settings)
        built = (dist for site in sites_in(self.into) for dist in distributions_in(site))
        for dist in (dist for dist in built if dist.name == package.name):
            conceal_origin(dist)
            # Taken only now, as a build can write among the sources.
            stamp = stamp_of(folder) if folder else place.sha256 or place.commit
            remember(note, stamp)
            write_recorded(dist, dist.path / STAMP_NAME, stamp.encode())

    def install_tools(self, lines: Sequence[str], folder: Path, settings: dict[str, Any]) -> None:
        """Resolve `lines`, and put them with their dependencies in the prefix `folder`."""
        options = ["--prefix", str(folder)]
        with self._started("requirements.txt", "\n".join(lines), options, {}, settings) as finish:
            finish()

    @contextmanager
    def _listing(self, packages: Sequence[PipPackage]) -> Iterator[None]:
        """Meanwhile, have uv cache their index pages. Offline, a repair finds wheels by those."""
        if not packages:
            yield
            return
        with tempfile.TemporaryDirectory(prefix="gpufix-") as nowhere:
            options = ["--dry-run", "--quiet", "--no-deps", "--no-build", "--prefix", nowhere]
            text = "".join(map(_line, packages))
            gently = {"UV_CONCURRENT_DOWNLOADS": "2"}  # The wheels' own downloads come first.
            with self._started("requirements.txt", text, options, gently, None) as finish:
                yield
                with suppress(OutsideError):
                    finish()

    def _locked(
        self,
        name: str,
        text: str,
        options: Sequence[str] = (),
        variables: Mapping[str, str] = {},
        settings: dict[str, Any] | None = None,
    ) -> None:
        options = ["--no-deps", "--verify-hashes", "--prefix", str(self.into), *options]
        try:
            with self._started(name, text, options, variables, settings) as finish:
                finish()
        except ToolFailed as failure:
            said = reason_of(failure)
            said = failed_download(said) or (said if "Git operation failed" in said else "")
            if refused := refusal(f"uv could not get the packages: {said}", self.indexes):
                raise refused from failure
            raise

    @contextmanager
    def _started(
        self,
        name: str,
        text: str,
        options: Sequence[str],
        variables: Mapping[str, str],
        settings: dict[str, Any] | None,
    ) -> Iterator[Callable[[], None]]:
        # As the project, this folder also keeps a pyproject.toml's overrides out of it.
        with tempfile.TemporaryDirectory(prefix="gpufix-") as scratch, large_scratch() as roomy:
            request = Path(scratch, name)
            request.write_text(text, encoding="utf-8")
            command = ["pip", "install", *_OPTIONS, *options]
            command += ["--python", str(self.env.interpreter), "--project", scratch]
            command += uv_settings_in(Path(scratch), settings or {})
            variables = {**self.indexes.uv_environment(), **_logins(self.logins), **variables}
            variables |= dict.fromkeys(("TMPDIR", "TMP"), str(roomy))  # For what compilers write.
            if name != "pylock.toml" or settings is not None:  # It may ask an index.
                indexes = (value for key, value in variables.items() if "INDEX" in key)
                variables |= self.indexes.logins.uv_cache_for([text, *indexes])
            with started([*command, "--requirements", request], variables, self.indexes) as finish:
                yield finish


def sites_in(prefix: Path) -> list[Path]:
    patterns = ("lib*/py*/*-packages", "Lib/site-packages")
    return sorted(site for pattern in patterns for site in prefix.glob(pattern))


def reason_of(failure: ToolFailed) -> str:
    said = failure.stderr
    return said[max(said.find("error:"), 0) :].removeprefix("error:").strip()


def _logins(urls: Sequence[str]) -> dict[str, str]:
    return {"UV_INDEX": " ".join(urls)} if urls else {}


def _pylock(files: Sequence[tuple[PipPackage, Download]], indexes: Indexes) -> str:
    import tomli_w

    tables = []
    for package, file in files:
        kept = kept_copy(package, file, indexes)
        url = kept.as_uri() if kept else file.url
        entry = {"name": file.filename, "url": url, "hashes": {"sha256": file.sha256}}
        where = {"wheels": [entry]} if package.wheels else {"sdist": entry}
        # uv needs the version of an sdist, and finds out that of an archive.
        what = {"version": package.version, **where} if package.version else {"archive": entry}
        # uv files a download under its index, so this shares it with an install by name.
        index = {"index": indexes.url(DEFAULT_SOURCE)} if package.by_name else {}
        tables.append({"name": package.name, **index, **what})
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "gpufix", "packages": tables})


def _line(package: PipPackage) -> str:
    hashes = "".join(f" --hash=sha256:{file.sha256}" for file in package.files)
    return f"{package.direct or f'{package.name}=={package.version}{hashes}'}\n"


def kept_copy(package: PipPackage, file: Download, indexes: Indexes) -> Path | None:
    """gpufix's own copy of `file`, which is downloaded now if uv must not be given its URL.

    uv would store a token in its cache. And a login can go only to a run that builds nothing: uv
    takes it as an index, where a build would look for its tools.
    """
    logins = indexes.logins
    private = logins.has_token(file.url) or (package.sdist and logins.login_for(file.url))
    if (kept := kept_files.find(file.sha256, file.filename)) or not private:
        return kept
    try:
        with fetched(IndexFile(filename=file.filename, url=file.url, sha256=file.sha256), indexes):
            kept = kept_files.find(file.sha256, file.filename)
    except DownloadFailed as error:
        raise refusal(error.message, indexes) or error from None
    if kept is None:
        problem = f"cannot keep {file.filename} in {kept_files.folder()}"
        raise OutsideError(problem, remedy="Set GPUFIX_CACHE_DIR to a folder that you can write.")
    return kept


def refusal(said: str, indexes: Indexes) -> OutsideError | None:
    """If a download that failed with `said` lacked a login, the error that says how to give it."""
    if not (REFUSAL.search(said) and (url := re.search(r"https?://[^\s`']+|\$\{\S+", said))):
        return None
    return OutsideError(said, remedy=f"Nothing was changed. {indexes.logins.advice(url[0])}")


def conceal_origin(dist: Distribution) -> None:
    """Take the tokens and the variables' values out of the direct_url.json that uv wrote."""
    with suppress(FileNotFoundError):
        record = msgspec.json.decode((path := dist.path / "direct_url.json").read_bytes())
        if scrubbed(record) != record:
            write_recorded(dist, path, msgspec.json.encode(scrubbed(record)))
