"""The shipped data on JAX, CuPy, TensorRT and TensorFlow gives true answers."""

import pytest
from packaging.version import Version

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import list_dependencies
from gpufix.catalog.sources import locate
from gpufix.fit import judge_build
from gpufix.indexes.client import Indexes
from gpufix.solver.pip.stack_files import pin_builds
from support.servers import serve
from support.stacks import builds, resolve, target
from support.wheels import make_wheel

GOOGLE = "https://storage.googleapis.com/jax-releases"
V100 = target("V100", "580", "3.12")
ADA = target("RTX 4090", "550")
BLACKWELL = target("RTX 5090", "580", "3.12")


def shipped(name, version, platform="linux-64"):
    [build] = [
        build
        for build in Catalog().builds(name, platform)
        if build.full_version == version and not build.conda
    ]
    return build


@pytest.mark.parametrize("spec", ["jax[cuda12]", "jax[cuda]", "tensorflow[and-cuda]"])
def test_volta_gets_the_last_cudnn_that_serves_it(spec):
    assert builds(resolve(spec, V100))["nvidia-cudnn-cu12"].version == "9.10.2.21"


@pytest.mark.parametrize("specs", ["jax[cpu]", "jax[cpu]==0.4.25 jaxlib==0.4.25", "jaxlib==0.4.14"])
def test_jax_for_the_cpu_is_no_gpu_stack(specs):
    found = resolve(specs, target("RTX 5090", "580"))
    assert (found.status, found.findings) == ("resolved", ())
    assert {choice.build.name for choice in found.stack} <= {"jax"}


def test_an_extra_that_brings_no_gpu_package_holds_no_release_back():
    on = target("RTX 5090", "580", "3.12")
    newest = max((b.version for b in Catalog().builds("jax", "linux-64")), key=Version)
    assert builds(resolve("jax[cpu]", on))["jax"].version == newest


@pytest.mark.parametrize(
    ("spec", "cudnn"),
    [
        ("jax[cuda12]==0.4.25", "nvidia-cudnn-cu12"),
        ("jax[cuda12_pip]==0.4.25", "nvidia-cudnn-cu12"),
        ("jax[cuda11_pip]==0.4.8", "nvidia-cudnn-cu11"),
        ("tensorflow==2.12", "nvidia-cudnn-cu11"),
        ("tensorflow==2.8.0", "nvidia-cudnn-cu11"),
        ("tensorflow==2.15.0.post1", "nvidia-cudnn-cu12"),
    ],
)
def test_an_open_or_missing_requirement_on_cudnn_stays_at_the_major_of_the_build(spec, cudnn):
    assert builds(resolve(spec, ADA))[cudnn].version.startswith("8.9.")


def test_every_cuda_jaxlib_that_a_jax_names_is_known():
    known = {build.full_version for build in Catalog().builds("jaxlib", "linux-64")}
    named = {
        text.partition(";")[0].removeprefix("jaxlib==")
        for build in Catalog().builds("jax", "linux-64")
        for text in build.requires
        if "+cuda" in text
    }
    assert "0.4.7+cuda11.cudnn82" in named
    # JAX dropped CUDA 11.4 in 0.4.8, and kept its extra for four more releases.
    assert named - known == {f"0.4.{patch}+cuda11.cudnn82" for patch in range(9, 13)}


def test_each_extra_of_a_documented_jax_keeps_its_own_jaxlib():
    def asked(extra):
        needs = list_dependencies(shipped("jax", "0.4.8"), ADA, frozenset([extra]))
        return [need.specifier for need in needs if need.name == "jaxlib"]

    assert asked("cuda11-pip") == ["==0.4.7+cuda11.cudnn86"]
    assert asked("cuda12-pip") == ["==0.4.7+cuda12.cudnn88"]


