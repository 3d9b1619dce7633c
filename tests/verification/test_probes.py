"""The probes themselves, against the real frameworks."""

import ast
import json
import math
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from uv import find_uv_bin

from gpufix.catalog.probes import load_probes
from gpufix.machine.detection import detect
from gpufix.verification import probes as scripts
from gpufix.verification.probes.common import difference
from support.cli import gpufix

SCRIPTS = sorted(Path(scripts.__file__).parent.glob("*.py"))
NAMED = [Path(one) for one in os.environ.get("GPUFIX_TEST_ENVS", "").split(os.pathsep) if one]
IMPORTABLE = [Path(sys.executable)] if find_spec("torch") or find_spec("tensorflow") else []
NO_FRAMEWORK = pytest.mark.skip(reason="install torch or tensorflow, or set GPUFIX_TEST_ENVS")
ENVIRONMENTS = [*NAMED, *IMPORTABLE] or [pytest.param(None, marks=NO_FRAMEWORK)]
values = st.lists(st.floats(-1e6, 1e6), min_size=1)


def assert_all_passed(answer):
    assert answer["findings"] == []
    assert answer["runs"]
    for run in answer["runs"]:
        passed = {(s["module"], s["operation"]) for s in run["steps"] if s["result"] == "passed"}
        assert passed >= {(m, name) for m in run["imports"] for name in load_probes()[m].operations}


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda p: p.name)
def test_scripts_keep_to_python_3_6(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    for node in ast.walk(tree):
        # Annotations are evaluated, and 3.6 has neither list[int] nor int | None.
        for field in ("annotation", "returns"):
            assert not isinstance(getattr(node, field, None), ast.Subscript | ast.BinOp)
        if isinstance(node, ast.ImportFrom):
            assert node.level or node.module.partition(".")[0] not in ("gpufix", "__future__")


@pytest.mark.parametrize("probe", list(load_probes().values()), ids=list(load_probes()))
def test_every_listed_operation_exists(probe):
    script = import_module(f"{scripts.__name__}.{probe.script}")
    assert all(callable(getattr(script, name)) for name in probe.operations)
    assert not probe.host or probe.host in load_probes()


@given(values, st.floats(-2e-3, 2e-3))
def test_rounding_is_no_difference(expected, error):
    assert difference([value * (1 + error) for value in expected], expected) == ""


@given(values, st.sampled_from([math.nan, math.inf, 3e6]), st.data())
def test_one_bad_number_is_a_difference(expected, bad, data):
    found = list(expected)
    found[data.draw(st.integers(0, len(found) - 1))] = bad
    assert difference(found, expected).startswith("1 of")
    assert difference(expected[1:], expected)


@pytest.mark.network
@pytest.mark.parametrize("package", ["onnxruntime", "jax", "ctranslate2"])
def test_cpu_builds_pass_on_the_cpu_and_are_caught_on_a_gpu(bench, driver, package):
    install = [find_uv_bin(), "-q", "pip", "install", "--python", bench.prefix, package]
    subprocess.run(install, check=True)
    status, answer = bench.verify("--cpu")
    assert_all_passed(answer)
    assert status == 0
    status, answer = bench.verify(env=driver)
    assert (status, answer["status"]) == (1, "faulty")
    if package != "ctranslate2":  # Its one build has CUDA, and raises without a driver.
        assert answer["findings"][0]["cause"] == "cpu-only-build"
        assert answer["runs"][0]["steps"][1]["result"] == "fell back"


@pytest.mark.parametrize("env", ENVIRONMENTS, ids=str)
def test_large_frameworks_pass_on_the_cpu(env):
    assert_all_passed(json.loads(gpufix("verify", "--cpu", "--json", "--env", env).stdout))


@pytest.mark.gpu
@pytest.mark.parametrize("env", ENVIRONMENTS, ids=str)
def test_large_frameworks_pass_on_the_gpu(env):
    if not detect().target.gpus:
        pytest.skip("there is no GPU")
    stack = json.loads(gpufix("doctor", "--json", "--env", env).stdout)["stack"]
    if not any(build["cuda"] for build in stack):
        pytest.skip("this environment has no CUDA build")
    answer = json.loads(gpufix("verify", "--json", "--env", env).stdout)
    assert_all_passed(answer)
    for run in answer["runs"]:
        assert any(Path(path).name.startswith("libcuda.so") for path in run["libraries"])
