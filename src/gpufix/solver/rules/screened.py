"""Rules for the screened packages of a lock: another release, or another stack.

Each is a trial. Where none works, the lock stays, and its verdict refuses it or warns.
"""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from functools import partial

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.environment.screened import choose_build
from gpufix.fit import (
    PLUG_IN,
    family,
    get_linked_host,
    judge_build,
    judge_pair,
    label,
)
from gpufix.lockfiles.model import Lock
from gpufix.measurement.screening import Builds, screen_lock
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import (
    Constraint,
    Move,
    PassOver,
    Remark,
    Suit,
)
from gpufix.solver.loop import Attempt, Rule, Step, Trial
from gpufix.solver.misfits import is_refused, list_brought, list_unfit
from gpufix.solver.pins.model import find_pins
from gpufix.solver.rules import dependents, named, pins, supplies
from gpufix.solver.screened_releases import Found, ReleaseSearch, find_clash, find_faults
from gpufix.stack.pool import Pool
from gpufix.versions import admits, agree, split_requirement, version


def move_screened(attempt: Attempt, only: Collection[str] | None = None) -> Iterator[Step]:
    """The newest torchcodec is for CUDA 13, and the newest dgl holds libraries for an old torch.

    The packages that the project names come first, since the others follow them.
    """
    if not attempt.lock:
        return
    known, brought = attempt.constraints, list_brought(attempt)
    given_up = {remark.name for remark in known.find(Remark)}
    if any(given_up.intersection(error.packages[:1]) - brought for error in attempt.errors):
        return  # The lock is refused already, and each further search can take gigabytes.
    unfit = list_unfit(attempt) - given_up
    for build in sorted(attempt.screened, key=lambda build: build.name in brought):
        if build.name in unfit and (only is None or build.name in only) and not build.conda:
            yield from _Misfit(attempt, build).list_steps(first=only is None)


class _Leeway(Enum):
    """How far the stack may move for a screened package."""

    NONE = auto()
    OPEN_RANGES = auto()
    OTHERS_FOLLOW = auto()
    """Also away from what other screened packages were given. They then move."""
    PINS = auto()


