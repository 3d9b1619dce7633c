"""Plans an addition and hands it to `run_plan`, with a second plan if an import needs a cure."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.addition.host import Host
from gpufix.addition.request import Addition, find_addition
from gpufix.catalog.learnt import remember_limits
from gpufix.commands.add.imports import AddedImports
from gpufix.commands.add.lock import RecordedProject, record_addition
from gpufix.commands.add.pins import list_demands, list_new_pins, list_old_pins, report_crossed
from gpufix.commands.add.request import AddArguments, AddRequest, read_request
from gpufix.commands.add.result import AddResult
from gpufix.commands.common.checks import identify_fault, make_error_check
from gpufix.commands.common.plan import PlanOptions, list_target_flags, run_plan
from gpufix.commands.common.recovery import Program, User
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.findings import Finding
from gpufix.install.build_tools import check_built
from gpufix.install.execution import Check, check_installation
from gpufix.lockfiles.model import Inputs
from gpufix.machine.flags import make_list
from gpufix.paths import use_cache
from gpufix.plan.destination import Destination
from gpufix.plan.joining import join_plans
from gpufix.plan.model import Installation, Plan
from gpufix.repair.imports.model import ImportCure
from gpufix.repair.imports.plan import plan_cure
from gpufix.solver.pins.moves import move_pins
from gpufix.stack.remainder import list_index_lines
from gpufix.stack.request import select_applicable
from gpufix.system.shell import format_command
from gpufix.system.textfiles import read_or_empty
from gpufix.system.trees import replace_file
from gpufix.transactions.added import Added, LockChange, record_added, record_met
from gpufix.transactions.transaction import Transaction

Review = Callable[[AddResult], None]

_REGARDLESS = "gpufix found no cure. If you can do without this import, add --no-check."


class _Stopped(Exception):
    """It rolls the addition back."""

    def __init__(self, result: AddResult) -> None:
        self.result = result


@use_cache()
def add_unasked(arguments: AddArguments) -> AddResult:
    return add(read_request(arguments), Program(), lambda _: None, may_offer=False)


def add(request: AddRequest, user: User, review: Review, *, may_offer: bool) -> AddResult:
    """`review` is given each plan before the user is asked. If `may_offer`, they really are asked,
    so that their yes also takes a proposal."""
    try:
        return _Run(request, user, review, may_offer or request.arguments.relax).carry_out()
    except _Stopped as stop:
        return stop.result


class _Run:
    _recorded: RecordedProject
    _host: Host
    _addition: Addition
    _imports: AddedImports

    def __init__(self, request: AddRequest, user: User, review: Review, may_relax: bool) -> None:
        self._request, self._user, self._review, self._may_relax = request, user, review, may_relax
        self._cure = ImportCure()
        self._later = AddResult(status="unchanged")
        """The second plan, which cures the imports that fail after the first."""
        self._old_lock: bytes | None = None

    def carry_out(self) -> AddResult:
        request, given = self._request, self._request.arguments
        options = PlanOptions(
            dry_run=given.dry_run,
            system=given.system,
            check=not given.no_check,
            keep_undo=not given.no_undo,
        )
        steps = self._prepare, self._review, self._make_check
        try:
            result = run_plan(request.env, self._user, options, self._later, *steps)
        except BaseException:
            if request.lock and self._old_lock and self._old_lock != read_or_empty(request.lock):
                replace_file(request.lock, self._old_lock)
            raise
        done = result.status in ("applied", "unchanged") and not given.dry_run
        return self._conclude(result) if done else result

    def _conclude(self, result: AddResult) -> AddResult:
        request, later = self._request, self._later
        pins = list_new_pins(self._addition.project)
        record_met(request.env, pins, changed=result.status == "applied")
        if request.arguments.no_check:
            return result
        if result.status == "unchanged":
            self._imports.find_faults(self._host.inventory)
        remember_limits(self._cure.limits)
        return replace(
            result,
            plan=replace(join_plans(result.plan, later.plan), edits=result.plan.edits),
            changes=(*result.changes, *later.changes),
            proposal=(*result.proposal, *later.proposal),
            clashes=(*result.clashes, *later.clashes),
            cured=later.cured,
            failing=tuple(self._imports.warnings),
            imports=tuple(sorted(self._list_named())),
        )

    def _prepare(self) -> tuple[AddResult, Installation]:
        request, project = self._request, self._request.project
        self._recorded = RecordedProject.read(request.lock, request.indexes.fetch_content)
        pins = [*self._recorded.list_pins(project, request.target), *list_demands(request)]
        asked = {entry.name or "" for entry in select_applicable(project.entries, request.target)}
        self._host = Host(Inventory(request.env, target=request.target), pins, asked)
        found = find_addition(project, self._host, request.sources, request.indexes)
        self._addition = found
        self._imports = AddedImports(request, self._host, self._list_named())
        result = AddResult(
            status="refused",
            findings=found.findings,
            unknown=found.unknown,
            changes=found.changes,
            proposal=found.proposal,
            clashes=found.clashes,
            notes=found.notes,
        )
        if found.plan and (self._may_relax or not found.proposal):
            is_new = request.lock and self._make_inputs() != self._recorded.inputs
            if found.plan.steps or is_new:
                result = replace(result, status="planned", plan=found.plan, lock=request.lock)
            else:
                result = replace(result, status="unchanged", plan=found.plan)
        elif found.plan:
            result = replace(result, findings=found.clashes)
        return result, replace(self._make_installation(result.plan), record=self._record)

    def _make_installation(self, plan: Plan) -> Installation:
        request = self._request
        destination, logins = Destination.of(request.env), request.project.logins
        return Installation(plan, destination, request.target, request.indexes, logins)

    def _list_named(self) -> set[str]:
        pip = self._addition.plan.pip_in if self._addition.plan else ()
        named = {entry.name for entry in self._addition.project.entries if entry.name}
        return named | {package.name for package in pip if package.direct}

    def _make_inputs(self) -> Inputs:
        """The lock's, with the addition. A file that was not followed is recorded by line."""
        given, addition = self._request.arguments, self._addition
        first = {step.name for step in addition.plan.steps} if addition.plan else ()
        known = {*self._host.versions, *first}
        forgotten = [package.name for package in self._cure.packages if package.name not in known]
        amended = any(change not in addition.project.changes for change in addition.changes)
        if not (amended or self._later.changes or given.extra or given.group):
            files = [str(Path(file)) for file in make_list(given.files)]
            return self._recorded.extend(files, [*given.specs, *forgotten])
        options = (f"{option} {address}" for option, address in list_index_lines(addition.project))
        lines = (entry.text for entry in addition.project.entries)
        return self._recorded.extend([], [*options, *lines, *forgotten])

    def _make_check(self, result: AddResult, work: Installation) -> Check:
        request = self._request
        words = [*sorted(self._list_named()), *list_target_flags(request.target)]
        resolve = format_command(["gpufix", "resolve", *words])
        accepted = [*map(identify_fault, result.findings)]
        by_doctor = make_error_check(request.env, request.target, accepted, resolve)
        self._imports.note_working(work.plan)

        def check(env: Environment) -> Installation | None:
            if not self._later.cured:
                check_built(env, work.plan, request.target, request.indexes)
            inventory = Inventory(env, target=request.target)
            if faults := self._imports.find_faults(inventory):
                return self._plan_cure(faults, inventory)
            by_doctor(env)
            return None

        return check

    def _plan_cure(self, faults: Sequence[Finding], inventory: Inventory) -> Installation:
        """Raises _Stopped if there is none, or if the user does not take it."""
        request, project = self._request, self._addition.project
        # A repair cannot help once the addition has been taken back.
        faults = tuple(replace(f, fix="") if f.remedy == "repair" else f for f in faults)
        if not self._later.cured:
            pins = {pin.name: pin.specifier for pin in list_new_pins(project) if pin.specifier}
            self._cure = self._imports.search(pins)
        if self._later.cured or not self._imports.is_whole(self._cure):
            last = tuple(replace(fault, fix=fault.fix or _REGARDLESS) for fault in faults)
            raise _Stopped(AddResult(status="refused", findings=last, tried=self._cure.tried))
        crossed, clashes = report_crossed(project, self._cure, faults)
        later = AddResult(status="planned", changes=crossed, proposal=crossed, clashes=clashes)
        if crossed and not self._may_relax:
            raise _Stopped(replace(later, status="refused", findings=clashes))
        plan = plan_cure(self._cure, inventory, request.sources, request.indexes)
        check_installation(work := self._make_installation(plan))
        self._later = replace(later, plan=plan, cured=faults)
        self._review(self._later)
        if not self._user.agrees("Go ahead with this too? If not, all is taken back."):
            raise _Stopped(replace(self._later, status="declined"))
        moves = {change.name: "" for change in crossed}
        self._addition = replace(self._addition, project=move_pins(project, moves))
        return work

    def _record(self, env: Environment, transaction: Transaction) -> None:
        request, change = self._request, None
        if request.lock:
            self._old_lock = request.lock.read_bytes()
            record_addition(request.lock, self._make_inputs(), env, request.arguments.mirror)
            change = LockChange.of(request.lock, self._old_lock)
        pins = dict.fromkeys([*list_old_pins(request), *list_new_pins(self._addition.project)])
        record_added(env, Added(tuple(pins), change), transaction)
