"""The one loop that moves packages: choose a stack, lock it, and ask the rules what to add.

`resolve`, a repair and `apply` of a plain requirements file differ only in their first constraints,
in how they choose and lock, and in their rules. docs/architecture.md follows two runs through it.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.conflicts import Conflict
from gpufix.environment.screened import find_locked_builds
from gpufix.environment.verdict import judge_lock
from gpufix.errors import GpufixError, SourceUnreachable
from gpufix.findings import Finding
from gpufix.fit import Verdict
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.lockfiles.model import Lock
from gpufix.output.header import list_places
from gpufix.project.model import Project
from gpufix.solver.constraints import Avoid, Constraint, Constraints, Correct, HoldBack, Tolerate
from gpufix.solver.halving import add_by_halves
from gpufix.solver.pins.moves import constrain_project
from gpufix.solver.pip.placeholders import Placeholder, find_placeholders
from gpufix.solver.unstated import Breach, find_breaches
from gpufix.stack.model import Resolution
from gpufix.stack.pool import Pool

log = logging.getLogger(__name__)

MOST_LOCKS = 200
_SOLVES_PER_LOCK = 10

Result: TypeAlias = Lock | Conflict | SourceUnreachable
Rule: TypeAlias = Callable[["Attempt"], Iterable["Step"]]
"""Looks at an attempt and yields what to add, best first. It changes nothing."""


class BudgetSpent(GpufixError):
    """The search ended before it found a lock, or proof that there is none."""


@dataclass
class Budget:
    """How many trial locks one command may make, and how many conda solves within them."""

    left: int = MOST_LOCKS
    solves_left: int = MOST_LOCKS * _SOLVES_PER_LOCK

    def has_more_than(self, locks: int) -> bool:
        return self.left > locks and self.solves_left > locks * _SOLVES_PER_LOCK

    def spend(self, *, locks: int = 0, solves: int = 0) -> None:
        if locks > self.left or solves > self.solves_left:
            spent = f"{MOST_LOCKS * _SOLVES_PER_LOCK} conda solves in its" if solves else MOST_LOCKS
            raise BudgetSpent(
                f"gpufix stopped after {spent} trial locks, and none of them worked",
                remedy="Remove the pins that you do not need, and run this again.",
            )
        self.left, self.solves_left = self.left - locks, self.solves_left - solves


@dataclass(frozen=True)
class Trial:
    """How to try constraints that are wanted, and not needed. If it fails, they are declined."""

    rules: Sequence[Rule] = ()
    """The rules that may act during the trial."""
    stack_is_good: Callable[[Resolution], bool] = lambda _: True
    """Asked first, since it needs no lock."""
    is_good: Callable[["Attempt"], bool] = lambda _: True
    """Asked of an attempt that locks."""
    halves: bool = False
    """If the constraints fail together, each half is tried."""


@dataclass(frozen=True)
class Step:
    constraints: Sequence[Constraint]
    trial: Trial | None = None
    """None adds them for good."""


@dataclass
class Solver:
    indexes: Indexes
    choose: Callable[["Attempt"], Resolution]
    """It reads only the constraints of the stack's level."""
    lock: Callable[["Attempt"], Lock]
    """It locks `attempt.project` around `attempt.held_stack`, or raises a Conflict."""
    budget: Budget = field(default_factory=Budget)
    stacks: dict[Constraints, Resolution] = field(default_factory=dict)
    results: dict[tuple[Project, Resolution], Result] = field(default_factory=dict)
    catalogs: dict[tuple[Correct, ...], Catalog] = field(default_factory=dict)
    installed: Sequence[Build] = ()
    """If a lock holds only what is added to an environment: the builds that are there already."""
    present: dict[str, str] = field(default_factory=dict)
    """And the version of each package that is."""

    def solve(self, constraints: Constraints, rules: Sequence[Rule]) -> "Attempt":
        """The first attempt to which no rule has anything to add."""
        self.indexes.add_project(list_places(constraints.project))
        attempt = Attempt(self, constraints)
        while not attempt.is_hopeless and (step := _find_step(attempt, rules)):
            if step.trial:
                attempt = add_by_halves(partial(self._try, step.trial), attempt, step.constraints)
            else:
                attempt = attempt.add(step.constraints)
        return attempt

    def _try(
        self, trial: Trial, attempt: "Attempt", group: Sequence[Constraint]
    ) -> tuple["Attempt", Sequence[Constraint]]:
        tried = attempt.add(group)
        # A release that is still unknown gets measured in the trial, and may then be good.
        if self.budget.left and (trial.stack_is_good(tried.stack) or tried.stack.unknown):
            try:
                tried = self.solve(tried.constraints, trial.rules)
                locks = tried.lock and not _adds_placeholder(attempt, tried)
                if locks and trial.stack_is_good(tried.stack) and trial.is_good(tried):
                    return tried, ()
            except BudgetSpent:
                log.debug("The budget ended a trial")
            else:
                if isinstance(tried.result, SourceUnreachable):
                    raise tried.result
        if trial.halves and len(group) > 1:
            return attempt, group
        return Attempt(self, attempt.constraints.decline(tuple(group))), ()


