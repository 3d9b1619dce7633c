"""How far a set of shifts takes away one fault: by a trial import, or by a quicker probe."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from gpufix.catalog.import_errors import match_import_error
from gpufix.environment.distribution import Distribution
from gpufix.environment.inventory import Inventory
from gpufix.errors import GpufixError, SourceUnreachable
from gpufix.imports.model import Import, ImportFailure
from gpufix.imports.releases import holds_module
from gpufix.indexes.pages import IndexFile
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.repair.imports.bisection import Grade
from gpufix.repair.imports.fitting import find_misfit
from gpufix.repair.imports.mentions import find_use, is_unmentioned, read_mention, read_use
from gpufix.repair.imports.model import TrialOutcome, Tried
from gpufix.repair.imports.overlays import Unavailable
from gpufix.repair.imports.releases import Releases
from gpufix.repair.imports.suspects import Suspect
from gpufix.repair.imports.trials import Fault, ImportTrials, identify
from gpufix.solver.constraints import Shift
from gpufix.solver.loop import Attempt
from gpufix.target import Target
from gpufix.versions import find_exact_version

Probe = Callable[[Sequence[Shift]], Grade]


class Workshop(Struct, frozen=True):
    """What all faults of one search share."""

    inventory: Inventory
    releases: Releases
    trials: ImportTrials
    tried: dict[tuple[Fault, str, str], Tried]
    machines: Target
    """What a new stack has to fit."""


class FaultGrader:
    def __init__(
        self, shop: Workshop, attempt: Attempt, failure: ImportFailure, earlier: Collection[Fault]
    ) -> None:
        """`attempt` has `failure`. The faults `earlier` must not come back."""
        self._shop, self._releases, self._trials = shop, shop.releases, shop.trials
        self._attempt, self._failure, self._earlier = attempt, failure, earlier
        self.dists = shop.trials.list_dists(attempt)
        self.versions = shop.inventory.versions | map_versions(attempt)

    def grade(self, shifts: Sequence[Shift]) -> Grade:
        outcome, detail, after = self._run(shifts, self._failure.wanted)
        if after and (identify(after) == identify(self._failure) or self._is_hidden(shifts, after)):
            outcome, detail = "same-fault", ""
        elif after and (identify(after) in self._earlier or self._drops_wanted(after)):
            outcome = "breaks"
        self.note(shifts, outcome, detail)
        if after and outcome == "next-fault":
            moved = map_versions(self._attempt.add(shifts)).items() - self.versions.items()
            is_its_own = not {after.asker, after.supplier}.isdisjoint(dict(moved))
            return Grade.MAY_HELP if is_its_own or not after.asker else Grade.HELPS
        if outcome == "cured":
            return Grade.CURES
        return Grade.TOO_NEAR if outcome in ("same-fault", "unfit") else Grade.TOO_FAR

    def _is_hidden(self, shifts: Sequence[Shift], after: ImportFailure) -> bool:
        """Whether a release still refuses the call, and `after` only comes before that shows.

        An old pandas does not import beside numpy 2, so it gets the numpy of its day for the look.
        """
        name, other, releases = self._failure.supplier, after.supplier, self._releases
        if not self._failure.is_refusal or other not in self.versions.keys() - releases.stack:
            return False
        moved = map_versions(self._attempt.add(shifts))
        day = releases.find_day(name, moved[name]) if name in moved and other != name else ""
        if not (then := releases.find_newest(other, day)):
            return False
        back = Shift(make_entry(other, f"=={then.version}", "an import"), reason="it is of its day")
        again = self._run([*shifts, back], self._failure.wanted)[2]
        return bool(again and again.is_refusal)

    def _drops_wanted(self, after: ImportFailure) -> bool:
        """A release that lacks the very thing that was asked for has gone too far."""
        return _lacks_wanted(after) and not _lacks_wanted(self._failure)

    def note(self, shifts: Sequence[Shift], outcome: TrialOutcome, detail: str) -> None:
        known = self._shop.tried.get(key := self._make_key(shifts))
        if not (known and known.outcome == "breaks"):
            self._shop.tried[key] = Tried(key[1], key[2], outcome, detail)

    def was_tried(self, shifts: Sequence[Shift]) -> bool:
        return self._make_key(shifts) in self._shop.tried

    def run_ahead(self, shifts: Sequence[Shift]) -> None:
        """They will most likely cure it, so one process can answer for all imports."""
        tried = self._attempt.add(shifts)
        if tried.lock and not find_misfit(tried, self._shop.inventory):
            with suppress(Unavailable):
                self._trials.run(tried, [self._failure.wanted, *self._trials.list_guards(tried)])

    def lacks_module(self) -> bool:
        matched = match_import_error(self._failure.headline)
        return bool(matched and matched[0].kind == "missing-module")

    def list_probes(self, supplier: str) -> list[Probe]:
        """The quickest first. A module that an import makes has no file."""
        if not self._failure.missing or self._failure.kind == "binary":
            return []
        if not self.lacks_module():
            dist = self.dists.get(supplier)
            is_telling = dist and is_unmentioned(self._failure.missing, dist)
            return [self._read_source, self._ask_supplier] if is_telling else [self._ask_supplier]
        is_large = supplier in self._releases.stack
        return [self._read_file_list] if is_large else [self._read_file_list, self._ask_supplier]

    def list_use_probes(self, suspect: Suspect) -> list[Probe]:
        """An older release of the asker may have no use for the name yet."""
        failure, dist = self._failure, self.dists.get(suspect.name)
        is_asker = suspect.down and suspect.name == failure.asker and failure.kind == "missing-name"
        file = find_use(failure, dist) if dist and is_asker and failure.missing else ""
        return [partial(self._read_use, file, dist)] if dist and file else []

    def _read_use(self, file: str, asker: Distribution, shifts: Sequence[Shift]) -> Grade:
        wheel, indexes = self._find_wheel(shifts), self._attempt.indexes
        found = read_use(self._failure.missing, file, asker, wheel, indexes) if wheel else None
        if found is None:
            return self.grade(shifts)
        return Grade.TOO_NEAR if found else Grade.CURES

    def _read_file_list(self, shifts: Sequence[Shift]) -> Grade:
        """It takes a few kilobytes of the wheel."""
        wheel, indexes = self._find_wheel(shifts), self._attempt.indexes
        module = self._failure.missing
        holds = partial(holds_module, wheel, module, indexes) if wheel else lambda: True
        if indexes.remember((holds_module, wheel, module), holds):
            return Grade.CURES
        self.note(shifts, "same-fault", "")
        return Grade.TOO_NEAR

    def _read_source(self, shifts: Sequence[Shift]) -> Grade:
        """It takes one file of the wheel, and neither uv nor Python."""
        wheel, indexes = self._find_wheel(shifts), self._attempt.indexes
        found = read_mention(self._failure.missing, wheel, indexes) if wheel else None
        if found is None:
            return self._ask_supplier(shifts)
        if not found:
            self.note(shifts, "same-fault", "")
        return Grade.CURES if found else Grade.TOO_NEAR

    def _find_wheel(self, shifts: Sequence[Shift]) -> IndexFile | None:
        entry = shifts[0].entry
        return self._releases.find_wheel(str(entry.name), entry.specifier.removeprefix("=="))

    def _ask_supplier(self, shifts: Sequence[Shift]) -> Grade:
        """Import only what is missing. That promises nothing, but it rules releases out."""
        missing = self._failure.missing
        outcome, detail, after = self._run(shifts, Import.parse(missing))
        if after and after.missing and f"{missing}.".startswith(f"{after.missing}."):
            self.note(shifts, "same-fault", "")
            return Grade.TOO_NEAR
        if outcome in ("cured", "next-fault"):
            return Grade.CURES
        self.note(shifts, outcome, detail)
        return Grade.TOO_NEAR if outcome == "unfit" else Grade.TOO_FAR

    def _run(
        self, shifts: Sequence[Shift], wanted: Import
    ) -> tuple[TrialOutcome, str, ImportFailure | None]:
        tried = self._attempt.add(shifts)
        if isinstance(result := tried.result, SourceUnreachable):
            raise result
        if result is None:
            return "unfit", "".join(f.summary for f in tried.stack.findings[:1]), None
        if isinstance(result, GpufixError):
            return "conflict", result.evidence, None
        if misfit := find_misfit(tried, self._shop.inventory):
            return "unfit", misfit, None
        try:
            failures = self._trials.run(tried, [wanted])
        except Unavailable as error:
            return "unavailable", error.message, None
        return (
            ("next-fault", failures[0].headline, failures[0]) if failures else ("cured", "", None)
        )

    def _make_key(self, shifts: Sequence[Shift]) -> tuple[Fault, str, str]:
        first, *others = entries = [shift.entry for shift in shifts]
        if not others and (exact := find_exact_version(first.specifier)) and "*" not in exact:
            return identify(self._failure), str(first.name), exact
        return identify(self._failure), " ".join(f"{e.name}{e.specifier}" for e in entries), ""


def map_versions(attempt: Attempt) -> dict[str, str]:
    return {package.name: package.version for package in attempt.require_lock().pip}


def _lacks_wanted(failure: ImportFailure) -> bool:
    return failure.kind == "missing-name" and failure.misses_wanted and not failure.asker
