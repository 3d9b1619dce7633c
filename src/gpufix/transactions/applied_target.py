"""The target that an environment was last changed for, for use where there is no GPU."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpufix.environment.model import Environment
from gpufix.machine.flags import or_default_without_gpu
from gpufix.machine.model import Machine
from gpufix.machine.survey import Named, survey
from gpufix.machine.target_file import target_document
from gpufix.system.trees import replace_file
from gpufix.target import Target
from gpufix.transactions.journal import Journal

if TYPE_CHECKING:
    from gpufix.transactions.transaction import Transaction

NAME = ".gpufix-target.json"


def record_target(env: Environment, target: Target, transaction: Transaction) -> None:
    """A change that was made for no GPU leaves the record as it is."""
    path = _place(env)
    content = (json.dumps(target_document(target), indent=2) + "\n").encode()
    if target.gpus and not (path.is_file() and path.read_bytes() == content):
        transaction.protect([path])
        replace_file(path, content)


def machine_for(env: Environment, named: Named) -> Machine:
    """The GPUs that are named or present, else those on record, else those of the settings.

    No record hides a broken driver.
    """
    if not _place(env).is_file():
        return survey(or_default_without_gpu(named))
    machine = survey(named)
    if machine.has_gpu:
        return machine
    return replace(survey(replace(named, files=(_place(env),))), applied=True)


def _place(env: Environment) -> Path:
    return Journal.of(env).folder.with_name(NAME)
