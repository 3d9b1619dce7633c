"""A login node with the network and no GPU, and a compute node with a GPU and no network."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from support.applying import AMPERE, contents
from support.cli import gpufix
from support.driver import MISMATCH, stand_in_driver

RECORD = Path(".venv/.gpufix-target.json")


def capability(answer):
    return answer["target"]["gpus"][0]["compute_capability"], answer["target_as_applied"]


def doctor(*words, env=None):
    return json.loads(gpufix("doctor", "--json", *words, env=env).stdout)


def driver(node, name, capability, **options):
    (folder := node.root / f"driver {capability}").mkdir()
    variables = stand_in_driver(folder, [(name, capability)], "550.54.14", **options)
    return {**variables, "CUDA_VISIBLE_DEVICES": "0"}


def test_doctor_and_repair_fall_back_on_the_target_that_was_applied(node):
    compute = driver(node, "NVIDIA A100-SXM4-40GB", "8.0")
    assert gpufix("detect", "-o", "gpu.json", env=compute).returncode == 0
    node.resolve(target=["--target", "gpu.json"])
    node.apply()
    assert capability(doctor()) == ("8.0", True)
    assert "the target that was applied" in gpufix("doctor").stdout
    repair = gpufix("apply", "--repair", "--dry-run", "--json", "--offline")
    assert capability(json.loads(repair.stdout)) == ("8.0", True)
    assert "the target that was applied" in repair.stderr

    assert capability(doctor(*AMPERE)) == ("8.6", False)
    assert capability(doctor(env=driver(node, "Tesla T4", "7.5"))) == ("7.5", False)
    assert doctor("--driver", "440.100")["findings"][0]["cause"] == "driver-too-old"
    broken = doctor(env=driver(node, "Tesla V100", "7.0", init_status=MISMATCH))
    assert broken["findings"][0]["cause"] == "driver-broken" and not broken["target_as_applied"]
    assert "A100" not in gpufix("detect").stdout + gpufix("verify").stdout


def test_the_record_follows_changes_and_undo(node):
    node.shop.lock(node.shop.wheel("a"))
    node.apply("--no-undo")
    before = contents(".venv")
    assert node.apply().json["status"] == "unchanged" and contents(".venv") == before
    node.shop.lock(node.shop.wheel("a", "2.0"))
    node.apply("--gpu", "T4", "--driver", "550")
    assert capability(doctor()) == ("7.5", True)
    node.run("undo", "--yes")
    assert contents(".venv") == before and capability(doctor()) == ("8.6", True)

    RECORD.write_text(RECORD.read_text().replace('"format": 1', '"format": 2'))
    assert "Upgrade gpufix" in node.run("doctor", status=2).err


@pytest.mark.parametrize("name", ["pylock.toml", "locked.txt"])
def test_download_only_prepares_an_offline_apply_and_home_stays_empty(node, name):
    node.resolve("-o", name, "--cache-dir", node.cache)
    shutil.rmtree(node.cache)
    shown = node.run("apply", name, "--download-only", "--cache-dir", node.cache).out
    assert not Path(".venv").exists()
    node.shut_down()
    node.run(*shlex.split(shown.splitlines()[-1])[1:], "--yes")
    assert node.works() and node.files_in("home") == [] and node.leaks() == []


def test_download_only_serves_a_lock_made_elsewhere_and_leaves_an_environment_alone(node):
    node.shop.lock(node.shop.wheel("a"))
    node.apply()
    node.shop.lock(node.shop.wheel("a", "2.0"))
    lock = Path("pylock.toml")
    lock.write_text(lock.read_text().replace("/packages/", "/elsewhere/"))
    before = contents(".venv")
    assert node.apply("--download-only").json["status"] == "downloaded"
    assert contents(".venv") == before
    node.shut_down()
    node.apply("--offline")
    assert node.shop.installed() == {"a": "2.0"}


def test_download_only_for_a_file_that_is_no_lock(node, monkeypatch):
    monkeypatch.setenv("GPUFIX_CACHE_DIR", str(node.cache))
    Path("plain.txt").write_text("plain\nbuilt\n")
    node.apply("plain.txt", "--download-only")
    node.shut_down()
    node.mirror("pypi", f"{node.pypi.url}/simple")  # A compute node needs no password.
    node.apply("plain.txt", "--offline", *AMPERE)
    assert node.shop.installed() == {"plain": "1.0", "built": "1.0"}
    assert node.files_in("home") == []


def test_download_only_with_conda(conda_node):
    node, cache = conda_node, ("--cache-dir", conda_node.cache)
    node.resolve(*cache, file="environment.yml")
    assert node.leaks() == []
    shutil.rmtree(node.cache)
    node.apply("--download-only", *cache)
    assert not Path(".venv").exists()
    assert not any((node.home / name).read_bytes() for name in node.files_in("home"))
    node.shut_down()
    node.apply("--offline", *cache)
    assert node.works() and node.shop.installed()["six"] == "1.0" and node.leaks() == []
    # conda's list of environments is no download.
    assert set(node.files_in("home")) <= {".conda/environments.txt"}


def test_no_cache_leaves_nothing_and_the_environment_works(conda_node, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    monkeypatch.setenv("CONDA_ALWAYS_SOFTLINK", "true")
    conda_node.resolve("--no-cache", file="environment.yml")
    conda_node.apply("--no-cache", "--no-undo")
    assert conda_node.works() and conda_node.shop.python("import six; print(six.build)") == "0"
    assert set(conda_node.files_in("home")) <= {".conda/environments.txt"}
    assert conda_node.files_in("tmp") == []


@pytest.mark.network
@pytest.mark.parametrize("conda_node", ["micromamba"], indirect=True)
def test_a_downloaded_python_is_not_at_home_and_outlives_the_cache(conda_node, monkeypatch):
    node = conda_node
    monkeypatch.delenv("GPUFIX_MIRRORS")
    monkeypatch.setenv("GPUFIX_CONDA", shutil.which("micromamba"))
    monkeypatch.setenv("PYENV_ROOT", str(node.root / "none"))
    monkeypatch.setenv("PATH", os.defpath)
    if shutil.which("python3.8"):
        pytest.skip("this machine has Python 3.8")
    with monkeypatch.context() as resolving:
        resolving.setenv("GPUFIX_CACHE_DIR", str(node.cache))
        node.shop.lock(python="3.8")
    node.apply("--cache-dir", node.cache)
    shutil.rmtree(node.cache)
    assert node.shop.python("import sys; print(sys.version[:3])") == "3.8"
    assert node.files_in("home") == []


@pytest.mark.parametrize(
    "words",
    [
        ["apply", "--repair", "--download-only"],
        ["apply", "requirements.txt", "--download-only", "--no-cache"],
        ["learn", "plain", "--no-cache"],
        ["detect", "--cache-dir", "requirements.txt"],
    ],
)
def test_options_that_cannot_work_are_refused(node, words):
    assert "cache" in node.run(*words, status=2).err
