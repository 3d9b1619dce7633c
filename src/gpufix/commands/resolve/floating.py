"""Asks uv which versions of the GPU packages the project's other packages can live with."""

from collections.abc import Iterator

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.fit import family
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock, LockConflict, PipPackage
from gpufix.project.model import Project
from gpufix.solver.moves import moved
from gpufix.solver.pip.plain_versions import discover
from gpufix.solver.pip.uv_failures import words_of
from gpufix.stack.model import Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.remainder import pinned_version
from gpufix.stack.request import Settings, request_of
from gpufix.versions import admits, numbers


def runs_on_gpu(name: str) -> bool:
    return name in packages() and packages()[name].runs_on_gpu


def names_floating(conflict: LockConflict, project: Project, failed: Resolution) -> bool:
    """Whether the conflict is about a GPU package that has no exact pin."""
    pinned = {entry.name for entry in project.entries if pinned_version(entry.requirement)}
    stack = {choice.build.name for choice in failed.stack}
    return any(map(runs_on_gpu, (stack - pinned) & set(words_of(conflict.message))))


def past_series(
    conflict: LockConflict, project: Project, failed: Resolution
) -> list[tuple[str, str]]:
    """Limits against the series of a build that the conflict names and whose pin has moved.

    They cover its other names too: tensorflow-gpu would fail as tensorflow did.
    """
    pins, words = request_of(project, failed.target).pins, words_of(conflict.message)
    for build in (choice.build for choice in failed.stack if choice.build.name in words):
        names = [
            package.name
            for package in packages().values()
            if package.name == build.name or (package.owns and package.owns == family(build).owns)
        ]
        if not all(admits(pins.get(name, ""), build.version) for name in names):
            return [(name, "!={}.{}.*".format(*numbers(build.version), 0)) for name in names]
    return []


def draft_lock(
    catalog: Catalog, settings: Settings, indexes: Indexes, project: Project, failed: Resolution
) -> Lock:
    """Versions only: uv's choice, among releases of which some build fits the target."""
    decided = {choice.build.name: f"=={choice.build.version}" for choice in failed.stack}
    changed = {change.name for change in failed.changes} & packages().keys()
    relaxed = {name: decided.get(name, "") for name in changed if failed.status == "relaxed"}
    found = discover(
        moved(project, relaxed),
        failed.target,
        indexes,
        constraints=list(_unfit_versions(Pool(catalog, failed.target, settings))),
        exclude_newer=settings.exclude_newer or None,
    )
    return Lock(header=None, pip=tuple(PipPackage(name=n, version=v) for n, v in found.items()))


def _unfit_versions(pool: Pool) -> Iterator[str]:
    for name in filter(runs_on_gpu, packages()):
        if unfit := pool.exclude_unfit(name):
            yield name + unfit
