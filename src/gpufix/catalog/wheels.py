"""The Pythons that each release of a compiled package has wheels for, from `knowledge/wheels.tsv`.

`tools/wheels.py` reads that from PyPI. After a comment, each line has a package, its oldest and its
newest Python, and releases. The newest is empty where a wheel serves all later Pythons.
"""

from functools import cache

from msgspec import Struct

from gpufix.paths import locate_shipped


class Release(Struct, frozen=True):
    version: str
    oldest_python: str
    newest_python: str


@cache
def load_releases() -> dict[str, list[Release]]:
    """Each package's, the oldest first."""
    releases: dict[str, list[Release]] = {}
    for line in (locate_shipped("knowledge") / "wheels.tsv").read_text("utf-8").splitlines()[1:]:
        name, oldest, newest, versions = line.split("\t")
        releases.setdefault(name, []).extend(Release(v, oldest, newest) for v in versions.split())
    return releases
