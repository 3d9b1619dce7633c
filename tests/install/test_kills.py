"""A small run of what benchmarks/kills.py does."""

import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpufix.cli.main import main
from gpufix.system.trees import remove
from gpufix.transactions.exclusion import mark_children
from gpufix.transactions.journal import was_interrupted
from support.applying import contents
from support.killing import killed_after, killed_at, recover, state, timeless

APPLY, UNDO = ("apply", "--yes"), ("undo", "--yes")


def survives_kills(shop, rounds):
    chance, old = random.Random(1), state(".venv")
    writes = {APPLY: killed_at(0, *APPLY)}
    new = timeless(state(".venv"))
    writes[UNDO] = killed_at(0, *UNDO)
    for words in rounds:
        if words == UNDO:
            shop.apply()
        killed_at(chance.randint(1, writes[words]), *words)
        recover(".venv", chance, writes[UNDO] // 2)
        assert state(".venv") == old or timeless(state(".venv")) == new
        assert main(UNDO) == 0 and contents(".venv") == old


def test_a_venv(shop, before):
    survives_kills(shop, [APPLY, APPLY, APPLY, UNDO, UNDO])


def test_a_conda_environment(shop, forge):
    forge.lock([forge.distribution("six", "1.0")], [shop.wheel("a", "1.0")])
    shop.apply("--no-undo")
    forge.lock([forge.distribution("six", "2.0")], [shop.wheel("a", "2.0")])
    survives_kills(shop, [APPLY, UNDO])


@pytest.mark.parametrize("write", [2, 3, 12])
def test_a_killed_creation_is_redone_by_apply_or_cleared_by_undo(shop, write):
    shop.lock(shop.wheel("a"))
    before = contents(shop.folder)
    assert killed_at(write, *APPLY) is None and main(UNDO) == 0
    assert contents(shop.folder) == before
    killed_at(write, *APPLY)
    assert shop.apply().json["environment"]["new"] and shop.installed() == {"a": "1.0"}


def test_a_killed_conda_creation_is_redone(shop, forge):
    forge.lock([forge.distribution("six", "1.0")])
    # On a busy machine the whole change can be over before this process gets to send the signal.
    for _ in range(20):
        killed_after(0, ".venv", *APPLY, alone=True)
        if was_interrupted(shop.folder / ".venv"):
            break
        remove(shop.folder / ".venv")
    assert was_interrupted(shop.folder / ".venv")
    assert shop.apply().json["environment"]["new"] and shop.installed() == {"six": "1.0"}


def test_recovery_waits_for_the_killed_runs_installer(shop):
    shop.lock(shop.wheel("a"))
    killed_at(12, *APPLY)
    late = "import time; time.sleep(0.5); open('.venv/.lock', 'w')"
    with mark_children(Path(".venv")):
        orphan = subprocess.Popen([sys.executable, "-c", late])
    assert (main(UNDO), orphan.wait(), Path(".venv").exists()) == (0, 0, False)


def test_what_an_installer_still_writes_is_not_taken_for_the_users_work(shop):
    shop.lock(shop.wheel("a"))
    killed_at(12, *APPLY)
    (passing := Path(".venv/unpacking")).touch()
    os.utime(passing, (time.time() + 3600,) * 2)
    with mark_children(Path(".venv")):
        orphan = subprocess.Popen(["sh", "-c", f"sleep 0.5; rm {passing}"])
    assert (main(UNDO), orphan.wait(), Path(".venv").exists()) == (0, 0, False)


@pytest.mark.parametrize(("alive", "status"), [(True, 3), (False, 0)])
def test_a_change_that_another_host_is_making_is_left_alone(shop, monkeypatch, alive, status):
    shop.lock(shop.wheel("a"))
    killed_at(12, *APPLY)
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    pending = next(Path(".venv/.gpufix").glob("*/pending.json"))
    monkeypatch.setattr(time, "sleep", lambda _: alive and pending.touch())
    assert (main(UNDO), Path(".venv").exists()) == (status, alive)