def test_a_cuda_jaxlib_is_pinned_from_googles_page(tmp_path):
    tag = "cp310-cp310-manylinux2014_x86_64"
    paths = []
    for folder, local in [("cuda11", "cuda11.cudnn86"), ("cuda12", "cuda12.cudnn89")]:
        (tmp_path / folder).mkdir()
        wheel = make_wheel(tmp_path / folder, "jaxlib", f"0.4.25+{local}", tag=tag)
        paths.append(f"{folder}/{wheel.name}")
    with serve(tmp_path) as site:
        links = (f'<a href="{site.url}/{path}">{path}</a><br>' for path in paths)
        (tmp_path / "jax_cuda_releases.html").write_text("\n".join(links))
        build = shipped("jaxlib", "0.4.25+cuda12.cudnn89")
        [pinned] = pin_builds([build], ADA, Indexes({"jax": site.url}))
    assert pinned.package.wheels[0].url == f"{site.url}/{paths[1]}"
    assert pinned.package.wheels[0].sha256
    assert locate(f"{GOOGLE}/{paths[1]}") == ("jax", build.index)
    assert locate(f"{GOOGLE}/jax_cuda_releases.html") == ("jax", "")


def test_cupy_gets_the_libraries_that_it_does_not_declare():
    stack = builds(resolve("cupy-cuda12x==13.4.0", ADA))
    assert {"nvidia-cuda-nvrtc-cu12", "nvidia-cuda-runtime-cu12", "nvidia-cufft-cu12"} <= {*stack}


@pytest.mark.parametrize(
    ("specs", "on"),
    [("cupy-cuda13x", V100), ("cupy-cuda11x", BLACKWELL), ("cupy-cuda11x cupy-cuda12x", ADA)],
)
def test_a_cupy_for_the_wrong_cuda_or_two_at_once_are_swapped(specs, on):
    answer = resolve(specs, on)
    (chosen,) = (name for name in builds(answer) if name.startswith("cupy"))
    assert [change.after for change in answer.changes] == [chosen]


@pytest.mark.parametrize(
    ("on", "libraries", "release"),
    [(V100, "tensorrt-cu12-libs", "10.4.0"), (ADA, "tensorrt-cu12-libs", "10.13.0.35")],
)
def test_tensorrt_stops_at_the_last_release_for_the_gpu_and_driver(on, libraries, release):
    stack = builds(resolve("tensorrt", on))
    assert stack["tensorrt"].version == stack[libraries].version == release


def test_tensorrt_reaches_blackwell_from_10_8():
    assert not judge_build(shipped("tensorrt-cu12", "10.7.0"), BLACKWELL).fits
    assert judge_build(shipped("tensorrt-cu12", "10.8.0.43"), BLACKWELL).fits


def test_a_wheel_with_no_abi_tag_serves_only_its_own_python():
    assert resolve("tensorflow[and-cuda]==2.14.0", ADA).status == "resolved"
    found = resolve("tensorflow[and-cuda]==2.14.0", target("RTX 4090", "550", "3.11"))
    assert found.status == "impossible"


def test_tensorflow_1_takes_its_libraries_from_conda():
    stack = builds(resolve("tensorflow-gpu==1.15", target("7.5", "450", "3.7"), conda=True))
    assert (stack["cudatoolkit"].cuda, stack["cudnn"].cudnn[:3]) == ("10.0", "7.6")


@pytest.mark.parametrize(
    ("version", "platform", "says"),
    [
        ("1.15.2", "linux-64", "tensorflow-gpu"),
        ("2.15.0", "win-64", "2.10 is the last"),
        ("2.15.0", "linux-aarch64", "CPU only"),
    ],
)
def test_a_cpu_tensorflow_gets_its_reason(version, platform, says):
    on = target("7.5", "560", None, platform)
    first = judge_build(shipped("tensorflow", version, platform), on).errors[0]
    assert first.cause == "cpu-only-build"
    assert says in first.summary


@pytest.mark.parametrize(
    ("version", "finds"), [("2.12.0", False), ("2.15.1", True), ("2.16.1", False), ("2.18.0", True)]
)
def test_which_tensorflow_finds_the_library_wheels(version, finds):
    assert packages()["tensorflow"].can_find_library_wheels(version) == finds
