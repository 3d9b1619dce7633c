"""Decides the stack and locks the project, in turns, until the two agree.

The resolver knows the GPU packages, and uv and conda know all the others. A lock can show that
an ordinary package brings a GPU package, or limits its version, or that a source lacks a build.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from gpufix.catalog.packages import is_library
from gpufix.commands.other_sources import add_offer
from gpufix.commands.resolve.dating import exemptions
from gpufix.commands.resolve.floating import draft_lock, names_floating, past_series, runs_on_gpu
from gpufix.commands.resolve.following import followers
from gpufix.commands.resolve.proposals import OrdinaryPins
from gpufix.commands.resolve.refusing import conflicting, declined, rejected
from gpufix.commands.resolve.terms import Terms
from gpufix.errors import OutsideError, SourceUnreachable
from gpufix.findings import Change, Finding
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import identify
from gpufix.lockfiles.model import BuildsUnavailable, Lock, LockConflict, SecondCopy
from gpufix.lockfiles.verdict import judge_lock
from gpufix.project.index_policy import within_sources
from gpufix.project.model import Project
from gpufix.solver.new_releases import newer_releases
from gpufix.solver.pip.availability import outdated_sdists
from gpufix.solver.unstated import breaches
from gpufix.stack.model import Resolution
from gpufix.stack.request import Settings
from gpufix.target import Target

_FURTHER_SERIES = 3


class Settling:
    def __init__(
        self, project: Project, target: Target, settings: Settings, indexes: Indexes, *, relax: bool
    ) -> None:
        project, barred = within_sources(project, settings.sources)
        self._terms = Terms(project, target, settings, indexes)
        self._terms.notes += barred
        self._pins = partial(OrdinaryPins, project, indexes=indexes, whole=not barred)
        self._relax = relax
        self._further_series = _FURTHER_SERIES
        self._conflict: LockConflict | None = None
        self._ordinary_changes: list[Change] = []

    def run(self) -> tuple[Resolution, Lock | None]:
        """The lock is None if the request is impossible.

        A proposal is found by locking it, so it is the same with and without `relax`.
        """
        terms = self._terms
        try:
            resolution, lock = self._with_followers(
                *self._within_unstated_limits(*self._settle({}))
            )
        except (OutsideError, BuildsUnavailable) as error:
            if self._relax or (resolution := terms.decide(relax=False)).status != "impossible":
                raise
            lock, note = None, f"Other pins may have to move too: {error.message}"
            terms.notes.append(note)
        else:
            if not self._relax and resolution.status != "resolved":
                resolution, lock = self._declined(resolution), None
        newer = newer_releases(resolution, terms.project, terms.settings, terms.indexes)
        notes = (*terms.notes, *resolution.notes, *newer, *(self._notes_on(lock, resolution)))
        return replace(resolution, notes=notes), lock

    def _within_unstated_limits(
        self, resolution: Resolution, lock: Lock | None
    ) -> tuple[Resolution, Lock | None]:
        """Take older GPU packages if a locked package needs them, and no further pin moves."""
        for breach in [b for b in (breaches(lock) if lock else ()) if b.on_stack(resolution)]:
            limit = (breach.hold.name, breach.hold.specifier)
            held = self._again(partial(_moves_no_more, old=resolution), limit)
            resolution, lock = held or (resolution, lock)
            self._terms.notes.append(breach.note(mended=bool(held)))
        return resolution, lock

    def _with_followers(
        self, resolution: Resolution, lock: Lock | None
    ) -> tuple[Resolution, Lock | None]:
        """Move the pins too that would not import beside those that move."""
        terms = self._terms
        while lock:
            before = terms.followers
            terms.followers = before | followers(lock, terms.project, resolution, terms.indexes)
            if terms.followers == before or not (settled := self._again(_is_proposal)):
                break
            resolution, lock = settled
        return resolution, lock

    def _again(
        self,
        good: Callable[[Resolution], bool],
        *further: tuple[str, str],
        limits: Mapping[str, str] = {},
    ) -> tuple[Resolution, Lock] | None:
        """Settle again under any `further` limits. Nothing changes unless the answer is `good`."""
        terms = self._terms
        before = terms.settings, self._ordinary_changes, self._conflict
        terms.settings = replace(terms.settings, limits=(*terms.settings.limits, *further))
        # Most refusals need no lock to tell.
        if good(terms.decide(limits=limits)):
            resolution, lock = self._settle(limits)
            if lock and good(resolution):
                return resolution, lock
        terms.settings, self._ordinary_changes, self._conflict = before
        return None

    def _with_wheels(
        self, found: Resolution, lock: Lock, limits: Mapping[str, str]
    ) -> tuple[Resolution, Lock] | None:
        """Where the Python is gpufix's to pick, take one for which `lock` need not compile."""
        terms = self._terms
        if terms.target.python:
            return None
        outdated = outdated_sdists(lock.pip, terms.project, found.target, terms.indexes)
        before = terms.compiled
        if not (new := {p.name: p.version for p in outdated if p.name not in before}):
            return None

        def good(other: Resolution) -> bool:
            return other.target.python != found.target.python and _moves_no_more(other, found)

        terms.compiled = {**before, **new}
        if not (settled := self._again(good, limits=limits)):
            terms.compiled = before
        return settled

    def _further(
        self, failed: Resolution, conflict: LockConflict
    ) -> tuple[Resolution, Lock] | None:
        """A GPU pin that moves anyway goes on to another series, if nothing locks beside this."""
        if not (
            self._further_series and (limits := past_series(conflict, self._terms.project, failed))
        ):
            return None
        self._further_series -= 1
        return self._again(_is_proposal, *limits)

    def _notes_on(self, lock: Lock | None, resolution: Resolution) -> Iterator[str]:
        if lock:
            yield from lock.notes
        listed = {build.key for build in self._terms.listed}
        for build in (choice.build for choice in resolution.stack if choice.build.key in listed):
            yield (
                f"Only its index tells of {build}, so it is judged by {build.cite}. To measure it: "
                f"gpufix learn {build.name}=={build.full_version} --source {build.source}"
            )
        if lock and (day := self._terms.settings.exclude_newer):
            yield from exemptions(day, lock, self._terms.project, resolution, self._terms.indexes)

    def _declined(self, tried: Resolution) -> Resolution:
        """The answer without `relax`: why the pins cannot stay, and what `tried` did about it."""
        strict = self._terms.decide(relax=False)
        return declined(strict, tried, self._ordinary_changes, self._conflict)

    def _settle(
        self, limits: Mapping[str, str], loosen: bool = True
    ) -> tuple[Resolution, Lock | None]:
        terms, errors = self._terms, tuple[Finding, ...]()
        while True:
            resolution = terms.decide(limits=limits)
            if terms.add_listed(resolution):
                continue
            if resolution.status == "impossible":
                return resolution, None
            try:
                if terms.correct(resolution):
                    continue
                if settled := self._attempt(resolution, limits, loosen):
                    if not (errors := self._errors_in(*settled)):
                        return settled
                    mended = terms.pin_carriers(errors, settled[1])
                    if not (mended or terms.avoid_libraries(errors, resolution)):
                        return rejected(resolution, errors), None
            except BuildsUnavailable as error:
                if not terms.exclude(error):
                    raise
            except SecondCopy as conflict:
                if not terms.leave_to_conda(conflict.name, limits):
                    return conflicting(resolution, conflict), None
            except LockConflict as conflict:
                if terms.avoided and errors:
                    return rejected(resolution, errors), None
                further = None if limits else self._further(resolution, conflict)
                return further or (conflicting(resolution, conflict), None)
            except SourceUnreachable as error:
                if terms.leave_out(error, resolution):
                    continue
                offer = partial(terms.decide, limits=limits, relax=self._relax)
                add_offer(error, terms.settings, offer)
                raise

    def _errors_in(self, resolution: Resolution, lock: Lock) -> tuple[Finding, ...]:
        """What `apply` would refuse the lock for. The installer chose some of its packages."""
        found = identify(lock, resolution.target, self._terms.catalog, self._terms.indexes)
        return judge_lock(lock, found, resolution.target, None).errors

    def _attempt(
        self, resolution: Resolution, limits: Mapping[str, str], loosen: bool
    ) -> tuple[Resolution, Lock] | None:
        """None if the stack has to be decided again. Ordinary pins move only as a last resort."""
        terms = self._terms
        pins = self._pins(resolution, lock=terms.lock)
        try:
            lock = pins.lock()
        except LockConflict as conflict:
            if isinstance(conflict, SecondCopy) or not loosen:
                raise
            self._conflict, brought = conflict, len(terms.brought)
            if not limits and (settled := self._within_dependents(resolution, conflict)):
                return settled
            if len(terms.brought) > brought:
                return None
            lock = pins.loosened(conflict)
        if terms.adopt(lock, resolution):
            return None
        if settled := self._with_wheels(pins.settled(lock), lock, limits):
            return settled
        lock = pins.without_compiling(lock)
        final = pins.settled(lock)
        self._ordinary_changes = [c for c in final.changes if c not in resolution.changes]
        return final, lock

    def _within_dependents(
        self, failed: Resolution, conflict: LockConflict
    ) -> tuple[Resolution, Lock] | None:
        """Try again with the versions of GPU packages that their dependents accept.

        If they accept none that fits, it is the versions that their nearest releases accept.
        """
        terms = self._terms
        draft = self._pins(
            failed, lock=partial(draft_lock, terms.catalog, terms.settings, terms.indexes)
        )
        try:
            found, loosen = draft.lock(), False
        except LockConflict as again:
            if not names_floating(conflict, terms.project, failed):
                return None
            try:
                found, loosen = draft.loosened(again), True
            except LockConflict:
                return None
        terms.adopt(found, failed)
        versions = {p.name: p.version.partition("+")[0] for p in found.pip if runs_on_gpu(p.name)}
        for change in failed.changes if failed.status == "relaxed" else ():
            versions.pop(change.name, None)  # A limit would read as a part of the user's pin.
        for operator in ("<=", "==") if versions else ():
            limits = {name: operator + version for name, version in versions.items()}
            if terms.decide(limits=limits).status == failed.status:
                resolution, lock = self._settle(limits, loosen=loosen)
                if lock:
                    return resolution, lock
        return None


def _is_proposal(resolution: Resolution) -> bool:
    return resolution.status == "relaxed"


def _moves_no_more(new: Resolution, old: Resolution) -> bool:
    moved = [{c.name for c in r.changes if not is_library(c.name)} for r in (new, old)]
    return new.status == "resolved" or (new.status == old.status and moved[0] <= moved[1])
