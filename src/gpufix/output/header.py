"""Fills a lock's header from a resolution, and with the logins of a project that are no secret."""

import re

from gpufix.indexes.addresses import strip_login
from gpufix.indexes.logins import find_secret_urls
from gpufix.lockfiles.model import Header, StackEntry
from gpufix.project.model import Project
from gpufix.stack.model import Choice, Resolution
from gpufix.system.redaction import strip_credentials
from gpufix.system.variables import VARIABLE

_VARIABLE_LOGIN = re.compile(r"\w+://((?:[\w${}.%-]*:)?\$\{\w+\}:?)@")


def make_header(resolution: Resolution) -> Header:
    return Header(target=resolution.target, stack=tuple(map(_make_entry, resolution.stack)))


def _make_entry(choice: Choice) -> StackEntry:
    build = choice.build
    return StackEntry(
        name=build.name,
        version=build.version,
        source=build.source,
        cuda=build.cuda,
        cudnn=build.cudnn,
        evidence=build.evidence,
        reason=strip_credentials(choice.reason),
        local=build.local,
        index=build.index,
    )


def list_places(project: Project) -> list[str]:
    """Every text of `project` that may hold a URL."""
    entries = (*project.entries, *project.constraints)
    indexes = [project.index_url or "", *project.extra_index_urls, *project.find_links]
    indexes += project.logins
    return [*indexes, *project.channels, *(text for e in entries for text in (e.text, e.index))]


def find_variable_logins(project: Project) -> dict[str, str] | None:
    """For a header, such as {"https://host/simple": "ann:${PW}", "${INDEX}": ""}."""
    logins = {}
    for url in (url for text in list_places(project) for url in find_secret_urls(text)):
        if found := _VARIABLE_LOGIN.match(url):
            logins[strip_credentials(strip_login(url))] = found[1]
        elif VARIABLE.match(url):
            logins[strip_credentials(url)] = ""
    return logins or None
