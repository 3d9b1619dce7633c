"""Refusals and warnings before a change, the check after it, and unusual file systems."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.cli.main import main
from gpufix.machine.host import get_running_python
from gpufix.transactions.exclusion import lock_environment
from support.applying import contents
from support.forge import SITE


@pytest.fixture
def mount():
    mounted = []

    def run(folder, *words):
        Path(folder).mkdir(exist_ok=True)
        command = ["mount", *map(str, words), folder]
        if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("this user cannot mount a file system")
        mounted.append(Path(folder).absolute())

    yield run
    for folder in reversed(mounted):
        subprocess.run(["umount", folder], check=True)


def overlay(mount, tmp_path, layer):
    """Make what .venv holds a lower layer, as an image does. Returns the upper one."""
    lower, upper, work = (tmp_path / f"{name}{layer}" for name in ("lower", "upper", "work"))
    shutil.copytree(".venv", lower, symlinks=True)
    upper.mkdir(), work.mkdir()
    options = f"lowerdir={lower},upperdir={upper},workdir={work}"
    mount(".venv", "-t", "overlay", "-o", options, "overlay")
    return upper


def test_on_overlayfs_other_packages_stay_below_and_a_later_layer_can_undo(
    shop, forge, mount, tmp_path
):
    forge.lock([forge.distribution(n, "1.0") for n in ("six", "idle")], [shop.wheel("a", "1.0")])
    shop.apply("--no-undo")
    before = contents(".venv")
    upper = overlay(mount, tmp_path, 1)
    forge.lock([forge.distribution("six", "2.0")], [shop.wheel("a", "2.0")])
    shop.apply()
    assert list(upper.rglob("six")) and not list(upper.rglob("idle"))
    overlay(mount, tmp_path, 2)
    assert (main(["undo", "--yes"]), contents(".venv")) == (0, before)


@pytest.mark.parametrize(("noise", "said"), [(True, "not enough space"), (False, "No space left")])
def test_a_small_disk_apart_from_the_cache(shop, mount, noise, said):
    mount(".venv", "-t", "tmpfs", "-o", "size=24m", "tmpfs")
    shop.lock(shop.wheel("a", "1.0"))
    shop.apply("--no-undo")
    before = contents(".venv")
    shop.lock(shop.wheel("a", "2.0"))
    shop.apply()
    assert (main(["undo", "--yes"]), contents(".venv")) == (0, before)
    size = shutil.disk_usage(".venv").free + 4096
    big = shop.wheel("a", "3.0", files={"a/big": os.urandom(size) if noise else bytes(size)})
    shop.lock(big)
    result = shop.run("--yes")
    assert (result.status, contents(".venv")) == (3, before) and said in result.err


def test_a_read_only_mount_is_refused_by_apply_and_undo(shop, before, mount):
    shop.apply()
    mount(".venv", "--bind", "-o", "ro", ".venv")
    shop.lock(shop.wheel("c"))
    result = shop.run("--yes")
    assert result.status == 3 and "cannot write in" in result.err
    assert main(["undo", "--yes"]) == 3


def test_a_run_with_another_cache_is_kept_out(shop, before, tmp_path):
    other = {**os.environ, "GPUFIX_CACHE_DIR": str(tmp_path / "theirs")}
    with lock_environment(shop.folder / ".venv"):
        command = [sys.executable, "-m", "gpufix", "apply", "--yes"]
        done = subprocess.run(command, env=other, capture_output=True, text=True)
    assert done.returncode == 3 and "another gpufix" in done.stderr


def test_a_process_with_an_old_library_loaded_is_named(shop):
    shop.lock(shop.wheel("a", "1.0", files={"liba.so.1": "code"}))
    shop.apply()
    shop.lock(shop.wheel("a", "2.0"))
    hold = "import mmap, sys; f = open(sys.argv[1]); m = mmap.mmap(f.fileno(), 0, prot=1)\n"
    command = [sys.executable, "-uc", f"{hold}print(); sys.stdin.read()", f".venv/{SITE}/liba.so.1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert f"({job.pid})" in shop.run("--dry-run").err
    assert "loaded" not in shop.run("--dry-run").err


@pytest.mark.parametrize(("version", "status"), [("1.0", 2), ("99.0", 0)])
def test_its_own_environment_keeps_what_gpufix_needs(shop, before, monkeypatch, version, status):
    shop.wheel("gpufix", requires=["packaging>=20"])
    shop.uv("install", "--no-deps", "gpufix")
    monkeypatch.setattr(sys, "path", [*sys.path, f".venv/{SITE}"])
    monkeypatch.setattr(sys, "prefix", str(shop.folder / ".venv"))
    shop.lock(shop.wheel("packaging", version))
    result = shop.run("--yes")
    assert (result.status, "uvx gpufix" in result.err) == (status, bool(status))


def test_a_change_that_gives_doctor_a_new_error_is_rolled_back(shop):
    shop.lock(
        shop.wheel("torch", "98.0"), shop.wheel("torchvision", "98.0", requires=["torch==98.0"])
    )
    shop.apply()
    before = contents(".venv")
    shop.lock(shop.wheel("torch", "99.0"))
    result = shop.run("--yes")
    assert (result.status, contents(".venv")) == (1, before) and "torchvision" in result.err
    suggested = shlex.split(result.err.split("`")[-2])
    assert suggested[:2] == ["gpufix", "resolve"]
    assert {"--python", get_running_python(), "--env", str(shop.folder / ".venv")} <= {*suggested}
    shop.apply("--no-check")
    shop.lock(shop.wheel("a"))
    assert shop.apply().changes == {("add", "a")}


def test_a_managed_system_python_is_changed_and_restored(shop):
    library = shop.folder / f"usr/lib/python{get_running_python()}"
    ignored = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*", "idlelib")
    shutil.copytree(Path(os.__file__).parent, library, ignore=ignored)
    (library / "site-packages").mkdir()
    (library / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    (shop.folder / "usr/bin").mkdir()
    shutil.copy(Path(sys.executable).resolve(), "usr/bin/python")
    before, env = contents(library / "site-packages"), ("--env", "usr/bin/python")
    shop.lock(shop.wheel("a"))
    assert shop.run("--yes", *env).status == 2
    shop.apply("--system", *env)
    assert shop.python("import a; print(a.__version__)", "usr") == "1.0"
    assert (main(["undo", "--yes", *env]), contents(library / "site-packages")) == (0, before)
