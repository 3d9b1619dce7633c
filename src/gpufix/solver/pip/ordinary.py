"""Locks the packages outside the stack, each to the files that the target would install."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpufix.catalog.sources import locate
from gpufix.conflicts import LockConflict
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import PipPackage
from gpufix.lockfiles.tags import rank_wheel
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.availability import check_default_index
from gpufix.solver.pip.stack_files import add_hash
from gpufix.solver.pip.uv_compile import UvCompile
from gpufix.stack.remainder import list_index_lines
from gpufix.stack.request import applies
from gpufix.target import Target


def lock_ordinary(
    compiler: UvCompile,
    wanted: Sequence[str],
    stubs: Mapping[str, str],
    project: Project,
    target: Target,
    indexes: Indexes,
) -> list[PipPackage]:
    """What `project` and the lines `wanted` need, less the packages that have a stub."""
    constraints = [f"{name} @ {url}" for name, url in stubs.items()]
    locked = [p for p in compiler.packages(wanted, constraints) if p.name not in stubs]
    with_hashes = {e.name: e for e in project.entries if e.hashes and applies(e, target)}
    locked = [_apply_hashes(with_hashes.get(package.name), package) for package in locked]
    locked = _mark_default_index(locked, project, indexes)
    return [_choose_files(package, target, indexes) for package in locked]


def _apply_hashes(entry: Entry | None, package: PipPackage) -> PipPackage:
    """A line with `--hash` allows only those files."""
    if not entry or package.direct or not all(h.startswith("sha256:") for h in entry.hashes):
        return package
    allowed = {digest.removeprefix("sha256:").lower() for digest in entry.hashes}
    wheels = tuple(wheel for wheel in package.wheels if wheel.sha256 in allowed)
    sdist = package.sdist if package.sdist and package.sdist.sha256 in allowed else None
    if not (wheels or sdist):
        raise LockConflict(
            f"no file of {package.name} {package.version} for this target has one of these hashes",
            packages=[package.name],
            where=str(entry.origin),
            remedy="If they were made for another platform or Python, remove them.",
        )
    return replace(package, wheels=wheels, sdist=sdist)


def _mark_default_index(
    locked: list[PipPackage], project: Project, indexes: Indexes
) -> list[PipPackage]:
    """With a second index in play, only the default one can say which files are its own."""
    others = [url for _, url in list_index_lines(project) if not locate(url)]
    others += [entry.index for entry in project.entries if entry.index]
    if not others and "UV_EXTRA_INDEX_URL" not in indexes.make_uv_variables():
        return locked
    asked = [p for p in locked if p.by_name and "--no-index" not in project.pip_options]
    answers = zip(asked, check_default_index(asked, indexes), strict=True)
    named = {package.name for package, found in answers if found}
    return [replace(package, by_name=package.name in named) for package in locked]


def _choose_files(package: PipPackage, target: Target, indexes: Indexes) -> PipPackage:
    """Its wheels, best first, or else its sdist. The best file is hashed if its index did not."""
    if package.direct:
        return package
    if package.wheels:
        best, *others = sorted(
            package.wheels, key=lambda w: (rank_wheel(w.filename, target), w.url)
        )
        wheels = (add_hash(best, indexes), *(wheel for wheel in others if wheel.sha256))
        return replace(package, wheels=wheels, sdist=None)
    if package.sdist:
        return replace(package, sdist=add_hash(package.sdist, indexes))
    raise LockConflict(
        f"{package.name} {package.version} has no file for Python {target.python} with glibc "
        f"{target.glibc} on {target.platform}",
        packages=[package.name],
        remedy=f"Pin a release of {package.name} that has one.",
    )
