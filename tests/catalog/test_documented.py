"""The documented builds: how tables expand, and that the shipped ones agree with what is known."""

from collections import Counter
from functools import cache

import msgspec
import pytest
from packaging.requirements import Requirement
from packaging.tags import parse_tag

from gpufix.catalog.builds import CondaSelector
from gpufix.catalog.documented import DocumentedTable
from gpufix.catalog.files import read_knowledge_folder
from gpufix.catalog.lookup import read_builds
from gpufix.catalog.packages import packages
from gpufix.errors import InputError
from gpufix.fit import find_unmet_needs, judge
from gpufix.measurement.documented import expand, list_documented_builds
from gpufix.paths import locate_shipped
from gpufix.target import Gpu, Target
from gpufix.versions import agree, parse_numbers
from support.stacks import builds, resolve, target

BUILDS = locate_shipped("knowledge") / "builds"
TABLE = """
release = [
  { of = { host = "1.0", plugin = "0.5" }, pythons = "3.7 3.8" },
  { of = { host = "2.0" }, pythons = "3.8" },
]
[[listing]]
source = "elsewhere"
variants = "11.8 12.1"
platforms = ["linux-64", "win-64"]
cite = "files"
[[fact]]
set = { local = "cu{digits}", archs = "70 compute_70", platform_tag = "any", needs = "nvJitLink" }
cite = "script"
[[fact]]
releases = "==0.1 | >=2"
cuda = ">=12"
set = { archs = "90a", requires = ["library-cu{major}=={cuda}", "other>0"] }
cite = "script"
[[fact]]
set.requires = ["other=={release}"]
cite = "script"
[cites]
files = "a list of files"
script = "a build script"
"""


def expanded(text):
    found = expand(msgspec.toml.decode(text, type=DocumentedTable))
    return {(str(build), build.platform): build for build in found}


def test_a_listing_gives_each_package_variant_and_platform():
    builds = expanded(TABLE)
    assert len(builds) == 12
    plugin = builds["plugin 0.5+cu118", "linux-64"]
    assert plugin.tags == ("cp37-cp37m-any", "cp38-cp38-any")
    assert plugin.code[0].archs == ("sm_70", "compute_70")
    assert (plugin.requires, plugin.needs) == (("other==1.0",), ())
    assert (plugin.evidence, plugin.cite) == ("documented", "a list of files")


def test_a_later_fact_wins_and_requirements_add_up():
    builds = expanded(TABLE)
    host = builds["host 2.0+cu121", "linux-64"]
    assert host.code[0].archs == ("sm_90a",)
    assert host.requires == ("library-cu12==12.1", "other==2.0")
    assert host.needs == ("libnvJitLink.so.12",)
    assert builds["host 2.0+cu121", "win-64"].needs == ("nvJitLink_120_0.dll",)
    assert builds["host 1.0+cu121", "linux-64"].code[0].archs == ("sm_70", "compute_70")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("platform_tag", "platfrom_tag"), ("nvJitLink", "nvJitLnik"), ('"files"', '"flies"')],
)
def test_a_misspelling_is_named(right, wrong):
    with pytest.raises(InputError, match=wrong.strip('"')):
        expanded(TABLE.replace(right, wrong))


@cache
def documented():
    return list_documented_builds()


@cache
def measured():
    return [build for path in BUILDS.glob("*/*.pypi.jsonl") for build in read_builds(path)]


def one(name, version, source, cuda, platform="linux-64"):
    wanted = (name, version, source, cuda, platform)
    (build,) = (
        b for b in documented() if (b.name, b.version, b.source, b.cuda, b.platform) == wanted
    )
    return build


def test_the_stored_files_are_current():
    stored = [build for path in BUILDS.glob("*/*.documented.jsonl") for build in read_builds(path)]
    stale = set(stored) ^ set(documented())
    assert not stale, "run: gpufix learn --all --into knowledge"


def test_no_build_is_listed_twice():
    assert [key for key, n in Counter(b.key for b in documented()).items() if n > 1] == []


def test_every_listing_and_fact_has_a_source():
    for table in read_knowledge_folder("documented", DocumentedTable):
        used = {entry.cite for entry in (*table.listing, *table.fact)} | table.released.keys()
        assert used == {key for key, source in table.cites.items() if source}


