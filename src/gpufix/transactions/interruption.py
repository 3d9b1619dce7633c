"""Tells whether a change was cut short. `doctor` asks on every run, so this imports little."""

import os
from pathlib import Path

from gpufix.environment.model import Environment
from gpufix.transactions.journal import FOLDER, Journal

_BARE_VENV = {"bin", "scripts", "lib", "lib64", "include", "pyvenv.cfg", "cachedir.tag"}
_BARE_VENV |= {".gitignore", ".lock", FOLDER}
under_way: set[Path] = set()
"""The prefixes that this process is changing."""


def was_interrupted(env: Environment | Path) -> bool:
    """Whether a change or an undo was killed before its end, or is running in another process."""
    journal = Journal.of(env)
    if journal.prefix in under_way:
        return False
    return bool(journal.pending()) or is_half_made(journal.prefix)


def is_half_made(prefix: Path) -> bool:
    """Whether `prefix` is what a killed run left of an environment that it made or removed."""
    if entry := Journal.of(prefix).pending():
        from gpufix.transactions.recovery import read_pending

        if read_pending(entry).created is not None:
            return True
    if os.path.lexists(mark_beside(prefix)):
        # The mark may have outlived the folder. One with more than a bare venv is someone's own.
        names = {path.name.lower() for path in prefix.glob("*")}
        packages = (path.name.partition("-")[0] for path in prefix.glob("[lL]ib/**/*-info"))
        return names <= _BARE_VENV and {"pip", "setuptools"}.issuperset(packages)
    return [path.name for path in prefix.glob("*")] == [FOLDER]


def mark_beside(prefix: Path) -> Path:
    """A file with a byte for each folder that was made."""
    return prefix.parent / f".{prefix.name}{FOLDER}-new"
