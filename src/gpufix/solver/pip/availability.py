"""Asks the default index which ordinary packages have wheels, so that little has to compile."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.conda.specs import pep440
from gpufix.indexes.client import Indexes, concurrently
from gpufix.indexes.pages import IndexFile
from gpufix.lockfiles.direct import is_direct
from gpufix.lockfiles.model import PipPackage
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.releases import installs, releases
from gpufix.solver.pip.stack_files import release
from gpufix.solver.pip.uv_compile import fails_to_build
from gpufix.stack.request import applies
from gpufix.target import Target
from gpufix.versions import pinned_version

_PYTHONS = tuple(f"3.{minor}" for minor in range(6, 16))
_UPPER_ENDS = ("==", "===", "<", "<=", "~=")


def wheel_pythons(project: Project, target: Target, indexes: Indexes) -> list[str] | None:
    """The Pythons, oldest first, for which most pinned ordinary packages have a wheel.

    A range with an upper end rules out the Pythons that came after its last release. A package
    with no wheel for the platform sets no limit. None if nothing sets one.
    """
    pinned = [
        entry
        for entry in project.entries
        if entry.installer == "pip" and entry.name not in packages()
        if entry.requirement and not is_direct(entry.text)
        if any(clause.operator in _UPPER_ENDS for clause in entry.requirement.specifier)
    ]
    targets = [replace(target, python=python) for python in _PYTHONS]

    def served(entry: Entry) -> set[str | None]:
        files = indexes.list_files(DEFAULT_SOURCE, "", entry.name or "")
        exact = pinned_version(entry.requirement)
        files = release(files, str(exact)) if exact else _last_release(files, entry)
        fitting = [t for t in targets if any(installs(file, t) for file in files)] or targets
        fitting = fitting if exact else targets[: targets.index(fitting[-1]) + 1]
        return {t.python for t in targets if t in fitting or not applies(entry, t)}

    limits = concurrently(served, pinned, indexes)
    counts = {python: sum(python in limit for limit in limits) for python in _PYTHONS}
    pythons = [python for python, count in counts.items() if count == max(counts.values())]
    return None if len(pythons) == len(_PYTHONS) else pythons


def _last_release(files: Sequence[IndexFile], entry: Entry) -> list[IndexFile]:
    """The files of the newest release with wheels that `entry` allows."""
    written = {file.filename.split("-")[1] for file in files if file.filename.endswith(".whl")}
    known = filter(None, map(pep440, written))
    last = max(entry.requirement.specifier.filter(known), default=None) if entry.requirement else ""
    return release(files, str(last)) if last else []


def avoidable_builds(
    locked: Iterable[PipPackage], project: Project, target: Target, indexes: Indexes
) -> list[str]:
    """The packages that would be compiled although another release has a wheel for the target."""
    exact = {
        e.name for e in (*project.entries, *project.constraints) if pinned_version(e.requirement)
    }
    exact |= {entry.name for entry in project.entries if is_direct(entry.text)}
    built = [package.name for package in locked if package.sdist and not package.wheels]
    exact |= compiled_on_request(project, built)
    names = [name for name in built if name not in exact]
    found = concurrently(lambda name: _has_binary_wheel(name, target, indexes), names, indexes)
    return list(compress(names, found))


def _has_binary_wheel(name: str, target: Target, indexes: Indexes) -> bool:
    """In any release. The sdist of a pure package needs no compiler, and is no reason to move."""
    files = indexes.list_files(DEFAULT_SOURCE, "", name)
    return any(not f.filename.endswith("-any.whl") and installs(f, target) for f in files)


def compiled_on_request(project: Project, names: Iterable[str]) -> set[str]:
    """Those of `names` that `--no-binary` covers."""
    options = " ".join(o for o in project.pip_options if o.startswith("--no-binary"))
    listed = set(map(canonicalize_name, re.split(r"[\s,=]+", options)))
    return {name for name in names if ":all:" in listed or name in listed}


def outdated_sdists(
    locked: Iterable[PipPackage], project: Project, target: Target, indexes: Indexes
) -> list[PipPackage]:
    """The releases to be compiled that have binary wheels, but none for the target's Python.

    A release with no wheels at all counts if others have them and its build fails here. Makers
    delete old wheels to stay within the index's quota, as PyAV did.
    """
    built = {p.name: p for p in locked if p.sdist and not p.wheels and p.by_name}
    return [
        built[name]
        for name in sorted(built.keys() - compiled_on_request(project, built))
        for found in releases(name, target, indexes)
        if str(found.version) == built[name].version
        if not found.usable
        or (
            _has_binary_wheel(name, target, indexes)
            and fails_to_build([built[name]], target, indexes)
        )
    ]


def on_default_index(locked: Sequence[PipPackage], indexes: Indexes) -> list[bool]:
    """For each package, whether the default index has the very files that it is locked to."""

    def has(package: PipPackage) -> bool:
        theirs = {file.url for file in indexes.list_files(DEFAULT_SOURCE, "", package.name)}
        return all(file.url in theirs for file in package.files)

    return concurrently(has, locked, indexes)
