"""Decides the stack as of a day, or as of the first later day on which one fits."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.fit import family
from gpufix.stack.model import Resolution
from gpufix.stack.request import StackSettings


def decide_as_of(
    decide: Callable[[StackSettings], Resolution], settings: StackSettings, catalog: Catalog
) -> Resolution:
    """The date is only a preference: no pin moves for it, and nothing is impossible for it."""
    if not settings.exclude_newer:
        return decide(settings)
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
        if (other.status, _list_moves(other)) != (found.status, _list_moves(found)):
            break
        found = other
    return found


def _list_undated(resolution: Resolution) -> list[Build]:
    return [choice.build for choice in resolution.stack if not choice.build.released]


def _decide_earliest(
    decide: Callable[[StackSettings], Resolution], settings: StackSettings, catalog: Catalog
) -> Resolution:
    day, dated = settings.exclude_newer, decide(settings)
    if dated.status == "resolved":
        return dated
    best = decide(replace(settings, exclude_newer=""))
    if best.status == "impossible":
        return best
    names = {choice.build.name for choice in best.stack}
    released = (b.released for name in names for b in catalog.builds(name, best.target.platform))
    days = [day, *sorted({later for later in released if later > day})]

    def good(later: str) -> bool:
        nonlocal best
        found = decide(replace(settings, exclude_newer=later))
        if same := (found.status, _list_moves(found)) == (best.status, _list_moves(best)):
            best = found
        return same

    bisect_left(days, True, key=good)
    builds = [choice.build for choice in best.stack if family(choice.build).kind != "library"]
    newer = ", ".join(str(build) for build in builds if build.released > day)
    note = f"Nothing from {day} or before fits this target and your pins, so the stack has {newer}."
    return replace(best, notes=(*best.notes, note)) if newer else best


def _list_moves(resolution: Resolution) -> set[tuple[str, str]]:
    """Its changes, less the swaps of library builds."""
    libraries = {name for name, package in packages().items() if package.kind == "library"}
    relaxed = resolution.status == "relaxed"
    return {(c.name, c.after) for c in resolution.changes if relaxed and c.name not in libraries}