class _Misfit:
    """The ways out for one screened package."""

    def __init__(self, attempt: Attempt, build: Build) -> None:
        known, self._target = attempt.constraints, attempt.stack.target
        self._attempt, self._build, self._name = attempt, build, build.name
        self._locked = next(p for p in attempt.require_lock().pip if p.name == build.name)
        self._pool, self._stack = attempt.pool, attempt.stack.builds
        self._faults = find_faults(build, self._stack, self._pool)
        self._asked = {entry.name for entry in known.project.entries}
        self._search = ReleaseSearch(build, self._stack, self._pool, attempt.indexes)
        self._limit, self._tried = "", False

    def list_steps(self, *, first: bool) -> Iterator[Step]:
        """Pins move last, only where the lock would be refused, and not within another's trial."""
        attempt = self._attempt
        if self._name not in self._asked and all(f.severity != "error" for f in self._faults):
            return  # It loads, and the package that brings it has often pinned it.
        pin = find_pins(attempt.constraints.project, attempt.stack).get(self._name)
        within = pin.specifier if pin else ""
        blamed = any(self._name in error.packages for error in attempt.errors)
        refused = first and blamed and self._name in self._asked
        if self._name in self._asked or (blamed and self._asked.isdisjoint(attempt.stack.names)):
            yield from self._list_moves(within, _Leeway.OPEN_RANGES)
        yield from self._list_moves(within, _Leeway.NONE)
        if refused:
            yield from self._list_moves(within, _Leeway.OTHERS_FOLLOW)
            if pin and (found := self._find("", _Leeway.OPEN_RANGES)).version:
                reason = self._faults[0].summary.removesuffix(".")
                move = Move(self._name, f"=={found.version}", reason=reason)
                yield self._try([*self._follow(found, _Leeway.OPEN_RANGES), move])
            yield from self._list_moves(within, _Leeway.PINS)
        pinned = f" within your pin {pin.written}" if pin and not refused else ""
        beside = " beside the other packages" if self._tried else ""
        note = f"gpufix found no release of {self._name}{pinned} that fits{beside}. {self._limit}"
        if refused and (plain := self._search.find_plain()):
            note = f"{note.strip()} Its release {plain} has no compiled part for the GPU or for"
            note += " torch. If that will do, pin it."
        is_told = blamed or self._limit or self._name in self._asked
        yield Step([Remark(self._name, reason=note.strip() if is_told else "")])

    def _list_moves(self, within: str, leeway: _Leeway) -> Iterator[Step]:
        own = _list_own_builds(self._attempt, self._build)
        if suits := self._follow(Found(self._build.version, own), leeway):
            yield self._try(suits)
        if (found := self._find(within, leeway)).version:
            # Of a package that only comes with another, uv may take a still older release.
            suits = self._follow(found, leeway) if self._name in self._asked else []
            yield self._try([self._pass_over(found), *suits])

    def _find(self, within: str, leeway: _Leeway) -> Found:
        def fits(builds: Builds) -> bool:
            return self._fits(builds, self._attempt) or bool(self._suit(builds, leeway))

        found = Found() if self._locked.direct else self._search.find(within, fits)
        self._limit = found.limit or self._limit
        return found

    def _fits(self, builds: Builds, attempt: Attempt) -> bool:
        stack = attempt.stack.builds
        return not find_faults(choose_build(builds, stack, self._target), stack, self._pool)

    def _suit(self, builds: Builds, leeway: _Leeway) -> list[Suit]:
        """What gives a stack beside which `builds` fit, with no reason yet. Empty if none does."""
        usable = [build for build in builds if not judge_build(build, self._target).errors]
        mates = [build.name for build in self._stack if family(build).kind != "library"]
        keys = frozenset(
            other.key
            for name in (mates if usable and leeway != _Leeway.NONE else ())
            for other in self._pool.known(name)
            if all(find_clash(build, other, self._pool) for build in usable)
        )
        if not keys:
            return []
        others = self._attempt.constraints.find(Suit) if leeway == _Leeway.OTHERS_FOLLOW else ()
        suits = [Suit(s.name, frozenset(), reason="") for s in others if s.name != self._name]
        suits.append(Suit(self._name, keys, reason=""))
        before, after = self._attempt.stack, self._attempt.add(suits)
        kept = (after.stack.status, after.stack.moves) == (before.status, before.moves)
        good = after.stack.status == "relaxed" if leeway == _Leeway.PINS else kept
        return suits if good and self._fits(builds, after) else []

    def _follow(self, found: Found, leeway: _Leeway) -> list[Constraint]:
        """The constraints with which the stack follows a release that does not fit beside it."""
        suits = [] if self._fits(found.builds, self._attempt) else self._suit(found.builds, leeway)
        if not suits:
            return []
        gone = [build for build in self._stack if build.key in suits[-1].keys]
        says = f"{self._name} {found.version} does not go with {', '.join(map(label, gone))}"
        if leeway == _Leeway.PINS:
            return [replace(suits[-1], pins_move=says)]
        note = f"{says}, so the choice of {' and '.join(b.name for b in gone)} follows it."
        return [*suits[:-1], replace(suits[-1], reason=note)]

    def _pass_over(self, found: Found) -> PassOver:
        older = version(found.version) < version(self._build.version)
        entry = make_entry(self._name, f"{'<=' if older else '=='}{found.version}", "screening")
        which = "Newer" if older else "Older"
        note = f"{which} releases of {self._name} are passed over: {self._faults[0].summary}"
        return PassOver(entry, reason=f"{note} {found.limit}".strip())

    def _try(self, constraints: list[Constraint]) -> Step:
        """The packages that fit so far may move in the trial, and have to fit after it."""
        before = self._attempt
        # A dependent goes back for kernels that cannot run here. Its torch is its maker's choice.
        of_machine = bool(judge_build(self._build, self._target).errors)
        needed = not self._build.optional and (of_machine or self._name in self._asked)
        may_set_back = needed and any(fault.severity == "error" for fault in self._faults)
        movers = {build.name for build in before.screened} - list_unfit(before) | {self._name}

        rules: list[Rule] = [rule for rule in named.RULES if rule is not pins.move_conflicting]
        rules.append(partial(move_screened, only=movers))

        def costs_too_much(tried: Attempt) -> bool:
            lock = None if may_set_back else tried.lock
            back = named.list_set_back(before, before.require_lock(), lock) if lock else ()
            return any(name != self._name for name in back)

        def go_on(tried: Attempt) -> Iterable[Step]:
            return () if costs_too_much(tried) else (s for rule in rules for s in rule(tried))

        def is_good(tried: Attempt) -> bool:
            """uv can also get rid of a package, by taking a far older dependent."""
            if costs_too_much(tried) or all(build.name != self._name for build in tried.screened):
                return False
            new_errors = is_refused(tried) and not is_refused(before)
            return not (new_errors or movers & list_unfit(tried))

        status = before.add([c for c in constraints if isinstance(c, Suit)]).stack.status
        self._tried = True
        return Step(constraints, Trial([go_on], lambda stack: stack.status == status, is_good))


