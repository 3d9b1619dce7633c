"""Answers a request that cannot be met: the reasons, the smallest change, and other ways out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.catalog.rules import load_api_breaks
from gpufix.findings import Change, Finding
from gpufix.fit import family, judge_machine, label
from gpufix.project.model import Project
from gpufix.stack import reasons
from gpufix.stack.answer import make_resolution
from gpufix.stack.model import Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.relaxation import Proposal, Relaxation, propose_driver
from gpufix.stack.request import StackRequest, list_nearest_pythons, make_request
from gpufix.stack.scope import find_unknown, select_essential, select_judgeable
from gpufix.stack.search import StackSearch
from gpufix.stack.spellings import (
    Spelling,
    add_respellings,
    list_cpu_entries,
    list_spellings,
    rewrite_project,
)
from gpufix.versions import find_exact_version, overlap, parse_numbers

Served = Callable[[], Sequence[str] | None]
"""Gives the Pythons that the ordinary pins have wheels for; None for no known limit."""


class _Option(Struct, frozen=True):
    """A proposal, with the target and the spelling of the project that it is for."""

    pool: Pool
    rewrites: Spelling
    proposal: Proposal


def propose_change(project: Project, pool: Pool, relax: bool, served: Served) -> Resolution:
    """With `relax`, the stack of the proposal if there is one."""
    nearest = min(list_spellings(project, pool.settings), key=len)
    request = _make_essential(rewrite_project(project, nearest), pool)
    broken = tuple(judge_machine(pool.target))
    way = None if broken else _find_smallest_change(project, pool, served())
    unknown = tuple(str(wish) for wish in find_unknown(request.roots.values(), pool))
    if relax and way:
        return replace(_accept_proposal(project, way), unknown=unknown)
    # Of a package that has no extra, to list what each extra lacks would hide the point.
    on_cpu = list_cpu_entries(project) if nearest and not unknown else ()
    plain = tuple(map(reasons.explain_cpu_only, on_cpu))
    findings = broken or plain or tuple(reasons.explain_impossible(pool, request))
    if way and findings and way.pool is not pool and request.pins.keys().isdisjoint(request.roots):
        findings = (reasons.explain_other_python(findings, pool, way.pool, way.proposal.picks),)
    too_old = any(finding.cause == "driver-too-old" for finding in findings)
    driver = propose_driver(pool, request) if too_old else None
    changes: tuple[Change, ...] = (driver,) if driver else ()
    if way:
        changes = add_respellings(way.proposal.changes, way.rewrites)
    notes = [f"Or keep every pin with driver {driver.after} or newer."] if way and driver else []
    return Resolution(
        status="impossible",
        target=pool.target,
        changes=changes,
        findings=findings,
        notes=(*notes, *([] if broken else _describe_other_ways(project, pool, changes))),
        unknown=unknown,
    )


def _make_essential(project: Project, pool: Pool) -> StackRequest:
    return select_essential(make_request(project, pool.target), pool)


def _find_smallest_change(
    project: Project, pool: Pool, served: Sequence[str] | None
) -> _Option | None:
    """With the nearest Python that has one, and that the ordinary pins serve if can be."""
    python = pool.target.python or ""
    options = [python, *([] if pool.settings.repair else list_nearest_pythons(python))]
    written = list_spellings(project, pool.settings)
    roots = _make_essential(project, pool).roots
    judged = {name for name in roots if packages()[name].kind == "carrier"}
    for other in sorted(options, key=lambda other: served is not None and other not in served):
        trial = pool if other == python else _change_python(pool, other)
        if judged - _make_essential(project, trial).roots.keys():
            continue  # A package that has no release for that Python is not cured by it.
        ways = [
            _Option(trial, rewrites, proposal)
            for rewrites in written
            if (proposal := _find_proposal(rewrite_project(project, rewrites), trial))
        ]
        if ways:
            # Releases are counted by name, so they cannot tell spellings apart.
            way = min(ways, key=lambda way: way.proposal.cost._replace(releases=0))
            why = f"the pins, or the releases that fit, have no wheels for Python {python}"
            moved = (Change("python", python, other, why, "python"),) if other != python else ()
            proposal = replace(way.proposal, changes=(*moved, *way.proposal.changes))
            return replace(way, proposal=proposal)
    return None


def _find_proposal(project: Project, pool: Pool) -> Proposal | None:
    """A pinned source package moves too, within its major, if that gets it its maker's wheel."""
    whole = make_request(project, pool.target)
    request = select_essential(whole, pool)
    proposal = Relaxation(pool, request).proposal()
    for name, wish in whole.roots.items():
        pinned = wish.specifier and find_exact_version(wish.specifier)
        if proposal and pinned and packages()[name].sdist:
            settled = [(pick.build.name, f"=={pick.build.version}") for pick in proposal.picks]
            limits = (*pool.settings.limits, *settled, (name, f"=={parse_numbers(pinned)[0]}.*"))
            held = Pool(pool.catalog, pool.target, replace(pool.settings, limits=limits))
            wider = request.with_root(wish, wish.specifier)
            if found := Relaxation(held, wider).proposal():
                request, proposal = wider, replace(found, cost=proposal.cost)
    return proposal


