"""The import check of an addition: what comes must import, and so must all that did before."""

import logging
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from gpufix.addition.host import Host
from gpufix.commands.add.request import AddRequest
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding
from gpufix.imports.check import ImportCheck
from gpufix.imports.findings import report_failures
from gpufix.imports.model import Import, ImportFailure
from gpufix.imports.selection import list_imports_of, list_own_packages
from gpufix.plan.model import Plan
from gpufix.repair.imports.model import ImportCure
from gpufix.repair.imports.search import find_cure
from gpufix.system.wording import format_count
from gpufix.versions import admits, intersect

log = logging.getLogger(__name__)


class AddedImports:
    """Follows the imports through one addition. `named` are the packages that were asked for."""

    def __init__(self, request: AddRequest, host: Host, named: Collection[str]) -> None:
        self._request, self._host, self._named = request, host, sorted(named)
        self._check = ImportCheck(host.inventory)
        self._working: list[Import] = []
        self._wanted: list[Import] = []
        self._faults: list[ImportFailure] = []
        self.warnings: list[Finding] = []
        """Of the failures in the last run that are not the addition's fault."""

    def note_working(self, plan: Plan) -> None:
        """Before the change: of the user's own packages, and those that move or use one."""
        inventory, moving = self._host.inventory, {step.name for step in plan.steps}
        needs = inventory.requirements.list_active
        users = (user for user in inventory.dists if any(n.name in moving for n in needs(user)))
        pinned = (pin.name for pin in self._host.pins)
        names = {*list_own_packages(inventory), *pinned, *self._named, *moving, *users}
        imports = list_imports_of(sorted(names), inventory) if moving else []
        failing = {failure.wanted for failure in self._run(imports, "before the change")}
        self._working = [one for one in imports if one not in failing]

    def find_faults(self, inventory: Inventory) -> list[Finding]:
        """The failures for which the addition cannot stand. `inventory` is of the present state."""
        self._check, before = ImportCheck(inventory), self._host.inventory.dists
        new = list_imports_of((name for name in self._named if name not in before), inventory)
        wanted = list(dict.fromkeys([*self._working, *list_imports_of(self._named, inventory)]))
        failures = self._run(wanted, "with the addition")
        # Where the machine lacks a GPU or a display, no release does better. A first import
        # may also be slow for a good reason, as when numba compiles.
        self._faults = [
            failure
            for failure in failures
            if failure.wanted in self._working
            or (failure.wanted in new and failure.is_about_packages and failure.kind != "hang")
        ]
        others = [failure for failure in failures if failure not in self._faults]
        excused = {failure.wanted for failure in others}
        self._wanted = [one for one in wanted if one not in excused]
        self.warnings = [replace(f, severity="warning") for f in report_failures(others, inventory)]
        return report_failures(self._faults, inventory)

    def search(self, added: Mapping[str, str]) -> ImportCure:
        """For the last faults. It crosses the pins `added` only if nothing else is a cure."""
        held = self._find_held()
        both = {name: intersect(held.get(name, ""), text) for name, text in added.items()}
        cure = self._find_cure(held | both)
        if not (cure.left and (free := cure.past_pins) and not free.left):
            return cure
        if not all(admits(held.get(p.name, ""), p.version) for p in free.packages):
            free = self._find_cure(held) if added else cure
        return cure if free.left else free

    def is_whole(self, cure: ImportCure) -> bool:
        """Whether it cures every fault, and leaves alone what never moves."""
        moving = {*cure.removed, *(package.name for package in cure.packages)}
        fixed = any(map(self._host.explain_fixed, moving & self._host.inventory.versions.keys()))
        return bool(cure.packages) and not (cure.left or fixed)

    def _find_held(self) -> dict[str, str]:
        host, held = self._host, dict[str, str]()
        limits = [(demand.name, demand.specifier) for demand in host.demands if not demand.package]
        fixed = (name for name in host.inventory.versions if not host.is_movable(name))
        limits += [(name, f"=={host.versions[name].partition('+')[0]}") for name in fixed]
        for name, specifier in limits:
            held[name] = intersect(held.get(name, ""), specifier)
        return held

    def _find_cure(self, pins: Mapping[str, str]) -> ImportCure:
        request = self._request
        return find_cure(
            self._check,
            self._wanted,
            target=request.target,
            indexes=request.indexes,
            pins=pins,
            sources=request.sources,
            failures=self._faults,
        )

    def _run(self, imports: Sequence[Import], when: str) -> list[ImportFailure]:
        if count := len(imports):
            log.info("Checking %s %s", format_count(count, "import"), when)
        return self._check.run(imports)
