"""The imports of a repair: which to run, the plan that cures them, and the proof after it."""

import logging
import os
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpufix.catalog.requirements import find_specifier
from gpufix.commands.repair.request import RepairArguments
from gpufix.commands.repair.result import ImportOutcome
from gpufix.conflicts import LockConflict
from gpufix.doctor.report import Report
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.errors import GpufixError, OutsideError
from gpufix.findings import Finding, Hold
from gpufix.imports.callees import find_call_checks
from gpufix.imports.check import ImportCheck
from gpufix.imports.findings import group_faults, report_failures
from gpufix.imports.logs import read_log_errors, read_log_imports
from gpufix.imports.model import Import, ImportFailure, Overlay
from gpufix.imports.selection import list_own_imports, parse_named_imports
from gpufix.plan.joining import can_join
from gpufix.plan.model import Plan
from gpufix.repair.imports.machines import assume_machines
from gpufix.repair.imports.model import ImportCure
from gpufix.repair.imports.plan import plan_cure
from gpufix.repair.imports.search import find_cure
from gpufix.repair.imports.suspected import list_suspected_imports, map_broken_holds
from gpufix.system.wording import format_count
from gpufix.versions import admits

log = logging.getLogger(__name__)

_NO_RELEASE = (
    "No release that gpufix tried cures this. If you do not use the package, uninstall it, or name "
    "the imports that you need with --import MODULE."
)
_NO_RELEASE_FOR_NAMED = "No release that gpufix tried cures this."
_NEEDS_A_GPU = (
    "Another release of {} may cure this, and gpufix must know the GPU to choose one. Run this "
    "again on a machine with the GPU, or with --gpu NAME --driver VERSION."
)
_NOTHING_IN_LOG = "The log shows no import or call that gpufix could check here."
_OFFLINE = "Run this again without --offline, so that other releases can be tried."


