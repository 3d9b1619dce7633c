"""Lets one run at a time change an environment, and waits for a killed run's installers."""

import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from gpufix.errors import OutsideError
from gpufix.paths import get_cache_dir
from gpufix.system import files, processes
from gpufix.system.variables import set_variables

log = logging.getLogger(__name__)

_MARK = "GPUFIX_CHANGING"
_PATIENCE_SECONDS = 120
_START_SECONDS = 0.2
# A child that a killed run had just forked holds its locks until it starts its own program.
_LOCK_SECONDS = 1
_held: set[tuple[int, int]] = set()


@contextlib.contextmanager
def lock_environment(prefix: Path) -> Iterator[None]:
    """Keep other runs of gpufix out of `prefix`, which need not exist."""
    import filelock  # It loads asyncio.

    # This lock serves before the folder exists, on Windows, and across hosts that share a home.
    name = hashlib.sha256(os.fsencode(prefix.resolve())).hexdigest()[:32]
    with contextlib.ExitStack() as locks:
        try:
            path = get_cache_dir() / "running" / name
            locks.enter_context(filelock.FileLock(path, _LOCK_SECONDS))
        except filelock.Timeout as error:
            raise make_busy_error(prefix) from error
        except OSError:  # A full or read-only cache must not stand in the way of an undo.
            if not files.can_lock_folders():
                raise
        locks.enter_context(lock_folder(prefix))
        yield


@contextlib.contextmanager
def lock_folder(prefix: Path) -> Iterator[None]:
    """Lock the folder itself, if it exists: this works across users, and leaves no file."""
    with contextlib.ExitStack() as stack:
        if files.can_lock_folders() and prefix.is_dir():
            descriptor = os.open(prefix, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            found = os.fstat(descriptor)
            if (key := (found.st_dev, found.st_ino)) not in _held:
                try:
                    files.lock(descriptor)
                except BlockingIOError as error:
                    raise make_busy_error(prefix) from error
                except OSError as error:
                    log.warning("cannot lock %s against other users: %s", prefix, error.strerror)
                _held.add(key)
                stack.callback(_held.remove, key)
        yield


def make_busy_error(prefix: Path) -> OutsideError:
    remedy = "Wait for it to finish, and run this again."
    return OutsideError(f"another gpufix is changing {prefix}.", remedy=remedy)


def mark_children(prefix: Path) -> contextlib.AbstractContextManager[None]:
    """Set a variable by which `await_orphans` finds the programs started in this block."""
    return set_variables({_MARK: str(prefix.resolve())})


def await_orphans(prefix: Path) -> None:
    """Wait for the uv or conda of a killed gpufix, which would overwrite the restored files."""
    deadline, told = time.monotonic() + _PATIENCE_SECONDS, False
    while names := ", ".join(_find_orphans(prefix)):
        if time.monotonic() > deadline:
            problem = f"the change that was cut short is still running {names}."
            raise OutsideError(problem, remedy="End that, and run this again.")
        if not told:
            log.info("Waiting for %s, which the interrupted change started.", names)
        told = True
        time.sleep(0.05)


def _find_orphans(prefix: Path) -> list[str]:
    """A program that is just being started shows no variables yet, so "none" takes two looks."""
    if found := processes.find_processes_with_variable(_MARK, str(prefix.resolve())):
        return found
    time.sleep(_START_SECONDS)
    return processes.find_processes_with_variable(_MARK, str(prefix.resolve()))
