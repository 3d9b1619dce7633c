"""An extension gets an nvcc from conda-forge where no installed one goes with its torch."""

import json
import os
import shutil
import subprocess

import pytest

from gpufix.catalog.builds import Build
from gpufix.catalog.source_packages import load_nvcc_source
from gpufix.cli.main import main
from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.install.nvcc_downloads import download_toolkit, find_toolkit
from gpufix.install.toolkits import MissingTool
from gpufix.lockfiles.model import PipPackage
from gpufix.paths import get_cache_dir
from gpufix.plan.build_settings import BuildSetting
from gpufix.target import Target
from support.channels import Channel
from support.conda import use_tool
from support.fatbins import read_containers
from support.repositories import write
from support.servers import serve

pytestmark = pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")


@pytest.fixture(autouse=True)
def allowed(monkeypatch, no_toolkit):
    monkeypatch.delenv("GPUFIX_NVCC_DOWNLOADS")


def setting_for(cuda, gpu="8.6"):
    torch = Build(
        name="torch",
        version="2",
        source="pypi",
        platform="linux-64",
        evidence="measured",
        cuda=cuda,
    )
    return BuildSetting(
        capabilities=(gpu,),
        host_build=torch,
        target=Target(gpus=(), driver="580", platform="linux-64"),
    )


def find(folder, setting, name="torch-scatter"):
    return find_toolkit(PipPackage(name=name, version="2.1.2"), setting, folder)


@pytest.mark.parametrize(
    ("cuda", "gcc", "gpu", "release"),
    [
        ("12.1", "11.4.0", "8.6", "12.1"),
        ("12.1", "12", "8.6", "12.4"),
        ("12.1", "13", "8.6", "12.6"),
        ("12.8", "13", "8.6", "12.8"),
        ("12.6", "11", "12.0", "12.8"),
        ("12.8", "15", "8.6", ""),
        ("11.8", "11", "8.6", ""),
    ],
)
def test_the_release_suits_torch_the_compiler_and_the_gpu(
    tmp_path, monkeypatch, cuda, gcc, gpu, release
):
    (tmp_path / "c++").write_text(f"#!/bin/sh\necho {gcc}\n")
    (tmp_path / "c++").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    assert find(tmp_path, setting_for(cuda, gpu)).download == release


def test_a_build_of_hours_gets_one_only_on_request(tmp_path, monkeypatch):
    unasked = find(tmp_path, setting_for("12.8"), "flash-attn")
    assert not unasked.download and "GPUFIX_NVCC_DOWNLOADS=always" in unasked.remedy
    monkeypatch.setenv("GPUFIX_NVCC_DOWNLOADS", " Always ")
    assert find(tmp_path, setting_for("12.8"), "flash-attn").download == "12.8"
    monkeypatch.setenv("GPUFIX_NVCC_DOWNLOADS", "never")
    assert not find(tmp_path, setting_for("12.8")).download
    monkeypatch.setenv("GPUFIX_NVCC_DOWNLOADS", "no")
    with pytest.raises(InputError, match="GPUFIX_NVCC_DOWNLOADS"):
        find(tmp_path, setting_for("12.8"))


def test_a_failed_download_keeps_the_first_remedy(tmp_path, shop):
    setting, indexes = setting_for("12.8"), Indexes({"conda-forge": f"{shop.server.url}/nothing"})
    failed = download_toolkit(find(tmp_path, setting), setting, indexes)
    assert "Its download failed" in failed.what and "CUDA 12.8 toolkit" in failed.remedy


def test_a_download_deletes_the_toolkits_that_were_long_unused(tmp_path, monkeypatch):
    use_tool("micromamba", tmp_path / "home", monkeypatch)
    forge = Channel(tmp_path / "forge")
    for release in ("12.6", "12.8", "12.9"):
        forge.add(load_nvcc_source().package, release, files={"bin/nvcc": release})
    store = get_cache_dir() / "toolkits"
    with serve(tmp_path) as server:

        def use(release):
            indexes = Indexes({"conda-forge": f"{server.url}/forge"})
            return download_toolkit(MissingTool("", "", release), setting_for("12.6"), indexes).home

        for home in (use("12.6"), use("12.8")):
            os.utime(home, (0, 0))
        use("12.8"), use("12.9")
    assert sorted(home.name for home in store.glob("cuda-*")) == ["cuda-12.8", "cuda-12.9"]


@pytest.mark.network
def test_the_downloaded_nvcc_compiles_and_is_kept(tmp_path):
    setting = setting_for("12.8")
    toolkit = download_toolkit(find(tmp_path, setting), setting, Indexes())
    assert (toolkit.release, toolkit.archs) == ("12.8", ("8.6",))
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    command = [toolkit.home / "bin/nvcc", "-gencode=arch=compute_86,code=sm_86", "-c", "k.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert set().union(*read_containers(tmp_path / "k.o")) == {"sm_86"}
    assert download_toolkit(find(tmp_path, setting), setting, Indexes(offline=True)) == toolkit


@pytest.mark.network
@pytest.mark.parametrize("file", ["README.md", "requirements.txt"])
def test_setup_takes_a_torch_that_there_is_an_nvcc_for(tmp_path, monkeypatch, capsys, file):
    """A page's pin gives way. That of a dependency file moves only with --relax."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    pins = {"README.md": "```\npip install torch==1.13.1\n```", "requirements.txt": "torch==1.13.1"}
    write({file: pins[file], "train.py": "import torch, torch_scatter"})
    words = ["setup", "--dry-run", "--json", "--gpu", "RTX 4090", "--driver", "550"]
    words += ["--python", "3.10", "--source", "pypi"]
    if file == "requirements.txt":
        main(words)
        assert '"2.1.0"' not in capsys.readouterr().out
        words.append("--relax")
    assert main(words) == 0
    answer = json.loads(capsys.readouterr().out)
    torch = next(build for build in answer["stack"] if build["name"] == "torch")
    assert torch["cuda"].startswith("12.")
    assert any("no nvcc here for CUDA 11.7" in change["reason"] for change in answer["changes"])
