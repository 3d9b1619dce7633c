"""Situations from public bug reports, on the knowledge that ships."""

import pytest

from gpufix.fit import family
from gpufix.versions import parse_numbers
from support.stacks import builds, moves, resolve, target

PYPI = {"sources": ("pypi",)}
TURING = target("RTX 2080 Ti", "450.102.04", "3.6")


def summary(resolution):
    main = (b for b in builds(resolution).values() if family(b).kind != "library")
    return [(b.name, b.version, b.source, b.cuda) for b in main]


def majors(resolution):
    found = builds(resolution).values()
    cudas = {parse_numbers(b.cuda)[0] for b in found if b.cuda}
    return cudas, {parse_numbers(b.cudnn)[0] for b in found if b.cudnn}


def test_torch_1_1_on_turing_keeps_its_pins_from_another_source():
    pins = "torch==1.1.0 torchvision==0.3.0"
    conda = resolve(pins, TURING, conda=True)
    assert [(b.name, b.version, b.source) for b in builds(conda).values()] == [
        ("torch", "1.1.0", "conda:pytorch"),
        ("torchvision", "0.3.0", "conda:pytorch"),
        ("cudatoolkit", "10.0", "conda:pytorch"),
    ]
    assert "CUDA 9.0" in conda.notes[0]
    assert {b.index for b in builds(resolve(pins, TURING)).values()} == {"cu100"}


def test_torch_1_1_on_turing_from_pypi_has_to_move():
    answer = resolve("torch==1.1.0 torchvision==0.3.0", TURING, **PYPI)
    assert answer.status == "impossible"
    assert answer.findings[0].cause == "gpu-arch-unsupported"
    assert moves(answer) == {"torch": "1.2.0", "torchvision": "0.4.0"}


def test_onnxruntime_1_18_beside_a_cuda_12_torch():
    pins = "torch==2.2.2+cu121 torchvision==0.17.2+cu121 onnxruntime-gpu==1.18.0"
    ada = target("RTX 5880 Ada", "550")
    kept = resolve(pins, ada)
    assert (kept.status, kept.changes, majors(kept)) == ("resolved", (), ({12}, {8}))
    assert builds(kept)["onnxruntime-gpu"].index == "onnxruntime-cuda-12"
    assert resolve(pins, ada, **PYPI).status == "impossible"
    cudas, cudnns = majors(resolve(pins, ada, relax=True, **PYPI))
    assert len(cudas) == len(cudnns) == 1


def test_torch_1_8_0_from_pypi_never_reaches_turing():
    on = target("RTX 2070 SUPER", "450.102.04", "3.8")
    refused = resolve("torch==1.8.0", on, **PYPI)
    assert (refused.findings[0].cause, moves(refused)) == ("known-bad-build", {"torch": "1.8.1"})
    assert builds(resolve("torch==1.8.0", on))["torch"].local == "cu111"
    assert builds(resolve("torch>=1.7,<1.8.1", on, **PYPI))["torch"].version == "1.7.1"


@pytest.mark.parametrize(
    ("on", "settings", "version", "source", "cuda"),
    [
        (target("GTX 1080 Ti", "580", "3.12"), {}, "2.14.1", "pytorch", "12.6"),
        (target("GTX 1080 Ti", "580", "3.12"), PYPI, "2.7.1", "pypi", "12.6"),
        (target("A100", "470"), {}, "2.7.1", "pytorch", "11.8"),
        (target("A100", "470"), PYPI, "2.0.1", "pypi", "11.7"),
        (target("V100+RTX 5090", "570", "3.12"), PYPI, "2.10.0", "pypi", "12.8"),
    ],
)
def test_the_newest_torch_that_fits(on, settings, version, source, cuda):
    assert summary(resolve("torch", on, **settings)) == [("torch", version, source, cuda)]


def test_an_old_driver_brings_a_warning_or_a_hold():
    on = target("A100", "470")
    assert any("torch.compile" in finding.summary for finding in resolve("torch", on).findings)
    assert ("numpy", "<2") in [(h.name, h.specifier) for h in resolve("torch", on, **PYPI).holds]


def test_an_old_torch_on_blackwell():
    on = target("RTX 5090", "580", "3.11")
    assert moves(resolve("torch==2.4.1", on)) == {"torch": "2.7.0"}
    assert builds(resolve("torch==2.4.1", on, relax=True))["torch"].local == "cu128"
    assert moves(resolve("torch==2.4.1", on, **PYPI)) == {"torch": "2.8.0"}


def test_cudnn_8_against_9():
    pins, on = "torch==2.3.1 onnxruntime-gpu==1.19.2", target("RTX 3090", "550")
    kept = resolve(pins, on)
    assert [build.index for build in builds(kept).values()][:2] == ["cu118", "onnxruntime-cuda-11"]
    assert majors(kept) == ({11}, {8})
    refused = resolve(pins, on, **PYPI)
    assert moves(refused) == {"torch": "2.4.0"}
    assert "cuDNN" in refused.findings[0].summary


def test_onnxruntime_gets_the_libraries_that_it_does_not_declare():
    answer = resolve("onnxruntime-gpu==1.19.2", target("RTX 3090", "550"))
    assert {"nvidia-cudnn-cu12", "nvidia-cublas-cu12"} <= builds(answer).keys()
    assert majors(answer) == ({12}, {9})


def test_tensorflow_on_volta_gets_the_last_cudnn_for_it():
    answer = resolve("tensorflow[and-cuda]", target("V100", "580", "3.12"))
    assert builds(answer)["nvidia-cudnn-cu12"].version == "9.10.2.21"


def test_faster_whisper_keeps_torch_on_cuda_12():
    answer = resolve("torch faster-whisper", target("RTX 4090", "580", "3.12"))
    assert "ctranslate2" in builds(answer)
    assert majors(answer)[0] == {12}


def test_blackwell_on_windows_with_a_cuda_12_driver():
    answer = resolve("torch onnxruntime-gpu", target("RTX 5070", "576", "3.12", "win-64"))
    torch = builds(answer)["torch"]
    assert (torch.source, torch.cuda in ("12.8", "12.9")) == ("pytorch", True)
    assert majors(answer) == ({12}, {9})


@pytest.mark.parametrize(
    ("pin", "on", "cuda"),
    [
        ("torch==1.11.0", target("RTX 3090", "470", "3.8"), "11.2"),
        ("torch==1.6.0", target("GTX 1080 Ti", "418.87", "3.6"), "10.1"),
    ],
)
def test_conda_forge_has_what_pypi_lacks(pin, on, cuda):
    answer = resolve(pin, on, sources=("conda-forge", "pypi"))
    assert [row[2:] for row in summary(answer)] == [("conda-forge", cuda)]
    assert {"cudatoolkit", "cudnn"} <= builds(answer).keys()
