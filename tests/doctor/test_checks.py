"""Faults that show in what is installed, as real broken environments have them."""

import pytest

from gpufix.doctor.checks import toolchain
from support.applying import teach
from support.clinic import causes
from support.compilers import c_library

NCCL = "nvidia/nccl/lib/libnccl.so.2"
JAX = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")


def rules(answer):
    return [finding["rule"] for finding in answer["findings"]]


@pytest.mark.parametrize(
    ("versions", "wanted"),
    [
        ("0.4.38 0.4.38 0.4.38 0.4.38", []),
        ("0.4.35 0.4.34 0.4.35 0.4.35", []),
        ("0.4.25 0.4.23 0.4.25 0.4.25", []),
        ("0.4.25 0.4.26 0.4.25 0.4.25", ["jaxlib>=0.4.20,<=0.4.25"]),
        ("0.5.3 0.5.3 0.4.38 0.4.38", ["jax-cuda12-plugin<=0.5.3,>=0.5.3"]),
        (
            "0.5.3 0.4.38 0.4.38 0.4.38",
            ["jaxlib<=0.5.3,>=0.5.3", "jax-cuda12-plugin<=0.5.3,>=0.5.3"],
        ),
        ("0.4.20 0.4.20 0.4.23 0.4.23", ["jax-cuda12-plugin==0.4.20"]),
        ("0.4.38 0.4.38 0.4.38", ["jax-cuda12-pjrt==0.4.38"]),
    ],
)
def test_the_packages_of_jax_go_together(clinic, versions, wanted):
    for name, version in zip(JAX, versions.split(), strict=False):
        clinic.install(name, version, {f"{name}.txt": ""})
    found = [f for f in clinic.doctor()["findings"] if "does not work" in f["summary"]]
    asked = (line for f in found for line in f["evidence"] if line.startswith("it requires "))
    assert [line.split()[-1] for line in asked] == wanted
    assert all(f["fix"].startswith("gpufix apply --repair") for f in found)


@pytest.mark.parametrize(
    ("last", "expected"), [("cu13", "warning"), ("cu12", "error")], ids=["upgraded", "overwritten"]
)
def test_the_wheels_of_two_cudas_give_one_finding(clinic, tmp_path, last, expected):
    nccl = {}
    for cuda, size in (("12", 1), ("13", 9000)):
        teach(f"nvidia-nccl-cu{cuda}", "9.9", cuda=cuda, provides=("libnccl.so.2",))
        nccl[f"cu{cuda}"] = c_library(tmp_path / cuda / "libnccl.so.2", f"int t[{size}] = {{1}};")
    flags = ["-Wl,-rpath,$ORIGIN/../../nvidia/nccl/lib"]
    first = c_library(tmp_path / "libtorch_global_deps.so", links=[nccl["cu13"]], flags=flags)
    teach("torch", "9.9", cuda="13.0", needs=("libnccl.so.2",), requires=("nvidia-nccl-cu13",))
    clinic.install("torch", "9.9", {f"torch/lib/{first.name}": first})
    for cuda in sorted(nccl, key=lambda cuda: cuda == last):
        clinic.install(f"nvidia-nccl-{cuda}", "9.9", {NCCL: nccl[cuda]})
    assert causes(clinic.doctor()) == [(expected, "library-conflict")]


def test_a_missing_library_names_the_release_in_its_place(clinic):
    teach("torch", "9.9", cuda="12.1", needs=("libcudnn.so.99",))
    teach("nvidia-cudnn-cu12", "9.1.0.70", cuda="12", provides=("libcudnn.so.9",))
    clinic.install("torch", "9.9")
    clinic.install("nvidia-cudnn-cu12", "9.1.0.70")
    (finding,) = clinic.doctor()["findings"]
    assert finding["evidence"] == ["nvidia-cudnn-cu12 9.1.0.70 has libcudnn.so.9 instead"]


def test_a_new_setuptools_matters_only_where_an_extension_can_be_loaded(clinic):
    clinic.install("torch", "2.1.2")
    clinic.install("setuptools", "80.0")
    assert "torch-extensions-setuptools" not in rules(clinic.doctor())
    clinic.install("ninja", "1.11")
    assert "torch-extensions-setuptools" in rules(clinic.doctor())


def test_a_wheel_without_its_binaries_is_not_called_healthy(clinic):
    clinic.install("torch", "1.12.1")
    answer = clinic.doctor("--gpu", "T4", "--driver", "550", "--glibc", "2.31")
    assert (answer["status"], answer["findings"]) == ("unknown", [])
    assert answer["unknown"] == [
        "torch 1.12.1 has no compiled file, so only its version was judged."
    ]


def test_a_wheel_without_its_binaries_is_not_taken_for_a_build_of_another_cuda(clinic):
    clinic.install("torch", "1.12.1", {"torch/version.py": "cuda = '11.6'"})
    assert [build["source"] for build in clinic.doctor()["stack"]] == [""]


def test_tensorflow_is_told_where_libdevice_is(clinic, monkeypatch):
    # Another name, so that a toolkit on the machine that runs the tests plays no part.
    monkeypatch.setattr(toolchain, "_LIBDEVICE", "nvvm/libdevice/libdevice.99.bc")
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    teach("tensorflow", "2.12.9", cuda="11.8")
    clinic.install("tensorflow", "2.12.9")

    def fixes():
        return [f["fix"] for f in clinic.doctor()["findings"] if "libdevice" in f["summary"]]

    assert fixes()[0].count(" nvidia-cuda-nvcc-cu11 && export XLA_FLAGS=")
    clinic.install("nvcc", "1", {"nvidia/cuda_nvcc/nvvm/libdevice/libdevice.99.bc": ""})
    setting = f"--xla_gpu_cuda_data_dir={clinic.site}/nvidia/cuda_nvcc"
    assert fixes() == [f"Run `export XLA_FLAGS={setting}`."]
    monkeypatch.setenv("XLA_FLAGS", f"--other {setting}")
    assert fixes() == []
