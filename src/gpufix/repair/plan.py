"""Turns the chosen stack into a lock of the packages that change, and that into a plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import find_rivals, packages
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.conda.records import CondaPackage, find_distribution_name
from gpufix.conda.specs import make_spec, parse_pep440
from gpufix.conflicts import BuildsUnavailable
from gpufix.doctor.simulation.owners import Shortfall
from gpufix.environment.inventory import Inventory
from gpufix.environment.requirements import add_stand_ins, is_met, strip_local_tags
from gpufix.fit import family
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.plan.comparison import make_plan
from gpufix.plan.model import Plan, RepairOrders
from gpufix.repair import conda_side, pip_side
from gpufix.repair.choice import StackChoice
from gpufix.repair.limits import list_conda_moves
from gpufix.repair.orphans import ORPHANED, find_conda_orphans, find_pip_orphans
from gpufix.solver.loop import Attempt
from gpufix.stack.model import Choice
from gpufix.transactions.record import Installer
from gpufix.versions import parse_requirement

_SUPERSEDED = "it is for another CUDA"
_SHORT = "an import fails without it"
_IN_STEP = "it goes with its companions"
_WITH_OLD = "it goes with the old build"

_Wheels = Mapping[PipPackage, list[Requirement]]


class RepairDraft:
    def __init__(
        self,
        inventory: Inventory,
        installed: Sequence[Build],
        chosen: StackChoice,
        damaged: Mapping[str, str],
        shortfalls: Collection[Shortfall],
        attempt: Attempt,
    ) -> None:
        """`damaged` names the packages to install afresh if they stay, and says why."""
        resolution = chosen.resolution
        self._superseded, self._shortfalls = chosen.superseded, shortfalls
        self._inventory, self._installed, self._resolution = inventory, installed, resolution
        self._damaged, self._indexes, self._budget = damaged, attempt.indexes, attempt.solver.budget
        self._settings = attempt.constraints.settings
        present = {build.key for build in installed}
        self.new = [choice for choice in resolution.stack if choice.build.key not in present]
        self._replaced = {choice.build.name for choice in self.new} | self._superseded
        self._staying = [build for build in installed if build.name not in self._replaced]
        self._stack = [*(choice.build for choice in self.new), *self._staying]
        self._orders, self._orphans = RepairOrders(), set[str]()

    def make_lock(self) -> Lock:
        """The packages to install. Raises a Conflict or SourceUnreachable."""
        inventory, indexes, installed = self._inventory, self._indexes, self._installed
        new = [choice for choice in self.new if not choice.build.conda]
        wheels = pip_side.pin_wheels(new, inventory, indexes)
        incoming = {package.name: needs for package, needs in wheels.items()}
        orphans = find_pip_orphans(inventory, installed, self._stack, incoming, self._replaced)
        self._orders.gone.update({("pip", name): ORPHANED for name in sorted(orphans)})
        self._orders.gone.update({("pip", name): _SUPERSEDED for name in sorted(self._superseded)})
        self._orphans = orphans | self._superseded
        wheels |= pip_side.pin_wheels(list(self._list_reinstalls()), inventory, indexes)
        limits = self._collect_limits(wheels)
        conda = self._solve_conda(limits)
        ordinary = self._solve_ordinary(wheels, conda, limits)
        self._explain()
        return Lock(header=None, pip=(*wheels, *ordinary), conda=tuple(conda))

    def make_plan(self, lock: Lock) -> Plan:
        inventory, orphans = self._inventory, self._orphans
        builds = tuple(b for b in self._stack if b.name not in orphans and b.name in packages())
        sources = {build.name: build.source for build in builds if build.source and not build.conda}
        found = LockedBuilds(builds=builds, sources=sources)
        return make_plan(lock, found, inventory.env, inventory.target, self._indexes, self._orders)

    def _list_reinstalls(self) -> Iterator[Choice]:
        """The wheels to install again: damaged ones, and those that share files with an orphan."""
        orphans = self._orphans
        shared = {rival: f"{n} wrote in its folder" for n in orphans for rival in find_rivals(n)}
        reasons = shared | dict(self._damaged)
        for build in self._staying:
            if build.name in reasons and build.name not in orphans and not build.conda:
                source = build.source or ("" if build.local else DEFAULT_SOURCE)
                if not self._settings.allows(source):
                    raise BuildsUnavailable([build], f"no allowed source has {build}")
                self._orders.afresh["pip", build.name] = reasons[build.name]
                yield Choice(replace(build, source=source), reasons[build.name])

    def _collect_limits(self, wheels: _Wheels) -> dict[str, str]:
        """The specifier that each package must meet after the repair."""
        versions = add_stand_ins(self._inventory.versions)
        # What the installed tensorboard requires does not bind the one that a new build needs.
        asked = (
            need for package in wheels if package.name in self._replaced for need in wheels[package]
        )
        moving = {need.name for need in asked if not is_met(need, versions)}
        limits = self._inventory.requirements.find_limits(self._replaced | self._orphans | moving)
        more = [(n.name, strip_local_tags(n.specifier)) for needs in wheels.values() for n in needs]
        more += [
            (hold.name, hold.specifier)
            for hold in self._resolution.holds
            if hold.essential or hold.name not in self._inventory.versions
        ]
        for name, specifier in more:
            limits[name] = ",".join(filter(None, [limits.get(name), specifier]))
        return limits

    def _list_moves(self) -> list[Requirement]:
        """The ordinary packages that the resolver found no way to keep."""
        moved = {change.name for change in self._resolution.changes}
        holds = (hold for hold in self._resolution.holds if hold.essential and hold.name in moved)
        return [parse_requirement(hold.name + hold.specifier) for hold in holds]

    def _solve_conda(self, limits: Mapping[str, str]) -> list[CondaPackage]:
        """The conda packages to link. Those to remove are added to the orders."""
        inventory, orders = self._inventory, self._orders
        if not inventory.conda:
            return []
        new = [choice for choice in self.new if choice.build.conda]
        mended = [b for b in self._staying if not b.conda and b.name in self._damaged]
        coming = [*(choice.build for choice in self.new), *mended]
        without = conda_side.list_replaced_packages(inventory, coming)
        moves = [
            make_spec(owner, SpecifierSet(limits[need.name]))
            for need in self._list_moves()
            if (owner := inventory.owners.get(need.name))
        ]
        for name, wanted in list_conda_moves(self._shortfalls, self._staying, inventory.target):
            moves.append(conda_side.make_move_spec(inventory, name, wanted))
            orders.reasons["conda", name] = _SHORT if not wanted else _IN_STEP
        sources = self._settings.sources
        after = conda_side.solve_conda_packages(
            inventory, new, without, moves, limits, sources, self._indexes, self._budget
        )
        orphans = find_conda_orphans(inventory, self._installed, self._stack, after, without)
        for name in sorted(inventory.conda.keys() - after.keys() | orphans):
            orders.gone["conda", name] = ORPHANED if name in orphans else _WITH_OLD
        for build in self._staying:
            if build.conda and build.name in self._damaged:
                orders.afresh["conda", build.conda.name] = self._damaged[build.name]
        asked = {choice.build.conda.name for choice in new if choice.build.conda}
        return [
            package
            for name, package in after.items()
            if inventory.conda.get(name) != package
            or name in asked
            or ("conda", name) in orders.afresh
        ]

    def _solve_ordinary(
        self, wheels: _Wheels, conda: Sequence[CondaPackage], limits: Mapping[str, str]
    ) -> list[PipPackage]:
        inventory, orphans = self._inventory, self._orphans
        named = ((find_distribution_name(package), package.version) for package in conda)
        arriving = {name: version for name, version in named if name and parse_pep440(version)}
        arriving |= {package.name: package.version for package in wheels}
        staying = {n: version for n, version in inventory.versions.items() if n not in orphans}
        versions = add_stand_ins(staying | arriving)
        # A package that is only reinstalled may lack a dependency already. That is left alone.
        needs = [(p.name, need) for p in wheels if p.name in self._replaced for need in wheels[p]]
        needs += [("the stack", need) for need in self._list_moves()]
        unmet = [(user, need) for user, need in needs if not is_met(need, versions)]
        if not unmet:
            return []
        for user, need in unmet:
            self._orders.reasons["pip", need.name] = f"{user} needs it"
        stack = add_stand_ins({build.name: build.version for build in self._stack})
        fixed = {*stack, *arriving, *inventory.local}
        wanted = [need for _, need in unmet]
        return pip_side.solve_dependencies(
            wanted, versions, fixed, limits, inventory.target, self._indexes, self._budget
        )

    def _explain(self) -> None:
        for build in (choice.build for choice in self.new):
            if family(build).kind != "library" and build.cuda:
                installer: Installer = "conda" if build.conda else "pip"
                name = build.conda.name if build.conda else build.name
                self._orders.reasons[installer, name] = f"CUDA {build.cuda}, from {build.source}"
            elif not build.conda and build.name in {fault.library for fault in self._shortfalls}:
                self._orders.reasons["pip", build.name] = _SHORT
            if not build.conda:  # Its version may be that of the build which it replaces.
                self._orders.afresh["pip", build.name] = ""
