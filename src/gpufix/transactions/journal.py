"""What gpufix keeps in an environment's `.gpufix` folder: a numbered folder for each change.

    0007/pending.json   there while the change, or its undo, is under way
    0007/snapshot/      the old files
    0007/ledger/        the names of the new files, until the change has ended
    0007/record.json    what `undo` needs to know

Writing or deleting one file moves a change to its next state. No folder is renamed, as overlayfs
refuses that. `doctor` asks `was_interrupted` on every run, so this module imports little.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.system.long_paths import extend
from gpufix.system.textfiles import write_atomically
from gpufix.system.trees import remove

FORMAT_VERSION = 1
FOLDER = ".gpufix"
# A conda base holds the other environments and the package cache, which no change touches.
NOT_ITS_OWN = (FOLDER, "envs", "pkgs")

PENDING, RECORD, SNAPSHOT = "pending.json", "record.json", "snapshot"
LEDGER, SCRATCH, MERGED = "ledger", "scratch", "merged"
UNDELETABLE = "undeletable"
"""Beside the numbered folders: bytecode that belongs to another user."""

_TOP_OF_A_VENV = {"bin", "scripts", "lib", "lib64", "include", "pyvenv.cfg", "cachedir.tag"}
_TOP_OF_A_VENV |= {".gitignore", ".lock", FOLDER}
under_way: set[Path] = set()
"""The prefixes that this process is changing."""

_Stored = TypeVar("_Stored", bound=Struct)


class Pending(Struct, frozen=True, kw_only=True):
    """The contents of pending.json. The file's mtime shows when its run was last alive."""

    started: int = 0
    created: int | None = None
    packages: tuple[str, ...] | None = None
    """Every package's metadata entry beforehand. None from gpufix 0.2, which kept no ledger."""
    host: str = ""
    reversal: dict[str, object] | None = None
    """Not None for an undo, which its record describes."""


class Journal(Struct, frozen=True):
    prefix: Path
    folder: Path

    @classmethod
    def of(cls, env: Environment | Path) -> "Journal":
        """`env` is a path if the environment is half made or half removed."""
        if isinstance(env, Path):
            return cls(env, env / FOLDER)
        inside = env.site_packages if env.kind == "system" and env.site_packages else env.prefix
        return cls(env.prefix, inside / FOLDER)

    def find_pending(self) -> Path | None:
        """The folder of the change that is under way or was cut short."""
        return self._find_latest(PENDING)

    def measure_undo_data(self) -> int:
        """The bytes that dropping it would free. A file that has another link frees none."""
        entry = self.find_undoable()
        stats = (path.lstat() for path in extend(entry).rglob("*")) if entry else ()
        return sum(found.st_size for found in stats if found.st_nlink == 1)

    def find_undoable(self) -> Path | None:
        return self._find_latest(RECORD)

    def name_next_entry(self) -> Path:
        last = max((int(entry.name) for entry in self._list_entries()), default=0)
        return self.folder / f"{last + 1:04}"

    def tidy(self) -> None:
        """Delete all but the latest record and whatever is pending."""
        needed = {self.find_pending(), self.find_undoable()}
        for entry in sorted(set(self._list_entries()) - needed):
            with contextlib.suppress(PermissionError):  # A run under sudo made it.
                discard(entry)
        for folder in (self.folder / UNDELETABLE, self.folder):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def drop_records(self) -> None:
        for entry in self._list_entries():
            remove(entry / RECORD)

    def _list_entries(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*") if path.name.isdecimal())

    def _find_latest(self, name: str) -> Path | None:
        return next((e for e in reversed(self._list_entries()) if os.path.lexists(e / name)), None)


def locate_note(env: Environment | Path, name: str) -> Path:
    """A note lies beside the journal. A change writes it, and an undo restores it."""
    return Journal.of(env).folder.with_name(name)


def discard(entry: Path) -> None:
    # In this order, a half-deleted snapshot is never taken for one to restore.
    for name in (RECORD, PENDING):
        remove(entry / name)
    for name in (SNAPSHOT, LEDGER, SCRATCH, MERGED):
        # Windows keeps a link to a file that is open under another name. A later `tidy` takes it.
        with contextlib.suppress(*[PermissionError] * (os.name == "nt")):
            remove(entry / name)
    for draft in entry.glob(".gpufix-*.part"):
        draft.unlink()
    with contextlib.suppress(OSError):  # Anything else in it is the user's.
        entry.rmdir()


def store(path: Path, value: Struct) -> None:
    # The standard encoder, because a file's name need not be valid Unicode.
    write_atomically(path, json.dumps({"format": FORMAT_VERSION, **msgspec.to_builtins(value)}))


def load(path: Path, kind: type[_Stored], remedy: str) -> _Stored:
    """`remedy` is shown if the file is damaged."""
    where = str(path)
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT_VERSION:
            raise InputError("a newer gpufix wrote this.", where=where, remedy="Upgrade gpufix.")
        return msgspec.convert(fields, kind)
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"this file is damaged: {error}", where=where, remedy=remedy) from error


def load_part(entry: Path, path: Path, kind: type[_Stored]) -> _Stored:
    """Load a file of the unfinished change `entry`."""
    return load(path, kind, f"Delete {entry} to keep the environment as it is.")


def load_record(entry: Path, kind: type[_Stored]) -> _Stored:
    return load(entry / RECORD, kind, "Nothing was changed. `gpufix undo --drop` deletes it.")


def read_pending(entry: Path) -> Pending:
    """An undo leaves the file empty, so that it can start on a full disk."""
    if (entry / PENDING).stat().st_size:
        return load_part(entry, entry / PENDING, Pending)
    created = load_record(entry, Pending).created if os.path.lexists(entry / RECORD) else None
    return Pending(created=created, reversal={})


def was_interrupted(env: Environment | Path) -> bool:
    """Whether a change or an undo was killed before its end, or is running in another process."""
    journal = Journal.of(env)
    if journal.prefix in under_way:
        return False
    return bool(journal.find_pending()) or is_half_made(journal.prefix)


def is_half_made(prefix: Path) -> bool:
    """Whether `prefix` is what a killed run left of an environment that it made or removed."""
    if (entry := Journal.of(prefix).find_pending()) and read_pending(entry).created is not None:
        return True
    if os.path.lexists(locate_creation_mark(prefix)):
        # The mark may be old. A folder that holds more than an empty venv is the user's.
        names = {path.name.lower() for path in prefix.glob("*")}
        packages = (path.name.partition("-")[0] for path in prefix.glob("[lL]ib/**/*-info"))
        return names <= _TOP_OF_A_VENV and {"pip", "setuptools"}.issuperset(packages)
    return [path.name for path in prefix.glob("*")] == [FOLDER]


def locate_creation_mark(prefix: Path) -> Path:
    """A file that marks `prefix` as being created. It has one byte for each folder made."""
    return prefix.parent / f".{prefix.name}{FOLDER}-new"
