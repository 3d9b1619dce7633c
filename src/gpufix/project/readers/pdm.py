"""Reads the sources in `[tool.pdm]`: https://pdm-project.org/latest/usage/config/."""

from gpufix.project.draft import Draft
from gpufix.project.syntax.tables import Origins, Table


class _Source(Table, frozen=True):
    name: str = ""
    url: str = ""
    type: str = "index"


class Pdm(Table, frozen=True):
    source: tuple[_Source, ...] = ()


def add_sources(pdm: Pdm, origins: Origins, draft: Draft) -> None:
    """Without them, a private package's name would be looked up on the default index."""
    for source in (source for source in pdm.source if source.url):
        if source.type == "find_links":
            draft.find_links.append(source.url)
        elif source.name == "pypi":
            draft.set_index(source.url, origins.of(source.url))
        else:
            draft.extra_index_urls.append(source.url)
