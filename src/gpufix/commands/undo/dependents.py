"""Finds the packages, installed since an `apply`, that need what its `undo` takes away."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpufix.environment.installed import distributions
from gpufix.environment.model import Environment
from gpufix.lockfiles.model import Lock
from gpufix.target import Target
from gpufix.transactions.record import Record, Step


def stranded(env: Environment, record: Record, steps: Sequence[Step]) -> Iterator[str]:
    """Each requirement that is met now and is not after `steps`, as "NAME needs REQUIREMENT"."""
    recorded = {Path(entry).name for entry in record.packages}
    own = (dist for dist in distributions(env) if dist.path.parent == env.site_packages)
    later = {dist.name for dist in own if dist.path.name not in recorded}
    if not later:
        return
    from gpufix.commands.dependents import breaks_of
    from gpufix.environment.inventory.scan import platform_of
    from gpufix.repair.holdings import Holdings

    target = Target(gpus=(), driver=None, python=env.python, platform=platform_of(env))
    holdings = Holdings(env, target)
    names = {holdings.owners[name] or name for name in later}
    for broken in breaks_of(holdings, steps, Lock(header=None)):
        if broken.name in names:
            yield f"{broken.name} needs {broken.requirement}"
