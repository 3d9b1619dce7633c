"""The solver's rule for failing imports, and `find_cure`, which runs it.

Each shift is a trial of the solver, in which the rule goes on to the next fault. A trial is kept
only if the import then runs, and all that ran before still does.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gpufix.catalog.rules import UnstatedLimit
from gpufix.findings import Hold
from gpufix.imports.check import ImportCheck
from gpufix.imports.model import Import, ImportFailure
from gpufix.indexes.client import Indexes
from gpufix.paths import make_large_scratch
from gpufix.project.model import Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.repair.imports.grading import Workshop
from gpufix.repair.imports.locking import ShiftLocker
from gpufix.repair.imports.model import ImportCure
from gpufix.repair.imports.options import FaultOptions
from gpufix.repair.imports.overlays import Overlays, Unavailable
from gpufix.repair.imports.releases import Releases
from gpufix.repair.imports.trials import MOST_RUNS, Fault, ImportTrials, identify
from gpufix.solver.constraints import Constraints, Shift
from gpufix.solver.halving import add_by_halves
from gpufix.solver.loop import MOST_LOCKS, Attempt, Budget, BudgetSpent, Solver, Step, Trial
from gpufix.stack.request import StackSettings
from gpufix.target import Target
from gpufix.versions import admits

log = logging.getLogger(__name__)

_LONGEST_CHAIN = 12
_FEW_RUNS = 15
_LOCKS = 3 * MOST_LOCKS
"""Most locks of this search need no uv."""


def find_cure(
    check: ImportCheck,
    wanted: Sequence[Import],
    *,
    target: Target,
    indexes: Indexes,
    pins: Mapping[str, str] = {},
    sources: tuple[str, ...] | None = None,
    failures: Sequence[ImportFailure] | None = None,
    holds: Sequence[Hold] = (),
    is_thrifty: bool = False,
    machines: Target | None = None,
) -> ImportCure:
    """The smallest change with which the imports `wanted` run. It changes no environment.

    `pins` has a specifier for each package, and is never crossed. `sources` are those that a new
    GPU build may come from. `failures` saves a run: it is what `check.run(wanted)` has just given.
    `holds` are known limits. Each is met first, unless that breaks an import.
    `is_thrifty` keeps the search short, for faults that matter little. A new stack has to fit
    `machines`, or else `target`. Raises SourceUnreachable.
    """
    inventory = check.inventory
    today = list(check.run(wanted) if failures is None else failures)
    if not (holds or any(failure.is_about_packages for failure in today)):
        return ImportCure(left=tuple(today))
    settings = StackSettings(sources=sources, conda=False, wheels_only=True)
    start = Constraints(Project(), target, settings)
    with make_large_scratch() as scratch:
        overlays = Overlays(inventory, indexes, scratch, is_thrifty=is_thrifty)
        trials = ImportTrials(check, overlays, wanted, _FEW_RUNS if is_thrifty else MOST_RUNS)
        trials.remember_today(today)
        releases = Releases(inventory, target, indexes)
        shop = Workshop(inventory, releases, trials, {}, machines or target)
        cure = _Search(shop, today, pins, holds).run(start, indexes)
        if is_thrifty or not (pins and any(failure.is_about_packages for failure in cure.left)):
            return cure
        free = _Search(replace(shop, tried={}), today, {}, holds).run(start, indexes)
    crossed = tuple(p.name for p in free.packages if not admits(pins.get(p.name, ""), p.version))
    if crossed and len(free.cured) > len(cure.cured):
        return replace(cure, past_pins=replace(free, crossed=crossed))
    return cure


class _Search:
    def __init__(
        self,
        shop: Workshop,
        today: Sequence[ImportFailure],
        pins: Mapping[str, str],
        holds: Sequence[Hold],
    ) -> None:
        self._shop, self._trials, self._today = shop, shop.trials, today
        self._locker = ShiftLocker(shop, pins)
        self._wanted = [failure.wanted for failure in today]
        self._incurable: set[Fault] = set()
        self._limits: dict[Shift, UnstatedLimit] = {}
        self._is_cut_short = False
        own, stack = shop.inventory.versions, shop.releases.stack
        unmet = (h for h in holds if not (h.name in own and admits(h.specifier, own[h.name])))
        self._holds = {self._shift_into(hold): hold for hold in unmet if hold.name not in stack}

    def run(self, start: Constraints, indexes: Indexes) -> ImportCure:
        solver = Solver(indexes, self._locker.choose, self._locker.lock, Budget(_LOCKS))
        solved = solver.solve(start, [self._meet_holds, self._cure_imports])
        self._is_cut_short |= not (solver.budget.left and self._trials.runs_left)
        return self._describe(self._drop_needless(solved, Attempt(solver, start)))

    def _shift_into(self, hold: Hold) -> Shift:
        own = self._shop.inventory.versions.get(hold.name)
        text = self._shop.releases.narrow(hold.name, hold.specifier, own)
        return Shift(make_entry(hold.name, text, "a known limit"), reason=hold.reason)

    def _meet_holds(self, attempt: Attempt) -> Iterator[Step]:
        def is_good(tried: Attempt) -> bool:
            with suppress(Unavailable):
                return not self._trials.find_breaks(tried, attempt)
            return False

        shifted = {shift.entry.name for shift in attempt.constraints.find(Shift)}
        for shift in self._holds:
            if shift.entry.name not in shifted:
                yield Step([shift], Trial(is_good=is_good))

    def _cure_imports(self, attempt: Attempt) -> Iterator[Step]:
        """The rule. It takes one failing import at a time, and gives a fault up only once."""
        try:
            for failure in self._trials.run(attempt, self._wanted):
                if failure.is_about_packages and identify(failure) not in self._incurable:
                    yield from self._list_steps(attempt, failure.wanted, (), attempt)
                    self._incurable.add(identify(failure))
        except BudgetSpent:
            self._is_cut_short = True

    def _list_steps(
        self, before: Attempt, wanted: Import, earlier: tuple[Fault, ...], attempt: Attempt
    ) -> Iterator[Step]:
        failure = self._find_failure(before, wanted, attempt)
        if not (failure and failure.is_about_packages and len(earlier) < _LONGEST_CHAIN):
            return
        log.debug("Looking for the cure of: %s", failure.headline)
        go_on = partial(self._list_steps, before, wanted, (*earlier, identify(failure)))
        trial = Trial([go_on], is_good=lambda tried: not self._find_failure(before, wanted, tried))
        for option in FaultOptions(self._shop, before, attempt, failure, earlier):
            if option.limit:
                self._limits[option.shifts[0]] = option.limit
            yield Step(option.shifts, trial)

    def _find_failure(
        self, before: Attempt, wanted: Import, attempt: Attempt
    ) -> ImportFailure | None:
        failures = self._trials.run(attempt, [wanted]) or self._trials.find_breaks(attempt, before)
        return next(iter(failures), None)

    def _drop_needless(self, solved: Attempt, start: Attempt) -> Attempt:
        """A later shift can make an earlier one needless, and a group can hold idle ones."""
        shifts, limits = solved.constraints.find(Shift), self._limits
        changed = {package.name for package in solved.require_lock().pip}
        doubtful = [s for s in shifts if s not in limits or changed & set(limits[s].packages)]
        doubtful = [shift for shift in doubtful if shift not in self._holds]

        def drop(attempt: Attempt, group: Sequence[Shift]) -> tuple[Attempt, Sequence[Shift]]:
            kept = [shift for shift in attempt.constraints.find(Shift) if shift not in group]
            try:
                tried = start.add(kept)
                if kept and tried.lock and not self._trials.find_breaks(tried, solved):
                    return tried, ()
            except (BudgetSpent, Unavailable):
                return attempt, ()
            return attempt, group

        return add_by_halves(drop, solved, doubtful)

    def _describe(self, solved: Attempt) -> ImportCure:
        packages, shifts = solved.require_lock().pip, solved.constraints.find(Shift)
        left = self._trials.run(solved, self._wanted)
        reasons = {p.name: "it has to move with the others" for p in packages}
        reasons |= {n: "the others need it" for n in reasons if n not in self._shop.inventory.dists}
        reasons |= {str(s.entry.name): s.reason for s in shifts if s.entry.name in reasons}
        owners, after = self._shop.inventory.owners, {p.name: p.version for p in packages}
        holds = (hold for hold in self._holds.values() if hold.name in after)
        return ImportCure(
            packages=packages,
            removed=tuple(sorted(self._trials.removed[solved.stack])),
            reasons=reasons,
            followers=frozenset(reasons.keys() - {shift.entry.name for shift in shifts}),
            of_conda={name: owner for name in reasons if (owner := owners.get(name))},
            stack=solved.stack if solved.stack.stack else None,
            limits=tuple(self._limits[shift] for shift in shifts if shift in self._limits),
            cured=tuple(f for f in self._today if f.wanted not in {one.wanted for one in left}),
            left=tuple(left),
            held=tuple(hold for hold in holds if admits(hold.specifier, after[hold.name])),
            tried=tuple(self._shop.tried.values()),
            is_cut_short=self._is_cut_short and bool(left),
        )
