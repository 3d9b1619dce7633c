"""The shipped conda-forge builds: the resolver finds them, and conda solves what it chooses."""

import pytest

from gpufix.catalog.lookup import Catalog
from gpufix.conda.embedded import Rattler
from gpufix.indexes.client import Indexes
from gpufix.project.files import read_project
from gpufix.stack.conda_request import make_conda_request
from gpufix.stack.decision import decide
from gpufix.stack.request import StackSettings
from gpufix.target import Gpu, Target

# Specs, compute capability, driver and Python; then the CUDA of the first package.
CASES = [
    ("torch==1.11.0", "8.6", "470", "3.8", "11.2"),
    ("torch==1.6.0", "6.1", "418.87", "3.6", "10.1"),
    ("torch==1.9.1 torchvision", "8.6", "470", "3.9", "11.1"),
    ("torch==2.5.1 torchvision", "8.9", "520.61.05", "3.10", "11.8"),
    ("torch==2.10.0", "6.1", "580", "3.13", "12.9"),
    ("onnxruntime-gpu==1.22.0", "8.6", "570", "3.12", "12.6"),
]


def resolved(specs, capability, driver, python):
    gpus = (Gpu("GPU", capability),)
    target = Target(gpus=gpus, driver=driver, platform="linux-64", glibc="2.28", python=python)
    project = read_project([], specs.split())
    settings = StackSettings(sources=("conda-forge",), conda=True)
    return project, decide(project, target, settings, Catalog())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_stack_is_all_conda_and_has_cudnn_and_cublas(case):
    _, resolution = resolved(*case[:4])
    builds = {choice.build.name: choice.build for choice in resolution.stack}
    assert resolution.status == "resolved"
    assert builds[case[0].partition("==")[0]].cuda == case[4]
    assert {build.source for build in builds.values()} == {"conda-forge"}
    assert {role for build in builds.values() for role in build.carries} == {"cudnn", "cublas"}


def test_toolkit_pin_that_fits_is_kept():
    _, resolution = resolved("torch==1.11.0 cudatoolkit==11.3.*", "8.6", "470", "3.8")
    assert {c.build.name: c.build.cuda for c in resolution.stack}["cudatoolkit"] == "11.3"


@pytest.mark.network
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_conda_solves_the_stack(case):
    project, resolution = resolved(*case[:4])
    request = make_conda_request(project, resolution)
    solved = Rattler(Indexes()).solve(request.specs, request.channels, resolution.target)
    stack = {(choice.build.conda.name, choice.build.version) for choice in resolution.stack}
    assert stack
    assert stack <= {(package.name, package.version) for package in solved}
