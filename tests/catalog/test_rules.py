"""Every cited rule fires on a bad case, and not on the good cases nearest to it."""

import pytest
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.rules import load_rules
from gpufix.fit import judge
from gpufix.fit.rules import is_rule_for_target
from gpufix.target import Gpu, Target
from support import stacks

USUAL = {
    "source": "pypi",
    "cuda": None,
    "platform": "linux-64",
    "gpus": ["8.6"],
    "driver": "580.65.06",
    "glibc": "2.35",
    "beside": None,
    "pin": None,
}
WINDOWS = {"platform": "win-64"}

# For each rule: a bad case, then changes that each make it good.
CASES = {
    "bitsandbytes-scipy": [
        {"build": "bitsandbytes 0.41.3", "pin": "scipy==0.19"},
        {"build": "bitsandbytes 0.42.0"},
        {"pin": "scipy==1.10"},
    ],
    "bitsandbytes-searches-for-cudart": [
        {"build": "bitsandbytes 0.40.0.post4"},
        {"build": "bitsandbytes 0.40.1"},
    ],
    "xformers-blackwell": [
        {"build": "xformers 0.0.30", "gpus": ["12.0"]},
        {"build": "xformers 0.0.29.post3"},
        {"gpus": ["9.0"]},
    ],
    "flash-attn-ampere": [
        {"build": "flash-attn 2.5.8", "gpus": ["8.6", "7.5"]},
        {"build": "flash-attn 1.0.9"},
        {"gpus": ["8.0"]},
    ],
    "flash-attn-glibc": [
        {"build": "flash-attn 2.8.3", "source": "flash-attn", "glibc": "2.31"},
        {"build": "flash-attn 2.7.4.post1"},
        {"glibc": "2.32"},
        {"source": "local"},
    ],
    "flash-attn-2.8-abi": [
        {"build": "flash-attn 2.8.3", "source": "flash-attn", "cuda": "12.4"}
        | {"beside": "torch 2.6.0", "beside_source": "pypi"},
        {"build": "flash-attn 2.7.4.post1"},
        {"cuda": "12.6"},
        {"beside_source": "conda-forge"},
    ],
    "mmcv-hopper": [
        {"build": "mmcv-full 1.7.1", "source": "openmmlab", "gpus": ["9.0"]},
        {"gpus": ["8.9"]},
        {"source": "local"},
    ],
    "vllm-torch-2.2": [
        {"build": "vllm 0.2.5", "beside": "torch 2.2.0"},
        {"beside": "torch 2.1.2"},
    ],
    "vllm-aimv2": [
        {"build": "vllm 0.9.2", "pin": "transformers==4.54.0"},
        {"build": "vllm 0.10.0"},
        {"pin": "transformers==4.53.3"},
    ],
    "torchtext-torch-2.4": [
        {"build": "torchtext 0.18.0", "beside": "torch 2.4.0"},
        {"beside": "torch 2.3.1"},
    ],
    "timm-torch-six": [
        {"build": "timm 0.3.2", "beside": "torch 1.9.0"},
        {"build": "timm 0.4.5"},
        {"beside": "torch 1.8.1"},
    ],
    "torch-1.8.0-turing": [
        {"build": "torch 1.8.0", "cuda": "10.2", "gpus": ["6.1", "7.5"]},
        {"build": "torch 1.8.1"},
        {"cuda": "11.1"},
        {"gpus": ["7.0"]},
        {"source": "conda:pytorch"},
        WINDOWS,
    ],
    "torch-2.4.0-windows": [
        {"build": "torch 2.4.0", "source": "pytorch", **WINDOWS},
        {"build": "torch 2.4.1"},
        {"platform": "linux-64"},
    ],
    "cudatoolkit-beside-cuda-12": [
        {"build": "cudatoolkit 11.8.0", "beside": "cuda-version 12.0"},
        {"beside": "cuda-version 11.8"},
    ],
    "torch-numpy-2": [
        {"build": "torch 2.2.2", "pin": "numpy==2.0.0"},
        {"build": "torch 2.3.0"},
        {"pin": "numpy==1.26.4"},
        {"pin": "numpy>=1.20"},
    ],
    "torch-numpy-2-windows": [
        {"build": "torch 2.4.0", "pin": "numpy==2.1", **WINDOWS},
        {"build": "torch 2.4.1"},
        {"pin": "numpy==1.26.4"},
        {"platform": "linux-64"},
    ],
    "torch-mkl": [
        {"build": "torch 1.13.1", "source": "conda:pytorch", "pin": "mkl==2024.1.0"},
        {"pin": "mkl==2024.0.0"},
        {"source": "pypi"},
    ],
    "torch-executable-stack": [
        {"build": "torch 1.12.1", "glibc": "2.41"},
        {"build": "torch 1.13.0"},
        {"build": "torch 1.9.1"},
        {"glibc": "2.40"},
        {"glibc": None},
    ],
    "torch-compile-old-driver": [
        {"build": "torch 2.7.1", "cuda": "11.8", "driver": "470.256.02"},
        {"driver": "525.60.13"},
        {"build": "torch 2.0.1"},
    ],
    "torch-1-fft-ada": [
        {"build": "torch 1.13.1", "cuda": "11.7", "gpus": ["8.9"]},
        {"gpus": ["8.6"]},
        {"cuda": "11.8"},
    ],
    "torch-2.0-fft-ada": [
        {"build": "torch 2.0.1", "source": "pytorch", "cuda": "11.7", "gpus": ["8.9"]},
        {"gpus": ["8.6"]},
        {"cuda": "11.8"},
        {"source": "pypi"},
    ],
    "torch-nvrtc-ada": [
        {"build": "torch 1.12.1", "cuda": "11.6", "gpus": ["8.9"]},
        {"build": "torch 1.13.0"},
        {"gpus": ["8.6"]},
    ],
    "torch-extensions-setuptools": [
        {"build": "torch 2.1.2", "pin": "setuptools==70.0.0"},
        {"build": "torch 2.2.0"},
        {"pin": "setuptools==69.5.1"},
    ],
    "torch-tensorboard-setuptools": [
        {"build": "torch 1.10.2", "pin": "setuptools==59.6.0"},
        {"build": "torch 1.11.0"},
        {"pin": "setuptools==59.5.0"},
    ],
    "torchvision-0.3-torch": [
        {"build": "torchvision 0.3.0", "beside": "torch 1.2.0"},
        {"beside": "torch 1.1.0"},
        {"build": "torchvision 0.4.0"},
    ],
    "torchvision-pillow": [
        {"build": "torchvision 0.4.2", "pin": "pillow==7.0.0"},
        {"build": "torchvision 0.5.0"},
        {"pin": "pillow==6.2.2"},
        {"pin": "pillow==8.4.0"},
    ],
    "torchaudio-2.11-torch": [
        {"build": "torchaudio 2.11.0", "beside": "torch 2.10.0"},
        {"beside": "torch 2.11.0"},
        {"beside": "torch 2.14.1"},
    ],
    "onnxruntime-numpy-2": [
        {"build": "onnxruntime-gpu 1.18.0", "pin": "numpy==2.0.0"},
        {"build": "onnxruntime-gpu 1.19.0"},
        {"pin": "numpy==1.26.4"},
    ],
    "onnxruntime-1.23.0-blackwell": [
        {"build": "onnxruntime-gpu 1.23.0", "cuda": "12.8", "gpus": ["12.0"]},
        {"build": "onnxruntime-gpu 1.22.0"},
        {"gpus": ["9.0"]},
    ],
    "onnxruntime-executable-stack": [
        {"build": "onnxruntime-gpu 1.16.3", "glibc": "2.41"},
        {"build": "onnxruntime-gpu 1.17.0"},
        {"glibc": "2.40"},
    ],
    "ctranslate2-int8-blackwell": [
        {"build": "ctranslate2 4.6.2", "gpus": ["12.0"]},
        {"build": "ctranslate2 4.7.0"},
        {"gpus": ["10.0"]},
    ],
    "ctranslate2-executable-stack": [
        {"build": "ctranslate2 4.5.0", "glibc": "2.42"},
        {"build": "ctranslate2 4.6.0"},
        {"glibc": "2.40"},
    ],
    "ctranslate2-setuptools-windows": [
        {"build": "ctranslate2 4.6.1", "pin": "setuptools==82.0.0", **WINDOWS},
        {"build": "ctranslate2 4.6.2"},
        {"pin": "setuptools==81.0.0"},
        {"platform": "linux-64"},
    ],
    "jax-blackwell": [
        {"build": "jaxlib 0.4.26", "cuda": "12.3", "gpus": ["12.0"]},
        {"build": "jax-cuda12-plugin 0.6.2"},
        {"gpus": ["9.0"]},
        {"cuda": None},
    ],
    "jax-0.4.35-nvcc": [
        {"build": "jax 0.4.35", "beside": "nvidia-cuda-nvcc-cu12 12.9.41"},
        {"build": "jax 0.4.36"},
        {"beside": "nvidia-cuda-nvcc-cu12 12.8.93"},
    ],
    "jax-ptxas-12.6": [
        {"build": "jaxlib 0.4.29", "cuda": "12.3", "beside": "nvidia-cuda-nvcc-cu12 12.6.77"},
        {"beside": "nvidia-cuda-nvcc-cu12 12.6.85"},
        {"cuda": None},
    ],
    "jax-cublas-tmem": [
        {"build": "jax-cuda13-plugin 0.10.2", "beside": "nvidia-cublas 13.1.0", "gpus": ["10.0"]},
        {"beside": "nvidia-cublas 13.2.0"},
        {"gpus": ["12.0"]},
    ],
    "cupy-numpy-2": [
        {"build": "cupy-cuda12x 13.1.0", "pin": "numpy==2.0.0"},
        {"build": "cupy-cuda12x 13.2.0"},
        {"pin": "numpy==1.26.4"},
    ],
    "tensorrt-cuda-13-placeholder": [
        {"build": "tensorrt-cu13-libs 10.13.3.9"},
        {"build": "tensorrt-cu13-libs 10.13.3.9.post1"},
        {"build": "tensorrt-cu12-libs 10.13.3.9"},
    ],
    "tensorflow-1-cpu": [
        {"build": "tensorflow 1.15.5"},
        {"build": "tensorflow 1.15.0"},
        {"build": "tensorflow 2.1.0"},
        {"build": "tensorflow-gpu 1.15.5"},
    ],
    "tensorflow-windows-cpu": [
        {"build": "tensorflow 2.11.0", **WINDOWS},
        {"build": "tensorflow 2.10.1"},
        {"platform": "linux-64"},
    ],
    "tensorflow-blackwell": [
        {"build": "tensorflow 2.20.0", "cuda": "12.5", "gpus": ["12.0"]},
        {"gpus": ["9.0"]},
        {"source": "conda-forge"},
    ],
    "tensorflow-cudnn-8.1": [
        {"build": "tensorflow 2.10.1", "beside": "cudnn 8.0.5.39"},
        {"build": "tensorflow 2.4.4"},
        {"beside": "cudnn 8.1.0.77"},
    ],
    "tensorflow-cudnn-8.6": [
        {"build": "tensorflow 2.12.0", "beside": "nvidia-cudnn-cu11 8.5.0.96"},
        {"build": "tensorflow 2.11.1"},
        {"beside": "nvidia-cudnn-cu11 8.6.0.163"},
    ],
    "tensorflow-libdevice": [
        {"build": "tensorflow 2.12.1", "cuda": "11.8"},
        {"build": "tensorflow 2.10.1"},
        {"build": "tensorflow 2.14.0"},
        {"cuda": None},
    ],
    "tensorflow-protobuf-4": [
        {"build": "tensorflow-gpu 1.15.5", "pin": "protobuf==4.21.1"},
        {"pin": "protobuf==3.20.3"},
        {"build": "tensorflow 2.12.0"},
    ],
    "tensorflow-numpy-2": [
        {"build": "tensorflow 2.10.1", "pin": "numpy==2.0.2"},
        {"pin": "numpy==1.26.4"},
        {"build": "tensorflow 2.18.0"},
    ],
    "tensorflow-numpy-2.6": [
        {"build": "tensorflow 2.22.1", "pin": "numpy==2.6.0"},
        {"pin": "numpy==2.5.5"},
    ],
    "tensorflow-numpy-1.20": [
        {"build": "tensorflow 2.2.0", "pin": "numpy==1.20.0"},
        {"pin": "numpy==1.19.5"},
        {"build": "tensorflow 2.7.0"},
    ],
    "tensorflow-h5py-3": [
        {"build": "tensorflow 2.1.0", "pin": "h5py==3.0.0"},
        {"pin": "h5py==2.10.0"},
        {"build": "tensorflow 2.5.0"},
    ],
    "tensorflow-2.6-keras": [
        {"build": "tensorflow 2.6.1", "pin": "keras==2.7.0"},
        {"pin": "keras==2.6.0"},
        {"build": "tensorflow 2.7.0"},
    ],
    "tensorflow-2.16.1-library-wheels": [
        {"build": "tensorflow 2.16.1", "beside": "nvidia-cudnn-cu12 8.9.7.29"},
        {"build": "tensorflow 2.15.1"},
        {"beside": None},
    ],
    "jax-cudnn-9.10.0": [
        {"build": "jax-cuda12-plugin 0.6.2", "beside": "nvidia-cudnn-cu12 9.10.0.56"},
        {"beside": "nvidia-cudnn-cu12 9.10.1.4"},
        {"build": "jax-cuda12-plugin 0.6.1"},
    ],
    "cudnn-cublas-12.9-several-gpus": [
        {
            "build": "nvidia-cudnn-cu12 9.8.0.87",
            "beside": "nvidia-cublas-cu12 12.9.1.4",
            "gpus": ["8.0", "8.0"],
        },
        {"gpus": ["8.0"]},
        {"beside": "nvidia-cublas-cu12 12.8.4.1"},
        {"build": "nvidia-cudnn-cu12 9.10.1.4"},
    ],
    "jaxlib-numpy-2": [
        {"build": "jaxlib 0.4.25", "pin": "numpy==2.0.0"},
        {"build": "jaxlib 0.4.26"},
        {"pin": "numpy==1.26.4"},
    ],
    "jax-scipy-1.13": [
        {"build": "jax 0.4.23", "pin": "scipy==1.13.0"},
        {"build": "jax 0.4.24"},
        {"pin": "scipy==1.12.0"},
    ],
    "bitsandbytes-triton-ops": [
        {"build": "bitsandbytes 0.45.0", "beside": "triton 3.2.0"},
        {"build": "bitsandbytes 0.45.1"},
        {"beside": "triton 3.1.0"},
        {"beside": None},
    ],
}


