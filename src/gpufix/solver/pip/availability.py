"""Asks the default index which ordinary packages have wheels, so that little has to compile."""

from collections.abc import Iterable, Sequence
from itertools import compress

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.catalog.targets import load_pythons
from gpufix.conda.specs import parse_pep440
from gpufix.indexes.client import Indexes, map_concurrently
from gpufix.indexes.pages import IndexFile
from gpufix.lockfiles.direct import is_direct
from gpufix.lockfiles.model import PipPackage
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.releases import is_installable, list_releases
from gpufix.solver.pip.stack_files import select_release
from gpufix.solver.pip.uv_compile import fails_to_build
from gpufix.stack.remainder import list_pinned
from gpufix.stack.request import applies
from gpufix.stack.spellings import select_no_binary
from gpufix.target import Target
from gpufix.versions import find_pinned_version, parse_numbers

_UPPER_ENDS = ("==", "===", "<", "<=", "~=")


def find_wheel_pythons(project: Project, target: Target, indexes: Indexes) -> list[str] | None:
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
    every = sorted(load_pythons(), key=parse_numbers)
    targets = [replace(target, python=python) for python in every]

    def served(entry: Entry) -> set[str | None]:
        files = indexes.list_files(DEFAULT_SOURCE, "", entry.name or "")
        exact = find_pinned_version(entry.requirement)
        files = select_release(files, str(exact)) if exact else _find_last_release(files, entry)
        fitting = [t for t in targets if any(is_installable(file, t) for file in files)] or targets
        fitting = fitting if exact else targets[: targets.index(fitting[-1]) + 1]
        return {t.python for t in targets if t in fitting or not applies(entry, t)}

    limits = map_concurrently(served, pinned, indexes)
    counts = {python: sum(python in limit for limit in limits) for python in every}
    pythons = [python for python, count in counts.items() if count == max(counts.values())]
    return None if len(pythons) == len(every) else pythons


def _find_last_release(files: Sequence[IndexFile], entry: Entry) -> list[IndexFile]:
    """The files of the newest release with wheels that `entry` allows."""
    written = {
        word for f in files if f.filename.endswith(".whl") for word in f.filename.split("-")[1:2]
    }
    known = filter(None, map(parse_pep440, written))
    last = max(entry.requirement.specifier.filter(known), default=None) if entry.requirement else ""
    return select_release(files, str(last)) if last else []


def find_avoidable_builds(
    locked: Iterable[PipPackage], project: Project, target: Target, indexes: Indexes
) -> list[str]:
    """The packages that would be compiled although another release has a wheel for the target."""
    exact: set[str | None] = set(list_pinned((*project.entries, *project.constraints)))
    exact |= {entry.name for entry in project.entries if is_direct(entry.text)}
    built = [package.name for package in locked if package.sdist and not package.wheels]
    exact |= select_no_binary(project, built)
    names = [name for name in built if name not in exact]
    found = map_concurrently(lambda name: _has_binary_wheel(name, target, indexes), names, indexes)
    return list(compress(names, found))


def _has_binary_wheel(name: str, target: Target, indexes: Indexes) -> bool:
    """In any release. The sdist of a pure package needs no compiler, and is no reason to move."""
    files = indexes.list_files(DEFAULT_SOURCE, "", name)
    return any(not f.filename.endswith("-any.whl") and is_installable(f, target) for f in files)


def find_outdated_sdists(
    locked: Iterable[PipPackage], project: Project, target: Target, indexes: Indexes
) -> list[PipPackage]:
    """The releases to be compiled that have binary wheels, but none for the target's Python.

    A release with no wheels at all counts if others have them and its build fails here. Makers
    delete old wheels to stay within the index's quota, as PyAV did.
    """
    built = {p.name: p for p in locked if p.sdist and not p.wheels and p.by_name}
    return [
        built[name]
        for name in sorted(built.keys() - select_no_binary(project, built))
        for found in list_releases(name, target, indexes)
        if str(found.version) == built[name].version
        if not found.usable
        or (
            _has_binary_wheel(name, target, indexes)
            and fails_to_build([built[name]], target, indexes)
        )
    ]


def check_default_index(locked: Sequence[PipPackage], indexes: Indexes) -> list[bool]:
    """For each package, whether the default index has the very files that it is locked to."""

    def has(package: PipPackage) -> bool:
        theirs = {file.url for file in indexes.list_files(DEFAULT_SOURCE, "", package.name)}
        return all(file.url in theirs for file in package.files)

    return map_concurrently(has, locked, indexes)
