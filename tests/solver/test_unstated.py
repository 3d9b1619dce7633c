"""Locks keep to the limits that old releases need and do not state."""

import os
import subprocess

import pytest

from gpufix.catalog.rules import load_limits
from gpufix.environment.interpreters import find_interpreter
from gpufix.indexes.uv_settings import find_uv
from gpufix.solver.lock import lock_project
from gpufix.versions import admits, split_requirement
from support.locking import isolate, project, resolution, site_in, versions


@pytest.fixture
def lock(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with site_in(tmp_path / "site") as site:
        for version in ("0.27.2", "0.29.0"):
            site.add("diffusers", version, requires=["huggingface-hub"])
        for name, version in (
            ("huggingface-hub", "0.25.2"),
            ("huggingface-hub", "0.26.0"),
            ("librosa", "0.9.2"),
            ("setuptools", "80.0"),
            ("setuptools", "82.0"),
            ("transformers", "4.37.2"),
            ("peft", "0.13.2"),
            ("peft", "0.14.0"),
        ):
            site.add(name, version)
        yield lambda *lines: lock_project(
            project(tmp_path, *lines), resolution(), site.indexes(), conda=False
        )


def test_an_old_release_holds_its_dependency_back_and_a_mended_one_does_not(lock):
    old, new = lock("diffusers==0.27.2"), lock("diffusers")
    assert versions(old)["huggingface-hub"] == "0.25.2"
    assert "diffusers 0.27.2 works only with huggingface-hub<0.26" in old.notes[0]
    assert (versions(new)["huggingface-hub"], new.notes) == ("0.26.0", ())


def test_the_projects_own_pin_stays_and_is_reported(lock):
    pinned = lock("diffusers==0.27.2", "huggingface-hub==0.26.0")
    assert versions(pinned)["huggingface-hub"] == "0.26.0"
    assert "rule out" in pinned.notes[0]


def test_a_limit_that_cannot_be_kept_does_not_cost_the_others(lock):
    locked = lock("diffusers==0.27.2", "huggingface-hub==0.26.0", "librosa")
    assert versions(locked)["setuptools"] == "80.0"
    assert ["cached_download" in note for note in locked.notes] == [True, False]


def test_a_package_that_only_brings_gpu_packages_is_held_too(lock):
    assert versions(lock("transformers", "peft"))["peft"] == "0.13.2"


def test_an_undeclared_dependency_is_added(lock):
    assert versions(lock("librosa")) == {"librosa": "0.9.2", "setuptools": "80.0"}


@pytest.mark.parametrize("limit", load_limits(), ids=lambda limit: limit.seen[0])
def test_each_limit_covers_the_release_that_it_was_seen_with(limit):
    name, pin, _ = split_requirement(limit.seen[0])
    assert name in limit.packages
    assert admits(limit.versions, pin.removeprefix("=="))


@pytest.mark.large
@pytest.mark.parametrize("limit", load_limits(), ids=lambda limit: limit.seen[0])
def test_each_limit_cures_a_real_failure(limit, tmp_path):
    if not (interpreter := find_interpreter(limit.python)):
        pytest.skip(f"needs Python {limit.python}")
    subprocess.run([find_uv(), "venv", "-q", "--python", interpreter, tmp_path], check=True)
    quiet = os.environ | {
        "GRADIO_ANALYTICS_ENABLED": "False",
        "HF_HUB_OFFLINE": "1",
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "WANDB_SENTRY_DSN": "",
    }

    def imported(*lines):
        install = [find_uv(), "pip", "install", "-q", "--python", tmp_path, *lines]
        subprocess.run(install, check=True)
        command = [tmp_path / "bin/python", "-c", f"import {limit.module}; {limit.then}"]
        return subprocess.run(
            command, env=quiet, cwd=tmp_path, capture_output=True, text=True, check=False
        )

    assert limit.symptom in imported(*limit.seen).stderr
    name, pin, _ = split_requirement(limit.seen[0])
    own = [o.hold for o in load_limits() if name in o.packages and admits(o.versions, pin[2:])]
    others = [line for line in limit.seen if not line.startswith(split_requirement(limit.hold)[0])]
    cured = imported(*others, *own)
    assert cured.returncode == 0, cured.stderr
