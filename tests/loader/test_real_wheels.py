"""The model on real wheels: against glibc on Linux, and on unpacked Windows wheels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.catalog.libraries import parse_library
from gpufix.doctor.simulation.environment import simulate_imports
from gpufix.environment.distribution import list_native_files
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.environment.sites import Site
from support.compilers import run_tool

pytestmark = pytest.mark.large


def loaded(site, platform, python, wheels, environ):
    system = "windows" if platform == "win-64" else "x86_64-manylinux_2_28"
    options = ["--target", site, "--python-platform", system, "--python-version", "3.11"]
    run_tool("uv", "pip", "install", *options, *wheels)
    env = Environment(
        prefix=site,
        kind="venv",
        interpreter=python,
        python="3.11",
        site_packages=site,
        platform=platform,
    )
    site = Site(env.site_packages, "environment")
    present = [
        InstalledPackage(
            name=dist.name, version=dist.version, site=site, files=list_native_files(dist)
        )
        for dist in Inventory(env).distributions
    ]
    return simulate_imports(env, present, environ)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="imports wheels for Python 3.11")
def test_torch_and_onnxruntime_load_as_under_glibc(tmp_path):
    wheels = ["torch==2.4.1", "onnxruntime-gpu==1.19.2"]
    loading = loaded(tmp_path, "linux-64", Path(sys.executable), wheels, {})
    code = "import torch; torch.backends.cudnn.version()"
    environ = {"LD_DEBUG": "libs", "PYTHONPATH": str(tmp_path)}
    log = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, check=True)
    started = map(Path, re.findall(r"calling init: (\S+)", log.stderr.decode()))
    real = {path.resolve() for path in started if parse_library(path.name)}
    predicted = {library.path for library in loading.libraries["torch"]}
    # cuDNN opens its operations only at the first work on a GPU.
    assert {path for path in predicted if path.name != "libcudnn_ops.so.9"} == real
    assert [(f.cause, f.severity, f.packages) for f in loading.findings] == [
        ("missing-library", "warning", ("onnxruntime-gpu",))
    ]


def test_onnxruntime_for_windows_finds_the_wheels_only_on_path(tmp_path):
    libraries = ["cublas-cu12==12.1.3.1", "cuda-runtime-cu12==12.1.105", "cufft-cu12==11.0.2.54"]
    wheels = ["onnxruntime-gpu==1.19.2", "nvidia-cudnn-cu12==9.1.0.70"]
    wheels += [f"nvidia-{library}" for library in libraries]
    (finding,) = loaded(tmp_path, "win-64", None, wheels, {}).findings
    assert (finding.cause, finding.severity) == ("missing-library", "error")
    assert "cublasLt64_12.dll" in finding.summary

    path = os.pathsep.join(map(str, tmp_path.glob("nvidia/*/bin")))
    loading = loaded(tmp_path, "win-64", None, wheels, {"PATH": path})
    assert not loading.findings
    assert {library.found_by for library in loading.libraries["onnxruntime-gpu"]} == {"PATH"}
