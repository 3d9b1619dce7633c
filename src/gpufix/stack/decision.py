"""Decides the stack of a project from the knowledge base alone."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.sources import is_conda
from gpufix.fit import family, judge, judge_build, judge_machine
from gpufix.project.model import Project
from gpufix.stack.answer import make_resolution
from gpufix.stack.exports import adapt_export
from gpufix.stack.model import Resolution, Rewrite
from gpufix.stack.pool import Pool
from gpufix.stack.proposal import Served, propose_change
from gpufix.stack.request import (
    StackSettings,
    list_pythons,
    make_request,
    project_allows,
    select_applicable,
)
from gpufix.stack.scope import select_judgeable
from gpufix.stack.search import StackSearch
from gpufix.stack.spellings import (
    Spelling,
    add_respellings,
    list_spellings,
    rewrite_project,
    set_requirement,
    swap_twins,
)
from gpufix.target import Target


def decide(
    project: Project,
    target: Target,
    settings: StackSettings,
    catalog: Catalog,
    *,
    relax: bool = False,
    served: Served = lambda: None,
) -> Resolution:
    """The best stack, or the reasons why there is none and the smallest change.

    If `target` has no Python, one is picked. `served` is asked only then, or for a proposal.
    """

    def choose(relax: bool, settings: StackSettings) -> Resolution:
        pools = _make_pools(project, target, settings, catalog, served)
        resolution = None if any(judge_machine(target)) else _search_as_asked(project, pools)
        resolution = resolution or propose_change(project, pools[0], relax, served)
        if not target.python:
            resolution = _report_picked_python(resolution, project)
        return _add_changes(resolution, project, settings)

    if not settings.exclude_newer:
        return choose(relax, settings)
    as_of = partial(_decide_as_of, partial(choose, True), catalog=catalog)
    # conda's old builds are taken only to keep a pin. conda cannot date the rest, and is slow.
    may_switch = not settings.conda and any(
        map(is_conda, filter(settings.allows, settings.sources or ()))
    )
    dated = as_of(replace(settings, wheels_only=True) if may_switch else settings)
    if may_switch and dated.status != "resolved":
        with_conda = as_of(settings)
        if _count_moves(with_conda) < _count_moves(dated) or dated.status == "impossible":
            dated = with_conda
    if relax or dated.status != "relaxed":
        return dated
    return replace(choose(False, replace(settings, exclude_newer="")), changes=dated.changes)


def _count_moves(resolution: Resolution) -> float:
    moved = {change.name for change in resolution.moves if not is_library(change.name)}
    return math.inf if resolution.status == "impossible" else len(moved)


def _add_changes(resolution: Resolution, project: Project, settings: StackSettings) -> Resolution:
    """Those that follow from the stack, and those made while the project was read."""
    rewrites = (*resolution.rewrites, *_drop_build_tags(project, resolution))
    rewrites += tuple(swap_twins(project, resolution, settings))
    changes = add_respellings(resolution.changes, rewrites)
    resolution = replace(resolution, changes=changes, rewrites=rewrites)
    resolution = adapt_export(resolution, project, settings)
    return replace(resolution, changes=(*resolution.changes, *project.changes))


def _decide_as_of(
    decide: Callable[[StackSettings], Resolution], settings: StackSettings, catalog: Catalog
) -> Resolution:
    """As of the day `exclude_newer`, or of the first later day on which a stack fits.

    The date is only a preference: no pin moves for it, and nothing is impossible for it.
    """
    found = _decide_earliest(partial(_prefer_dated, decide, catalog), settings, catalog)
    if undated := ", ".join(map(str, _list_undated(found))):
        note = f"The date of {undated} is unknown, and may be after {settings.exclude_newer}."
        return replace(found, notes=(*found.notes, note))
    return found


def _prefer_dated(
    decide: Callable[[StackSettings], Resolution], catalog: Catalog, settings: StackSettings
) -> Resolution:
    """Under a date, a build of unknown age is taken only where the pins leave no other."""
    found = decide(settings)
    while settings.exclude_newer and (undated := _list_undated(found)):
        builds = (b for build in undated for b in catalog.builds(build.name, build.platform))
        keys = {build.key for build in builds if not build.released}
        if keys <= settings.excluded:
            break
        settings = replace(settings, excluded=settings.excluded | keys)
        other = decide(settings)
        if _get_outcome(other) != _get_outcome(found):
            break
        found = other
    return found


def _list_undated(resolution: Resolution) -> list[Build]:
    return [build for build in resolution.builds if not build.released]


def _decide_earliest(
    decide: Callable[[StackSettings], Resolution], settings: StackSettings, catalog: Catalog
) -> Resolution:
    day, dated = settings.exclude_newer, decide(settings)
    if dated.status == "resolved":
        return dated
    best = decide(replace(settings, exclude_newer=""))
    if best.status == "impossible":
        return best
    released = (b.released for n in best.names for b in catalog.builds(n, best.target.platform))
    days = [day, *sorted({later for later in released if later > day})]

    def good(later: str) -> bool:
        nonlocal best
        found = decide(replace(settings, exclude_newer=later))
        if same := _get_outcome(found) == _get_outcome(best):
            best = found
        return same

    bisect_left(days, True, key=good)
    builds = [build for build in best.builds if family(build).kind != "library"]
    newer = ", ".join(str(build) for build in builds if build.released > day)
    note = f"Nothing from {day} or before fits this target and your pins, so the stack has {newer}."
    return replace(best, notes=(*best.notes, note)) if newer else best


def _get_outcome(resolution: Resolution) -> tuple[str, set[tuple[str, str]]]:
    """Its status and the pins that it moves, less the swaps of library builds."""
    changes = resolution.changes if resolution.status == "relaxed" else ()
    return resolution.status, {(c.name, c.after) for c in changes if not is_library(c.name)}


def _report_picked_python(resolution: Resolution, project: Project) -> Resolution:
    """Add a note on the Python. The user named none, so taking another is not a change."""
    changes, python = resolution.changes, resolution.target.python
    moved = next((change for change in changes if change.kind == "python"), None)
    if moved and len(changes) > 1 and project_allows(project, moved.after):
        changes, python = tuple(change for change in changes if change != moved), moved.after
    if resolution.status != "impossible":
        why = "as the project allows" if project.python else "since no requirement names one"
        note = f"This is for Python {python}, {why}. --python names another."
    elif python != resolution.target.python:
        note = f"That is with Python {python}."
    else:
        return resolution
    moves = tuple(move for move in resolution.moves if move in changes)
    return replace(resolution, changes=changes, moves=moves, notes=(note, *resolution.notes))


def _make_pools(
    project: Project, target: Target, settings: StackSettings, catalog: Catalog, served: Served
) -> list[Pool]:
    options = [target.python] if target.python else list_pythons(project, target, catalog, served())
    return [Pool(catalog, replace(target, python=python), settings) for python in options]


def _search_as_asked(project: Project, pools: Sequence[Pool]) -> Resolution | None:
    """With every pin kept: as written, in another spelling, or with two CUDAs side by side."""
    for pool, rewrites in _list_searches(project, pools):
        written = make_request(rewrite_project(project, rewrites), pool.target)
        request = select_judgeable(written, pool)
        if (picks := StackSearch(pool, request).best()) is not None:
            return replace(make_resolution(picks, pool, request), rewrites=rewrites)
    return None


def _list_searches(project: Project, pools: Sequence[Pool]) -> Iterator[tuple[Pool, Spelling]]:
    ways = list_spellings(project, pools[0].settings)
    yield from ((pool, spelling) for spelling in ways for pool in pools)
    for pool in pools:
        yield Pool(pool.catalog, pool.target, pool.settings, last_resort=True), min(ways, key=len)


def _drop_build_tags(project: Project, resolution: Resolution) -> Iterator[Rewrite]:
    """A package that is left to be compiled loses the local tag of its maker's wheel."""
    chosen = resolution.names
    for entry in select_applicable(project.entries, resolution.target) if chosen else ():
        package, wanted = packages().get(entry.name or ""), entry.requirement
        if package and package.sdist and package.name not in chosen and wanted and not wanted.url:
            plain = Requirement(str(wanted))
            plain.specifier = SpecifierSet(re.sub(r"\+[\w.]+", "", str(wanted.specifier)))
            if plain != wanted:
                why = "that wheel is for another stack, or not among the sources"
                yield Rewrite(entry, set_requirement(entry, plain), why)


