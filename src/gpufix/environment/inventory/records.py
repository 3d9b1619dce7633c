"""Reads what installers recorded of a package: its files, their sizes and its requirements."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from gpufix.environment.installed import Distribution
from gpufix.environment.inventory.model import NATIVE, Copy

_REQUIRES = re.compile(r"^Requires-Dist: *(.+?)\s*$", re.MULTILINE)


class _CondaRecord(msgspec.Struct, frozen=True):
    files: tuple[str, ...] = ()


class Recorded(msgspec.Struct, frozen=True):
    """Rows of a RECORD: each file's size, if it is given, by its path from site-packages."""

    native: dict[str, int | None]
    packages: dict[str, int | None]
    """Each `__init__.py`."""


def recorded(dist: Distribution) -> Recorded:
    path = dist.path / "RECORD"
    try:
        status = path.stat()
        return _recorded(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return Recorded({}, {})


@lru_cache(maxsize=1024)
def _recorded(path: Path, _state: tuple[int, ...]) -> Recorded:
    """A repair reads an environment before and after changing it, so the state is in the key."""
    text = path.read_bytes()
    sizes = _rows_with(text, b".so", b".dll", b".pyd")
    native = {name: size for name, size in sizes.items() if NATIVE.search(name)}
    return Recorded(native, _rows_with(text, b"/__init__.py,"))


def _rows_with(text: bytes, *marks: bytes) -> dict[str, int | None]:
    """Only these are parsed: a framework has tens of thousands."""
    sizes = {}
    for mark in marks:
        at = text.find(mark)
        while at >= 0:
            end = text.find(b"\n", at)
            row = text[text.rfind(b"\n", 0, at) + 1 : end if end >= 0 else None]
            name, _, size = [*row.decode(errors="replace").rstrip().rsplit(",", 2), "", ""][:3]
            sizes[name.strip('"').replace("\\", "/")] = int(size) if size.isdecimal() else None
            at = text.find(mark, end) if end >= 0 else -1
    return sizes


def native_files(copy: Copy, prefix: Path) -> list[Path]:
    if copy.conda:
        return [prefix / name for name in conda_files(copy, prefix) if NATIVE.search(name)]
    dist = copy.distribution
    if dist is None:
        return []
    if _is_listed(dist):
        return [Path(os.path.normpath(dist.path.parent / name)) for name in recorded(dist).native]
    return list(_unlisted_files(dist, NATIVE))


def module_files(dist: Distribution, matching: re.Pattern[str]) -> tuple[Path, list[Path]]:
    """The folder that its modules are in, and those of its files there that `matching` finds."""
    root = _root(dist)
    files = dist.files(matching) if _is_listed(dist) else _unlisted_files(dist, matching)
    return root, [path for path in files if path.is_relative_to(root)]


def conda_files(copy: Copy, prefix: Path) -> tuple[str, ...]:
    package = copy.conda
    assert package
    path = prefix / "conda-meta" / f"{package.name}-{package.version}-{package.build}.json"
    return msgspec.json.decode(text_of(path) or "{}", type=_CondaRecord).files


def requirements(dist: Distribution) -> list[str]:
    return _REQUIRES.findall(text_of(dist.path / "METADATA").partition("\n\n")[0])


def text_of(path: Path) -> str:
    """Empty if it cannot be read, as in a package that is half installed."""
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""


def source_tree(dist: Distribution) -> Path | None:
    """The project folder of an editable install."""
    origin = dist.direct_url
    if not (origin and origin.dir_info and origin.dir_info.editable):
        return None
    return Path(re.sub(r"^/(?=\w:)", "", unquote(urlsplit(origin.url).path)))


def _is_listed(dist: Distribution) -> bool:
    return source_tree(dist) is None and (dist.path / "RECORD").exists()


def _root(dist: Distribution) -> Path:
    tree = source_tree(dist)
    if tree and any((tree / "src" / module).is_dir() for module in _modules(dist)):
        return tree / "src"
    return tree or dist.path.parent


def _modules(dist: Distribution) -> list[str]:
    named = text_of(dist.path / "top_level.txt").split() or [dist.name.replace("-", "_")]
    return [module for module in named if module.isidentifier()]


def _unlisted_files(dist: Distribution, matching: re.Pattern[str]) -> Iterator[Path]:
    """For an egg or a project in development, whose compiled files no installer lists."""
    root = _root(dist)
    for module in _modules(dist):
        yield from (path for path in root.glob(f"{module}.*") if matching.search(path.name))
        for folder, _, names in os.walk(root / module):
            yield from (Path(folder, name) for name in filter(matching.search, names))
