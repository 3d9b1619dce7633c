"""`--exclude-newer` for uv: one day for all packages, and a later one for those that need it."""

import re
from collections import Counter
from collections.abc import Iterator

from gpufix.indexes.client import Indexes
from gpufix.project.model import Project
from gpufix.solver.pip.releases import releases
from gpufix.solver.pip.uv_failures import required_in
from gpufix.stack.remainder import pinned_version
from gpufix.target import Target
from gpufix.versions import admits

_NO_LIMIT = "2999-12-31"
_HELD_BACK = re.compile(
    r"`([\w.-]+)` was filtered by|(?:Wheels are required|only found wheels) for `([\w.-]+)`"
)
_SMALL_STEPS = 3


class Cutoffs:
    def __init__(self, day: str | None, project: Project, target: Target, indexes: Indexes) -> None:
        self._day, self._target, self._indexes = day, target, indexes
        pinned = (
            e for e in (*project.entries, *project.constraints) if pinned_version(e.requirement)
        )
        self._later = {entry.name: _NO_LIMIT for entry in pinned if entry.name}
        self._steps: Counter[str] = Counter()

    def options(self) -> Iterator[str]:
        if self._day:
            yield f"--exclude-newer={self._day}"
            yield from (f"--exclude-newer-package={n}={day}" for n, day in self._later.items())

    def widen(self, failure: str) -> bool:
        """Admit the next release that could mend what uv said. Was there one?"""
        if not self._day:
            return False
        names = dict.fromkeys(first or second for first, second in _HELD_BACK.findall(failure))
        later = {name: day for name in names if (day := self._next_day(name, self._day, failure))}
        self._later |= later
        self._steps.update(later.keys())
        return bool(later)

    def _next_day(self, name: str, usual: str, failure: str) -> str | None:
        day = self._later.get(name, usual)
        known = releases(name, self._target, self._indexes)
        newer = [release for release in known if release.usable and release.day > day]
        if newer and self._steps[name] >= _SMALL_STEPS:
            return _NO_LIMIT
        limit = required_in(failure, name)
        fitting = [r for r in newer if r.stable and admits(limit, str(r.version))]
        return min((release.day for release in fitting or newer), default=None)
