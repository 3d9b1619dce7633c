"""Turns the cure of failing imports into a plan. What conda installed moves through conda."""

from collections.abc import Collection

from packaging.specifiers import SpecifierSet

from gpufix.catalog.packages import packages
from gpufix.conda.records import CondaPackage, find_distribution_name
from gpufix.conda.specs import make_spec
from gpufix.conflicts import LockConflict
from gpufix.environment.inventory import Inventory
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.lockfiles.model import Lock
from gpufix.plan.comparison import make_plan
from gpufix.plan.model import Plan, RepairOrders
from gpufix.repair.conda_side import list_replaced_packages, solve_conda_packages
from gpufix.repair.imports.model import ImportCure
from gpufix.repair.orphans import ORPHANED
from gpufix.solver.loop import Budget
from gpufix.versions import split_requirement

_WITH_OLD = "it goes with the old release"


def plan_cure(
    cure: ImportCure, inventory: Inventory, sources: Collection[str] | None, indexes: Indexes
) -> Plan:
    """Raises LockConflict if conda has no such releases of its packages."""
    if not cure.packages:
        return Plan(of_lock=False)
    orders = RepairOrders(
        gone={("pip", name): ORPHANED for name in cure.removed},
        reasons={("pip", name): reason for name, reason in cure.reasons.items()},
    )
    conda: list[CondaPackage] = []
    if cure.of_conda:
        after = _solve_conda(cure, inventory, sources, indexes)
        conda = [package for name, package in after.items() if inventory.conda.get(name) != package]
        orders.gone.update({("conda", name): _WITH_OLD for name in inventory.conda.keys() - after})
        for name, owner in cure.of_conda.items():
            orders.reasons["conda", owner] = cure.reasons.get(name, "")
    by_conda = {*cure.of_conda, *map(find_distribution_name, conda)}
    wheels = tuple(package for package in cure.packages if package.name not in by_conda)
    chosen = (choice.build for choice in cure.stack.stack) if cure.stack else ()
    builds = tuple(b for b in chosen if b.name in packages() and b.name not in by_conda)
    origins = {build.name: build.source for build in builds if build.source and not build.conda}
    lock = Lock(header=None, pip=wheels, conda=tuple(conda))
    found = LockedBuilds(builds=builds, sources=origins)
    return make_plan(lock, found, inventory.env, inventory.target, indexes, orders)


def _solve_conda(
    cure: ImportCure, inventory: Inventory, sources: Collection[str] | None, indexes: Indexes
) -> dict[str, CondaPackage]:
    """Ask for the releases that were tried. A channel may lack one, and have another that does."""
    tried = {p.name: f"=={p.version}" for p in cure.packages if p.name in cure.of_conda}
    holds = dict(split_requirement(limit.hold)[:2] for limit in cure.limits)
    near = {name: holds.get(name) or exact for name, exact in tried.items()}
    moving = [build for build in inventory.builds if build.name in tried]
    without = list_replaced_packages(inventory, moving)
    limits = inventory.requirements.find_limits({package.name for package in cure.packages})

    def solve(wanted: dict[str, str]) -> dict[str, CondaPackage]:
        moves = [make_spec(cure.of_conda[n], SpecifierSet(text)) for n, text in wanted.items()]
        return solve_conda_packages(
            inventory, (), without, moves, limits, sources, indexes, Budget()
        )

    try:
        return solve(tried)
    except LockConflict:
        if near == tried:
            raise
        return solve(near)
