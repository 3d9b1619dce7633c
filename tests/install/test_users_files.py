"""A file that gpufix did not write survives every way of going back."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.cli.main import main
from gpufix.install import execution
from support.applying import contents
from support.forge import SITE
from support.killing import killed_at, state

PACKAGES = Path(".venv", SITE)
PLACES = ["model.ckpt", "bin/run.sh", f"{SITE}/a/data/x.npy", f"{SITE}/a/__pycache__/notes"]
KILLED_WHEN_CALLING = """
import os, sys
from gpufix.cli.main import main
from gpufix.install import execution
setattr(execution, sys.argv[1], lambda *_: os.kill(os.getpid(), 9))
main(["apply", "--yes"])
"""


@pytest.fixture(autouse=True)
def no_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())


def kill_apply(at="update_hook"):
    assert subprocess.run([sys.executable, "-c", KILLED_WHEN_CALLING, at]).returncode == -9


def plant(names=PLACES):
    """As `mv` does, this leaves each file its old time."""
    for path in (Path(".venv", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (1e9, 1e9))


def files():
    return {str(p.relative_to(".venv")) for p in Path(".venv").rglob("*") if not p.is_dir()}


def survive(names=PLACES):
    return all(Path(".venv", name).read_text() == "mine" for name in names)


@pytest.mark.parametrize("at", ["create_venv", "stage", "update_hook", None])
def test_undo_of_a_creation_leaves_just_them(shop, at):
    shop.lock(shop.wheel("a"))
    kill_apply(at) if at else shop.apply()
    plant(names := [*PLACES, ".gpufix/0001/notes"])
    assert main(["undo", "--yes"]) == 0 and files() == set(names) and survive(names)


def test_the_next_apply_builds_around_them_and_its_undo_leaves_them(shop):
    shop.lock(shop.wheel("a"))
    kill_apply("stage")
    plant([*PLACES, f"{SITE}/a/__init__.py"])
    assert shop.apply().json["environment"]["new"]
    assert shop.python("import a; print(a.__version__)") == "1.0"
    names = [*PLACES, f"{SITE}/a/__init__.py.gpufix-saved"]
    assert main(["undo", "--force"]) == 0 and files() == set(names) and survive(names)


def test_the_same_in_a_conda_prefix(shop, forge):
    forge.lock([forge.distribution("a", "1.0")], [shop.wheel("b")])
    kill_apply()
    plant()
    assert shop.apply().json["environment"]["new"] and shop.installed() == {"a": "1.0", "b": "1.0"}
    assert main(["undo", "--force"]) == 0 and files() == set(PLACES) and survive()


@pytest.mark.parametrize("ending", ["kill", "failure", "success"])
def test_in_the_folders_of_a_change(shop, before, monkeypatch, ending):
    names = [f"{SITE}/a/only_2/mine.py", f"{SITE}/b-1.0.dist-info/notes", f"{SITE}/a/x/y"]

    def meanwhile(*_):
        plant(names)
        if ending == "failure":
            raise OSError("a fault")

    if ending == "kill":
        kill_apply()
        plant(names)
    else:
        monkeypatch.setattr(execution, "update_hook", meanwhile)
        assert shop.run("--yes").status == (3 if ending == "failure" else 0)
    assert main(["undo", "--yes"]) == 0 and survive(names)
    assert before.items() <= contents(".venv").items()
    assert files() - set(map(str, before)) == set(names)


def test_a_creation_that_fails_leaves_them(shop, monkeypatch):
    shop.lock(shop.wheel("a"))
    monkeypatch.setattr(execution, "update_hook", lambda *_: (plant(), Path("absent").stat()))
    assert shop.run("--yes").status == 3 and files() == set(PLACES)


@pytest.mark.parametrize("inside", ["", "/inner"])
def test_those_in_the_way_of_an_old_file_are_renamed(shop, before, inside):
    shop.apply()
    plant([f"{SITE}/a/only_1/part.py{inside}"])
    assert main(["undo", "--yes"]) == 0 and before.items() <= contents(".venv").items()
    assert survive([f"{SITE}/a/only_1/part.py.gpufix-saved{inside}"])


def test_one_in_the_way_of_a_conda_package_is_renamed(shop, forge):
    forge.lock()
    shop.apply()
    plant(["bin/tool"])
    before = state(".venv")
    forge.lock([forge.locked(forge.channel.add("tool", "1", files={"bin/tool": "theirs"}), ())])
    shop.apply()
    assert survive(["bin/tool.gpufix-saved"])
    assert main(["undo", "--yes"]) == 0 and state(".venv") == before


def test_an_edit_just_after_a_kill_is_not_lost_to_yes(shop, before, capsys):
    kill_apply()
    plant([f"{SITE}/clash.py"])
    assert main(["undo", "--yes"]) == 2 and survive([f"{SITE}/clash.py"])
    assert f"edited {SITE}/clash.py" in capsys.readouterr().err


def test_a_killed_conda_change_with_a_link_script_keeps_them(shop, forge):
    forge.lock([forge.distribution("a", "1.0")])
    shop.apply("--no-undo")
    before = files()
    script = {"bin/.busy-post-link.sh": 'echo made > "$PREFIX/made"\n'}
    forge.lock([forge.locked(forge.channel.add("busy", "1", files=script), ())])
    kill_apply()
    plant(names := [*PLACES, "conda-meta/pinned"])
    assert main(["undo", "--yes"]) == 0 and files() == before | set(names)


@pytest.mark.parametrize("version", ["1.0", "2.0", "3.0"])
@pytest.mark.parametrize("killed", ["apply", "undo"])
def test_a_version_installed_after_a_kill_gives_way_whole(shop, before, killed, version, capsys):
    shop.wheel("a", "3.0", files={"a/__init__.py": "", "a/only_3/part.py": ""})
    if killed == "apply":
        kill_apply()
    else:
        shop.apply()
        writes = killed_at(0, "undo", "--yes")
        shop.apply()
        killed_at(writes // 2, "undo", "--yes")
    shop.python(f"import pip._internal as p; p.main({pip_install(shop, version)!r})")
    assert main(["undo", "--yes"]) == 2 and f"installed a {version}" in capsys.readouterr().err
    assert (main(["undo", "--force"]), contents(".venv")) == (0, before)


def pip_install(shop, version):
    index = ["--index-url", f"{shop.server.url}/simple", "--disable-pip-version-check"]
    return ["install", "--no-cache-dir", "--force-reinstall", *index, f"a=={version}"]


def test_a_journal_with_no_ledger_goes_by_the_packages_own_lists(shop):
    shop.lock(shop.wheel("a"))
    kill_apply()
    shutil.rmtree(".venv/.gpufix/0001/ledger")
    as_of_0_2 = '{"format": 1, "started": 1, "created": 1, "reversal": null}'
    Path(".venv/.gpufix/0001/pending.json").write_text(as_of_0_2)
    plant()
    assert main(["undo", "--yes"]) == 0 and files() == set(PLACES)


@pytest.mark.parametrize("inside", ["", "/inner"])
def test_one_in_the_way_of_a_wheel_is_renamed(shop, inside):
    shop.lock(shop.wheel("a"))
    shop.apply()
    plant([f"{SITE}/helpers.py{inside}", f"{SITE}/same.py"])
    before = state(".venv")
    shop.lock(shop.wheel("b", files={"helpers.py": "theirs = 1", "same.py": "mine"}))
    shop.apply()
    assert {name for name in files() if "gpufix-saved" in name and ".gpufix/" not in name} == {
        saved := f"{SITE}/helpers.py.gpufix-saved{inside}"
    }
    assert survive([saved]) and shop.python("import helpers; print(helpers.theirs)") == "1"
    assert main(["undo", "--yes"]) == 0 and state(".venv") == before
