"""Gets uv the packages whose URLs need a login or a token, with none of those left on disk."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpufix.environments.installed import Distribution
from gpufix.environments.provenance import write_recorded
from gpufix.errors import OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.client import DownloadFailed, Indexes
from gpufix.indexes.contents import fetched
from gpufix.indexes.logins import REFUSAL
from gpufix.indexes.pages import IndexFile
from gpufix.locks.direct import Direct, is_local
from gpufix.locks.model import Download, PipPackage
from gpufix.redaction import scrubbed


def for_uv(package: PipPackage, indexes: Indexes) -> PipPackage:
    """uv stores a URL's token in its cache, so it gets gpufix's own copy of such a file.

    It takes a password for a wheel from its variables, and for a repository from the URL.
    """
    if package.direct:
        place = Direct.parse(package.direct)
        if is_local(place.url):
            return package
        url = indexes.logins.in_full(place.url)
        return (
            package if url == place.url else replace(package, direct=replace(place, url=url).line())
        )
    if len(package.files) != 1 or not (file := package.files[0]).url:
        return package
    if not (
        indexes.logins.has_token(file.url) or (package.sdist and indexes.logins.login_for(file.url))
    ):
        return package
    copy = _copy_of(file, indexes)
    return replace(package, wheels=(copy,)) if package.wheels else replace(package, sdist=copy)


def _copy_of(file: Download, indexes: Indexes) -> Download:
    listed = IndexFile(filename=file.filename, url=file.url, sha256=file.sha256)
    try:
        with fetched(listed, indexes):
            copy = kept_files.find(file.sha256, file.filename)
    except DownloadFailed as error:
        advice = indexes.logins.advice(file.url) if REFUSAL.search(error.message) else ""
        raise OutsideError(
            error.message, remedy=f"Nothing was changed. {advice}".strip()
        ) from error
    if copy is None:
        problem = f"cannot keep {file.filename} in {kept_files.folder()}"
        raise OutsideError(problem, remedy="Set GPUFIX_CACHE_DIR to a folder that you can write.")
    return replace(file, url=copy.as_uri())


def conceal_origin(dist: Distribution) -> None:
    """Take the tokens and the variables' values out of the direct_url.json that uv wrote."""
    with suppress(FileNotFoundError):
        record = msgspec.json.decode((path := dist.path / "direct_url.json").read_bytes())
        if scrubbed(record) != record:
            write_recorded(dist, path, msgspec.json.encode(scrubbed(record)))