def fired(case):
    case = USUAL | case
    builds = [
        Build(
            name=text.split()[0],
            version=text.split()[1],
            source=case.get("beside_source", case["source"])
            if text == case["beside"]
            else case["source"],
            platform=case["platform"],
            evidence="documented",
            cuda=case["cuda"],
        )
        for text in filter(None, [case["build"], case["beside"]])
    ]
    target = Target(
        gpus=tuple(Gpu(capability, capability) for capability in case["gpus"]),
        driver=case["driver"],
        platform=case["platform"],
        glibc=case["glibc"],
    )
    pins = [Requirement(case["pin"])] if case["pin"] else []
    others = {pin.name: pin.specifier for pin in pins}
    return {finding.rule for finding in judge(builds, target, others=others).findings}


def test_every_rule_has_its_own_id_and_cases():
    assert sorted(rule.id for rule in load_rules()) == sorted(CASES)


@pytest.mark.parametrize("rule", CASES)
def test_fires_on_the_bad_case_alone(rule):
    bad, *cures = CASES[rule]
    assert rule in fired(bad)
    assert cures
    assert [cure for cure in cures if rule in fired(bad | cure)] == []


@pytest.mark.parametrize(
    ("spec", "held"),
    [("tensorflow-cpu==2.22.1", "numpy<2.6"), ("tensorflow-cpu==2.8.0", "protobuf<3.21")],
)
def test_the_holds_of_a_package_without_gpu_code_reach_the_lock(spec, held):
    found = stacks.resolve(spec, stacks.target("A100", "550"))
    assert held in [hold.name + hold.specifier for hold in found.holds]


