"""Rules for the screened packages of a lock: another release, another stack, or one more library.

Each is a trial. Where none works, the lock stays, and its verdict refuses it or warns.
"""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from functools import partial

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.ordinary import has_cuda_sign
from gpufix.catalog.requirements import find_specifier, list_dependencies
from gpufix.catalog.spellings import SpellingSet, load_spellings
from gpufix.environment.extra_libraries import list_extra_libraries
from gpufix.environment.screened import choose_build
from gpufix.fit import (
    PLUG_IN,
    family,
    find_unmet_needs,
    get_linked_host,
    judge_build,
    judge_pair,
    label,
)
from gpufix.lockfiles.model import Lock
from gpufix.measurement.screening import Builds, screen_lock
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import (
    BringSupport,
    Constraint,
    Move,
    PassOver,
    Remark,
    Suit,
    Supply,
    SupplyExtra,
    Tolerate,
)
from gpufix.solver.gpu_requests import list_gpu_requests, read_release
from gpufix.solver.loop import Attempt, Rule, Step, Trial
from gpufix.solver.outside_libraries import confirm_holders, is_in_lock
from gpufix.solver.pins.model import find_pins
from gpufix.solver.rules import dependents, named, pins
from gpufix.solver.screened_releases import Found, ReleaseSearch, find_clash, find_faults
from gpufix.stack.pool import Pool
from gpufix.stack.spellings import find_gpu_spelling
from gpufix.versions import admits, agree, split_requirement, version

_NEEDED = "a library that the project's packages need"


def move_screened(attempt: Attempt, only: Collection[str] | None = None) -> Iterator[Step]:
    """The newest torchcodec is for CUDA 13, and the newest dgl holds libraries for an old torch.

    The packages that the project names come first, since the others follow them.
    """
    if not attempt.lock:
        return
    known, brought = attempt.constraints, _list_brought(attempt)
    unfit = _list_unfit(attempt) - {remark.name for remark in known.find(Remark)}
    for build in sorted(attempt.screened, key=lambda build: build.name in brought):
        if build.name in unfit and (only is None or build.name in only) and not build.conda:
            yield from _Misfit(attempt, build).list_steps(first=only is None)


def _list_unfit(attempt: Attempt) -> set[str]:
    pool = _make_pool(attempt)
    return {b.name for b in attempt.screened if find_faults(b, attempt.stack.builds, pool)}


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
        self._pool, self._stack = _make_pool(attempt), attempt.stack.builds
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
        movers = {build.name for build in before.screened} - _list_unfit(before) | {self._name}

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
            new_errors = _is_refused(tried) and not _is_refused(before)
            return not (new_errors or movers & _list_unfit(tried))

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
    hosts, pool = {build.name: build for build in attempt.stack.builds}, _make_pool(attempt)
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
        return not (any(faults) or _is_worse(before, tried))

    kept = (before.stack.status, before.stack.moves)
    return Trial(dependents.KEEPING, lambda stack: (stack.status, stack.moves) == kept, is_good)


def _is_worse(before: Attempt, tried: Attempt) -> bool:
    back = named.list_set_back(before, before.require_lock(), tried.require_lock())
    return bool(tried.errors or _list_unfit(tried) - _list_unfit(before) or back)


def bring_gpu_support(attempt: Attempt) -> Iterator[Step]:
    """flash-attn-jax has kernels and requires plain jax, which would run on the CPU."""
    if not attempt.lock:
        return
    target, locked = attempt.stack.target, {p.name: p.version for p in attempt.lock.pip}
    decided = {entry.name for entry in attempt.constraints.stack_project().entries}
    users = [b for b in attempt.screened if b.name in decided and b.code and not b.optional]
    for choice in (c for c in load_spellings() if c.plain in locked.keys() - decided):
        name = choice.plain
        user = next((b for b in users if find_specifier(b, name, target) is not None), None)
        if user and not (_has_gpu_part(choice, attempt) or _is_refused(attempt)):
            spelling = find_gpu_spelling(name, (user.cuda or "").partition(".")[0]) or name
            support = BringSupport(
                make_entry(name, f"{spelling.removeprefix(name)}<={locked[name]}", _NEEDED),
                reason=f"{spelling} is added, since {user.name} has kernels for {name}.",
                if_declined=f"{user.name} has kernels for {name}, but {spelling} does not fit "
                f"beside the other packages. So {name} will run on the CPU only.",
            )
            yield Step([support], _make_support_trial(attempt, choice))


def _has_gpu_part(choice: SpellingSet, attempt: Attempt) -> bool:
    return any(build.name in choice.parts and build.cuda for build in attempt.locked_builds.builds)


def _make_support_trial(before: Attempt, choice: SpellingSet) -> Trial:
    def is_good(tried: Attempt) -> bool:
        return _has_gpu_part(choice, tried) and not _is_worse(before, tried)

    rules = (*dependents.KEEPING, add_libraries, tolerate_brought)
    return Trial(rules, lambda stack: stack.status == before.stack.status, is_good)


