"""Which screened packages of a lock do not fit, and whether that refuses the lock."""

from collections.abc import Iterator

from gpufix.catalog.ordinary import has_cuda_sign
from gpufix.catalog.requirements import list_dependencies
from gpufix.solver.gpu_requests import list_gpu_requests, read_release
from gpufix.solver.loop import Attempt
from gpufix.solver.screened_releases import find_faults


def list_unfit(attempt: Attempt) -> set[str]:
    pool = attempt.pool
    return {b.name for b in attempt.screened if find_faults(b, attempt.stack.builds, pool)}


def list_brought(attempt: Attempt) -> set[str]:
    """Those that only come with another package, which may never load them."""
    asked = {entry.name for entry in attempt.constraints.project.entries}
    # A package that is named for the GPU, or only binds to it, needs the kernels that it requires.
    target = attempt.stack.target
    bound = (b for b in attempt.screened if b.name in asked and not b.optional)
    users = (build for build in bound if has_cuda_sign(build.name) or not build.code)
    needed = {need.name for build in users for need in list_dependencies(build, target)}
    kernels = {build.name for build in attempt.screened if build.code and not build.optional}
    if kernels - needed - asked:
        needed |= set(_list_requested(attempt, kernels))
    return {build.name for build in attempt.screened} - asked - (needed & kernels)


def _list_requested(attempt: Attempt, kernels: set[str]) -> Iterator[str]:
    """What a name such as `ops-jax-cu12` requires, and the one back end that `mlx[cuda]` adds.

    An extra that brings several packages with kernels may be of use with only some of them.
    """
    target = attempt.stack.target
    for request in list_gpu_requests(attempt):
        if stated := read_release(request.name, request.version, attempt):
            own = {need.name for need in list_dependencies(stated, target)}
            added = {need.name for need in list_dependencies(stated, target, request.extras)} - own
            yield from own if has_cuda_sign(request.name) else ()
            yield from added if len(added & kernels) == 1 else ()


def is_refused(attempt: Attempt) -> bool:
    brought = list_brought(attempt) if attempt.errors else set()
    return any(brought.isdisjoint(error.packages) for error in attempt.errors)
