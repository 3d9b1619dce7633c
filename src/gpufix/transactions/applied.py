"""Two notes that a change leaves in an environment: its target, and the packages from locks.

The target lets `doctor` work on a login node with no GPU. The packages tell a lock's leftovers,
which nobody asks for any more, from what the user installed.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gpufix.environment.distribution import read_origin
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.machine.flags import apply_default_without_gpu
from gpufix.machine.model import Machine
from gpufix.machine.survey import NamedTarget, survey
from gpufix.machine.target_file import make_target_document
from gpufix.system.trees import replace_file
from gpufix.target import Target
from gpufix.transactions.journal import load, locate_note, store

if TYPE_CHECKING:
    from gpufix.transactions.record import PackageStep
    from gpufix.transactions.transaction import Transaction

TARGET_FILE = ".gpufix-target.json"
LOCKED_FILE = ".gpufix-locked.json"


def record_target(env: Environment, target: Target, transaction: Transaction) -> None:
    """A change that was made for no GPU leaves the record as it is."""
    path = locate_note(env, TARGET_FILE)
    content = (json.dumps(make_target_document(target), indent=2) + "\n").encode()
    if target.gpus and not (path.is_file() and path.read_bytes() == content):
        transaction.protect([path])
        replace_file(path, content)


def find_machine(env: Environment, named: NamedTarget) -> Machine:
    """The GPUs that are named or present, else those on record, else those of the settings.

    A GPU with a broken driver counts as present.
    """
    if not (path := locate_note(env, TARGET_FILE)).is_file():
        return survey(apply_default_without_gpu(named))
    if (machine := survey(named)).has_gpu:
        return machine
    return replace(survey(replace(named, files=(path,))), applied=True)


class LockedPackages(Struct, frozen=True):
    """The version of each package, by its name. conda's versions include the build string."""

    pip: dict[str, str] = {}
    conda: dict[str, str] = {}
    everything: dict[str, str] | None = None
    """All Python packages as the last change left them, from a lock or not."""


def read_locked(env: Environment) -> LockedPackages:
    """gpufix 0.2.0 kept no such record, but it marked the wheels that it installed."""
    if (path := locate_note(env, LOCKED_FILE)).is_file():
        return load(path, LockedPackages, "Delete it, and run this again.")
    marked = (d for d in Inventory(env).distributions if not d.direct_url and any(read_origin(d)))
    return LockedPackages(pip={dist.name: dist.version for dist in marked})


def record_locked(
    env: Environment,
    before: LockedPackages,
    steps: Iterable[PackageStep],
    transaction: Transaction,
    *,
    of_lock: bool,
) -> None:
    """Note the finished `steps`. A repair does not change whether a package came from a lock."""
    versions = {dist.name: dist.version for dist in Inventory(env).distributions}
    known = {"pip": dict(before.pip), "conda": dict(before.conda)}
    for step in steps:
        earlier = known[step.installer].pop(step.name, None)
        if step.after and (of_lock or (earlier and earlier == step.before)):
            installed = versions.get(step.name) if step.installer == "pip" else None
            known[step.installer][step.name] = installed or step.after
    transaction.protect([locate_note(env, LOCKED_FILE)])
    note = LockedPackages(pip=known["pip"], conda=known["conda"], everything=versions)
    store(locate_note(env, LOCKED_FILE), note)


def find_drift(found: Inventory) -> Iterator[tuple[str, str, str]]:
    """Each package that is not as the last change left it, with its version then and now.

    An absent one has an empty version. An older note knows only the packages that came from locks.
    """
    with suppress(InputError, OSError):  # With no usable note, nothing is known.
        note = load(locate_note(found.env, LOCKED_FILE), LockedPackages, "")
        now = {dist.name: dist.version for dist in found.distributions}
        then = note.pip if note.everything is None else note.everything
        for name in sorted(then if note.everything is None else {*then, *now}):
            if then.get(name) != now.get(name):
                yield name, then.get(name, ""), now.get(name, "")
