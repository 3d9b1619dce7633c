"""A build that the knowledge base lacks is measured once, and again when a file changes."""

import os
import subprocess
import sys

import pytest

from gpufix.paths import get_cache_dir
from support.clinic import AMPERE
from support.compilers import c_library

VERSION = "2.99.0"


@pytest.fixture
def settled(clinic, tmp_path):
    """A torch whose files are old enough to be remembered."""
    runtime = c_library(tmp_path / "libcudart.so.12")
    core = c_library(tmp_path / "libtorch_cuda.so", links=[runtime])
    files = {"torch/version.py": "cuda = '12.1'", "torch/lib/libtorch_cuda.so": core}
    clinic.install("torch", VERSION, files)
    for path in clinic.site.rglob("*"):
        os.utime(path, (0, 0))
    return clinic


def measures(clinic):
    words = ["-X", "importtime", "-m", "gpufix", "doctor", "--env", clinic.prefix, *AMPERE]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert "measured here" in done.stdout
    return "gpufix.measurement.contents" in done.stderr


def cuda_of(clinic):
    return clinic.doctor()["stack"][0]["cuda"]


def test_the_second_run_measures_nothing_and_answers_the_same(settled):
    first = settled.doctor()
    assert not measures(settled)
    assert settled.doctor() == first


def test_a_text_of_the_same_size_and_time_is_read_again(settled):
    assert cuda_of(settled) == "12.1"
    (settled.site / "torch/version.py").write_text("cuda = '12.8'")
    os.utime(settled.site / "torch/version.py", (0, 0))
    assert cuda_of(settled) == "12.8"


def test_a_replaced_library_is_read_again(settled):
    assert cuda_of(settled) == "12.1"
    c_library(settled.site / "torch/lib/libtorch_cuda.so")
    assert cuda_of(settled) is None


def test_a_file_that_may_still_be_written_is_not_remembered(settled):
    os.utime(settled.site / "torch/version.py", (2**32, 2**32))
    settled.doctor()
    assert measures(settled)


def test_a_damaged_or_unwritable_cache_only_costs_time(settled):
    first = settled.doctor()
    (entry,) = (get_cache_dir() / "installed").iterdir()
    entry.write_text('{"subject": 1')
    assert settled.doctor() == first
    entry.unlink()
    entry.parent.rmdir()
    entry.parent.touch()
    assert settled.doctor() == first
