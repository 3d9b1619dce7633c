"""Says so where a package that the project names is an old release because of the stack."""

from collections.abc import Iterator
from contextlib import suppress

from gpufix.catalog.requirements import find_specifier
from gpufix.errors import GpufixError
from gpufix.fit import family
from gpufix.indexes.uv import get_retried
from gpufix.lockfiles.model import PipPackage
from gpufix.solver.constraints import PassOver
from gpufix.solver.gpu_requests import read_release
from gpufix.solver.loop import Attempt
from gpufix.solver.pip.releases import list_releases
from gpufix.versions import admits, version


def describe_set_back(attempt: Attempt) -> Iterator[str]:
    """kt-kernel 0.7 pins a torch that a GTX 1080 cannot run, so uv takes one with no GPU code."""
    known = attempt.constraints
    entries = (*known.project.entries, *known.project.constraints)
    told = {e.name for e in entries if e.specifier} | {c.entry.name for c in known.find(PassOver)}
    free = {entry.name for entry in known.project.entries} - told - attempt.stack.names
    names = set() if known.settings.exclude_newer else free & get_retried(attempt.indexes)
    for package in attempt.require_lock().pip:
        if package.name in names and package.by_name:
            with suppress(GpufixError):  # The lock stands without this note.
                yield from _describe(package, attempt)


def _describe(package: PipPackage, attempt: Attempt) -> Iterator[str]:
    name, target, indexes = package.name, attempt.stack.target, attempt.indexes
    listed = (r.version for r in list_releases(name, target, indexes) if r.wheel and r.stable)
    newest = max((one for one in listed if one > version(package.version)), default=None)
    if newest and (stated := read_release(name, str(newest), attempt)):
        for build in (b for b in attempt.stack.builds if family(b).kind == "framework"):
            wanted = find_specifier(stated, build.name, target) or ""
            if not admits(wanted, build.full_version):
                yield (
                    f"{name} {package.version} is not its newest release: {newest} requires "
                    f"{build.name}{wanted}, and the stack has {build.version}."
                )
