"""Works out how to take a change back, and which of the user's later work that would lose."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gpufix.environment import listings
from gpufix.environment.model import Environment
from gpufix.errors import OutsideError
from gpufix.system.long_paths import extend
from gpufix.system.trees import BYTECODE, are_alike, find_new_bytecode, walk
from gpufix.system.wording import name_first
from gpufix.transactions.journal import FOLDER, MERGED
from gpufix.transactions.ledger import is_litter, list_parent_folders
from gpufix.transactions.record import AlteredPath, UndoRecord
from gpufix.transactions.reversal import Reversal, report_full_disk

# ruff: noqa: PTH112, PTH114, PTH118, PTH120, PTH208

HISTORY = os.path.join("conda-meta", "history")
_Difference = Literal["added", "edited", "deleted"]


class Loss(Struct, frozen=True, order=True):
    name: str
    """A package with its version, or a path relative to the prefix."""
    what: Literal["installed", "edited", "deleted"]
    """What the user did."""


def check_kept_files(record: UndoRecord, entry: Path) -> None:
    """Raise if an old file is damaged. A large one is a hard link, and may be edited elsewhere."""
    top = str(entry)
    damaged = [
        name
        for name, path in record.paths.items()
        if path.before and not path.before.matches(os.path.join(top, path.step, name))
    ]
    if damaged:
        raise OutsideError(
            f"the undo data no longer matches its hashes: {name_first(damaged, 3)}.",
            remedy="Nothing was changed. Install the old versions again; "
            "`gpufix undo --drop` deletes the data.",
        )


class UndoPlan:
    """Compares the environment with an undo record, once. It writes only in the journal."""

    def __init__(
        self, env: Environment, record: UndoRecord, entry: Path, *, interrupted: bool = False
    ) -> None:
        """If `interrupted`, any file may be absent, or already as it was."""
        self._env, self._record, self._entry = env, record, entry
        self._top, self._interrupted = extend(str(env.prefix)), interrupted
        self.created = record.created
        self._later_history = self._read_later_history()
        self._differing = dict(self._find_differences())
        self._rivals: dict[str, set[str]] = {}
        self._spared: set[str] = set()
        self._sort_newcomers()
        self._rival_files = {name for files in self._rivals.values() for name in files}
        self._added = set(self._find_additions()) - self._spared

    def list_losses(self) -> list[Loss]:
        packages = {" ".join(listings.parse_entry(entry) or ()) for entry in self._rivals}
        edits = [Loss(name, "edited") for name in self._list_changed("edited")]
        if not (packages or self.created is not None):
            edits += [Loss(name, "deleted") for name in self._list_changed("deleted")]
        return [Loss(name, "installed") for name in sorted(packages)] + sorted(edits)

    def list_kept(self) -> list[str]:
        """The user's files, which stay although the folders around them are the change's."""
        added = self._added - self._rival_files
        return sorted(name for name in added if not (is_litter(name) or self._is_folder(name)))

    def make_reversal(self, *, save_edits: bool = False) -> Reversal:
        """`save_edits` renames edited files. A rollback uses it, as it cannot ask the user."""
        paths, prefix = self._record.paths, self._env.prefix
        old = {name: path.before for name, path in paths.items() if path.before}
        files = {name: paths[name].step for name, state in old.items() if not state.is_folder}
        folders = {name: state.mode for name, state in old.items() if state.is_folder}
        extra = {*self._rival_files, *filter(is_litter, self._added), *self._find_new_bytecode()}
        going = {*paths, *extra} - set(files) - self._spared
        around = self._list_folders(extra) | (list_parent_folders(extra) & self._added)
        emptied = {*going, *files, *around}
        if self._later_history and HISTORY in files:
            self._merge_history(files[HISTORY], old[HISTORY].mode)
            files[HISTORY] = MERGED
        elif self._interrupted and self._has_merged_history():
            files[HISTORY] = MERGED
        edited = self._list_changed("edited") if save_edits else []
        return Reversal(
            prefix=prefix,
            entry=self._entry,
            aside=(*self._list_changed("added"), *edited),
            delete=tuple(sorted(going)),
            prune=tuple(sorted(filter(self._is_folder, emptied - set(folders)), reverse=True)),
            folders=folders,
            files=files,
        )

    def _list_changed(self, how: _Difference) -> list[str]:
        differing = self._differing.items()
        return [name for name, what in differing if what == how and name not in self._rival_files]

    def _find_new_bytecode(self) -> Iterator[str]:
        if site := self._env.site_packages:
            # A conda environment has the standard library too.
            top = site.parent if self._env.kind == "conda" else site
            for path in find_new_bytecode(top, self._record.started):
                yield str(path.relative_to(self._env.prefix))

    def _merge_history(self, step: str, mode: int) -> None:
        merged, before = self._entry / MERGED / HISTORY, (self._entry / step / HISTORY)
        with report_full_disk(self._env.prefix):
            merged.parent.mkdir(parents=True, exist_ok=True)
            merged.write_bytes(before.read_bytes() + self._later_history)
            merged.chmod(mode)

    def _has_merged_history(self) -> bool:
        """Whether an undo that was cut short has put it in place. gpufix 0.2 moved it there."""
        merged, live = self._entry / MERGED / HISTORY, self._env.prefix / HISTORY
        if not (merged.exists() and live.exists()):
            return merged.parent.is_dir()
        return merged.samefile(live)

    def _read_later_history(self) -> bytes:
        """The revisions that conda has logged since, for other packages."""
        path, altered = self._env.prefix / HISTORY, self._record.paths.get(HISTORY)
        if not (altered and (after := altered.after) and after.mode and path.is_file()):
            return b""
        data = path.read_bytes()
        intact = after.content in ("", hashlib.sha256(data[: after.size]).hexdigest())
        return data[after.size :] if intact else b""

    def _find_differences(self) -> Iterator[tuple[str, _Difference]]:
        merged = self._later_history or (self._interrupted and self._has_merged_history())
        for name, altered in self._record.paths.items():
            path = os.path.join(self._top, name)
            if (altered.after and altered.after.matches(path)) or is_litter(name):
                continue
            if name == HISTORY and merged:
                continue
            if not os.path.lexists(path):
                if altered.after and not self._interrupted:
                    yield name, "deleted"
            elif not self._is_as_before(name, altered):
                yield name, "edited" if altered.after else "added"

    def _is_as_before(self, name: str, altered: AlteredPath) -> bool:
        if altered.before and altered.before.is_folder:
            return self._is_folder(name)
        if not (altered.before and self._interrupted):
            return False
        kept = extend(os.path.join(self._entry, altered.step, name))
        return not os.path.lexists(kept) or are_alike(kept, os.path.join(self._top, name))

    def _sort_newcomers(self) -> None:
        """Sort the packages installed since: rivals clash with the undo, and the rest stay."""
        record, prefix = self._record, self._env.prefix
        touched = {package[0] for package in map(listings.parse_entry, record.paths) if package}
        known = {*record.packages, *(record.paths if self._interrupted else ())}
        for entry in listings.list_entries(self._env):
            rewritten = {entry, os.path.join(entry, "RECORD")} & self._differing.keys()
            if entry in known and all(self._differing[name] == "deleted" for name in rewritten):
                continue
            files = {*listings.read_listed_files(prefix, entry, prefix), *walk(prefix, entry)}
            package = listings.parse_entry(entry)
            overwrote = any(self._differing.get(name) == "edited" for name in files)
            if record.created is not None or overwrote or (package and package[0] in touched):
                self._rivals[entry] = files
            else:
                self._spared |= files
        if self._rivals:  # They may share files with packages that the change left alone.
            for entry in set(record.packages).difference(record.paths):
                theirs = listings.read_listed_files(prefix, entry, prefix)
                for files in self._rivals.values():
                    files.difference_update(theirs)

    def _find_additions(self) -> Iterator[str]:
        """What has appeared in the folders that the change made."""
        paths = self._record.paths
        made = [
            name
            for name, path in paths.items()
            if path.after and path.after.is_folder and not (path.before and path.before.is_folder)
        ]
        for folder in filter(self._is_folder, made + [""] * (self._record.created is not None)):
            for child in os.listdir(os.path.join(self._top, folder)):
                if (name := os.path.join(folder, child)) not in paths and name != FOLDER:
                    yield from walk(self._env.prefix, name)

    def _list_folders(self, names: Iterable[str]) -> set[str]:
        """The folders around `names`, inside site-packages, and any for bytecode."""
        site = self._env.site_packages
        inside = f"{site.relative_to(self._env.prefix)}{os.sep}" if site else os.sep
        found = set()
        for name in names:
            while (name := os.path.dirname(name)).startswith(inside) or name.endswith(BYTECODE):
                found.add(name)
        return found

    def _is_folder(self, name: str) -> bool:
        path = os.path.join(self._top, name)
        return os.path.isdir(path) and not os.path.islink(path)
