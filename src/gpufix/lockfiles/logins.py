"""Carries a project's logins from `resolve` to `apply`, with no secret in the lock."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpufix.errors import InputError
from gpufix.indexes.addresses import without_login
from gpufix.indexes.logins import urls_in
from gpufix.lockfiles.model import Header
from gpufix.project.model import Project
from gpufix.system.redaction import without_credentials
from gpufix.system.textfiles import read_text
from gpufix.system.variables import VARIABLE

_VARIABLE_LOGIN = re.compile(r"\w+://((?:[\w${}.%-]*:)?\$\{\w+\}:?)@")


def places_of(project: Project) -> list[str]:
    """Every text of `project` that may hold a URL."""
    entries = (*project.entries, *project.constraints)
    indexes = [project.index_url or "", *project.extra_index_urls, *project.find_links]
    indexes += project.logins
    return [*indexes, *project.channels, *(text for e in entries for text in (e.text, e.index))]


def variable_logins(project: Project) -> dict[str, str] | None:
    """For a header, such as {"https://host/simple": "ann:${PW}", "${INDEX}": ""}."""
    logins = {}
    for url in (url for text in places_of(project) for url in urls_in(text)):
        if found := _VARIABLE_LOGIN.match(url):
            logins[without_credentials(without_login(url))] = found[1]
        elif VARIABLE.match(url):
            logins[without_credentials(url)] = ""
    return logins or None


def texts_with_logins(file: Path, header: Header | None) -> Iterator[str]:
    """The files that the lock `file` was resolved from, the logins that it records, and itself."""
    inputs = header.inputs.files if header and header.inputs else ()
    for name in dict.fromkeys([*inputs, *((header and header.read) or ())]):
        with suppress(InputError):
            yield read_text(path) if (path := file.parent.resolve() / name).is_file() else ""
    for url, login in ((header and header.logins) or {}).items():
        yield url.replace("://", f"://{login}@", 1) if login else url
    yield read_text(file)
