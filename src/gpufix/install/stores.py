"""The folders in which gpufix keeps the tools that it gets from conda: Pythons and nvcc."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpufix.conda.base import Conda
from gpufix.conda.prefixes import start_prefix
from gpufix.conda.records import CondaPackage
from gpufix.environment.interpreters import COMPLETE
from gpufix.system.hardlinks import unshare
from gpufix.system.trees import remove, walk
from gpufix.transactions.transaction import create_environment

log = logging.getLogger(__name__)


@contextmanager
def lock_store(store: Path) -> Iterator[None]:
    """Keep other runs of gpufix out of `store`. If one is there, say so and wait for it."""
    import filelock  # It loads asyncio.

    store.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(store / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("Waiting for another gpufix, which is downloading into %s", store)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_filled(prefix: Path) -> bool:
    return (prefix / COMPLETE).exists()


def fill_prefix(prefix: Path, packages: Sequence[CondaPackage], conda: Conda) -> None:
    """Download and install `packages`, in place of what a killed run left. Lock the store first."""
    conda.fetch(packages)
    delete_prefix(prefix)
    with create_environment(prefix) as transaction, transaction.adopt_writes():
        start_prefix(prefix)
        conda.install(prefix, packages)
        unshare(f"{prefix}/{name}" for name in list(walk(prefix)))
        (prefix / COMPLETE).touch()


def delete_prefix(prefix: Path) -> None:
    remove(prefix / COMPLETE)  # First, so that a prefix that is half deleted is never used.
    remove(prefix)