def _adds_placeholder(before: "Attempt", tried: "Attempt") -> bool:
    """uv can meet almost any limit with a release that is empty."""
    return any(found not in before.placeholders for found in tried.placeholders if found.is_for_gpu)


def _find_step(attempt: "Attempt", rules: Sequence[Rule]) -> Step | None:
    """The first step that adds something new. Since none is taken twice, the loop ends."""
    known = attempt.constraints
    for step in (step for rule in rules for step in rule(attempt)):
        new = tuple(filter(known.is_new, step.constraints))
        if new and (new not in known.declined or (step.trial and step.trial.halves)):
            return Step(new, step.trial)
    return None


class Attempt:
    """The stack and the lock for one set of constraints. Each is worked out when first asked for,
    so a rule that needs no lock can act before one is made."""

    def __init__(self, solver: Solver, constraints: Constraints) -> None:
        self.solver, self.indexes, self.constraints = solver, solver.indexes, constraints

    def add(self, constraints: Sequence[Constraint]) -> "Attempt":
        for constraint in constraints:
            log.debug("%s: %s", type(constraint).__name__, constraint.reason)
        return Attempt(self.solver, self.constraints.add(constraints))

    @cached_property
    def catalog(self) -> Catalog:
        corrections, catalogs = tuple(self.constraints.find(Correct)), self.solver.catalogs
        if corrections not in catalogs:
            catalogs[corrections] = Catalog().copy_with(c.build for c in corrections)
        return catalogs[corrections]

    @cached_property
    def stack(self) -> Resolution:
        key, stacks = self.constraints.on_stack(), self.solver.stacks
        if key not in stacks:
            stacks[key] = self.solver.choose(self)
        return stacks[key]

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.catalog, self.stack.target, self.constraints.stack_settings())

    @cached_property
    def held_stack(self) -> Resolution:
        """`stack`, with the holds that ordinary packages need too."""
        holds = (constraint.breach.hold for constraint in self.constraints.find(HoldBack))
        return replace(self.stack, holds=(*self.stack.holds, *holds))

    @cached_property
    def project(self) -> Project:
        """The project as it is locked."""
        return constrain_project(self.constraints, self.stack)

    @cached_property
    def result(self) -> Result | None:
        """None if no stack fits."""
        if self.stack.status == "impossible":
            return None
        key, results = (self.project, self.held_stack), self.solver.results
        if key not in results:
            self.solver.budget.spend(locks=1)
            try:
                results[key] = self.solver.lock(self)
            except (Conflict, SourceUnreachable) as failure:
                results[key] = failure
        return results[key]

    @property
    def lock(self) -> Lock | None:
        return self.result if isinstance(self.result, Lock) else None

    @cached_property
    def locked_builds(self) -> LockedBuilds:
        """The builds of the lock, listed and screened. There must be a lock."""
        lock, target = self.require_lock(), self.stack.target
        tolerated = [constraint.name for constraint in self.constraints.find(Tolerate)]
        installed = self.solver.installed
        return find_locked_builds(lock, target, self.catalog, self.indexes, tolerated, installed)

    @property
    def breaches(self) -> list[Breach]:
        """The unstated limits that the lock breaks; none if there is no lock."""
        return find_breaches(self.lock, self.solver.present) if self.lock else []

    @property
    def screened(self) -> tuple[Build, ...]:
        """The builds of the lock's unlisted GPU packages, one for each."""
        return self.locked_builds.screened

    @cached_property
    def verdict(self) -> Verdict:
        found = self.locked_builds
        verdict = judge_lock(self.require_lock(), found, self.stack.target, None)
        # A fault of builds that are there already is not the lock's.
        old = {build.name for build in self.solver.installed if build in found.builds}
        new = (f for f in verdict.findings if not (f.packages and old.issuperset(f.packages)))
        return replace(verdict, findings=tuple(new))

    @property
    def errors(self) -> tuple[Finding, ...]:
        """What `apply` would refuse the lock for. There must be one."""
        return self.verdict.errors

    @cached_property
    def placeholders(self) -> list[Placeholder]:
        return find_placeholders(self.lock.pip, self.indexes) if self.lock else []

    @property
    def is_hopeless(self) -> bool:
        """Whether its lock has a placeholder for the GPU that could not be passed over."""
        names = {constraint.entry.name for constraint in self.constraints.find_declined(Avoid)}
        return bool(names) and any(p.is_for_gpu and p.name in names for p in self.placeholders)

    def require_lock(self) -> Lock:
        """Raises what stands in its way. The stack must not be impossible."""
        if isinstance(self.result, GpufixError):
            raise self.result
        assert self.result
        return self.result
