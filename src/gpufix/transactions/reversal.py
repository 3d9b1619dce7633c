"""The file moves that take a change back. After a kill, they can all safely be run again."""

import contextlib
import errno
import logging
import os
import shlex
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct

from gpufix.errors import OutsideError
from gpufix.system.files import find_new_owner, unlink
from gpufix.system.hardlinks import copy_over, link
from gpufix.system.long_paths import extend
from gpufix.system.trees import (
    choose_saved_name,
    find_nearest_existing,
    is_bytecode,
    prune,
)
from gpufix.system.wording import name_first
from gpufix.transactions.journal import RECORD, UNDELETABLE

# ruff: noqa: PTH112, PTH114, PTH115, PTH118, PTH120, PTH211

log = logging.getLogger(__name__)

_WRITE = os.W_OK | os.X_OK
_LISTS = ("RECORD", ".json")
_THREADS, _BATCH = 8, 250


class Reversal(Struct, frozen=True, kw_only=True):
    """The fields are in the order of the moves. Names are relative to the prefix."""

    prefix: Path
    entry: Path
    """The journal's folder with the old files."""
    aside: tuple[str, ...]
    """The user's files that are in the way. They get another name."""
    delete: tuple[str, ...]
    prune: tuple[str, ...]
    """Folders that go if they are empty by then."""
    folders: dict[str, int]
    """The folders to restore, with their modes."""
    files: dict[str, str]
    """The files to restore, each with the folder under `entry` that holds it."""

    def check(self) -> None:
        """Raise if a move would fail for want of rights or space."""
        names = (*self.aside, *self.delete, *self.prune, *self.folders, *self.files)
        parents = {os.path.dirname(name) for name in names if not is_bytecode(name)}
        check_rights([self.entry, *(self.prefix / parent for parent in parents)])
        free = shutil.disk_usage(self.prefix)
        absent = [name for name in self.folders if not os.path.lexists(extend(self.prefix / name))]
        needed = len(absent) * _count_freed_bytes(self.entry)
        if free.total and free.free < needed:
            going = (self.prefix / name for name in (*self.delete, *self.prune))
            if free.free + sum(map(_count_freed_bytes, going)) < needed:
                raise _make_full_disk_error(self.prefix, needed)

    def run(self) -> None:
        top, kept = extend(str(self.prefix)), extend(str(self.entry))
        # Without a record, only the kept files tell a second run what was there.
        may_move = (self.entry / RECORD).exists()

        def delete(name: str) -> None:
            if not os.path.isdir(path := os.path.join(top, name)) or os.path.islink(path):
                unlink(path)

        def restore(name: str) -> None:
            _put_back(os.path.join(kept, self.files[name], name), os.path.join(top, name), may_move)

        for name in self.aside:
            _set_aside(self.prefix / name)
        # The lists of files go last, so that a second run still finds what they list.
        _run_on_each(delete, [name for name in self.delete if not name.endswith(_LISTS)])
        _run_on_each(delete, [name for name in self.delete if name.endswith(_LISTS)])
        for name in self.prune:
            prune(self.prefix / name, self.entry.with_name(UNDELETABLE))
        for name, mode in sorted(self.folders.items()):
            with _tolerate_errors(name):
                (folder := Path(top, name)).mkdir(parents=True, exist_ok=True)
                if folder.stat().st_mode != mode:
                    folder.chmod(stat.S_IMODE(mode))
        for name in sorted(set(map(os.path.dirname, self.files))):
            if not (folder := Path(top, name)).is_dir():
                with _tolerate_errors(name):
                    _set_aside(folder)
                    folder.mkdir(parents=True)
        _run_on_each(restore, list(self.files))


def check_rights(folders: Iterable[Path]) -> None:
    """Raise unless this user can write in each of `folders`, or create it."""
    existing = set(map(find_nearest_existing, folders))
    barred = {f for f in existing if extend(f).is_dir() and not os.access(extend(f), _WRITE)}
    if outermost := sorted(folder for folder in barred if barred.isdisjoint(folder.parents)):
        command, names = ["chmod", "-R", "u+rwX"], list(map(str, outermost))
        if (user := find_new_owner(outermost)) is not None:
            command = ["sudo", "chown", "-R", str(user)]
        raise OutsideError(
            f"cannot write in {name_first(names, 1)}.",
            remedy=f"Nothing was changed. Run `{shlex.join([*command, *names])}`, then this again.",
        )


@contextlib.contextmanager
def report_full_disk(prefix: Path) -> Iterator[None]:
    """Report a full disk as "nothing was changed". Use it only before the first change."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _make_full_disk_error(prefix, 0) from error
        raise


def _make_full_disk_error(prefix: Path, needed: int) -> OutsideError:
    return OutsideError(
        f"the disk or the quota of {prefix} is full.",
        remedy=f"Nothing was changed. Free {needed // 10**6 + 1} MB there, and run this again.",
    )


def _count_freed_bytes(path: Path) -> int:
    """The bytes that deleting `path` would free."""
    with contextlib.suppress(OSError):
        found = extend(path).lstat()
        if found.st_nlink == 1 or stat.S_ISDIR(found.st_mode):
            return int(getattr(found, "st_blocks", 0)) * 512
    return 0


def _run_on_each(action: Callable[[str], None], names: Sequence[str]) -> None:
    """Many files get threads: each deletion may wait for the disk, or for a file server."""

    def run(start: int) -> None:
        for name in names[start : start + _BATCH]:
            with _tolerate_errors(name):
                action(name)

    if len(names) <= _BATCH:
        run(0)
    else:
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(run, range(0, len(names), _BATCH)))


def _tolerate_errors(name: str) -> contextlib.suppress:
    """Bytecode that root wrote may stay: Python ignores it once its source has changed."""
    gone = (FileNotFoundError, NotADirectoryError)
    return contextlib.suppress(*gone, *[PermissionError] * is_bytecode(name))


def _set_aside(path: Path) -> None:
    if os.path.lexists(extend(path)):
        extend(path).rename(extend(saved := choose_saved_name(path)))
        log.warning("your %s was in the way, and is now %s.", path, saved)


def _put_back(source: str, target: str, may_move: bool) -> None:
    """Restore by a hard link: it takes no space, and the kept file stays for a second run."""
    kept = os.lstat(source)
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(kept, present := os.lstat(target)):
            return
        if stat.S_ISDIR(present.st_mode):
            _set_aside(Path(target))
        else:
            unlink(target)
    try:
        if stat.S_ISLNK(kept.st_mode):
            os.symlink(os.readlink(source), target)
        else:
            link(source, target)
    except OSError:  # The file system may have no hard links.
        (shutil.move if may_move else copy_over)(source, target)
