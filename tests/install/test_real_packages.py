"""`resolve` and `apply` on the real packages of the default index and conda-forge."""

import os
import re
import shutil
import subprocess

import pytest

from support.cli import gpufix

pytestmark = pytest.mark.large

LOAD_THE_CUDA_PROVIDER = """
import onnxruntime
from onnxruntime.datasets import get_example
onnxruntime.InferenceSession(get_example("sigmoid.onnx"), providers=["CUDAExecutionProvider"])
"""


@pytest.fixture
def applied(tmp_path):
    """Resolves and applies, and returns a function that runs code in the environment."""

    def python(code, **variables):
        env = {k: v for k, v in os.environ.items() if k != "LD_LIBRARY_PATH"} | variables
        command = [tmp_path / ".venv/bin/python", "-c", code]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def make(request, gpu, driver):
        target = ("--gpu", gpu, "--driver", driver)
        for words in (("resolve", *request.split()), ("apply", "--yes")):
            done = gpufix(*words, *target, cwd=tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
        assert "Nothing to change" in gpufix("apply", *target, cwd=tmp_path).stdout
        return python

    yield make
    shutil.rmtree(tmp_path / ".venv", ignore_errors=True)


def test_torch_1_1_on_turing_becomes_1_2_on_python_3_6(applied):
    request = "torch==1.1.0 torchvision==0.3.0 --python 3.6 --source pypi --relax"
    python = applied(request, "RTX 2080 Ti", "450.102.04")
    assert python("import torch, torchvision; print(torch.__version__)").stdout == "1.2.0\n"


def test_condas_torch_1_11_for_ampere(applied):
    request = "torch==1.11.0 --python 3.8 --source conda-forge,pypi"
    python = applied(request, "RTX 3090", "470")
    assert python("import torch; print(torch.version.cuda)").stdout == "11.2\n"


@pytest.mark.parametrize(
    "pins", ["onnxruntime-gpu==1.19.2", "torch==2.2.2 onnxruntime-gpu==1.18.0 --relax"]
)
def test_onnxruntime_alone_loads_the_environments_cuda_and_cudnn(applied, tmp_path, pins):
    python = applied(f"{pins} --python 3.10 --source pypi", "RTX 3090", "550")
    # With no driver the provider crashes once it is loaded, so the loader's log is the witness.
    log = python(LOAD_THE_CUDA_PROVIDER, LD_DEBUG="libs").stderr
    started = re.findall(r"calling init: (\S+)", log)
    names = " ".join(path.rpartition("/")[2] for path in started if path.startswith(str(tmp_path)))
    for name in ("providers_cuda", "libcudart.", "libcublasLt.", "libcudnn.", "libcudnn_ops"):
        assert name in names
    assert "libtorch" not in names
