"""The packages that locks have put in an environment, as against those that its user installed.

One that the next lock does not name is a leftover: nobody asks for it any more.
"""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from gpufix.environment.installed import distributions
from gpufix.environment.model import Environment
from gpufix.environment.provenance import origin_of
from gpufix.transactions.journal import Journal, load, store
from gpufix.transactions.steps import Step
from gpufix.transactions.transaction import Transaction

NAME = ".gpufix-locked.json"


class Locked(Struct, frozen=True):
    """The version of each package, by its name. conda's versions include the build string."""

    pip: dict[str, str] = {}
    conda: dict[str, str] = {}


def read_locked(env: Environment) -> Locked:
    """gpufix 0.2.0 kept no such record, but it marked the wheels that it installed."""
    if _place(env).is_file():
        return load(_place(env), Locked, "Delete it, and run this again.")
    marked = (dist for dist in distributions(env) if not dist.direct_url and any(origin_of(dist)))
    return Locked(pip={dist.name: dist.version for dist in marked})


def record_locked(
    env: Environment,
    before: Locked,
    steps: Iterable[Step],
    transaction: Transaction,
    *,
    of_lock: bool,
) -> None:
    """Note the finished `steps`. After a repair, a package is whose it was before."""
    versions = {dist.name: dist.version for dist in distributions(env)}
    known = {"pip": dict(before.pip), "conda": dict(before.conda)}
    for step in steps:
        earlier = known[step.installer].pop(step.name, None)
        if step.after and (of_lock or (earlier and earlier == step.before)):
            installed = versions.get(step.name) if step.installer == "pip" else None
            known[step.installer][step.name] = installed or step.after
    transaction.protect([_place(env)])
    store(_place(env), Locked(pip=known["pip"], conda=known["conda"]))


def _place(env: Environment) -> Path:
    return Journal.of(env).folder.with_name(NAME)
