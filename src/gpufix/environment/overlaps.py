"""Finds wheels that wrote the same modules, as opencv-python and opencv-python-headless do.

Installers let the later one write over the earlier, and removing either deletes files of both.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from msgspec import Struct

from gpufix.environment.distribution import Distribution
from gpufix.environment.record import RecordRow, read_rows
from gpufix.system.textfiles import read_or_empty

_TOP = re.compile(rb"\n(\w+)(?:/|\.py,)")
_MODULE = re.compile(r"(?:\w+/)*\w+(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")
_CODE = re.compile(rb"(?m)^(?:(?:from \S+ import|import|def|class) |\w+ ?=)")
_NAMESPACE = re.compile(rb"extend_path|declare_namespace")


class Overlap(Struct, frozen=True, kw_only=True):
    """Packages whose RECORDs list the same modules with different contents."""

    module: str
    """The top-level module that they share."""
    names: tuple[str, ...]
    differing: tuple[str, ...]
    """Those files, by their paths from site-packages."""
    variants: bool
    """They share most modules, so one can serve for the others. If not, only names collide."""


class TopModules(Struct, frozen=True):
    names: tuple[str, ...]
    main: str
    """The one with the most files."""
    has_init: bool
    """The main one is a folder with an __init__.py."""


def read_top_modules(dist: Distribution) -> TopModules:
    """It only scans the RECORD, as parsing them all would take several times as long."""
    data = b"\n" + read_or_empty(dist.path / "RECORD")
    counts = Counter(_TOP.findall(data))
    del counts[b"__pycache__"]
    main = max(counts, key=counts.__getitem__, default=b"")
    names = tuple(map(bytes.decode, counts))
    return TopModules(names, main.decode(), b"\n%s/__init__.py," % main in data)


def find_overlaps(
    dists: Mapping[str, Distribution], tops: Mapping[str, TopModules]
) -> Iterator[Overlap]:
    """Only a package's main module counts, since many wheels ship a stray `tests` folder."""
    users = defaultdict(list)
    for name, modules in tops.items():
        for top in modules.names:
            users[top].append(name)
    for top, names in users.items():
        if len(names) > 1 and (main := {name for name in names if tops[name].main == top}):
            yield from _compare(top, [dists[name] for name in sorted(names)], main)


def list_modules(dist: Distribution, top: str) -> dict[str, RecordRow]:
    """Its Python and extension modules under the top-level name `top`, by path."""
    rows = (row for row in read_rows(dist.path) if row.path.startswith((f"{top}/", f"{top}.")))
    return {row.path: row for row in rows if _MODULE.fullmatch(row.path)}


def list_whole(overlap: Overlap, dists: Sequence[Distribution]) -> list[Distribution]:
    """Those of `dists` whose own modules are all in place, going by their sizes."""
    site = dists[0].path.parent
    return [
        dist
        for dist in dists
        if all(_is_in_place(site, row) for row in list_modules(dist, overlap.module).values())
    ]


def list_leftovers(overlap: Overlap, last: Distribution, other: Distribution) -> list[str]:
    """The modules of `other` that lie among those of `last`, which has none of that name."""
    own = list_modules(last, overlap.module)
    return [name for name in list_modules(other, overlap.module) if name not in own]


def _compare(top: str, dists: Sequence[Distribution], main: set[str]) -> Iterator[Overlap]:
    site, files = dists[0].path.parent, {dist.name: list_modules(dist, top) for dist in dists}
    groups: list[Overlap] = []
    for one, other in combinations(files, 2):
        shared = files[one].keys() & files[other].keys()
        differing = {name for name in shared if files[one][name].hash != files[other][name].hash}
        if main.isdisjoint((one, other)) or all(_is_namespace(site / n) for n in differing):
            continue
        names, alike = {one, other}, 2 * len(shared) > min(len(files[one]), len(files[other]))
        alike = alike and names <= main
        for joined in [group for group in groups if names.intersection(group.names)]:
            groups.remove(joined)
            names, alike = names.union(joined.names), alike and joined.variants
            differing.update(joined.differing)
        listed = {"names": tuple(sorted(names)), "differing": tuple(sorted(differing))}
        groups.append(Overlap(module=top, variants=alike, **listed))
    yield from groups


def _is_namespace(path: Path) -> bool:
    """Whether it only marks a folder that several packages share, such as `backports`."""
    if path.name != "__init__.py":
        return False
    text = read_or_empty(path)
    return not _CODE.search(text) or bool(_NAMESPACE.search(text))


def _is_in_place(site: Path, row: RecordRow) -> bool:
    try:
        return row.size in ("", str(os.path.getsize(f"{site}/{row.path}")))  # noqa: PTH202
    except OSError:
        return False