def test_in_a_fleet_a_gpu_is_judged_with_its_own_driver():
    rule = replace(
        load_rules()[0], capability=">=9", driver=">=570", platforms=(), python="", glibc=""
    )

    def on(*gpus):
        gpus = tuple(Gpu("GPU", *gpu) for gpu in gpus)
        return is_rule_for_target(rule, Target(gpus=gpus, driver="535", platform="linux-64"))

    assert on(("8.0", "535"), ("9.0", "580"))
    assert not on(("8.0", "580"), ("9.0", "535"))


def test_pillow_9_is_refused_too():
    assert "torchvision-pillow" in fired({"build": "torchvision 0.3.0", "pin": "pillow==9.5.0"})


@pytest.mark.parametrize("rule", load_rules(), ids=lambda rule: rule.id)
def test_is_well_formed(rule):
    matches = [match for match in (rule.build, rule.beside) if match]
    conditions = [rule.capability, rule.driver, rule.python, rule.glibc]
    conditions += [text for m in matches for text in (m.versions, m.cuda, m.cudnn)]
    assert all(len(SpecifierSet(text)) for text in conditions if text)
    assert not rule.hold or Requirement(rule.hold).specifier
    assert not (rule.hold and rule.beside), "the judgement would ignore the hold"
    assert {name for match in matches for name in match.packages} <= packages().keys()
    assert rule.cite.startswith("https://")
    assert rule.symptom
    assert rule.summary.endswith(".")
    assert rule.fix.endswith(".")
