"""Reports the ordinary pins that a lock does not keep, each with the version that it locks."""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import translate_conda_name
from gpufix.conda.records import find_distribution_name
from gpufix.findings import Change, make_pin_change
from gpufix.lockfiles.model import Lock
from gpufix.solver.conda.changes import list_conda_changes
from gpufix.solver.constraints import Move
from gpufix.solver.loop import Attempt
from gpufix.solver.pins.model import find_pins
from gpufix.solver.pins.moves import amend_project, get_forced_changes
from gpufix.stack.model import Resolution
from gpufix.versions import normalise_name


def settle_pins(attempt: Attempt) -> Resolution:
    """The stack of an attempt that locks, with a change for each pin that moved."""
    stack, lock, loose = attempt.stack, attempt.require_lock(), attempt.project.loose_conda
    changes = {change.name: change for change in _find_changes(attempt, list_versions(lock))}
    if loose:
        written = replace(amend_project(attempt.constraints.project, stack), loose_conda=loose)
        of_conda = list_conda_changes(written, lock)
        changes = {c.name: c for c in of_conda if normalise_name(c.name) not in changes} | changes
    if not changes:
        return stack
    superseded = [change for name, change in get_forced_changes(stack).items() if name in changes]
    return stack.moving(list(changes.values()), instead_of=superseded)


def _find_changes(attempt: Attempt, versions: dict[str, str]) -> Iterator[Change]:
    project, forced = attempt.constraints.project, get_forced_changes(attempt.stack)
    moves = {move.name: move for move in attempt.constraints.find(Move)}
    listed = {entry.name for entry in project.entries}
    for name, pin in find_pins(project, attempt.stack).items() if moves or forced else ():
        if not (cause := forced.get(name) or moves.get(name)):
            continue
        found = versions.get(name, "")
        if name in moves and moves[name].specifier is None and name in listed:
            yield make_pin_change(name, pin.written, "", cause.reason)
        elif found and (pin.opaque or not pin.admits(found)):
            yield make_pin_change(name, pin.written, found, cause.reason)


def list_versions(lock: Lock) -> dict[str, str]:
    """Under each name that a pin may use. Where pip installs over conda's copy, pip's version."""
    return (
        {name: p.version for p in lock.conda if (name := find_distribution_name(p))}
        | {translate_conda_name(p.name): p.version for p in lock.conda}
        | {canonicalize_name(p.name): p.version for p in lock.conda}
        | {package.name: package.version for package in lock.pip}
    )