def test_every_build_is_whole():
    for build in documented():
        kind = packages()[build.name].kind
        # OpenMMLab does not publish what it compiles for, nor does PyG for all its wheels.
        untold = build.source == "openmmlab" or (
            build.source == "pyg" and (build.name == "pyg-lib" or build.cuda.startswith("13"))
        )
        assert build.code or kind == "library" or not build.cuda or untold, build
        assert bool(build.conda) == build.source.startswith("conda"), build
        assert bool(build.index) == (not build.conda and build.source != "pypi"), build
        assert all(parse_tag(tag) for tag in build.tags)
        required = {Requirement(text).name for text in build.requires}
        # The lock of an sdist takes all its requirements from here, the ordinary ones too.
        assert required <= packages().keys() or "sdist" in build.cite, build
        assert "{" not in msgspec.json.encode((build.needs, build.requires)).decode(), build


def test_a_conda_build_has_a_selector_that_supplies_its_libraries():
    selectors = {
        (b.name, b.cuda, b.platform): b for b in documented() if b.conda and b.conda.series
    }
    users = [build for build in documented() if build.conda and build.needs]
    assert users
    for build in users:
        (selector,) = (Requirement(text).name for text in build.requires)
        assert not find_unmet_needs([build, selectors[selector, build.cuda, build.platform]])


def test_every_extension_has_its_host():
    hosts = [build for build in documented() if packages()[build.name].kind == "framework"]
    for build in documented():
        if (extends := packages()[build.name].extends) and build.cuda:
            (asked,) = (r for r in map(Requirement, build.requires) if r.name == extends)
            own = any(h.name == extends and h.source == build.source for h in hosts)
            place = (extends, build.source if own else "pytorch", build.platform)
            beside = (h for h in hosts if (h.name, h.source, h.platform) == place)
            beside = (h for h in beside if agree(h.cuda, build.cuda, 2 if own else 1))
            assert any(host.version in asked.specifier for host in beside), build


@pytest.mark.parametrize(
    ("name", "version", "cuda", "platform", "path"),
    [
        ("torch", "1.1.0", "10.0", "linux-64", "cu100/torch-1.1.0-cp36-cp36m-linux_x86_64"),
        ("torch", "1.2.0", "9.2", "linux-64", "cu92/torch-1.2.0+cu92-cp37-cp37m-manylinux1_x86_64"),
        ("torch", "1.8.0", "10.2", "win-64", "cu102/torch-1.8.0-cp39-cp39-win_amd64"),
        ("torchvision", "0.8.0", "11.0", "win-64", "cu110/torchvision-0.8.0-cp38-cp38-win_amd64"),
        ("torch", "2.6.0", "12.4", "linux-64", "cu124/torch-2.6.0+cu124-cp310-cp310-linux_x86_64"),
        (
            "torchvision",
            "0.24.0",
            "12.9",
            "linux-aarch64",
            "cu129/torchvision-0.24.0-cp312-cp312-manylinux_2_28_aarch64",
        ),
        (
            "torchaudio",
            "2.11.1",
            "13.2",
            "linux-64",
            "cu132/torchaudio-2.11.1+cu132-py3-none-manylinux_2_28_x86_64",
        ),
    ],
)
def test_file_names_are_those_of_the_index(name, version, cuda, platform, path):
    build = one(name, version, "pytorch", cuda, platform)
    assert path in {f"{build.index}/{name}-{build.full_version}-{tag}" for tag in build.tags}


@pytest.mark.parametrize(("cuda", "fits"), [("10.0", True), ("9.0", False)])
def test_turing_needs_the_cuda_10_packages_of_torch_1_1(cuda, fits):
    releases = [("torch", "1.1.0"), ("torchvision", "0.3.0"), ("cudatoolkit", cuda)]
    stack = [one(name, version, "conda:pytorch", cuda) for name, version in releases]
    target = Target(gpus=(Gpu("Turing", "7.5"),), driver="450.102.04", platform="linux-64")
    assert judge(stack, target).fits == fits
    assert stack[0].conda == CondaSelector(name="pytorch", build=f"*cuda{cuda}*")


def test_a_windows_torch_supplies_the_libraries_of_onnxruntime():
    torch = one("torch", "2.3.1", "pytorch", "11.8", "win-64")
    onnxruntime = one("onnxruntime-gpu", "1.19.2", "onnxruntime", "11.8", "win-64")
    assert "cudnn64_8.dll" in onnxruntime.needs
    assert not find_unmet_needs([torch, onnxruntime])


