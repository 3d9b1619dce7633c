"""The paths that a conda change will write or delete, so that only those need be kept."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from gpufix.conda.base import Conda
from gpufix.conda.records import (
    CondaPackage,
    CondaPaths,
    get_stem,
    list_cache_folders,
    read_installed,
    split_location,
)
from gpufix.environment.listings import read_listed_files
from gpufix.environment.model import Environment
from gpufix.plan.model import Plan
from gpufix.plan.preflight import check_room
from gpufix.system.trees import find_bytecode, find_nearest_existing

# What conda, mamba and rattler write besides the packages' files.
_BOOKKEEPING = (
    "conda-meta",
    "conda-meta/history",
    ".messages.txt",
    ".condatmp",
    "__clobbers__",
    "CACHEDIR.TAG",
)
_PATHS = "info/paths.json"
_SCRIPT = re.compile(r"\..+-(pre|post)-(un)?link\.(sh|bat)")
# The scripts of NVIDIA's packages only show a licence.
_HARMLESS = re.compile(
    r"""\s*(#.*|echo "[^"`$]*"\s*>>\s*"?\$\{?PREFIX\}?"?/\.messages\.txt"?)?\s*"""
)


class _Noarch(Struct, frozen=True):
    entry_points: tuple[str, ...] | None = None


class _Link(Struct, frozen=True):
    noarch: _Noarch = _Noarch()


class Footprint(Struct, frozen=True):
    paths: set[Path]
    incoming: set[Path]
    """The new packages' files, except those that the old packages have too."""
    is_complete: bool
    """False if conda may write elsewhere too, as when a package has a link script."""


def find_footprint(conda: Conda, plan: Plan, prefix: Path, env: Environment | None) -> Footprint:
    """Fetch the plan's packages first. Raises OutsideError if they cannot fit on the disk."""
    incoming, outgoing = list(plan.conda_in), list[CondaPackage]()
    if env:
        coming, going = conda.list_changes(prefix, plan.conda_in, remove=plan.conda_out)
        incoming = list({*coming, *(p for p in plan.conda_in if p.name in plan.conda_out)})
        outgoing = [*going, *(p for p in read_installed(prefix) if p.name in plan.conda_out)]
    site, complete = env.site_packages if env else None, True
    for python in (package for package in incoming if package.name == "python"):
        if not (site and env and python.version.startswith(f"{env.python}.")):
            site, complete = _locate_site(python, prefix), env is None
    leaving = {prefix / name for name in list_conda_files(prefix, outgoing)}
    paths, size = set(leaving), 0
    caches = conda.list_package_caches() if incoming else []
    disk = find_nearest_existing(prefix).stat().st_dev
    for package in incoming:
        folders, sizes = _list_unpacked(package, caches), []
        complete &= bool(folders)
        for folder in folders:  # The caches may differ, and the tool may use any of them.
            listed = msgspec.json.decode((folder / _PATHS).read_bytes(), type=CondaPaths)
            placed = dict(_list_places(folder, listed, prefix, site or prefix / "site-packages"))
            complete &= not any(map(_is_script, placed.values()))
            paths.update(placed)
            sizes = [each.size_in_bytes or 0 for each in listed.paths]
        if all(folder.stat().st_dev != disk for folder in folders):
            size += sum(sizes)
    complete &= not any(_is_script(path) for path in leaving if "unlink" in path.name)
    check_room(prefix, size)
    # conda sets a file aside under this name while it works.
    aside = [Path(f"{path}.c~") for path in leaving] if conda.name == "conda" else []
    own = (prefix / name for name in (*_BOOKKEEPING, *_name_records([*outgoing, *incoming])))
    return Footprint({*paths, *find_bytecode(paths), *aside, *own}, paths - leaving, complete)


def list_conda_files(prefix: Path, packages: Iterable[CondaPackage]) -> list[str]:
    return [n for each in _name_records(packages) for n in read_listed_files(prefix, each, prefix)]


def _name_records(packages: Iterable[CondaPackage]) -> list[str]:
    return [f"conda-meta/{get_stem(package)}.json" for package in packages]


def _locate_site(python: CondaPackage, prefix: Path) -> Path:
    if split_location(python)[1].startswith("win"):
        return prefix / "Lib/site-packages"
    series = ".".join(python.version.split(".")[:2])
    free_threaded = "t" if re.search(r"cp\d+t", python.build) else ""
    return prefix / f"lib/python{series}{free_threaded}/site-packages"


def _list_unpacked(package: CondaPackage, caches: Sequence[Path]) -> list[Path]:
    folders = (folder / get_stem(package) for folder in list_cache_folders(package, caches))
    return [folder for folder in folders if (folder / _PATHS).is_file()]


def _list_places(
    folder: Path, listed: CondaPaths, prefix: Path, site: Path
) -> Iterator[tuple[Path, Path]]:
    """Each file's place in the prefix, and in the unpacked package `folder`."""
    link = folder / "info/link.json"
    noarch = msgspec.json.decode(link.read_bytes() if link.exists() else b"{}", type=_Link).noarch
    scripts = prefix / ("Scripts" if site.parent.name == "Lib" else "bin")
    moved = {"site-packages": site, "python-scripts": scripts}
    for each in listed.paths:
        first, _, rest = each.path.partition("/")
        yield moved[first] / rest if first in moved else prefix / each.path, folder / each.path
    for entry_point in noarch.entry_points or ():
        for suffix in ("", ".exe", "-script.py"):
            yield scripts / f"{entry_point.partition('=')[0].strip()}{suffix}", link


def _is_script(path: Path) -> bool:
    """Whether `path` is a link script that might write anywhere."""
    if not (_SCRIPT.fullmatch(path.name) and path.is_file()):
        return False
    return not all(map(_HARMLESS.fullmatch, path.read_text(errors="replace").splitlines()))
