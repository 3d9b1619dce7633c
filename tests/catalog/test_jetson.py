"""A Jetson's driver comes with JetPack, so no command tells its owner to install one."""

import re
from types import SimpleNamespace

import pytest

from gpufix.catalog.gpus import advise_jetpack
from gpufix.cli.main import main
from gpufix.explanation import explain
from gpufix.machine.problems import explain_nvml_error
from gpufix.target import Gpu

INSTALL = re.compile(r"(install|update) (the |a |NVIDIA's )?(newer )?driver|driver 5[5-9]", re.I)
TOO_OLD = "CUDA driver version is insufficient for CUDA runtime version"


@pytest.mark.parametrize("gpu", ["Jetson Orin Nano", "Jetson Thor"])
@pytest.mark.parametrize("command", ["resolve", "doctor"])
def test_a_build_for_a_newer_cuda_needs_another_jetpack(gpu, command, tmp_path, capsys):
    (file := tmp_path / "requirements.txt").write_text("torch==2.14.1+cu132\n")
    machine = ["--gpu", gpu, "--driver", "540.4.0", "--python", "3.12"]
    assert main([command, "--for", str(file), "--offline", *machine]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "JetPack" in said and not INSTALL.search(said)


@pytest.mark.parametrize(
    ("capability", "cuda", "words"),
    [("8.7", "13.0", "JetPack 7.2"), ("8.7", "12.4", "JetPack 6.1"), ("5.3", "11.8", "no JetPack")],
)
def test_the_jetpack_is_one_that_the_module_runs(capability, cuda, words):
    assert words in advise_jetpack(Gpu("Jetson", capability), cuda)


@pytest.mark.parametrize("machine", ["GPU: Jetson AGX Orin", "We are on JetPack 5."])
def test_explain_names_jetpack(machine):
    fix = explain(f"{machine}\n{TOO_OLD}").findings[0].fix
    assert "JetPack" in fix and not INSTALL.search(fix)
    assert INSTALL.search(explain(f"GPU: RTX 3090\n{TOO_OLD}").findings[0].fix)


@pytest.mark.parametrize("code", [9, 12, 18, 999])
def test_a_broken_driver_is_restored_with_jetpack(code):
    host = SimpleNamespace(jetson_chip="tegra234", container=False)
    assert "flash JetPack" in explain_nvml_error(code, "it failed", host).fix
