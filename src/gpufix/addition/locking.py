"""How an addition chooses its stack and locks, for the solver: around all that is installed."""

import re
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from gpufix.addition.host import Host
from gpufix.addition.variants import drop_second_variants
from gpufix.catalog.packages import is_library, packages
from gpufix.conda.records import CondaPackage, find_distribution_name
from gpufix.conda.specs import parse_pep440
from gpufix.fit import judge_build
from gpufix.lockfiles.direct import DirectReference, is_direct
from gpufix.lockfiles.model import Lock
from gpufix.output.header import make_header
from gpufix.project.model import Entry, Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.repair.conda_side import solve_conda_packages
from gpufix.solver.constraints import Correct, Keep, Move, Release
from gpufix.solver.loop import Attempt
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.pip.stack_files import check_metadata
from gpufix.solver.resolve import choose_stack
from gpufix.stack.model import Choice, Resolution
from gpufix.stack.remainder import list_decided
from gpufix.versions import admits

_INSTALLED = "it is installed"


def choose_around(host: Host, attempt: Attempt) -> Resolution:
    """The installed builds, and those of the added GPU packages that go with them.

    With no GPU and no CUDA build to go by, or beside a framework that does not fit, no build can
    be chosen. uv then takes the release that the installed one allows, and the verdict judges it.
    """
    known, target = attempt.constraints, attempt.constraints.target
    staying = {
        build.name: Choice(build, _INSTALLED)
        for build in host.builds
        if host.explain_fixed(build.name)
    }
    as_it_is = Resolution(status="resolved", target=target, stack=tuple(staying.values()))
    asked = known.stack_project().entries
    if not any(_is_new_for_gpu(entry, host) for entry in asked):
        return as_it_is
    main = [choice.build for name, choice in staying.items() if not is_library(name)]
    sound = [build for build in main if build.cuda and not judge_build(build, target).errors]
    if not (target.gpus or sound):
        return as_it_is
    pins = tuple(make_entry(build.name, f"=={build.version}", "the environment") for build in sound)
    # A build that was compiled here, or comes from a vendor, is in no catalog.
    records = tuple(Correct(build, reason=_INSTALLED) for build in host.builds)
    project = replace(known.project, entries=(*known.project.entries, *pins))
    widened = Attempt(
        attempt.solver, replace(known, project=project, added=(*records, *known.added))
    )
    settings = known.stack_settings()
    offered = (b for build in main for b in widened.catalog.builds(build.name, target.platform))
    others = {build.key for build in offered} - {build.key for build in main}
    limits = [(name, text) for name, text in host.find_limits().items() if name in packages()]
    limits += [(build.name, f"=={build.version}") for build in main]
    settings = replace(
        settings, excluded=settings.excluded | others, limits=(*settings.limits, *limits)
    )
    found = choose_stack(widened, settings)
    if found.status == "impossible":
        return found if main == sound and target.gpus else as_it_is
    chosen = staying | {choice.build.name: choice for choice in found.stack}
    holds = tuple(hold for hold in found.holds if hold.package not in staying)
    return replace(found, stack=tuple(chosen.values()), holds=holds)


def _is_new_for_gpu(entry: Entry, host: Host) -> bool:
    """An extra can bring GPU builds too, as in jax[cuda12]."""
    if entry.name not in packages():
        return False
    return entry.name not in host.versions or bool(entry.requirement and entry.requirement.extras)


def list_released(attempt: Attempt) -> set[str]:
    """The installed packages that may move."""
    released = {one.entry.name or "" for one in attempt.constraints.find(Release)}
    return released - {one.entry.name for one in attempt.constraints.find(Keep)}


def lock_around(host: Host, attempt: Attempt) -> Lock:
    """Only the packages that come or may move. uv sees each of the others as a stub."""
    present, stack = {build.key for build in host.builds}, attempt.held_stack
    new = replace(stack, stack=tuple(c for c in stack.stack if c.build.key not in present))
    check_metadata(new.builds, stack.target, attempt.indexes)
    conda = _lock_conda(host, attempt, [choice for choice in new.stack if choice.build.conda])
    project = attempt.project
    # A pin that has moved is reported from the lock, so its package has to be there.
    repinned = {move.name for move in attempt.constraints.find(Move) if move.specifier is not None}
    repinned = set(filter(host.is_movable, repinned))
    moving = repinned | list_released(attempt) | list_decided(new) | _list_overruled(host, project)
    given = {name: version for name, version in host.versions.items() if name not in moving}
    named = ((find_distribution_name(package), package.version) for package in conda)
    given |= {name: version for name, version in named if name and parse_pep440(version)}
    limits = host.find_limits(moving)
    held = [
        make_entry(name, limits[name], "the environment") for name in sorted(moving & limits.keys())
    ]
    kept = {name: host.versions[name] for name in sorted(moving) if host.is_movable(name)}
    for old, successor in host.successors.items():
        held.append(make_entry(successor, limits.get(old, ""), "the environment"))
        kept[successor] = host.versions[old]
    moves = (make_entry(name, "", "a move") for name in sorted(repinned))
    project = replace(
        project,
        entries=(*project.entries, *_list_lacking(host, attempt, given), *moves),
        constraints=(*project.constraints, *held),
        kept_pip=tuple(f"{name}=={version}" for name, version in kept.items()),
    )
    pip = lock_pip(
        project, new, attempt.indexes, given, sources=attempt.constraints.settings.sources
    )
    pip = drop_second_variants(pip, {entry.name or "" for entry in project.entries})
    return Lock(header=make_header(new), pip=pip, conda=conda)


def _list_lacking(host: Host, attempt: Attempt, staying: Collection[str]) -> Iterator[Entry]:
    """As pip does, supply what an installed package lacks if it is named again."""
    for entry in attempt.constraints.project.entries:
        if entry.name and entry.name in host.inventory.dists and entry.name in staying:
            for need in host.inventory.requirements.list_active(entry.name):
                if need.name not in host.versions and not need.url:
                    yield make_entry(need.name, str(need.specifier), "the environment")


def _list_overruled(host: Host, project: Project) -> set[str]:
    """The installed packages of which `project` asks for another version, or for an address."""
    found = set[str]()
    for entry in project.entries:
        if is_direct(entry.text):
            places = (
                (n, d.direct_url.url) for n, d in host.inventory.dists.items() if d.direct_url
            )
            own = DirectReference.parse(re.sub(r"\[.*\]$", "", entry.text)).url
            found.update([entry.name] if entry.name else (n for n, url in places if url == own))
        elif entry.name and host.is_movable(entry.name):
            is_met = admits(entry.specifier, host.versions[entry.name])
            found.update([] if is_met else [entry.name])
    return found & host.versions.keys()


def _lock_conda(host: Host, attempt: Attempt, new: list[Choice]) -> tuple[CondaPackage, ...]:
    """What conda has to link for the builds `new` and for the project's conda lines."""
    inventory, sources = host.inventory, attempt.constraints.settings.sources
    decided = {choice.build.name for choice in new}
    specs = [
        e.text for e in attempt.project.entries if e.installer == "conda" and e.name not in decided
    ]
    after = solve_conda_packages(
        inventory,
        new,
        (),
        specs,
        host.find_limits(),
        sources,
        attempt.indexes,
        attempt.solver.budget,
    )
    return tuple(package for name, package in after.items() if inventory.conda.get(name) != package)
