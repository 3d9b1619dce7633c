"""The note that `add` leaves in an environment: the pins that were asked for, and the lock's text.

It is written within the transaction, so that an undo takes it back with the packages.
An addition that changes nothing has no transaction, and keeps its pins in a second file.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.environment.model import Environment
from gpufix.errors import GpufixError
from gpufix.system.trees import replace_file, sha256
from gpufix.transactions.journal import load, locate_note, store
from gpufix.transactions.transaction import Transaction

log = logging.getLogger(__name__)

ADDED_FILE = ".gpufix-added.json"
_MET_FILE = ".gpufix-met.json"


class AddedPin(Struct, frozen=True):
    name: str
    specifier: str
    file: str = ""
    """The absolute path of the file that has it; empty if it was typed."""


class LockChange(Struct, frozen=True):
    path: str
    before: bytes
    after: str
    """The SHA-256 of the file as it was left."""

    @classmethod
    def of(cls, path: Path, before: bytes) -> "LockChange":
        return cls(str(path.absolute()), before, sha256(path))


class Added(Struct, frozen=True):
    pins: tuple[AddedPin, ...] = ()
    lock: LockChange | None = None
    """What the last addition did to a lock."""


def read_added(env: Environment | Path) -> Added:
    added = _read(locate_note(env, ADDED_FILE))
    return replace(added, pins=_restate(added.pins, _read(locate_note(env, _MET_FILE)).pins))


def record_met(env: Environment, pins: Sequence[AddedPin], *, changed: bool) -> None:
    """After any addition. One that has `changed` the environment only ends what it restates."""
    old = _read(path := locate_note(env, _MET_FILE)).pins
    new = tuple(pin for pin in _restate(old, pins) if not (changed and pin in pins))
    if new != old and any(pin.specifier for pin in (*pins, *read_added(env).pins)):
        try:
            store(path, Added(new))
        except (OSError, GpufixError) as error:
            log.warning("later additions will not know these pins: %s", error)


def record_added(env: Environment, added: Added, transaction: Transaction) -> None:
    transaction.protect([locate_note(env, ADDED_FILE)])
    store(locate_note(env, ADDED_FILE), added)
    transaction.settle()


@contextmanager
def take_back_lock(env: Environment | Path) -> Iterator[None]:
    """If the block undoes an addition, its lock gets its old text, unless it has changed since."""
    change = read_added(env).lock
    yield
    if not change or change == read_added(env).lock or not (path := Path(change.path)).is_file():
        return
    if sha256(path) == change.after:
        replace_file(path, change.before)
        log.info("Put %s back as it was.", path)
    else:
        log.warning(
            "%s has changed since, so it was left alone and may still hold the addition.", path
        )


def _restate(old: Sequence[AddedPin], new: Sequence[AddedPin]) -> tuple[AddedPin, ...]:
    """A file's pins take the place of its earlier ones, and a typed pin that of another."""
    restated = {pin.file or pin.name for pin in new if pin.file or pin.specifier}
    kept = (pin for pin in old if (pin.file or pin.name) not in restated)
    return tuple(dict.fromkeys([*kept, *new]))


def _read(path: Path) -> Added:
    return load(path, Added, "Delete it, and run this again.") if path.is_file() else Added()
