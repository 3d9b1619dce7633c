"""Runs the solver for an addition, and turns its answer into a plan or a refusal."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from gpufix.addition.host import Host
from gpufix.addition.locking import choose_around, list_released, lock_around
from gpufix.addition.reasons import explain_moves
from gpufix.addition.rules import (
    Leeway,
    accept_older_builds,
    avoid_old_releases,
    avoid_prereleases,
    hold_back_installed,
    keep_installed,
    make_room,
)
from gpufix.conflicts import LockConflict, NotInCache
from gpufix.environment.verdict import select_system_libraries
from gpufix.errors import InputError, OutsideError
from gpufix.findings import Change, Finding, Findings
from gpufix.fit import find_unmet_needs
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock
from gpufix.plan.comparison import make_plan
from gpufix.plan.model import Plan, RepairOrders
from gpufix.project.index_policy import limit_to_sources
from gpufix.project.model import Project
from gpufix.solver.constraints import Constraints
from gpufix.solver.loop import Attempt, Solver
from gpufix.solver.pins.moves import amend_project, move_pins
from gpufix.solver.resolve import describe_constraints, describe_lock, read_result
from gpufix.solver.rules import dependents, named, pins, stack
from gpufix.stack.model import Resolution
from gpufix.stack.request import StackSettings
from gpufix.system.shell import format_command
from gpufix.versions import admits, overlap

_STAGES: Sequence[tuple[Leeway, bool]] = (
    ("stay", False),
    ("upgrade", False),
    ("step-back", False),
    ("stay", True),
    ("move", True),
)
"""What may give way, in this order: the installed packages that object, and the added pins."""

_CLASH = "What is to be added does not go with what is installed."
_CLASHING = "the nearest that goes with the other packages"


class Addition(Findings, frozen=True, kw_only=True):
    plan: Plan | None = None
    """None if nothing serves both sides."""
    project: Project = Project()
    """What is added, with its lines as they are followed."""
    changes: tuple[Change, ...] = ()
    """All that differs from what was asked for."""
    proposal: tuple[Change, ...] = ()
    """Those of the changes that need the user's consent."""
    clashes: tuple[Finding, ...] = ()
    """Why they are needed."""
    notes: tuple[str, ...] = ()


def find_addition(
    project: Project, host: Host, sources: tuple[str, ...] | None, indexes: Indexes
) -> Addition:
    inventory, target = host.inventory, host.inventory.target
    conda = inventory.env.kind == "conda"
    if not conda and (line := next((e for e in project.entries if e.installer == "conda"), None)):
        problem = f"{line.text} is a conda package, and {inventory.env} cannot hold one"
        raise InputError(problem, where=str(line.origin), remedy="Name it as pip does.")
    asked, barred = limit_to_sources(project, sources)
    project, adapted = host.adapt(asked)
    lacking = {name for needs in find_unmet_needs(host.builds).values() for name in needs}
    settings = StackSettings(
        sources=sources,
        conda=conda,
        wheels_only=not conda,
        kept=tuple(host.builds),
        reachable=frozenset(select_system_libraries(lacking)),
        repair=True,
    )
    solver = Solver(
        indexes,
        partial(choose_around, host),
        partial(lock_around, host),
        installed=host.builds,
        present=host.versions,
    )
    first, attempt = _solve(solver, Constraints(project, target, settings), host)
    clashes = [_report_fixed(change, asked, host) for change in adapted if change.kind == "pin"]
    if isinstance(first.result, LockConflict):
        clashes.append(_report_clash(first.result, first, host))
        if not attempt.lock:
            return Addition(findings=tuple(clashes))
    resolution, lock = read_result(attempt, relax=True)
    if not lock:
        return Addition(findings=(*clashes, *resolution.findings), notes=resolution.notes)
    if clashes and clashes[-1].summary == _CLASH:
        moves = {move: replace(move, reason=_CLASHING) for move in resolution.moves if move.after}
        changed = tuple(moves.get(change, change) for change in resolution.changes)
        moved = tuple(moves.get(move, move) for move in resolution.moves)
        resolution = replace(resolution, changes=changed, moves=moved)
    hosts = _list_moved_hosts(host, first, lock) if first is not attempt else []
    changes = (*adapted, *resolution.changes, *hosts)
    changes += tuple(change for change in project.changes if change not in changes)
    proposal = (*(c for c in adapted if c.kind == "pin"), *resolution.moves, *hosts)
    notes = (
        *barred,
        *describe_constraints(attempt.constraints),
        *describe_lock(attempt, lock, resolution),
    )
    coming = {package.name for package in lock.pip}
    return Addition(
        findings=tuple(f for f in attempt.verdict.findings if coming.intersection(f.packages)),
        unknown=attempt.verdict.unknown if _brings_gpu_code(attempt, host) else (),
        plan=_make_plan(host, attempt, lock),
        project=_amend(project, resolution),
        changes=changes,
        proposal=proposal,
        clashes=tuple(clashes) if proposal else (),
        notes=notes,
    )


