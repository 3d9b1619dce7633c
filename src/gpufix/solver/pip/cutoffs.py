"""`--exclude-newer` for uv: one day for all packages, and a later one for those that need it."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import compress

from gpufix.catalog.packages import runs_on_gpu
from gpufix.indexes.client import Indexes, map_concurrently
from gpufix.indexes.uv_messages import UvFailure
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.releases import list_releases
from gpufix.solver.pip.stack_files import list_release
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import list_pinned
from gpufix.target import Target
from gpufix.versions import admits

_NO_LIMIT = "2999-12-31"
_SMALL_STEPS = 3
_UNTIL_OTHERS_FOLLOW = timedelta(180)
_BUILD_TOOL = "setuptools"


class Cutoffs:
    def __init__(self, day: str | None, project: Project, target: Target, indexes: Indexes) -> None:
        self._day, self._target, self._indexes = day, target, indexes
        pinned = list_pinned((*project.entries, *project.constraints))
        self._later = dict.fromkeys(pinned, _NO_LIMIT)
        self._steps: Counter[str] = Counter()
        lines = (*project.entries, *project.constraints)
        self._floors = {e.name: e.specifier for e in lines if e.name and _sets_floor(e)}

    def options(self) -> Iterator[str]:
        if self._day:
            yield f"--exclude-newer={self._day}"
            yield from (f"--exclude-newer-package={n}={day}" for n, day in self._later.items())

    def widen(self, failure: UvFailure) -> bool:
        """Admit the next release that could mend what uv said. Was there one?"""
        if not self._day:
            return False
        is_release = failure.unbuilt and failure.unbuilt[1]
        if failure.backend_failed and not is_release and _BUILD_TOOL not in self._later:
            self._later[_BUILD_TOOL] = _NO_LIMIT  # An old one cannot install a folder as editable.
            return True
        names = failure.too_new
        later = {name: day for name in names if (day := self._next_day(name, self._day, failure))}
        self._later |= later
        self._steps.update(later.keys())
        return bool(later) or self._follow_late_pin(self._day, failure)

    def _follow_late_pin(self, usual: str, failure: UvFailure) -> bool:
        """Beside `numpy>=1.26`, the scipy of an earlier day needs an older numpy. So what conflicts
        with a pin that is newer than the day gets the releases of that pin's day."""
        pins = (self._find_first_day(name) for name in failure.bounds if name in self._floors)
        if (first := max(pins, default="")) <= usual:
            return False
        day = (date.fromisoformat(first[:10]) + _UNTIL_OTHERS_FOLLOW).isoformat()
        behind = [name for name in failure.dependents if self._later.get(name, usual) < day]
        self._later |= dict.fromkeys(behind, day)
        return bool(behind)

    def _find_first_day(self, name: str) -> str:
        known = list_releases(name, self._target, self._indexes)
        allowed = (r for r in known if r.usable and admits(self._floors[name], str(r.version)))
        return min((release.day for release in allowed if release.stable), default="")

    def _next_day(self, name: str, usual: str, failure: UvFailure) -> str | None:
        day = self._later.get(name, usual)
        known = list_releases(name, self._target, self._indexes)
        newer = [release for release in known if release.usable and release.day > day]
        if newer and self._steps[name] >= _SMALL_STEPS:
            return _NO_LIMIT
        limit = failure.bounds.get(name, "")
        fitting = [r for r in newer if r.stable and admits(limit, str(r.version))]
        return min((release.day for release in fitting or newer), default=None)


def _sets_floor(entry: Entry) -> bool:
    """A GPU build is left to the stack, which goes back to a release that its dependents take."""
    is_for_gpu = runs_on_gpu(entry.name or "")
    is_by_name = entry.installer == "pip" and not entry.index
    return is_by_name and not is_for_gpu and bool(re.search(">|[=~]=", entry.specifier))


def describe_exemptions(
    day: str, lock: Lock, project: Project, resolution: Resolution, indexes: Indexes
) -> Iterator[str]:
    """Notes on the pip packages outside the stack that came out after `day`."""

    def is_newer(package: PipPackage) -> bool:
        files = list_release(indexes, package.name, package.version)
        return min((file.upload_time[:10] for file in files), default="") > day

    rest = [p for p in lock.pip if p.by_name and p.name not in resolution.names]
    newer = list(compress(rest, map_concurrently(is_newer, rest, indexes)))
    entries = (*project.entries, *project.constraints)
    pinned = {entry.name for entry in entries if entry.requirement and entry.requirement.specifier}
    for why, group in (
        ("for the project's pins", [p for p in newer if p.name in pinned]),
        ("since nothing older works here", [p for p in newer if p.name not in pinned]),
    ):
        if group:
            yield f"Newer than {day}, {why}: {', '.join(f'{p.name} {p.version}' for p in group)}."
