import errno
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufix.environment.layout import read_environment
from gpufix.errors import InputError
from gpufix.install import placement
from gpufix.system.trees import remove
from gpufix.transactions.exclusion import lock_environment
from gpufix.transactions.snapshot import Snapshot
from gpufix.transactions.transaction import change_environment
from support.applying import contents

KILLED_AFTER_ONE_MOVE = """
import os, sys
from gpufix.cli.main import main
from gpufix.install import placement
from gpufix.system import trees
placement.move = lambda *paths: (trees.move(*paths), os.kill(os.getpid(), 9))
main(["apply", "--yes"])
"""


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (full_disk, 3),
        (lambda: signal.raise_signal(signal.SIGINT), 130),
        (lambda: signal.raise_signal(signal.SIGTERM), 130),
    ],
    ids=["full disk", "Ctrl-C", "SIGTERM"],
)
def test_a_fault_after_any_move_puts_every_file_back(shop, before, monkeypatch, fault, status):
    move = placement.move
    for last in itertools.count():
        moved = itertools.count()

        def failing(source, target, moved=moved, last=last):
            move(source, target)
            if next(moved) == last:
                fault()

        monkeypatch.setattr(placement, "move", failing)
        if (result := shop.run("--yes")).status == 0:
            break
        assert (result.status, contents(".venv")) == (status, before)
    assert last >= 5 and shop.installed()["a"] == "2.0"


def test_the_next_run_undoes_a_change_that_was_killed(shop, before):
    assert subprocess.run([sys.executable, "-c", KILLED_AFTER_ONE_MOVE]).returncode == -9
    half_changed = contents(".venv")
    assert "cut short" in shop.run("--dry-run").err and contents(".venv") == half_changed
    shop.lock()
    shop.apply()
    assert contents(".venv") == before


def test_two_runs_are_kept_apart(shop, before):
    with lock_environment(shop.folder / ".venv"):
        result = shop.run("--yes")
    assert result.status == 3 and "another gpufix" in result.err


def test_a_record_cannot_have_files_outside_the_environment_removed(shop, before):
    notes = shop.folder / "notes"
    notes.write_text("mine")
    record = next(shop.folder.rglob("a-1.0.dist-info/RECORD"))
    record.write_text(f"{record.read_text()}../../../../notes,,\n.,,\n")
    shop.apply()
    assert notes.exists() and "other" in shop.installed()


def test_a_snapshot_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "0000.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer"):
        Snapshot(tmp_path, tmp_path).find_originals()


EDITS = st.lists(
    st.tuples(
        st.lists(st.sampled_from(["a", "b.py"]), min_size=1, max_size=3),
        st.sampled_from(["file", "append", "folder", "link", "gone"]),
    ),
    max_size=8,
)


def edit(top, parts, kind, protect):
    path = top.joinpath(*parts)
    if any(os.path.lexists(p) and not p.is_dir() for p in path.parents):
        return
    protect([path])
    if kind == "append" and path.is_file() and not path.suffix:
        with path.open("a") as file:
            file.write("more")
        return
    remove(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "folder":
        path.mkdir(mode=0o700)
    elif kind == "link":
        path.symlink_to("nowhere")
    elif kind != "gone":
        path.write_bytes(os.urandom(4))


@settings(max_examples=150, deadline=None)
@given(setup=EDITS, changes=EDITS, whole=st.booleans())
def test_a_rollback_undoes_any_edits(setup, changes, whole):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        (top / "pyvenv.cfg").touch()
        for parts, kind in setup:
            edit(top, parts, kind, lambda _: None)
        before = contents(top)
        with (
            pytest.raises(KeyboardInterrupt),
            change_environment(read_environment(top)) as transaction,
        ):
            if whole:
                transaction.protect_everything()
            with transaction.adopt_writes():
                for parts, kind in changes:
                    edit(top, parts, kind, (lambda _: None) if whole else transaction.protect)
            raise KeyboardInterrupt
        assert contents(top) == before
