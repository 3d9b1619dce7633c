"""Looks up builds: those that ship with gpufix and those in the user's cache.

Builds are stored one a line in `builds/<package>/<platform>.<origin>.jsonl`, so a request reads
only the packages that it touches. The origin is the source that was read, or "documented".
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

import gpufix
from gpufix.catalog.builds import Build
from gpufix.errors import InputError
from gpufix.paths import get_cache_dir, locate_shipped
from gpufix.target import Platform

_DECODER = msgspec.json.Decoder(Build)


def get_builds_path(root: Path, name: str, platform: Platform, origin: str) -> Path:
    """Where the knowledge folder `root` keeps these builds."""
    return root / "builds" / name / f"{platform}.{origin.replace(':', '-')}.jsonl"


def read_builds(path: Path) -> list[Build]:
    try:
        return _DECODER.decode_lines(path.read_bytes())
    except msgspec.DecodeError as error:
        remedy = "Delete this file and run `gpufix learn` again."
        raise InputError(str(error), where=str(path), remedy=remedy) from error


def get_user_knowledge() -> Path:
    """The knowledge folder that `learn` and measuring on demand write to."""
    return get_cache_dir() / "knowledge"


def get_stamp_path(path: Path) -> Path:
    """The file beside `path` that holds the version of gpufix that last wrote `path`."""
    return path.with_suffix(".version")


def is_from_another_gpufix(path: Path) -> bool:
    """If so, the shipped measurements win over its builds: this version may have corrected them."""
    if not path.is_relative_to(get_user_knowledge()):
        return False
    stamp = get_stamp_path(path)
    return not stamp.is_file() or stamp.read_bytes() != gpufix.__version__.encode()


class Catalog:
    def __init__(self, roots: Sequence[Path] | None = None) -> None:
        """Read the knowledge folders `roots`; a later one overrides an earlier one."""
        if roots is None:
            roots = (locate_shipped("knowledge"), get_user_knowledge())
        self._roots = roots
        self._loaded: dict[tuple[str, Platform], tuple[Build, ...]] = {}

    def builds(self, name: str, platform: Platform) -> tuple[Build, ...]:
        if (name, platform) not in self._loaded:
            folders = (root / "builds" / name for root in self._roots)
            shipped_first = (p for f in folders for p in sorted(f.glob(f"{platform}.*.jsonl")))
            paths = sorted(shipped_first, key=lambda path: not self._is_outdated(path))
            self._loaded[name, platform] = _merge(map(read_builds, paths))
        return self._loaded[name, platform]

    def _is_outdated(self, path: Path) -> bool:
        return not path.is_relative_to(self._roots[0]) and is_from_another_gpufix(path)

    def copy_with(self, builds: Iterable[Build]) -> "Catalog":
        """This catalog with `builds` in place of its own records of them."""
        wider = Catalog(self._roots)
        wider._loaded = dict(self._loaded)
        for build in builds:
            known = wider.builds(build.name, build.platform)
            same = (build.key, build.cuda)
            others = (other for other in known if (other.key, other.cuda) != same)
            wider._loaded[build.name, build.platform] = (*others, build)
        return wider

    def list_providers(self, library: str, platform: Platform) -> list[str]:
        """The library packages of which some build holds this soname or DLL."""
        found = (index.get(platform, {}).get(library, ()) for index in self._providers)
        return list(dict.fromkeys(name for names in found for name in names))

    @cached_property
    def _providers(self) -> list[dict[str, dict[str, list[str]]]]:
        paths = (root / "builds" / "providers.json" for root in self._roots)
        return [msgspec.json.decode(path.read_bytes()) for path in paths if path.exists()]


def _merge(files: Iterable[list[Build]]) -> tuple[Build, ...]:
    """Keeps one record of each build. A measured one wins over a documented one, else the later."""
    known: dict[tuple[str, ...], list[Build]] = {}
    for file in files:
        groups: dict[tuple[str, ...], list[Build]] = {}
        for build in file:
            groups.setdefault(build.key, []).append(build)
        for key, group in groups.items():
            known[key] = _choose_better(known[key], group) if key in known else group
    return tuple(build for group in known.values() for build in group)


def _choose_better(earlier: list[Build], later: list[Build]) -> list[Build]:
    keep_earlier = (earlier[0].evidence, later[0].evidence) == ("measured", "documented")
    kept, other = (earlier, later[0]) if keep_earlier else (later, earlier[0])
    if not kept[0].pythons:
        return kept
    # A mirror may lack the files of some Pythons, and that says nothing about the release.
    pythons = tuple(dict.fromkeys(kept[0].pythons + other.pythons))
    return [msgspec.structs.replace(build, pythons=pythons) for build in kept]
