"""Finds the pins that have to follow a proposal, since it would break an unstated limit."""

from gpufix.catalog.packages import packages
from gpufix.findings import Change
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock
from gpufix.project.model import Project
from gpufix.solver.pins import pins_of
from gpufix.solver.pip.releases import releases
from gpufix.solver.unstated import breaches
from gpufix.stack.model import Resolution
from gpufix.versions import admits


def followers(
    lock: Lock, project: Project, proposal: Resolution, indexes: Indexes
) -> dict[str, Change]:
    """If numba has to move, so does a librosa that imports only with the old one.

    Where the project itself pins both sides of a limit, both stay.
    """
    pins, moved = pins_of(project, proposal), {change.name for change in proposal.changes}
    found = {}
    for breach in breaches(lock) if proposal.status == "relaxed" else ():
        pin, later = pins.get(breach.package), breach.later_releases
        as_written = breach.hold.name in pins and moved.isdisjoint(
            (breach.hold.name, breach.package)
        )
        if not pin or pin.conda_names or pin.name in packages() or as_written or not later:
            continue
        known = releases(pin.name, proposal.target, indexes)
        if any(r.usable and r.stable and admits(later, str(r.version)) for r in known):
            found[pin.name] = Change(pin.name, pin.written, later, breach.hold.reason)
    return found
