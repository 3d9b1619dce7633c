"""Corrects the knowledge base by what a source really has: metadata, listings and new releases."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog, get_user_knowledge
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import find_specifier, group_requirements, list_dependencies
from gpufix.catalog.sources import DEFAULT_SOURCE, is_conda
from gpufix.catalog.targets import load_pythons
from gpufix.conflicts import MetadataDiffers
from gpufix.fit import family
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import IndexFile
from gpufix.measurement.inference import infer_builds
from gpufix.measurement.releases import IndexRelease, group_releases, record_requirements
from gpufix.project.model import Project
from gpufix.solver.pip.stack_files import pin_builds
from gpufix.stack.model import Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.request import PackageRequest, StackRequest, StackSettings, make_request
from gpufix.stack.scope import find_unknown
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
    chosen = {build.name: build for build in resolution.builds if resolution.status == "resolved"}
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
    if not hosts:
        return []
    beside = [build for name in extensions for build in _infer_fitting(name, request, pool)]
    return [*hosts, *_select_listed(beside, {(b.source, b.index) for b in hosts}, indexes)]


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


def learn_pinned(
    project: Project, target: Target, settings: StackSettings, catalog: Catalog, indexes: Indexes
) -> list[Build]:
    """Measure, into the user's cache, the pinned releases that are not known."""
    target = replace(target, python=target.python or load_pythons()[0])
    request, pool = make_request(project, target), Pool(catalog, target, settings)
    wishes = [*request.roots.values(), *request.libraries.values()]
    missing = [
        release
        for wish in find_unknown((w for w in wishes if not packages()[w.name].sdist), pool)
        for release in _find_newest_matching(wish, pool, indexes)
    ]
    if not missing:
        return []
    from gpufix.measurement.learner import Learner

    learner = Learner(indexes, get_user_knowledge())
    learner.learn(missing)
    if learner.failures:
        raise learner.failures[0]
    return learner.added


def _find_newest_matching(
    wish: PackageRequest, pool: Pool, indexes: Indexes
) -> Iterator[IndexRelease]:
    """On the default index, and on the one that the wish's local tag or index line names."""
    known = pool.known(wish.name)
    if known and all(build.conda for build in known):
        return
    publishers = {build.source for build in known if not is_conda(build.source)}
    places = [(DEFAULT_SOURCE, "")]
    places += [(source, index) for source, index in wish.places if index and source in publishers]
    if wish.local:
        places += [(source, wish.local) for source in sorted({b.source for b in known if b.local})]
    exact = bool(wish.specifier and find_exact_version(wish.specifier))
    for source, index in dict.fromkeys(places):
        if pool.settings.allows(source):
            files = indexes.list_files(source, index, wish.name)
            listed = _list_releases(files, source, index, pool.target, unstable=exact)
            yield from [r for r in listed if admits(wish.specifier, str(r.version))][-1:]


def describe_newer_releases(
    resolution: Resolution, project: Project, settings: StackSettings, indexes: Indexes
) -> Iterator[str]:
    """A note on each open range that has releases newer than any that gpufix knows."""
    target = resolution.target
    pins, catalog = make_request(project, target).pins, Catalog()
    for build in resolution.builds:
        pin = pins.get(build.name, "")
        if family(build).kind == "library" or (pin and find_exact_version(pin)):
            continue
        if build.conda or settings.exclude_newer:
            continue
        seen = {other.version for other in catalog.builds(build.name, target.platform)}
        known = max(map(version, seen))
        # Most of a page is known releases, and reading every file's tags is slow.
        files = indexes.list_files(build.source, build.index, build.name)
        files = [file for file in files if seen.isdisjoint(file.filename.split("-")[1:2])]
        listed = _list_releases(files, build.source, build.index, target)
        newer = [r for r in listed if version(r.version.public) > known]
        if newer and admits(pin, str(newest := newer[-1].version)):
            yield (
                f"{build.name} {newest} is newer than any release that gpufix knows. "
                f"To have it considered: gpufix learn {build.name}=={newest}"
            )


def _list_releases(
    files: list[IndexFile], source: str, index: str, target: Target, *, unstable: bool = False
) -> list[IndexRelease]:
    """Oldest first."""
    found = group_releases(files, source, index, target.platform)
    return [r for r in found if unstable or not (r.version.is_prerelease or r.sample.yanked)]