def twins():
    """PyPI has copies of one variant on the PyTorch index, so measuring them checks a table."""
    known = {(b.name, b.version, b.cuda, b.platform): b for b in measured()}
    return [
        (build, twin)
        for build in documented()
        if build.source == "pytorch" and packages()[build.name].kind == "framework"
        if (twin := known.get((build.name, build.version, build.cuda, build.platform)))
    ]


def test_the_tables_agree_with_the_measured_twins():
    assert len(twins()) > 30
    for build, twin in twins():
        assert build.abi == twin.abi, build
        assert not twin.cudnn or agree(build.cudnn, twin.cudnn, 1), build
        assert set(build.code[0].archs) <= {arch for code in twin.code for arch in code.archs}, (
            build
        )
        real = {r.name: r.specifier for r in map(Requirement, twin.requires)}
        assert all(real.get(r.name) == r.specifier for r in map(Requirement, build.requires)), build


def test_a_table_leaves_out_no_library_that_the_measured_twin_pins():
    for build, twin in twins():
        if build.needs:  # Before that, only PyPI's copy took its libraries from other wheels.
            real, listed = ({Requirement(r).name for r in b.requires} for b in (twin, build))
            assert real & packages().keys() == listed, build


@pytest.mark.parametrize("platform", ["linux-64", "linux-aarch64"])
@pytest.mark.parametrize(
    ("version", "cuda", "pins"),
    [
        ("2.14.0", "12.6", "nvidia-nccl-cu12==2.29.3 nvidia-nvshmem-cu12==3.4.5"),
        ("2.13.0", "12.6", "nvidia-nccl-cu12==2.29.3 nvidia-cusparselt-cu12==0.7.1"),
        ("2.14.0", "13.2", "cuda-toolkit==13.2.1"),
        ("2.14.1", "13.2", "cuda-toolkit==13.2.2"),
        ("2.13.0", "12.9", "nvidia-cudnn-cu12==9.20.0.48 nvidia-nccl-cu12==2.29.7"),
        ("2.9.1", "12.9", "nvidia-nvshmem-cu12==3.3.20 nvidia-cufile-cu12==1.14.1.1"),
    ],
)
def test_a_variant_that_pypi_lacks_has_the_pins_of_its_wheel(version, cuda, pins, platform):
    required = map(Requirement, one("torch", version, "pytorch", cuda, platform).requires)
    assert set(pins.split()) <= {f"{r.name}{r.specifier}" for r in required}


def test_jax_takes_the_nccl_that_torch_pins():
    chosen = builds(resolve("torch jax[cuda12]", target("RTX 4090", "550")))
    names = ("torch", "nvidia-nccl-cu12", "nvidia-nvshmem-cu12")
    assert [chosen[name].full_version for name in names] == ["2.14.1+cu126", "2.29.3", "3.4.5"]


@pytest.mark.parametrize("version", ["2.9.1", "2.12.1", "2.13.0"])
def test_blackwell_gets_an_unadvertised_cuda_12_9_build(version):
    chosen = builds(resolve(f"torch=={version} torchvision", target("RTX 5090", "575")))
    assert chosen["torch"].cuda in ("12.8", "12.9")
    assert one("torch", version, "pytorch", "12.9").local == "cu129"


def test_library_names_are_those_of_the_measured_wheels():
    real = {name for build in measured() for name in build.provides}
    recent = (
        build for build in documented() if build.cuda and parse_numbers(build.cuda) >= (11, 8)
    )
    assert {name for build in recent for name in build.needs + build.provides} - real == set()


@pytest.mark.parametrize(("version", "cuda"), [("1.26.0", "13.0"), ("1.29.0", "12.8")])
def test_the_feeds_have_the_other_cuda_for_windows(version, cuda):
    build = one("onnxruntime-gpu", version, "onnxruntime", cuda, "win-64")
    assert "cp312-cp312-win_amd64" in build.tags
    assert ("sm_61" in build.code[0].archs) == (cuda == "12.8")


@pytest.mark.parametrize("platform", ["linux-64", "win-64"])
def test_cuda_13_4_has_the_whole_family(platform):
    on = target("RTX 5090", "616", "3.12", platform)
    chosen = builds(resolve("torch==2.15.0+cu134 torchvision torchaudio", on))
    assert {chosen[name].local for name in ("torch", "torchvision", "torchaudio")} == {"cu134"}