def _change_python(pool: Pool, python: str) -> Pool:
    return Pool(pool.catalog, replace(pool.target, python=python), pool.settings)


def _accept_proposal(project: Project, way: _Option) -> Resolution:
    pool, proposal = way.pool, way.proposal
    request = make_request(rewrite_project(project, way.rewrites), pool.target)
    request = request.without_pins({c.name for c in proposal.changes} - packages().keys())
    settled = {pick.build.name: f"=={pick.build.version}" for pick in proposal.picks}
    final = select_judgeable(replace(request, pins={**request.pins, **settled}), pool)
    picks = StackSearch(pool, final).best() or proposal.picks
    resolution = make_resolution(picks, pool, replace(final, pins=request.pins))
    return replace(
        resolution,
        status="relaxed",
        changes=proposal.changes + resolution.changes,
        moves=proposal.changes,
        rewrites=way.rewrites,
    )


def _describe_other_ways(project: Project, pool: Pool, changes: Sequence[Change]) -> Iterator[str]:
    """Ways to keep every pin: another source, or another Python."""
    written = list_spellings(project, pool.settings)
    requests = [_make_essential(rewrite_project(project, spelling), pool) for spelling in written]
    anywhere = replace(pool.settings, sources=None, wheels_only=False)
    others = dict.fromkeys([anywhere, replace(anywhere, conda=True)])
    pools = [Pool(pool.catalog, pool.target, one) for one in others if one != pool.settings]
    for wider, request in product(pools, requests):
        if picks := StackSearch(wider, request).best():
            builds = make_resolution(picks, wider, request).builds
            main = [b for b in builds if b.cuda and family(b).kind in ("framework", "carrier")]
            # Libraries may be all that the other source adds.
            added = [b for b in builds if not pool.settings.allows(b.source)]
            shown = main if set(main) & set(added) else [*main, *added[:2]]
            sources = ",".join(dict.fromkeys(build.source for build in builds))
            listed = ", ".join(map(label, shown))
            yield f"Your pins fit as they are with --source {sources}: {listed}."
            return
    if pool.settings.repair or any(change.kind == "python" for change in changes):
        return
    pools = [_change_python(pool, one) for one in list_nearest_pythons(pool.target.python or "")]
    for other, request in product(pools, requests):
        if StackSearch(other, request).feasible() is not None:
            yield f"Your pins fit as they are with --python {other.target.python}."
            return


def find_crossed_breaks(changes: Iterable[Change]) -> Iterator[Finding]:
    """A warning for each of `api-breaks.toml` that the old pin kept out and the new one admits."""
    moves = {change.name: change for change in changes}
    for known in load_api_breaks() if moves else ():
        for move in (moves[name] for name in known.packages if name in moves):
            if _allows(move.before, f">={known.version}") is False and (
                _allows(move.after, f"<{known.version}") is False
            ):
                yield Finding(
                    cause="package-mismatch",
                    severity="warning",
                    confidence="possible",
                    summary=f"{move.name} {known.version} {known.summary}. "
                    f"Code written for {move.before} may break.",
                    evidence=(known.cite,),
                    fix=known.fix,
                    packages=(move.name,),
                )


def _allows(pin: str, releases: str) -> bool | None:
    """None for a side of a change that is no version or specifier, such as a build's name."""
    try:
        return overlap(f"=={pin}" if pin[:1].isdigit() else pin, releases)
    except ValueError:
        return None