class KnownStack(Struct, frozen=True):
    builds: tuple[Build, ...]
    python: str | None
    pins: dict[str, str]
    """The project's limits on other packages."""

    def fits(self, target: Target) -> bool:
        target = replace(target, python=self.python)
        alone = all(judge_build(build, target).fits for build in self.builds)
        return alone and not judge(self.builds, target, self.pins).errors


class StackFinder:
    """Finds stacks for one project on many targets. One found earlier is tried before a search."""

    def __init__(self, project: Project, settings: StackSettings, catalog: Catalog) -> None:
        self._project, self._settings, self._catalog = project, settings, catalog
        self.found: list[KnownStack] = []

    def for_target(self, target: Target) -> KnownStack | None:
        """Some stack that keeps every pin."""
        return next((s for s in self.found if s.fits(target)), None) or self.search(target)

    def search(self, target: Target) -> KnownStack | None:
        """The best stack that keeps every pin, with no time spent on why there is none."""
        pools = _make_pools(self._project, target, self._settings, self._catalog, lambda: None)
        if (resolution := _search_as_asked(self._project, pools)) is None:
            return None
        builds = tuple(resolution.builds)
        pins = make_request(self._project, resolution.target).without_pins(b.name for b in builds)
        self.found.append(KnownStack(builds, resolution.target.python, dict(pins.pins)))
        return self.found[-1]
