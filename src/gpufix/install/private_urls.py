"""Gets uv the packages whose URLs need a login or a token, with none of those left on disk."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from gpufix.environment.installed import Distribution
from gpufix.environment.provenance import write_recorded
from gpufix.errors import OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.client import DownloadFailed, Indexes
from gpufix.indexes.contents import fetched
from gpufix.indexes.logins import REFUSAL
from gpufix.indexes.pages import IndexFile
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.system.redaction import scrubbed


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