def _solve(solver: Solver, start: Constraints, host: Host) -> tuple[Attempt, Attempt]:
    """The attempt in which nothing gives way, and the first that has no conflict."""
    attempts = []
    for hosts, pins_move in _STAGES:
        own = [partial(make_room, host, hosts)]
        later = (avoid_prereleases, avoid_old_releases, hold_back_installed, keep_installed)
        own += [partial(rule, host) for rule in later]
        # An installed stack cannot follow the added packages, so uv need not be asked for theirs.
        idle = [named.prefer_named] if host.builds else []
        idle += [] if pins_move else [pins.move_conflicting]
        active = (rule for rule in stack.RULES if rule not in idle)
        older = partial(accept_older_builds, host)
        rest = (older if rule is dependents.accept_older_stack else rule for rule in active)
        attempts.append(solver.solve(start, (*dependents.BRINGING, *own, *rest)))
        if isinstance(result := attempts[-1].result, NotInCache):
            problem = f"uv's cache lacks what this needs: {result.message}"
            raise OutsideError(problem, remedy="Run it again without --offline.")
        if not isinstance(result, LockConflict):
            break
    return attempts[0], attempts[-1]


def _brings_gpu_code(attempt: Attempt, host: Host) -> bool:
    found = attempt.locked_builds
    return bool(found.screened or found.unknown or set(found.builds) - set(host.builds))


def _amend(project: Project, resolution: Resolution) -> Project:
    """A pin that moved is dropped. Nobody asked for the new version, so it binds nothing later."""
    moves = {c.name: None if c.after in ("", "removed") else "" for c in resolution.moves}
    return move_pins(amend_project(project, replace(resolution, moves=())), moves)


def _make_plan(host: Host, attempt: Attempt, lock: Lock) -> Plan:
    inventory = host.inventory
    stack = attempt.stack.names
    coming = [
        p for p in lock.pip if p.direct or p.name in stack or p.version != host.versions.get(p.name)
    ]
    entries = attempt.constraints.project.entries
    named = {e.name: str(e.origin) for e in entries if e.name and e.origin.line}
    pinned = {e.name for e in entries if e.name and e.specifier} | stack
    named |= explain_moves(coming, host, pinned, attempt.indexes)
    orders = RepairOrders(
        gone={("pip", old): f"{new} takes its place" for old, new in host.successors.items()},
        reasons={("pip", name): origin for name, origin in named.items()},
    )
    lock = replace(lock, header=None, pip=tuple(coming))
    plan = make_plan(
        lock, attempt.locked_builds, inventory.env, inventory.target, attempt.indexes, orders
    )
    return replace(plan, mends_libraries=False)


def _list_moved_hosts(host: Host, first: Attempt, lock: Lock) -> list[Change]:
    """The installed packages that move because their own requirements would break."""
    after = {
        p.name: p.version for p in lock.pip if p.version and p.version != host.versions.get(p.name)
    }
    asked = {entry.name for entry in first.constraints.project.entries} | list_released(first)
    broken = (d for d in host.demands if d.name in after and not admits(d.specifier, after[d.name]))
    reasons = {d.package: str(d) for d in broken if d.package in after and d.package not in asked}
    return [Change(name, host.versions[name], after[name], why) for name, why in reasons.items()]


def _report_fixed(change: Change, project: Project, host: Host) -> Finding:
    lines = [e for e in (*project.entries, *project.constraints) if e.name == change.name]
    fix = ""
    if owner := host.inventory.owners.get(change.name):
        spec = owner + "".join(entry.specifier for entry in lines[:1])
        words = ["conda", "install", "-p", str(host.inventory.env.prefix), spec]
        command = format_command(words, host.inventory.target.platform)
        fix = f"If another version is really needed, let conda move it first: {command}"
    return Finding(
        cause="package-mismatch",
        summary=f"{change.name} {change.after} stays, since {change.reason}.",
        evidence=tuple(f"{entry.origin} asks for {entry.text}" for entry in lines),
        fix=fix,
        packages=(change.name,),
    )


def _report_clash(conflict: LockConflict, attempt: Attempt, host: Host) -> Finding:
    sides = list(dict.fromkeys(_list_objections(conflict, attempt, host)))
    lines = (e for e in attempt.constraints.project.entries if e.name in conflict.packages)
    asked = [f"{entry.origin} asks for {entry.text}" for entry in lines]
    return Finding(
        cause="package-mismatch",
        summary=_CLASH if sides else "What is to be added cannot be installed.",
        evidence=(*asked, *sides, conflict.evidence),
        report=conflict.evidence if sides else "",
        fix="" if sides else conflict.remedy,
        packages=tuple(name for name in conflict.packages if name in host.versions),
    )


def _list_objections(conflict: LockConflict, attempt: Attempt, host: Host) -> Iterator[str]:
    """The installed side of a conflict."""
    released = list_released(attempt)
    entries = attempt.constraints.project.entries
    for name in (name for name in conflict.packages if name in host.versions):
        if why := host.explain_fixed(name):
            yield f"{name} {host.versions[name]} stays, since {why}"
            continue
        demands = [d for d in host.demands if d.name == name and d.package not in released]
        wanted = [conflict.bounds.get(name, ""), *(e.specifier for e in entries if e.name == name)]
        against = [d for d in demands if not all(overlap(d.specifier, text) for text in wanted)]
        yield from map(str, against or demands)
