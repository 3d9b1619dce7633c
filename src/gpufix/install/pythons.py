"""Obtains a Python for a new venv: one on this machine, else one that gpufix keeps."""

import logging
from pathlib import Path

from gpufix.conda.base import Conda
from gpufix.conda.names import names
from gpufix.conda.prefixes import start_prefix
from gpufix.conda.tools import find_conda
from gpufix.environment.interpreters import COMPLETE, find_interpreter, store_for
from gpufix.errors import OutsideError
from gpufix.indexes.client import Indexes
from gpufix.indexes.uv import run_uv
from gpufix.system.hardlinks import unshare
from gpufix.system.textfiles import write_atomically
from gpufix.system.tools import ToolFailed
from gpufix.system.trees import remove, walk
from gpufix.target import Target
from gpufix.transactions.exclusion import exclusive
from gpufix.transactions.transaction import creating
from gpufix.versions import numbers

log = logging.getLogger(__name__)

_OLDEST_OF_UV = (3, 8)


def interpreter_for(venv: Path, target: Target, indexes: Indexes) -> Path:
    """The target's Python. One that is fetched stays for good, as the venv runs it."""
    python, store = str(target.python), store_for(venv)
    if interpreter := find_interpreter(python, venv):
        return interpreter
    try:
        conda = find_conda(indexes)
    except OutsideError as no_conda:
        _from_uv(python, store, indexes, no_conda.remedy)
    else:
        _from_conda(conda, target, store / f"conda-{python}")
    write_atomically(store / ".gitignore", "*\n")
    if interpreter := find_interpreter(python, venv):
        return interpreter
    raise OutsideError(f"the Python {python} that was downloaded to {store} is not usable.")


def _from_conda(conda: Conda, target: Target, prefix: Path) -> None:
    channel = names().base_channels[0]
    log.info("Getting Python %s from %s", target.python, channel)
    packages = conda.solve([f"python={target.python}.*=*cp*"], [channel], target)
    conda.fetch(packages)
    with exclusive(prefix):
        remove(prefix)  # What a killed run left.
        with creating(prefix) as transaction, transaction.adopting():
            start_prefix(prefix)
            conda.install(prefix, packages)
            unshare(f"{prefix}/{name}" for name in list(walk(prefix)))
            (prefix / COMPLETE).touch()


def _from_uv(python: str, store: Path, indexes: Indexes, how_to_get_conda: str) -> None:
    remedy = (
        f"Install Python {python}. Or, for gpufix to get it from conda-forge: {how_to_get_conda}"
    )
    if numbers(python) < _OLDEST_OF_UV:
        raise OutsideError(f"this machine has no Python {python}.", remedy=remedy)
    log.info("Getting Python %s with uv", python)
    options = ["--no-bin", "--no-registry", "--install-dir", str(store)]
    try:
        run_uv(["python", "install", *options, f"cpython@{python}"], indexes)
    except ToolFailed as error:
        problem = f"this machine has no Python {python}, and {error.message}"
        raise OutsideError(problem, remedy=remedy) from error