def add_extra_libraries(attempt: Attempt) -> Iterator[Step]:
    """deepmd-kit's part for torch links libmpi.so.12, and only its extra [torch] brings mpich."""
    if not (lock := attempt.lock):
        return
    target, indexes = attempt.stack.target, attempt.indexes
    present = {package.name for package in lock.pip} | attempt.stack.names
    for build in attempt.screened:
        offers = list_extra_libraries(build, target, present)
        lacking = (one for one in offers if not is_in_lock(one.library, lock, target, indexes))
        for offer, _ in confirm_holders(lacking, target, indexes):
            reason = (
                f"{offer.name} is added: {build.name} needs {offer.library}, "
                f"and only its extra [{offer.extra}] brings that."
            )
            entry = make_entry(offer.name, offer.specifier, _NEEDED)
            yield Step([SupplyExtra(entry, reason=reason)], Trial(dependents.KEEPING))


def add_libraries(attempt: Attempt) -> Iterator[Step]:
    """A wheel may link to a CUDA library that it neither holds nor requires."""
    if not (attempt.lock and attempt.screened):
        return
    pool, listed = _make_pool(attempt), attempt.locked_builds.builds
    unmet = find_unmet_needs([*listed, *attempt.screened])
    for build in attempt.screened:
        usable = not (
            build.conda or build.optional or find_faults(build, attempt.stack.builds, pool)
        )
        libraries = unmet.get(build, ()) if usable else ()
        holders = {_find_holder(library, build, attempt, pool) for library in libraries}
        reason = f"{build.name} needs it, and does not declare it"
        entries = [make_entry(name, pin, _NEEDED) for name, pin in sorted(filter(None, holders))]
        yield Step([Supply(e, reason=reason) for e in entries], Trial(dependents.KEEPING))


def _find_holder(library: str, user: Build, attempt: Attempt, pool: Pool) -> tuple[str, str] | None:
    """The name of a library wheel that holds `library`, and a specifier for such releases."""
    for name in pool.catalog.list_providers(library, pool.target.platform):
        holders = [b for b in pool.offered(name) if library in b.provides and not b.conda]
        alike = (b for b in holders if not (b.cuda and user.cuda) or agree(b.cuda, user.cuda, 1))
        fitting = [version(build.version) for build in alike if not pool.objection(build)]
        if fitting and name not in attempt.stack.names:
            return name, f">={min(fitting)},<={max(fitting)}"
    return None


def tolerate_brought(attempt: Attempt) -> Iterator[Step]:
    """A package that only comes with another may never be loaded, so it refuses no lock."""
    if attempt.lock and attempt.screened:
        blamed = {name for error in attempt.errors for name in error.packages}
        names = sorted(blamed & _list_brought(attempt))
        yield Step([Tolerate(name, reason="the project does not name it") for name in names])


def _list_brought(attempt: Attempt) -> set[str]:
    asked = {entry.name for entry in attempt.constraints.project.entries}
    # A package that is named for the GPU, or only binds to it, needs the kernels that it requires.
    target = attempt.stack.target
    bound = (b for b in attempt.screened if b.name in asked and not b.optional)
    users = (build for build in bound if has_cuda_sign(build.name) or not build.code)
    needed = {need.name for build in users for need in list_dependencies(build, target)}
    kernels = {build.name for build in attempt.screened if build.code and not build.optional}
    if kernels - needed - asked:
        needed |= set(_list_requested(attempt, kernels))
    return {build.name for build in attempt.screened} - asked - (needed & kernels)


def _list_requested(attempt: Attempt, kernels: set[str]) -> Iterator[str]:
    """What a name such as `ops-jax-cu12` requires, and the one back end that `mlx[cuda]` adds.

    An extra that brings several packages with kernels may be of use with only some of them.
    """
    target = attempt.stack.target
    for request in list_gpu_requests(attempt):
        if stated := read_release(request.name, request.version, attempt):
            own = {need.name for need in list_dependencies(stated, target)}
            added = {need.name for need in list_dependencies(stated, target, request.extras)} - own
            yield from own if has_cuda_sign(request.name) else ()
            yield from added if len(added & kernels) == 1 else ()


def _is_refused(attempt: Attempt) -> bool:
    return any(_list_brought(attempt).isdisjoint(error.packages) for error in attempt.errors)


def _make_pool(attempt: Attempt) -> Pool:
    return Pool(attempt.catalog, attempt.stack.target, attempt.constraints.stack_settings())


RULES: tuple[Rule, ...] = (
    move_screened,
    follow_plug_ins,
    add_libraries,
    add_extra_libraries,
    bring_gpu_support,
    tolerate_brought,
)
