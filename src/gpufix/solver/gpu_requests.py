"""What a project means by `kernels-cu12` or `trainer[cuda]`: the GPU code that these bring."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.ordinary import has_cuda_sign, has_data
from gpufix.catalog.requirements import list_extras
from gpufix.errors import GpufixError
from gpufix.solver.loop import Attempt
from gpufix.solver.pip.releases import list_releases
from gpufix.solver.screened_releases import find_wheel, read_stated_build
from gpufix.stack.request import select_applicable
from gpufix.versions import admits, normalise_name


class GpuRequest(Struct, frozen=True):
    name: str
    version: str
    """The locked one."""
    extras: frozenset[str]
    """Only those whose names tell of a GPU."""


def list_gpu_requests(attempt: Attempt) -> Iterator[GpuRequest]:
    """The unlisted packages of the default index that are asked for by such a name or extra."""
    locked = {p.name: p.version for p in attempt.require_lock().pip if p.by_name}
    for entry in select_applicable(attempt.project.entries, attempt.stack.target):
        if entry.name in locked and entry.requirement and not has_data(entry.name):
            written = map(normalise_name, entry.requirement.extras)
            extras = frozenset(extra for extra in written if has_cuda_sign(f"-{extra}"))
            if extras or has_cuda_sign(entry.name):
                yield GpuRequest(entry.name, locked[entry.name], extras)


def read_release(name: str, release: str, attempt: Attempt) -> Build | None:
    """What its wheel's metadata states. None if it has no wheel, or that cannot be read."""
    target, indexes = attempt.stack.target, attempt.indexes
    with suppress(GpufixError):
        if wheel := find_wheel(name, release, target, indexes):
            return read_stated_build(name, wheel, target, indexes)
    return None


def list_lost_extras(request: GpuRequest, attempt: Attempt) -> list[str]:
    """Those that the locked release lacks, and that the newest one within the pins has."""
    name, project = request.name, attempt.constraints.project
    own = read_release(name, request.version, attempt) if request.extras else None
    if not own or not (lacking := request.extras - list_extras(own)):
        return []
    pins = [e.specifier for e in (*project.entries, *project.constraints) if e.name == name]
    last_day = attempt.constraints.settings.exclude_newer
    allowed = [
        str(release.version)
        for release in list_releases(name, attempt.stack.target, attempt.indexes)
        if release.wheel and release.stable and not (last_day and release.day > last_day)
        if all(admits(pin, str(release.version)) for pin in pins)
    ]
    newest = read_release(name, allowed[-1], attempt) if allowed else None
    return sorted(lacking & list_extras(newest)) if newest else []
