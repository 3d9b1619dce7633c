import re

import pytest

from gpufix.doctor.files import diagnose_file
from gpufix.findings import Finding
from gpufix.indexes.client import Indexes
from gpufix.machine.model import Machine
from gpufix.target import Target
from support.cli import gpufix
from support.clinic import Clinic, causes, errors

CU118 = "--index-url https://download.pytorch.org/whl/cu118\n"
CONDA = "channels: [pytorch]\ndependencies: [python=3.6, pytorch=1.1.0, cudatoolkit={}]\n"


@pytest.fixture
def judge(tmp_path, capsys):
    clinic = Clinic(tmp_path, capsys)

    def judged(text, gpu, driver, python, name="requirements.txt"):
        if text:
            (tmp_path / name).write_text(text)
        target = ["--gpu", gpu, "--driver", driver, "--python", python, "--glibc", "2.31"]
        return clinic.examine("--for", tmp_path / name, "--offline", *target)

    return judged


@pytest.mark.parametrize(
    ("text", "target", "cause"),
    [
        ("torch==1.1.0\ntorchvision==0.3.0", ("7.5", "450", "3.6"), "gpu-arch-unsupported"),
        ("torch==2.2.2\nonnxruntime-gpu==1.18.0", ("8.9", "550", "3.10"), "package-mismatch"),
        ("torch==1.8.0", ("7.5", "450", "3.8"), "known-bad-build"),
        ("torch==2.4.1\ntorchvision==0.17.2", ("8.6", "550", "3.10"), "package-mismatch"),
        ("torch==2.2.2\nnumpy>=2", ("8.6", "550", "3.10"), "package-mismatch"),
        ("accelerate", ("8.0", "470", "3.12"), "driver-too-old"),
    ],
)
def test_one_fault_gives_one_error(judge, text, target, cause):
    (finding,) = errors(judge(text, *target))
    assert finding["cause"] == cause
    assert finding["fix"].startswith("gpufix resolve --for ")


def test_an_unpinned_extension_follows_the_pinned_torch(judge):
    answer = judge("torchvision\ntorch==2.4.1", "8.6", "550", "3.11")
    assert answer["status"] == "healthy"
    assert [build["version"] for build in answer["stack"][:2]] == ["2.4.1", "0.19.1"]


def test_an_index_line_picks_the_build(judge):
    assert causes(judge("torch==2.1.2\nnumpy<2", "8.0", "470", "3.10"))[0][1] == "driver-too-old"
    assert judge(f"{CU118}torch==2.1.2\nnumpy<2", "8.0", "470", "3.10")["status"] == "healthy"


@pytest.mark.parametrize(("toolkit", "faults"), [("9.0", 1), ("10.0.130", 0)])
def test_the_toolkit_picks_the_conda_build(judge, toolkit, faults):
    answer = judge(CONDA.format(toolkit), "7.5", "450", "3.6", "environment.yml")
    assert (len(errors(answer)), answer["unknown"]) == (faults, [])


def test_an_unknown_release_is_never_called_healthy(judge):
    answer = judge("torch==99.0", "8.6", "550", "3.11")
    assert answer["status"] == "unknown"
    assert "torch==99.0" in answer["unknown"][0]


def test_a_lock_is_judged_as_it_is(judge):
    lock = f"torch==1.8.1 --hash=sha256:{'0' * 64}\n"
    assert judge(lock, "7.5", "450", "3.8")["status"] == "healthy"
    assert causes(judge(lock, "8.6", "550", "3.8")) == [("error", "gpu-arch-unsupported")]


def test_what_resolve_writes_passes(judge, tmp_path):
    target = ["--gpu", "8.6", "--driver", "550", "--python", "3.11", "--source", "pypi"]
    wanted = ["torch==2.4.1", "onnxruntime-gpu", "--offline", "-o", tmp_path / "pins.txt"]
    assert gpufix("resolve", *wanted, *target).returncode == 0
    assert errors(judge("", "8.6", "550", "3.11", "pins.txt")) == []


def test_with_no_gpu_a_lock_is_judged_for_its_own_target(tmp_path, capsys):
    clinic, file = Clinic(tmp_path, capsys), tmp_path / "pins.txt"
    words = ["--offline", "--gpu", "A100", "--driver", "470", "--python", "3.10", "-o", file]
    assert gpufix("resolve", "torch", "--source", "pypi", *words).returncode == 0
    answer = clinic.examine("--for", file, "--offline")
    assert answer["target"]["driver"] == "470" and "lock's own target" in answer["unknown"][0]
    file.write_text(re.sub(r"(?m)^torch==.*", "torch==2.4.1", file.read_text()))
    assert "driver-too-old" in {
        f["cause"] for f in errors(clinic.examine("--for", file, "--offline"))
    }


def test_a_broken_driver_is_named_and_the_lock_still_judged(tmp_path):
    file = tmp_path / "pins.txt"
    words = ["--offline", "--gpu", "A100", "--driver", "470", "--python", "3.10", "-o", file]
    assert gpufix("resolve", "torch", "--source", "pypi", *words).returncode == 0
    problem = Finding(cause="driver-broken", summary="It is not loaded.", fix="Reboot.")
    machine = Machine(target=Target(gpus=(), driver=None, platform="linux-64"), problem=problem)
    report = diagnose_file(file, machine, Indexes(offline=True))
    assert report.target.driver == "470" and not report.healthy
    assert report.unknown[0] == "It is not loaded. Reboot."