class ImportRepair:
    """Follows the imports through one repair. `failures` is always the result of the last run."""

    def __init__(self, arguments: RepairArguments) -> None:
        self._arguments = arguments
        self.check = self._open(arguments.env)
        self.wanted: list[Import] = []
        self.failures: list[ImportFailure] = []
        self.unknown: list[str] = []
        self.are_named = False
        self.cure = ImportCure()
        self._at_first: set[Import] = set()
        self._promised: set[Import] = set()
        self._searched: set[Import] = set()
        self._waiting: list[Import] = []
        self._working: list[Import] = []
        self._suppliers: dict[Import, str] = {}
        self._conda_conflict: LockConflict | None = None
        self._holds: dict[Finding, Hold] = {}
        """With a GPU, the repair of the stack meets these."""

    def examine(self, inventory: Inventory, report: Report) -> None:
        """Run the imports that the user has named, or else those of the user's own packages."""
        arguments, self.check = self._arguments, ImportCheck(inventory)
        logged = [] if arguments.log is None else self._read_log(arguments.log, inventory)
        named = [*parse_named_imports(arguments.imports, inventory), *logged]
        self.are_named = bool(named)
        wanted = named or [*self._own, *list_suspected_imports(report, inventory)]
        try:
            self.failures = self._run(wanted)
        except OutsideError as error:
            if named:
                raise
            self.unknown.append(f"No import was checked: {error.message}")
            return
        self.wanted = list(dict.fromkeys(wanted))
        self._at_first = _collect_imports(self.failures)
        if arguments.machine.broken or not arguments.machine.target.gpus:
            self._holds = map_broken_holds(report)

    def make_plan(self, beside: Plan | None = None, served: Collection[str] = ()) -> Plan:
        """The plan that cures what it can. `beside` is a change of the stack that goes with it.

        An import that this change bears on can be judged only after it, and waits until then.
        That includes those of the packages `served`, for which it adds a library.
        """
        beside, inventory = beside or Plan(), self.check.inventory
        moving = _list_moving(beside, inventory).union(served)
        curable = [failure for failure in self.failures if failure.is_about_packages]
        now = [f for f in curable if moving.isdisjoint((f.asker, f.supplier))]
        cure, plan = self._search(now) if now or self._holds else (ImportCure(), Plan())
        if not beside.is_empty and not _go_together(beside, plan, cure, inventory):
            cure, plan = ImportCure(), Plan()
        self.cure, cured = cure, _collect_imports(cure.cured)
        self._promised |= cured
        if beside.is_empty:
            self._searched = _collect_imports(now)
        hopeful = (f for f in self.failures if f.is_about_packages or f.asker in moving)
        self._waiting = [f.wanted for f in hopeful if moving and f.wanted not in cured]
        return plan

    def decline(self) -> None:
        """The last plan is not carried out."""
        cured, self.cure = _collect_imports(self.cure.cured), ImportCure()
        self._promised -= cured
        self._searched -= cured

    def note_working(self) -> None:
        """Call it just before the change, to learn what must still work afterwards."""
        others = [one for one in self._own if one not in self.wanted] if self.wanted else []
        failing = _collect_imports([*self.failures, *self._run(others)])
        self._working = [one for one in (*self.wanted, *others) if one not in failing]
        owners = self.check.find_owners(Overlay())  # After the change, their records may be gone.
        self._suppliers = {one: owners.of_module(str(one)) for one in self._working}

    def run_again(
        self, env: Environment, removed: Collection[str], foreseen: Collection[str]
    ) -> None:
        """In the changed environment. The plan has warned that it breaks those in `foreseen`."""
        self.check = self._open(env)
        gone = {one for one in self._working if self._suppliers[one] in removed}
        if gone:  # Another package may have taken over the module.
            after = self.check.find_owners(Overlay())
            gone = {one for one in gone if not after.of_module(str(one))}
        self.wanted = [one for one in self.wanted if one not in gone]
        self._working = [one for one in self._working if one not in gone]
        self.failures, self._waiting = self._run([*self.wanted, *self._working]), []
        excused = (f.wanted for f in self.failures if not set(foreseen).isdisjoint(f.packages))
        self._searched |= (lost := set(excused))
        self._working = [one for one in self._working if one not in lost]

    def require_success(self, *, stack_changed: bool) -> None:
        """Raise if an import fails that was to be cured, or that worked before the change."""
        needed = {*self._promised, *self._working}
        # Where a CPU build has become a GPU build, a login node may be unable to import it.
        wrong = [
            f
            for f in self.failures
            if f.wanted in needed and not (stack_changed and f.kind == "gpu")
        ]
        if wrong:
            broken = any(failure.wanted not in self._promised for failure in wrong)
            found = report_failures(wrong, self.check.inventory)
            problem = "would break the environment" if broken else "did not cure the import"
            raise GpufixError(
                f"the change {problem}: {' '.join(f'{f.summary} {f.evidence[0]}' for f in found)}",
                remedy="Nothing was changed. --no-check keeps the change regardless.",
            )

    def report_held(self) -> list[Finding]:
        """doctor's errors that the last plan cures."""
        return [finding for finding, hold in self._holds.items() if hold in self.cure.held]

    def report_cured(self) -> list[Finding]:
        """The faults that the last plan is for."""
        planned = self._list_planned()
        return report_failures(
            (f for f in self.failures if f.wanted in planned), self.check.inventory
        )

    def report_left(self, *, planned: bool) -> list[Finding]:
        """The faults that stay: after the last plan if `planned`, and otherwise now."""
        hoped = self._list_planned() if planned else ()
        left = [failure for failure in self.failures if failure.wanted not in hoped]
        inventory, found = self.check.inventory, []
        for alike in group_faults(left):
            finding = report_failures(alike, inventory)[0]
            if finding.remedy == "repair" and alike[0].wanted in self._searched:
                finding = self._give_up(finding)
            elif alike[0].kind in ("gpu", "display") and not self.are_named:
                finding = replace(finding, severity="warning")
            found.append(finding)
        return found

    def summarise(self) -> ImportOutcome:
        failing = _collect_imports(self.failures)
        return ImportOutcome(
            checked=tuple(self.wanted),
            repaired=tuple(one for one in self.wanted if one in self._at_first - failing),
            failing=tuple(failure.wanted for failure in self.failures),
            waiting=tuple(self._waiting),
            cure=self.cure,
        )

    def _read_log(self, text: str, inventory: Inventory) -> list[Import]:
        """An import that fails is the better check: a release of the caller can cure that too."""
        logged = read_log_imports(text, inventory)
        calls, unchecked = find_call_checks(read_log_errors(text), self.check)
        if (calls or unchecked) and not self.check.run(logged):
            logged, self.unknown = [*logged, *calls], [*self.unknown, *unchecked]
        if not (logged or unchecked):
            self.unknown.append(_NOTHING_IN_LOG)
        return logged

    def _list_planned(self) -> set[Import]:
        return {*_collect_imports(self.cure.cured), *self._waiting}

    @cached_property
    def _own(self) -> list[Import]:
        return list_own_imports(self.check.inventory)

    def _open(self, env: Environment) -> ImportCheck:
        return ImportCheck(Inventory(env, os.environ, target=self._arguments.machine.target))

    def _run(self, imports: Sequence[Import]) -> list[ImportFailure]:
        if count := len(set(imports)):
            log.info("Checking %s", format_count(count, "import"))
        return self.check.run(imports)

    def _search(self, failures: Sequence[ImportFailure]) -> tuple[ImportCure, Plan]:
        arguments, inventory = self._arguments, self.check.inventory
        failing = _collect_imports(self.failures)
        passing = (
            one for one in dict.fromkeys([*self.wanted, *self._working]) if one not in failing
        )
        target, machines, sources = inventory.target, None, arguments.sources
        if not target.gpus:
            machines = assume_machines(inventory.builds, target)
            sources = sources or tuple(sorted({b.source for b in inventory.builds} - {""})) or None
        cure = find_cure(
            self.check,
            [*(failure.wanted for failure in failures), *passing],
            target=target,
            indexes=arguments.indexes,
            sources=sources,
            failures=failures,
            holds=list(self._holds.values()),
            machines=machines,
        )
        try:
            return cure, plan_cure(cure, inventory, arguments.sources, arguments.indexes)
        except LockConflict as conflict:
            self._conda_conflict = conflict
            return replace(cure, cured=(), held=(), limits=(), left=tuple(failures)), Plan()

    def _give_up(self, finding: Finding) -> Finding:
        fix = _NO_RELEASE_FOR_NAMED if self.are_named else _NO_RELEASE
        if self._conda_conflict:
            cure = " ".join(f"{package.name}=={package.version}" for package in self.cure.packages)
            fix = f"{cure} would cure it, and conda cannot install that beside the other packages."
            finding = replace(finding, evidence=(*finding.evidence, self._conda_conflict.evidence))
        elif self._arguments.indexes.offline:
            fix = _OFFLINE
        elif not self._arguments.machine.target.gpus:
            unfit = (one.package for one in self.cure.tried if one.outcome == "unfit")
            if name := next(filter(finding.packages.__contains__, unfit), None):
                fix = _NEEDS_A_GPU.format(name)
        return replace(finding, remedy="advice", fix=fix)


def _collect_imports(failures: Iterable[ImportFailure]) -> set[Import]:
    return {failure.wanted for failure in failures}


def _list_moving(plan: Plan, inventory: Inventory) -> set[str]:
    """The packages that `plan` changes, by their names on PyPI too."""
    names = {step.name for step in plan.steps}
    return names | {name for name, owner in inventory.owners.items() if owner in names}


def _go_together(stack: Plan, plan: Plan, cure: ImportCure, inventory: Inventory) -> bool:
    """The cure was tried beside the old stack, and the new one may require other things."""
    asked = (
        (find_specifier(build, package.name, inventory.target) or "", package.version)
        for build in stack.stack.builds
        for package in cure.packages
    )
    return not cure.stack and can_join(stack, plan) and all(admits(*pair) for pair in asked)
