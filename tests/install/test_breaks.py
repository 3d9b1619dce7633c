"""A plan that leaves another package's requirement unmet, and doctor's check after a change."""

import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpufix.transactions import applied
from support.applying import contents


def breaks(result):
    return {(each["name"], each["requirement"]) for each in result.json["breaks"]}


def by_hand(shop, *names):
    shop.lock()
    shop.apply()
    shop.uv("install", *names)


@pytest.fixture
def downgrade(shop):
    """The user has installed `top`, and the lock has a `base` that is too old for it."""
    shop.wheel("base", "2.0"), shop.wheel("top", requires=["base>=2"])
    by_hand(shop, "top")
    shop.lock(shop.wheel("base", "1.0"))


def test_yes_alone_does_not_break_a_package_and_the_remedy_does(shop, downgrade):
    before = contents(".venv")
    assert "top 1.0 needs base>=2, and would have 1.0" in shop.run("--dry-run").out
    result = shop.run("--yes", "--json", "--env", ".venv")
    assert (result.status, result.json["status"], contents(".venv")) == (1, "refused", before)
    assert breaks(result) == {("top", "base>=2")} and result.json["remedy"] in result.err
    assert shop.run(*shlex.split(result.json["remedy"])[2:]).status == 0
    assert shop.installed() == {"base": "1.0", "top": "1.0"}
    shop.lock(shop.wheel("base", "1.1"))
    assert breaks(shop.apply()) == set()  # It was broken already.


@pytest.mark.parametrize(("answer", "version"), [("y", "1.0"), ("", "2.0")])
def test_on_a_terminal_it_asks_about_the_breaks(shop, downgrade, answer, version):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "gpufix", "apply"]
    subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.DEVNULL)
    assert b"break those?" in os.read(keyboard, 1 << 16)
    assert shop.installed()["base"] == version


def test_markers_and_extras_decide_which_requirements_count(shop):
    shop.wheel("base", "2.0")
    needs = ["base>=1.1; extra == 'used'", "base>=1.2; extra == 'idle'", "base>=2; os_name == 'nt'"]
    shop.wheel("middle", requires=needs), shop.wheel("top", requires=["middle[used]"])
    by_hand(shop, "top")
    shop.lock(shop.wheel("base", "1.0"))
    assert breaks(shop.run("--dry-run", "--json")) == {("middle", "base>=1.1")}


@pytest.mark.parametrize(("version", "broken"), [("99.0", False), ("97.0", True)])
def test_the_gpu_twin_meets_a_requirement_on_onnxruntime(shop, version, broken):
    shop.wheel("onnxruntime", "98.0"), shop.wheel("top", requires=["onnxruntime>=98"])
    by_hand(shop, "top")
    shop.lock(shop.wheel("onnxruntime-gpu", version))
    assert bool(breaks(shop.run("--dry-run", "--json"))) == broken


@pytest.mark.parametrize("recorded", [True, False])
def test_a_leftover_counts_only_once_a_package_of_the_user_needs_it(shop, recorded):
    shop.lock(shop.wheel("base", "2.0"), shop.wheel("old", requires=["base>=2"]))
    shop.apply()
    if not recorded:  # As gpufix 0.2.0 left it.
        Path(".venv", applied.LOCKED_FILE).unlink()
    shop.lock(shop.wheel("base", "2.1"))
    shop.apply()
    shop.lock(shop.wheel("base", "1.0"))
    plan = shop.run("--dry-run", "--json")
    assert not breaks(plan) and [each["name"] for each in plan.json["leftovers"]] == ["old"]
    shop.wheel("mine", requires=["old"])
    shop.uv("install", "mine")
    assert breaks(shop.run("--yes", "--json")) == {("old", "base>=2")}
    shop.uv("uninstall", "mine")
    assert shop.apply().changes == {("change", "base")}


@pytest.mark.parametrize("forge", ["micromamba"], indirect=True)
def test_conda_packages_break_and_are_broken(shop, forge):
    top = forge.distribution("top", "1.0", depends=["base >=2"])
    forge.lock([forge.distribution("base", "2.0"), replace(top, depends=("python", "base >=2"))])
    shop.apply()
    shop.wheel("mine", requires=["base>=1.5"])
    shop.uv("install", "mine")
    forge.lock([forge.distribution("base", "1.0")])
    assert breaks(shop.run("--yes", "--json")) == {("mine", "base>=1.5")}
    Path(".venv", applied.LOCKED_FILE).unlink()  # As if the user had installed them with conda.
    assert breaks(shop.run("--yes", "--json")) == {("mine", "base>=1.5"), ("top", "base >=2")}
    for version, broken in (("3.0", set()), ("1.7", {("top", "base >=2")})):
        forge.lock(pip=[shop.wheel("base", version)])
        assert breaks(shop.run("--dry-run", "--json")) == broken


def mismatch(shop):
    return [shop.wheel("torch", "99.0"), shop.wheel("torchvision", "98.0", requires=["torch==98"])]


def test_an_accepted_break_is_not_rolled_back_by_doctor(shop):
    shop.wheel("torch", "98.0")
    torch, _ = mismatch(shop)
    by_hand(shop, "torchvision")
    shop.lock(torch)
    assert shop.apply("--allow-breaks").changes == {("change", "torch")}


def test_a_new_venv_gets_the_same_check_as_an_existing_one(shop):
    shop.lock()
    shop.apply("--env", "used")
    shop.lock(*mismatch(shop))
    new, used = (shop.run("--yes", "--env", name) for name in ("new", "used"))
    assert (new.status, used.status) == (1, 1) and not Path("new").exists()
    assert new.err.splitlines()[-2] == used.err.splitlines()[-2] and "torchvision" in new.err


def test_a_new_conda_environment_gets_that_check(shop, forge):
    forge.lock(pip=mismatch(shop))
    result = shop.run("--yes", "--env", "./new")
    assert result.status == 1 and "torchvision" in result.err and not Path("new").exists()
