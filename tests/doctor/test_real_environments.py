"""Real environments. They are built in GPUFIX_TEST_ENVIRONMENTS, if set, and kept for next time."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.cli import gpufix
from support.clinic import causes, errors
from support.compilers import run_tool

pytestmark = pytest.mark.large

HEALTHY = [
    ("torch120", "3.6", "torch==1.2.0 torchvision==0.4.0 pillow<7", "RTX 2080 Ti", "450"),
    ("torch181", "3.8", "torch==1.8.1 torchvision==0.9.1", "RTX 2070 SUPER", "450"),
    ("torch201", "3.10", "torch==2.0.1 torchvision==0.15.2 numpy<2", "A100", "470"),
    ("torch2141", "3.11", "torch==2.14.1 torchvision==0.29.1", "RTX 5090", "580"),
    ("conda-torch111", "3.8", "pytorch=1.11.0=cuda112*", "RTX 3090", "470"),
    (
        "torch241-ort119",
        "3.11",
        "torch==2.4.1 torchvision==0.19.1 onnxruntime-gpu==1.19.2",
        "RTX 4090",
        "550",
    ),
    (
        "torch241-xformers-bnb",
        "3.11",
        "torch==2.4.1 torchaudio==2.4.1 xformers==0.0.28.post1 bitsandbytes==0.44.1",
        "RTX 3090",
        "550",
    ),
    ("tensorflow", "3.12", "tensorflow[and-cuda]==2.22.1 numpy<2.6", "A100", "580"),
    ("jax", "3.12", "jax[cuda12]", "A100", "580"),
    ("no-gpu", "3.12", "numpy requests", "RTX 3090", "550"),
]


@pytest.fixture
def examine(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.4")

    def examined(name, python, wanted, gpu, driver):
        prefix = Path(os.environ.get("GPUFIX_TEST_ENVIRONMENTS", tmp_path), name)
        if not prefix.exists():
            build(prefix, python, wanted.split())
        target = ["--gpu", gpu, "--driver", driver, "--glibc", "2.36"]
        return json.loads(gpufix("doctor", "--env", prefix, "--json", *target).stdout)

    yield examined
    shutil.rmtree(tmp_path)  # Together they would take tens of gigabytes.


def build(prefix, python, wanted):
    conda = prefix.name.startswith("conda-")
    create = ["create", "-y", "-p", prefix, "-c", "conda-forge", f"python={python}"]
    run_tool("micromamba", *create, *(wanted if conda else ()))
    if not conda:
        site = prefix / f"lib/python{python}/site-packages"
        install = ["pip", "install", "--python-version", python, "--target", site, *wanted]
        subprocess.run([find_uv_bin(), *install], check=True)


@pytest.mark.parametrize("case", HEALTHY, ids=lambda case: case[0])
def test_a_healthy_environment_has_no_error(examine, case):
    answer = examine(*case)
    assert (answer["status"], errors(answer)) == ("healthy", [])


def test_two_cuda_majors_are_one_mismatch(examine):
    wanted = "torch==2.2.2 torchvision==0.17.2 onnxruntime-gpu==1.18.0 numpy<2"
    answer = examine("torch222-ort118", "3.11", wanted, "RTX 4090", "550")
    assert causes(answer) == [("error", "package-mismatch")]


def test_a_real_torch_on_a_gpu_that_came_after_it(examine):
    answer = examine(*HEALTHY[0][:3], "RTX 3090", "550")
    assert causes(answer) == [("error", "gpu-arch-unsupported")]


def test_a_plain_faster_whisper_cannot_reach_cudnn(examine):
    wanted = "torch==2.4.1 faster-whisper==1.1.1 ctranslate2==4.5.0"
    answer = examine("torch241-ct2-unreachable", "3.11", wanted, "RTX 4090", "550")
    assert causes(answer) == [("error", "missing-library")]
