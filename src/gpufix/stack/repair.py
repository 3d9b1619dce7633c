"""Decides the stack nearest to one that is installed."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.findings import Change, Finding
from gpufix.project.model import Entry, Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.stack.decision import decide
from gpufix.stack.model import Choice, Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.request import StackSettings
from gpufix.target import Target
from gpufix.versions import admits, find_exact_version, version


def find_smallest_repair(
    installed: Sequence[Build],
    target: Target,
    settings: StackSettings,
    catalog: Catalog,
    *,
    limits: Mapping[str, str],
    others: Mapping[str, str],
    reachable: Collection[str] = (),
    added: Mapping[str, str] = {},
    extras: Mapping[str, Collection[str]] = {},
    with_cuda: Collection[str] = (),
) -> Resolution:
    """The same builds, else the same versions from another source, else the nearest releases.

    `limits` are hard specifiers on GPU packages. `others` gives "==version" for ordinary packages,
    which move only as a last resort. `reachable` names the libraries of a system CUDA. The Python
    stays. An installed build that the catalog lacks is a candidate too. `added` names packages to
    install, each with the version that it had best have or "", and `extras` those in use.
    A carrier has CUDA afterwards if it has today, or is named in `with_cuda`.
    """
    main = [b for b in installed if b.name in packages() and not is_library(b.name)]
    versions = {build.name: build.version for build in main}
    versions |= {name: text for name, text in added.items() if not is_library(name)}
    # A library that has to move is listed, since no build may declare it.
    strays = [b for b in installed if not admits(limits.get(b.name, ""), b.full_version)]
    strays = [build for build in strays if is_library(build.name)]
    catalog = catalog.copy_with([*installed, *_infer_pinned(strays, limits, catalog)])
    listed = [*(build.name for build in strays), *filter(is_library, added)]
    carriers = [name for name in versions if packages()[name].kind == "carrier"]
    cuda = {*with_cuda, *(build.name for build in main if build.cuda)}
    records = (build for name in carriers for build in catalog.builds(name, target.platform))
    unlike = {build.key for build in records if bool(build.cuda) != (build.name in cuda)}
    settings = replace(
        settings,
        kept=tuple(build for build in installed if build.key not in unlike),
        excluded=settings.excluded | unlike,
        limits=tuple(sorted(limits.items())),
        reachable=frozenset(reachable),
        repair=True,
    )
    pool, moving = Pool(catalog, target, settings), {}
    if held := next((name for name in listed if not pool.offered(name)), None):
        return _refuse_none_offered(held, limits[held], target)
    for name in carriers:  # The resolver leaves these to the installer, and a repair has none.
        if not any(map(pool.is_kept, pool.offered(name))):
            if not (nearest := _find_nearest(pool, name, versions[name])):
                return _refuse_none_offered(name, limits.get(name, ""), target)
            moving[name], versions[name] = nearest, nearest.version
    entries = [_make_entry(n, f"=={text}", extras.get(n, ())) for n, text in versions.items()]
    entries += [_make_entry(name, limits[name]) for name in listed]
    pins = tuple(_make_entry(name, pin) for name, pin in others.items() if name not in packages())
    project = Project(entries=tuple(entries), constraints=pins)
    resolution = decide(project, target, settings, catalog, relax=True)
    if resolution.status == "impossible":
        return resolution
    reason = "the nearest release that fits"
    rest = (Choice(build, reason) for name, build in moving.items() if name not in resolution.names)
    return _add_swaps(replace(resolution, stack=(*resolution.stack, *rest)), main)


def _add_swaps(resolution: Resolution, installed: Sequence[Build]) -> Resolution:
    """`resolution` with a change for each build that is replaced while its pin holds."""
    was = {build.name: build for build in installed}
    moved = {change.name for change in resolution.changes}
    swapped = (
        Change(new.name, _describe(was[new.name]), _describe(new), choice.reason, "build")
        for choice in resolution.stack
        if (new := choice.build).name in was.keys() - moved and new.key != was[new.name].key
    )
    return replace(resolution, changes=(*resolution.changes, *swapped))


def _find_nearest(pool: Pool, name: str, to: str) -> Build | None:
    """The first build that fits from the version `to` on, or else the newest."""
    fitting = [build for build in pool.offered(name) if not pool.objection(build)]
    fitting.sort(key=lambda build: (version(build.version), bool(build.conda)))
    later = [build for build in fitting if to and version(build.version) >= version(to)]
    newest = [build for build in fitting if build.version == fitting[-1].version]
    return next(iter(later or newest), None)


def _refuse_none_offered(name: str, limit: str, target: Target) -> Resolution:
    finding = Finding(
        cause="package-mismatch",
        summary=f"This environment needs {name}{limit}, which no known build meets.",
        fix="Upgrade or remove the packages that hold it back, and run this again.",
        packages=(name,),
    )
    return Resolution(status="impossible", target=target, findings=(finding,))


def _infer_pinned(
    libraries: Sequence[Build], limits: Mapping[str, str], catalog: Catalog
) -> Iterator[Build]:
    """A release that a wheel pins exists, even if the knowledge base lacks it."""
    for build in libraries:
        pinned = next(filter(None, map(find_exact_version, limits[build.name].split(","))), None)
        known = catalog.builds(build.name, build.platform)
        if pinned and not any(admits(f"=={pinned}", other.version) for other in known):
            release = replace(build, version=pinned, cudnn=build.cudnn and pinned, code=())
            yield replace(release, source=DEFAULT_SOURCE, evidence="documented")


def _make_entry(name: str, pin: str, extras: Collection[str] = ()) -> Entry:
    asked = f"[{','.join(sorted(extras))}]" if extras else ""
    return make_entry(name, asked + pin, "installed")


def _describe(build: Build) -> str:
    return f"{build.full_version} from {build.source}" if build.source else build.full_version