def _list_own_builds(attempt: Attempt, build: Build) -> Builds:
    """A wheel may hold a library for each torch, and the lock shows only the likeliest."""
    own = tuple(package for package in attempt.require_lock().pip if package.name == build.name)
    alone, target = Lock(header=None, pip=own), attempt.stack.target
    found = screen_lock(alone, target, attempt.catalog, attempt.indexes).found
    return found[0] if found else (build,)


def follow_plug_ins(attempt: Attempt) -> Iterator[Step]:
    """An open torch follows the plug-in of a package that the project names, as open3d's.

    Few use such a plug-in, so it is worth no pin, no older package and no other CUDA major.
    """
    if not attempt.lock:
        return
    asked = {entry.name for entry in attempt.constraints.project.entries}
    unfit = {f.packages[0] for f in attempt.verdict.findings if f.rule == PLUG_IN}
    hosts, pool = {build.name: build for build in attempt.stack.builds}, attempt.pool
    for build in (b for b in attempt.screened if b.name in unfit & asked):
        if host := hosts.get(get_linked_host(build)):
            own, known = _list_own_builds(attempt, build), pool.known(host.name)
            alike = (b for b in known if b.cuda and host.cuda and agree(b.cuda, host.cuda, 1))
            if served := {b.key for b in alike if any(_serves(b, one, pool) for one in own)}:
                says = f"The plug-in of {build} does not go with {label(host)}"
                reason = f"{says}, so the choice of {host.name} follows it."
                suit = Suit(build.name, frozenset(b.key for b in known) - served, reason=reason)
                yield Step([suit], _make_free_trial(attempt, build.name))


def _serves(host: Build, build: Build, pool: Pool) -> bool:
    is_meant = admits(split_requirement(build.built_for)[1], host.full_version)
    return is_meant and not any(judge_pair(build, host, pool.target))


def _make_free_trial(before: Attempt, name: str) -> Trial:
    """It succeeds if the plug-in of `name` then fits, and that costs the project nothing."""

    def is_good(tried: Attempt) -> bool:
        faults = (f for f in tried.verdict.findings if f.rule == PLUG_IN and name in f.packages)
        return not (any(faults) or named.is_worse(before, tried))

    kept = (before.stack.status, before.stack.moves)
    return Trial(dependents.KEEPING, lambda stack: (stack.status, stack.moves) == kept, is_good)


RULES: tuple[Rule, ...] = (move_screened, follow_plug_ins, *supplies.RULES)
