"""Locks a set of shifts: the releases that they name, and only what must move with those."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from packaging.requirements import Requirement

from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.conflicts import LockConflict
from gpufix.environment.inventory import Inventory
from gpufix.environment.requirements import (
    add_stand_ins,
    is_met,
    parse_requirements,
    select_applicable,
    strip_local_tags,
)
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.repair.choice import StackChooser
from gpufix.repair.imports.grading import Workshop
from gpufix.repair.imports.releases import add_days
from gpufix.repair.orphans import find_pip_orphans
from gpufix.repair.pip_side import pin_wheels, solve_dependencies
from gpufix.solver.constraints import Shift
from gpufix.solver.loop import Attempt
from gpufix.solver.pip.releases import is_installable
from gpufix.solver.pip.stack_files import find_best_wheel, list_release, pin_wheel
from gpufix.stack.model import Choice, Resolution
from gpufix.versions import (
    admits,
    find_exact_version,
    intersect,
    overlap,
    parse_requirement,
    version,
)

_DAYS_BEFORE, _DAYS_AFTER = 730, 90
"""A package that has to follow a shift stays this near to the date of the shifted release."""


class ShiftLocker:
    """Gives a `Solver` its `choose` and its `lock`. Requirements that hold today still hold."""

    def __init__(self, shop: Workshop, pins: Mapping[str, str]) -> None:
        inventory = self._inventory = shop.inventory
        self._releases, self._machines, self.pins = shop.releases, shop.machines, pins
        self._active = {name: inventory.requirements.list_active(name) for name in inventory.dists}
        self._removed = shop.trials.removed

    @cached_property
    def _on_machines(self) -> Inventory:
        return Inventory(self._inventory.env, target=self._machines)

    def choose(self, attempt: Attempt) -> Resolution:
        """An empty stack, unless a shift names a package of the installed one."""
        known, inventory, stack = attempt.constraints, self._inventory, self._releases.stack
        shifts = {c.entry.name: c.entry.specifier for c in known.find(Shift) if c.entry.name}
        if stack.isdisjoint(shifts):
            return Resolution(status="resolved", target=known.target)
        builds = [build for build in inventory.builds if build.name in stack]
        if any(build.conda for build in builds):  # conda's builds cannot be tried beside it.
            return Resolution(status="impossible", target=known.target)
        sources = (inventory.requirements.find_limits(stack), self.pins, shifts)
        limits = {name: intersect(*(given.get(name, "") for given in sources)) for name in stack}
        chooser = StackChooser(
            builds=builds,
            faults=(),
            shortfalls=(),
            elsewhere=(),
            limits={name: text for name, text in limits.items() if text and name in packages()},
            inventory=self._on_machines,
            settings=known.stack_settings(),
            catalog=attempt.catalog,
        )
        return chooser.choose().resolution

    def list_new(self, stack: Resolution) -> list[Choice]:
        present = {build.key for build in self._inventory.builds}
        return [choice for choice in stack.stack if choice.build.key not in present]

    def lock(self, attempt: Attempt) -> Lock:
        """Only the packages that change. uv is asked only if some requirement is not met."""
        inventory = self._inventory
        wheels = pin_wheels(self.list_new(attempt.stack), inventory, attempt.indexes)
        removed = self._removed[attempt.stack] = self._find_orphans(attempt.stack, wheels)
        needs = [h.name + h.specifier for h in attempt.stack.holds if h.essential]
        needs = [line for line in needs if parse_requirement(line).name in inventory.versions]
        for shift in attempt.constraints.find(Shift):
            if (need := shift.entry.requirement) and need.name not in self._releases.stack:
                wheels |= (pinned := self._pin(need, attempt))
                needs += [] if pinned else [str(need)]
        arriving = {package.name: package.version for package in wheels}
        staying = {name: text for name, text in inventory.versions.items() if name not in removed}
        versions = add_stand_ins(staying | arriving)
        asked = [need for package in wheels for need in self._drop_waived(package, wheels[package])]
        asked += parse_requirements(needs)
        unmet = [need for need in asked if not is_met(need, versions)]
        wanted = {name: f"=={text}" for name, text in arriving.items()}
        for need in unmet:
            wanted[need.name] = intersect(
                wanted.get(need.name, ""), strip_local_tags(need.specifier)
            )
        objections = list(self._list_objections(wanted, removed))
        fixed = {*arriving, *self._releases.unmovable, *add_stand_ins(self._list_stack())}
        self._refuse_early(wanted, unmet, objections, fixed)
        if not (unmet or objections):
            return Lock(header=None, pip=tuple(wheels))
        day = max((self._releases.find_day(*pair) for pair in arriving.items()), default="")
        followers = {user: self._goes_down(need.name, wanted) for user, need in objections}

        def solve(followers: Mapping[str, bool], day: str) -> list[PipPackage]:
            moving = {*wanted, *followers, *removed}
            limits = inventory.requirements.find_limits(moving)
            more = [(need.name, strip_local_tags(need.specifier)) for need in asked]
            for name, text in (*more, *self.pins.items()):
                limits[name] = intersect(limits.get(name, ""), text)
            lines = [self._follow(name, down, day) for name, down in followers.items()]
            lines += [self._cap(need, limits[need.name], day) for need in unmet]
            return solve_dependencies(
                [*unmet, *parse_requirements(lines)],
                versions,
                fixed,
                limits,
                attempt.stack.target,
                attempt.indexes,
                attempt.solver.budget,
            )

        try:
            others = solve(followers, day)
        except LockConflict as conflict:
            # What a package requires today no longer counts if it has to move too.
            inner = set(self._list_users(conflict.packages)).intersection(conflict.packages)
            down = any(self._goes_down(name, wanted) for name in arriving if name in staying)
            wider = dict.fromkeys(sorted(inner), down)
            wider |= dict.fromkeys(self._list_users(followers), True)
            wider = {name: way for name, way in wider.items() if name not in {*fixed, *wanted}}
            others = solve(wider | followers, "")
        if brought := [p.name for p in others if p.name in packages() and self._is_for_gpu(p.name)]:
            raise LockConflict(f"it would bring {brought[0]}", packages=brought)
        return Lock(header=None, pip=(*wheels, *others))

    def _pin(self, need: Requirement, attempt: Attempt) -> dict[PipPackage, list[Requirement]]:
        """The wheel that `need` names, with what it requires here. Nothing for a range or sdist."""
        target, exact = attempt.stack.target, find_exact_version(str(need.specifier))
        files = list_release(attempt.indexes, need.name, exact) if exact else []
        if not (wheel := find_best_wheel((f for f in files if is_installable(f, target)), target)):
            return {}
        pinned = pin_wheel(need.name, wheel, DEFAULT_SOURCE, attempt.indexes)
        extras = self._inventory.requirements.find_extras(need.name)
        needs = select_applicable(parse_requirements(pinned.stub.requires), target, extras)
        return {pinned.package: needs}

    def _drop_waived(self, package: PipPackage, needs: Sequence[Requirement]) -> list[Requirement]:
        """A dependency that the installed release does without stays absent."""
        absent = {need.name for need in self._active.get(package.name, ())}
        absent -= self._inventory.dists.keys()
        return [need for need in needs if need.name not in absent]

    def _list_objections(
        self, wanted: Mapping[str, str], removed: Collection[str]
    ) -> Iterator[tuple[str, Requirement]]:
        """The requirements of the packages that stay, which hold today and rule `wanted` out."""
        for user in self._active.keys() - {*wanted, *removed}:
            for need in self._active[user]:
                holds = need.name in wanted and is_met(need, self._inventory.versions)
                if holds and not _can_meet(wanted[need.name], strip_local_tags(need.specifier)):
                    yield user, need

    def _refuse_early(
        self,
        wanted: Mapping[str, str],
        unmet: Sequence[Requirement],
        objections: Sequence[tuple[str, Requirement]],
        fixed: Collection[str],
    ) -> None:
        for name in sorted(wanted.keys() & self.pins.keys()):
            if not _can_meet(wanted[name], self.pins[name]):
                raise LockConflict(f"{name} is pinned to {self.pins[name]}", packages=[name])
        for need in unmet:
            if need.name in fixed or self._is_for_gpu(need.name):
                raise LockConflict(f"it needs {need.name}{need.specifier}", packages=[need.name])
        for user, need in sorted(objections, key=str):
            if user in fixed:
                raise LockConflict(f"{user} needs {need.name}{need.specifier}", packages=[user])

    def _goes_down(self, name: str, wanted: Mapping[str, str]) -> bool:
        return _can_meet(wanted[name], f"<{version(self._inventory.versions[name]).public}")

    def _follow(self, name: str, down: bool, day: str) -> str:
        """The requirement for a package that moves only because another does."""
        own = version(self._inventory.versions[name]).public
        edge = self._releases.find_newest(
            name, add_days(day, -_DAYS_BEFORE if down else _DAYS_AFTER)
        )
        low, high = (edge and edge.version, own) if down else (own, edge and edge.version)
        extras = ",".join(sorted(self._inventory.requirements.find_extras(name)))
        clauses = [f">={low}" if low else "", f"<={high}" if high else ""]
        return f"{name}[{extras}]{intersect(*clauses)}"

    def _cap(self, need: Requirement, limit: str, day: str) -> str:
        """Left alone, uv would take today's release for a package of years ago."""
        last = self._releases.find_newest(need.name, add_days(day, _DAYS_AFTER)) if day else None
        allowed = self._releases.list_usable(need.name) if last else ()
        first = next((r for r in allowed if admits(limit, str(r.version))), None)
        return f"{need.name}<={max(first.version, last.version)}" if first and last else need.name

    def _list_users(self, names: Collection[str]) -> list[str]:
        """The packages that limit the version of one of `names`."""
        needs = self._active.items()
        return [user for user, own in needs if any(n.name in names and n.specifier for n in own)]

    def _list_stack(self) -> dict[str, str]:
        return {
            n: text for n, text in self._inventory.versions.items() if n in self._releases.stack
        }

    def _is_for_gpu(self, name: str) -> bool:
        """uv must not choose such a package: its default build may not fit."""
        return name in packages() and packages()[name].kind != "carrier"

    def _find_orphans(
        self, stack: Resolution, wheels: Mapping[PipPackage, list[Requirement]]
    ) -> frozenset[str]:
        if not wheels:
            return frozenset()
        incoming, builds = {p.name: needs for p, needs in wheels.items()}, self._inventory.builds
        after = [choice.build for choice in self.list_new(stack)]
        after += [build for build in builds if build.name not in incoming]
        return frozenset(find_pip_orphans(self._inventory, builds, after, incoming, incoming))


def _can_meet(wanted: str, limit: str) -> bool:
    exact = find_exact_version(wanted)
    return admits(limit, exact) if exact and "*" not in wanted else overlap(wanted, limit)
