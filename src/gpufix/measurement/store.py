"""Writes builds into a knowledge folder: sorted, one a line, and never half written."""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec
from filelock import FileLock
from packaging.version import Version

import gpufix
from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import (
    Catalog,
    get_builds_path,
    get_stamp_path,
    get_user_knowledge,
    is_from_another_gpufix,
    read_builds,
)
from gpufix.catalog.packages import is_library, packages
from gpufix.paths import get_cache_dir, locate_shipped
from gpufix.system.textfiles import write_atomically

_DOCUMENTED = "documented"


def store(builds: Iterable[Build], root: Path) -> None:
    """Add `builds` to `root`, each in the file of its source, in place of its earlier record."""
    files: dict[Path, list[Build]] = {}
    for build in builds:
        path = get_builds_path(root, build.name, build.platform, build.source)
        files.setdefault(path, []).append(build)
    # The lock lies in the cache so that it does not litter a checkout.
    get_cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(get_cache_dir() / "learn.lock"):
        for path, new in files.items():
            replaced = {build.key for build in new}
            if is_from_another_gpufix(path):
                known = Catalog([locate_shipped("knowledge")]).builds(new[0].name, new[0].platform)
                replaced |= {build.key for build in known if build.evidence == "measured"}
            kept = [b for b in read_builds(path) if b.key not in replaced] if path.exists() else []
            _write(path, kept + new)
            if root == get_user_knowledge():
                write_atomically(get_stamp_path(path), gpufix.__version__)
        if any(build.provides for new in files.values() for build in new):
            write_providers(root)


def store_documented(builds: Iterable[Build], root: Path) -> None:
    """Make `builds` the only ones that `root` has from the curated tables."""
    files: dict[Path, list[Build]] = {}
    for build in builds:
        path = get_builds_path(root, build.name, build.platform, _DOCUMENTED)
        files.setdefault(path, []).append(build)
    for path, listed in files.items():
        _write(path, listed)
    for stale in set(root.glob(f"builds/*/*.{_DOCUMENTED}.jsonl")) - set(files):
        stale.unlink()
    write_providers(root)


def _write(path: Path, builds: list[Build]) -> None:
    ordered = sorted(builds, key=lambda build: (Version(build.version), build.key))
    write_atomically(path, msgspec.json.Encoder().encode_lines(ordered).decode())


def collect_providers(root: Path) -> dict[str, dict[str, list[str]]]:
    """For each platform and soname, the library packages that have a build which provides it."""
    found: dict[str, dict[str, list[str]]] = {}
    for name in sorted(filter(is_library, packages())):
        paths = (root / "builds" / name).glob("*.jsonl")
        builds = (build for path in paths for build in read_builds(path))
        for platform, soname in {(b.platform, soname) for b in builds for soname in b.provides}:
            found.setdefault(platform, {}).setdefault(soname, []).append(name)
    return found


def write_providers(root: Path) -> None:
    platforms = (
        f"{json.dumps(platform)}: {{\n"
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(sonames.items()))
        + "\n}"
        for platform, sonames in sorted(collect_providers(root).items())
    )
    write_atomically(root / "builds" / "providers.json", "{\n" + ",\n".join(platforms) + "\n}\n")
