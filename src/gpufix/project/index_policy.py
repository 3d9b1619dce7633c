"""Keeps `resolve` away from the indexes of a project that `--source` does not name."""

from collections.abc import Collection
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpufix.catalog.sources import INDEX_PREFIX, locate
from gpufix.project.model import Project

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def limit_to_sources(
    project: Project, sources: Collection[str] | None
) -> tuple[Project, list[str]]:
    """`project` without the extra indexes and link pages of other hosts, and a note on each.

    `--index-url` stays, as the default index. So does a line for a source that gpufix knows, such
    as PyTorch's cu118 index: it only says which builds are meant, and uv never sees it.
    """

    def find_barred_host(url: str) -> str:
        host = urlsplit(url).hostname if url.lower().startswith(("http:", "https:")) else None
        free = sources is None or locate(url) or host in _THIS_MACHINE
        return host if host and not free and INDEX_PREFIX + host not in (sources or ()) else ""

    for entry in project.entries:
        if host := find_barred_host(entry.index):
            problem = f"{entry.name} is to come from {host} only, which --source leaves out"
            raise entry.origin.make_error(problem, f"Add {INDEX_PREFIX}{host} to --source.")
    hosts = dict.fromkeys(map(find_barred_host, (*project.extra_index_urls, *project.find_links)))
    notes = [
        f"The index at {host} is left out. To use it, add {INDEX_PREFIX}{host} to --source."
        for host in filter(None, hosts)
    ]
    extra = tuple(url for url in project.extra_index_urls if not find_barred_host(url))
    links = tuple(url for url in project.find_links if not find_barred_host(url))
    return replace(project, extra_index_urls=extra, find_links=links), notes
