"""The part of a proposal that is about ordinary pins: which of them move, where to, and why."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpufix.catalog.packages import name_for_conda, packages
from gpufix.catalog.sources import locate
from gpufix.conda.names import distribution_of
from gpufix.findings import Change
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import CondaConflict, Lock, LockConflict, SecondCopy
from gpufix.project.model import Project
from gpufix.solver.conda.changes import conda_changes, objection_to_pip
from gpufix.solver.moves import Moves, amended, as_specifier, forced_changes, moved
from gpufix.solver.pin_search import Search
from gpufix.solver.pins import (
    Pin,
    mentioned,
    nearest,
    pins_of,
    series_between,
)
from gpufix.solver.pip.availability import compiled_on_request, outdated_sdists
from gpufix.solver.pip.releases import Release, releases
from gpufix.solver.pip.stack_files import concurrently
from gpufix.solver.pip.uv_compile import fails_to_build
from gpufix.solver.pip.uv_failures import words_of
from gpufix.solver.remembering import once
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import index_lines
from gpufix.system.typos import nearly
from gpufix.versions import admits, normalised

log = logging.getLogger(__name__)

Locker = Callable[[Project, Resolution], Lock]


class OrdinaryPins:
    """The pins of one project beside one stack. At first it moves those that a relaxed stack
    cannot keep, and beside any other none."""

    def __init__(
        self,
        project: Project,
        resolution: Resolution,
        indexes: Indexes,
        lock: Locker,
        *,
        whole: bool,
    ) -> None:
        """`whole` says that no index of the project was left out, so what is missing is gone."""
        self._project, self._resolution, self._indexes = project, resolution, indexes
        self._lock, self._whole = lock, whole
        self._pins = pins_of(project, resolution)
        self._releases = cache(partial(releases, target=resolution.target, indexes=indexes))
        self._forced = forced_changes(resolution)
        self._moves: Moves = {}
        self._reasons: dict[str, str] = {}
        self._binary: frozenset[str] = frozenset()
        self._surveyed = False
        self._loose: frozenset[str] = frozenset()
        if resolution.status == "relaxed":
            self._survey()

    def lock(self) -> Lock:
        """A pip pin gives way if pip's copy would break a conda package that gpufix chose."""
        lock = self._locked(self._moves)
        while self._loose and self._move_outgrown(lock):
            lock = self._locked(self._moves)
        return lock

    def project(self, moves: Moves | None = None) -> Project:
        """The project as it is locked."""
        moves = self._moves if moves is None else moves
        project = moved(amended(self._project, self._resolution), moves)
        with_wheels = {
            name
            for name in moves.keys() - compiled_on_request(project, moves)
            if (options := self._candidates(name, "")) and all(r.wheel for r in options)
        }
        lines = (f"--only-binary {name}" for name in sorted(with_wheels | self._binary))
        return replace(project, pip_options=(*project.pip_options, *lines), loose_conda=self._loose)

    def loosened(self, conflict: LockConflict | None) -> Lock:
        """A lock with as few more pins moved as can be, or else a LockConflict."""
        if self._survey() or conflict is None:
            try:
                return self.lock()
            except SecondCopy:
                raise
            except LockConflict as again:
                conflict = again
        log.info("Looking for the fewest pins to move")
        search = Search(self._pins, self._moves, self._versions, self._bounds, self._is_missing)
        if (moves := search.run(conflict)) is None:
            if (last := search.failure) is None or last is conflict:
                raise conflict
            both = f"{conflict.message}\nWith those pins lifted: {last.message}"
            raise LockConflict(both, remedy=last.remedy)
        for name, cause in search.causes.items():
            if name in moves and name not in self._reasons:
                self._reasons[name] = self._reason(name, moves[name], cause)
        self._moves = moves
        return self.lock()

    def without_compiling(self, lock: Lock) -> Lock:
        """`lock`, or one in which no release is compiled for a Python that it never served.

        A project that has not changed stays as it is unless such a build fails at its first step.
        """
        target = self._resolution.target
        outdated = outdated_sdists(lock.pip, self._project, target, self._indexes)
        unchanged = not (self._moves or self._loose) and self._resolution.status == "resolved"
        if not outdated:
            return lock
        names = ", ".join(f"{package.name} {package.version}" for package in outdated)
        note = f"No wheel of {names} is for Python {target.python}, so installing needs a compiler."
        lock = replace(lock, notes=(*lock.notes, note))
        if unchanged and not fails_to_build(outdated, target, self._indexes):
            return lock
        before, self._binary = (self._moves, self._binary), frozenset(p.name for p in outdated)
        try:
            return self.loosened(None)
        except LockConflict:
            self._moves, self._binary = before
        fails = fails_to_build(outdated, target, self._indexes)
        note = f"The build of {names} fails on this machine, and no other release fits the pins."
        return replace(lock, notes=(*lock.notes, note)) if fails else lock

    def settled(self, lock: Lock) -> Resolution:
        """The resolution with a change for each pin that `lock` does not keep."""
        changes = {change.name: change for change in self._changes(versions_in(lock))}
        fitted = conda_changes(self.project({}), lock) if self._loose else ()
        changes = {c.name: c for c in fitted if normalised(c.name) not in changes} | changes
        if not changes:
            return self._resolution
        superseded = [self._forced[name] for name in changes if name in self._forced]
        return self._resolution.moving(list(changes.values()), instead_of=superseded)

    def _changes(self, versions: dict[str, str]) -> Iterator[Change]:
        listed = {entry.name for entry in self._project.entries}
        for name, pin in self._pins.items():
            reason = self._forced[name].reason if name in self._forced else self._reasons.get(name)
            if not reason or (name not in self._moves and name not in self._forced):
                continue
            found = versions.get(name, "")
            if self._moves.get(name, "") is None and name in listed:
                yield Change(name, pin.written, "", reason)
            elif found and (pin.opaque or not pin.admits(found)):
                yield Change(name, pin.written, found, reason)

    def _locked(self, moves: Moves) -> Lock:
        """Which of conda's pins have to move is left to conda's solver."""
        question = (frozenset(moves.items()), self._binary, self._loose)
        try:
            return once(self, question, lambda: self._lock(self.project(moves), self._resolution))
        except CondaConflict:
            free = (pin for name, pin in self._pins.items() if name not in self._forced)
            loose = {name for pin in free for name in pin.conda_names}
            if self._loose or not loose:
                raise
        log.info("Looking for the conda pins that can stay")
        self._loose = frozenset(loose)
        return self._locked(moves)

    def _move_outgrown(self, lock: Lock) -> bool:
        """Move the pip pins to which a conda package of `lock` objects. Were there any?"""
        objection, before = partial(objection_to_pip, self.project(), lock), self._moves
        for name in {p.name for p in lock.pip} & set(map(distribution_of, lock.conda)):
            pin, version = self._pins.get(name), versions_in(lock)[name]
            if pin and name not in before and (reason := objection(name, version)):
                options = (release.version for release in self._candidates(name, ""))
                accepted = [option for option in options if not objection(name, str(option))]
                if near := nearest(pin.specifier, accepted):
                    self._moves = {**self._moves, name: f"=={near}"}
                    self._reasons[name] = reason
        return self._moves != before

    def _versions(self, moves: Moves) -> dict[str, str]:
        return versions_in(self._locked(moves))

    def _survey(self) -> bool:
        """Move the pins that the index shows to be unusable. Were there any?"""
        if self._surveyed:
            return False
        self._surveyed = True
        project = self._project
        if any(not locate(url) for _, url in index_lines(project) if url != project.index_url):
            return False  # Another index may have what the default one lacks.
        wanted = self._pins.keys() - compiled_on_request(project, self._pins)
        names = [n for n in sorted(wanted) if not self._pins[n].conda_names or n in self._forced]
        concurrently(self._releases, names, self._indexes)
        found = {name: move for name in names if (move := self._first_move(self._pins[name]))}
        self._moves = {name: move for name, (move, _) in found.items()} | dict(self._moves)
        self._reasons |= {name: reason for name, (_, reason) in found.items()}
        return bool(found)

    def _first_move(self, pin: Pin) -> tuple[str | None, str] | None:
        """The nearest usable release and the reason, for a pin that has none of its own."""
        forced = self._forced.get(pin.name)
        own = [release for release in self._releases(pin.name) if pin.admits(str(release.version))]
        if not forced and any(r.wheel if pin.name in self._binary else r.usable for r in own):
            return None
        if not forced and self._is_missing(pin):
            others = "this release, and no other can stand in for it"
            lacks = others if self._releases(pin.name) else "this package"
            meant = nearly(pin.name, packages())
            return None, f"the index lacks {lacks}" + (f" (did you mean {meant}?)" if meant else "")
        options = self._candidates(pin.name, as_specifier(forced.after) if forced else "")
        version = nearest(pin.specifier, [release.version for release in options])
        if version is None or not (own or forced or self._whole or "+" in pin.specifier):
            return None
        python = self._resolution.target.python
        why = f"it has no wheel for Python {python}" if own else "the index has no such release"
        why = "these lines contradict each other" if " and " in pin.written and not own else why
        series = f"{version.major}.{version.minor}.*"
        return f"=={series if pin.conda_names else version}", why

    def _candidates(self, name: str, within: str) -> list[Release]:
        if name not in self._pins or (self._pins[name].conda_names and name not in self._forced):
            return []
        usable = (r for r in self._releases(name) if r.usable and r.stable)
        options = [release for release in usable if admits(within, str(release.version))]
        # Where its makers compile some releases, the sdists of the others need a compiler too.
        compiled = name in self._binary or any(
            not release.plain_sdist and not release.wheel for release in self._releases(name)
        )
        return [release for release in options if release.wheel or not compiled]

    def _bounds(self, pin: Pin, low: Version, high: Version) -> Sequence[str]:
        if pin.conda_names:
            return series_between(low, high)
        return [f"<={r.version}" for r in self._candidates(pin.name, f">={low},<{high}")]

    def _is_missing(self, pin: Pin) -> bool:
        if pin.conda_names:
            return False
        known = self._releases(pin.name)
        # Whoever registers the name of a deleted package starts it again at 0.0.
        stand_ins = [r for r in known if r.usable and r.version.release[:2] != (0, 0)]
        own = any(pin.admits(str(release.version)) for release in known)
        early = "==0.0." in pin.specifier and any(release.usable for release in known)
        return self._whole and not (own or stand_ins or early)

    def _reason(self, name: str, move: str | None, cause: LockConflict) -> str:
        python = self._resolution.target.python
        if move is None:
            return f"the sources in use have no release of it for Python {python}"
        words = words_of(cause.message)
        if binary := [other for other in sorted(self._binary) if other in words]:
            subject = "it" if name in binary else f"it needs a release of {binary[0]} that"
            return f"{subject} has no wheel for Python {python}"
        builds = [choice.build for choice in self._resolution.stack]
        others = [str(build) for build in builds if build.name in words]
        others += [n for n in mentioned(cause.message, self._pins.values()) if n != name]
        if others:
            return f"it conflicts with {', '.join(others[:3])}"
        return f"the sources in use cannot supply it for Python {python} beside the other packages"


def versions_in(lock: Lock) -> dict[str, str]:
    """Of a package that pip installs over conda's, pip's version."""
    return (
        {name: p.version for p in lock.conda if (name := distribution_of(p))}
        | {name_for_conda(p.name): p.version for p in lock.conda}
        | {canonicalize_name(p.name): p.version for p in lock.conda}
        | {package.name: package.version for package in lock.pip}
    )
