"""Corrects the knowledge base by what a source really has: a wheel's metadata, and its listing."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import find_specifier, group_requirements, list_dependencies
from gpufix.conflicts import MetadataDiffers
from gpufix.indexes.client import Indexes
from gpufix.measurement.inference import infer_builds
from gpufix.measurement.releases import group_releases, record_requirements
from gpufix.solver.pip.stack_files import pin_builds
from gpufix.stack.model import Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.request import StackRequest
from gpufix.target import Target
from gpufix.versions import admits, find_exact_version, version

_MOST_INDEXES = 2
"""Only the newest CUDAs still get new releases."""


def check_metadata(builds: Sequence[Build], target: Target, indexes: Indexes) -> None:
    """Raises MetadataDiffers if a wheel asks other things of the stack than is documented."""
    wheels = [build for build in builds if not build.conda]
    if all(build.evidence == "measured" for build in wheels):
        return
    known, corrected = frozenset(packages()), []
    for build, file in zip(wheels, pin_builds(wheels, target, indexes), strict=True):
        real = _set_requirements(build, file.stub.requires, target)
        before, after = (set(list_dependencies(one, target, names=known)) for one in (build, real))
        if build.evidence == "documented" and before != after:
            corrected.append(real)
    if corrected:
        raise MetadataDiffers(corrected)


def _set_requirements(build: Build, lines: Sequence[str], target: Target) -> Build:
    real = replace(build, requires=record_requirements(build, lines, str(build)))
    host = packages()[build.name].extends
    if not host or find_exact_version(find_specifier(real, host, target) or ""):
        return real
    # A maker's wheel asks for plain "torch". Only its page says which torch it was built for.
    both = (*real.requires, *group_requirements(build).get(host, ()))
    return replace(real, requires=tuple(dict.fromkeys(both)))


def find_listed_builds(
    resolution: Resolution, request: StackRequest, pool: Pool, indexes: Indexes
) -> list[Build]:
    """Builds that an index lists and the knowledge base does not, if they could better the answer.

    Where none could, no index is asked.
    """
    chosen = {c.build.name: c.build for c in resolution.stack if resolution.status == "resolved"}
    names = {name for name in (*request.roots, *chosen) if packages()[name].runs_on_gpu}
    extensions = sorted(name for name in names if packages()[name].extends)
    wanted = [
        build
        for name in sorted({packages()[name].extends or name for name in names})
        for build in _infer_fitting(name, request, pool)
        if name not in chosen or _is_better(build, chosen[name], pool)
    ]
    wanted.sort(key=lambda build: version(build.cuda or "0"), reverse=True)
    places = list(dict.fromkeys((build.source, build.index) for build in wanted))[:_MOST_INDEXES]
    hosts = list(_select_listed(wanted, places, indexes))
    beside = [
        build for name in extensions if hosts for build in _infer_fitting(name, request, pool)
    ]
    return [
        *hosts,
        *_select_listed(beside, {(build.source, build.index) for build in hosts}, indexes),
    ]


def _infer_fitting(name: str, request: StackRequest, pool: Pool) -> Iterator[Build]:
    for build in infer_builds([build for build in pool.known(name) if pool.allows(build)]):
        wanted = admits(request.pins.get(name, ""), build.version)
        if wanted and pool.allows(build) and not pool.objection(build):
            yield build


def _is_better(build: Build, chosen: Build, pool: Pool) -> bool:
    """Whether it is a newer release, and one that the target would have to do without."""
    if chosen in pool.settings.kept or version(build.version) <= version(chosen.version):
        return False
    return all(map(pool.objection, pool.offered(build.name, f"=={build.version}")))


def _select_listed(
    builds: Sequence[Build], places: Collection[tuple[str, str]], indexes: Indexes
) -> Iterator[Build]:
    for build in (build for build in builds if (build.source, build.index) in places):
        files = indexes.list_files(build.source, build.index, build.name)
        files = [file for file in files if f"-{build.full_version}-" in file.filename]
        for release in group_releases(files, build.source, build.index, build.platform):
            # The index's own times are later than some releases.
            yield replace(release.add_listing(build), released=build.released)
