"""With another user's files in the way, or a full disk, a run completes or changes nothing."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.applying import contents
from support.forge import SITE
from support.killing import killed_at, state

PACKAGES = Path(".venv", SITE)
GPUFIX = [sys.executable, "-m", "gpufix"]
# Root without its capabilities is an ordinary user, who can still read this Python.
POWERLESS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
OTHER_USER = 4321


def can_run(*command):
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture
def owner():
    if os.getuid() or not can_run(*POWERLESS, "true"):
        pytest.skip("this takes root, to act as two users")
    return lambda *words: subprocess.run(
        [*POWERLESS, *GPUFIX, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def give_away(*folders):
    for path in (path for folder in folders for path in (folder, *folder.rglob("*"))):
        os.chown(path, OTHER_USER, OTHER_USER)


def import_as_another(shop, modules, env=".venv"):
    known = set(Path(env).rglob("__pycache__"))
    shop.python(f"import sys; sys.dont_write_bytecode = False; import {modules}", env)
    give_away(*set(Path(env).rglob("__pycache__")) - known)


def test_undo_completes_after_another_users_import(shop, before, owner):
    shop.apply()
    import_as_another(shop, "a.only_2.part")
    done = owner("undo", "--yes")
    assert done.returncode == 0 and "sudo rm -r" in done.stderr, done.stderr
    sources = {p: x for p, x in state(".venv").items() if "__pycache__" not in p.parts}
    assert sources == {p: x for p, x in before.items() if "__pycache__" not in p.parts}


def test_so_do_apply_and_the_undo_of_a_creation(shop, owner):
    shop.lock(shop.wheel("a", "1.0", files={"a/__init__.py": "", "a/old/part.py": ""}))
    for env in (".venv", "twin"):
        shop.apply("--env", env)
        import_as_another(shop, "a.old.part", env)
    assert (done := owner("undo", "--yes", "--env", "twin")).returncode == 0, done.stdout
    assert os.listdir("twin") == [".gpufix"]  # noqa: PTH208
    shop.lock(shop.wheel("a", "2.0"))
    for env in (".venv", "twin"):
        assert owner("apply", "--yes", "--env", env).returncode == 0
        assert shop.python("import a; print(a.__version__)", env) == "2.0"
    assert not (PACKAGES / "a/old").exists()


@pytest.mark.parametrize("command", ["apply", "undo"])
def test_another_users_folder_is_refused_with_a_command_that_cures_it(shop, before, owner, command):
    if command == "undo":
        shop.apply()
    give_away(PACKAGES / "a")
    earlier, refused = contents(".venv"), owner(command, "--yes")
    assert (refused.returncode, contents(".venv")) == (3, earlier)
    subprocess.run(shlex.split(refused.stderr.split("`")[1].removeprefix("sudo")), check=True)
    assert owner(command, "--yes").returncode == 0


@pytest.mark.parametrize("earlier", ["finished", "killed"])
def test_undo_on_a_full_disk(shop, before, earlier):
    Path("small").mkdir()
    if not can_run("unshare", "-m", "mount", "-t", "tmpfs", "none", "small"):
        pytest.skip("this takes a mount namespace")
    if earlier == "killed":
        writes = killed_at(0, "apply", "--yes")
        killed_at(0, "undo", "--yes")
        killed_at(writes * 2 // 3, "apply", "--yes")
    else:
        shop.apply()
    script = f"""mount -t tmpfs -o size=60m none small && cp -a .venv small/env
        cat /dev/zero > small/filler
        GPUFIX_CACHE_DIR=small/cache {shlex.join(GPUFIX)} undo --yes --env small/env &&
        cp -a small/env undone"""
    assert subprocess.run(["unshare", "-m", "sh", "-c", script]).returncode == 0
    assert contents("undone") == before


def test_a_rollback_on_a_full_disk(shop, before):
    Path("small").mkdir()
    if not can_run("unshare", "-m", "mount", "-t", "tmpfs", "none", "small"):
        pytest.skip("this takes a mount namespace")
    filling = """import os, sys
from gpufix.cli.main import main
from gpufix.install import execution
execution.update_hook = lambda *_: os.system("cat /dev/zero > small/filler")
sys.exit(main(["apply", "--yes", "--env", "small/env"]))"""
    script = f"""mount -t tmpfs -o size=60m none small && cp -a .venv small/env
        {shlex.join([sys.executable, "-c", filling])}; [ $? = 3 ] && cp -a small/env after"""
    assert subprocess.run(["unshare", "-m", "sh", "-c", script]).returncode == 0
    assert contents("after") == before
