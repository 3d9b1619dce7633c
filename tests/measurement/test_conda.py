import pytest
import rattler
from hypothesis import given
from hypothesis import strategies as st

from gpufix.catalog.builds import Code, CondaSelector
from gpufix.errors import OutsideError, SourceUnreachable
from gpufix.indexes.client import Indexes
from gpufix.measurement.conda import learn_channel
from gpufix.measurement.conda_metadata import convert_constraint
from gpufix.versions import admits
from support.channels import Channel, pytorch_channel
from support.compilers import c_library, cuda_library
from support.servers import dead_url, serve

PYTHONS = {"3.8": "python >=3.8,<3.9.0a0", "3.9": "python >=3.9,<3.10.0a0"}
CUDA_11 = ["cudatoolkit >=11.2,<12", "cudnn >=8.2.1.32,<9.0a0"]


@pytest.fixture
def forge(tmp_path):
    channel = Channel(tmp_path / "conda-forge")
    for python in PYTHONS:
        channel.add("python", f"{python}.1", "h0_0_cpython")
    channel.add("cudatoolkit", "10.2.89", "hdec6ad0_13")
    channel.add("cudatoolkit", "11.8.0", "h4ba93d1_13")
    channel.add("cudnn", "8.4.1.50", "hed8a83a_0", depends=["cudatoolkit 11.*"])
    return channel


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path) as running:
        yield running


@pytest.fixture
def learn(server):
    mirrors = {"conda-forge": f"{server.url}/conda-forge", "conda:pytorch": f"{server.url}/pytorch"}

    def run(name, channel="conda-forge", **options):
        return learn_channel(channel, name, "linux-64", Indexes(mirrors), **options)

    return run


def test_one_build_for_each_cuda_and_none_for_the_cpu(forge, learn):
    for tag, python in zip(("py38", "py39"), PYTHONS.values(), strict=True):
        depends = [python, *CUDA_11, "__glibc >=2.17,<3.0.a0", "__cuda"]
        forge.add("pytorch", "1.11.0", f"cuda112{tag}habe9d5a_1", depends=depends)
        forge.add("pytorch", "1.11.0", f"cpu_{tag}h39c826d_1", depends=[python])
    old_cuda = [PYTHONS["3.8"], "cudatoolkit 10.2|10.2.*"]
    forge.add("pytorch", "1.11.0", "cuda102py38hfdb21e3_1", depends=old_cuda)
    old, new = learn("torch", largest=0)
    assert (old.cuda, old.pythons, old.requires) == ("10.2", ("3.8",), ("cudatoolkit==10.2.*",))
    assert (new.name, new.source, new.evidence) == ("torch", "conda-forge", "documented")
    assert new.conda == CondaSelector(name="pytorch", build="cuda112*")
    assert (new.cuda, new.cudnn, new.glibc) == ("11.2", "8.2.1", "2.17")
    assert (new.pythons, new.released) == (("3.8", "3.9"), "2019-04-23")
    assert new.requires == ("cudatoolkit>=11.2,<12", "cudnn>=8.2.1.32,<9.0")
    assert "127.0.0.1" not in new.cite


def test_archive_that_the_channel_cannot_install_is_left_out(forge, learn):
    forge.add("pytorch", "1.11.0", "cuda112py38h0_0", depends=[PYTHONS["3.8"], *CUDA_11])
    forge.add("pytorch", "1.11.0", "cuda112py39h0_0", depends=[PYTHONS["3.9"], *CUDA_11, "magma"])
    assert [build.pythons for build in learn("torch", largest=0)] == [("3.8",)]


def test_pythons_with_different_requirements_are_different_builds(forge, learn):
    forge.add("pytorch", "1.11.0", "cuda112py38h0_0", depends=[PYTHONS["3.8"], *CUDA_11])
    forge.add("pytorch", "1.11.0", "cuda112py39h0_1", depends=[PYTHONS["3.9"], CUDA_11[0]])
    assert [(build.conda.build, len(build.requires)) for build in learn("torch", largest=0)] == [
        ("cuda112py38h0_0", 2),
        ("cuda112py39h0_1", 1),
    ]


def test_build_string_that_names_no_cuda_is_pinned_whole(forge, learn):
    forge.add("onnxruntime", "1.16.0", "py38h1_0_cuda", depends=[PYTHONS["3.8"], *CUDA_11])
    forge.add("onnxruntime", "1.16.0", "py38h2_0_cpu", depends=[PYTHONS["3.8"]])
    (build,) = learn("onnxruntime-gpu", largest=0)
    assert (build.name, build.cuda) == ("onnxruntime-gpu", "11.2")
    assert build.conda == CondaSelector(name="onnxruntime", build="py38h1_0_cuda")


def test_cudnn_for_each_cuda_has_the_requirements_of_its_parts(forge, learn):
    forge.add("cuda-version", "12.9", subdir="noarch")
    forge.add("cuda-version", "13.0", subdir="noarch")
    forge.add("libcublas", "12.9.1.4")
    for build, cuda in (("ha_0", "cuda-version >=12,<13.0a0"), ("hb_0", "cuda-version >=13,<14")):
        forge.add("cudnn", "9.12.0.46", build, depends=[cuda, f"libcudnn-dev 9.12.0.46 {build}"])
        forge.add("libcudnn-dev", "9.12.0.46", build, depends=[f"libcudnn 9.12.0.46 {build}"])
        forge.add("libcudnn", "9.12.0.46", build, depends=[cuda, "libcublas", "__glibc >=2.28"])
    old, twelve, thirteen = learn("cudnn", largest=0)
    assert (old.cuda, old.conda.build, old.requires) == ("11", "", ("cudatoolkit==11.*",))
    assert [(b.cuda, b.conda.build) for b in (twelve, thirteen)] == [("12", "ha_0"), ("13", "hb_0")]
    assert twelve.requires == ("cuda-version>=12,<13.0", "libcublas")
    assert (twelve.cudnn, twelve.glibc) == ("9.12.0.46", "2.28")
    assert (twelve.carries, twelve.provides) == (("cudnn",), ("libcudnn.so.9",))


def test_cuda_version_goes_with_its_toolkit_while_there_is_one(forge, learn):
    for version in ("11.4", "12.0"):
        forge.add("cuda-version", version, subdir="noarch")
    assert [(build.cuda, build.requires) for build in learn("cuda-version")] == [
        ("11.4", ("cudatoolkit==11.4.*",)),
        ("12.0", ()),
    ]
    forge.add("cuda-version", "11.8", subdir="noarch")
    forge.add("cudnn", "9.9.0.52", depends=["cuda-version >=11,<12.0a0", "cudatoolkit"])
    assert learn("cudnn", largest=0)[-1].requires == ("cudatoolkit>=11,<12.0",)


def test_other_versions_are_not_downloaded(forge, server, learn):
    assert [build.version for build in learn("cudatoolkit", versions="<11")] == ["10.2.89"]
    assert not [path for path in server.paths if "11.8.0" in path]


def test_extension_that_admits_any_torch_gets_that_of_its_wheels(forge, learn):
    forge.add("pytorch", "1.11.0", "cuda112py38h0_0")
    depends = [PYTHONS["3.8"], "pytorch <2.0.0a0"]
    forge.add("torchvision", "0.10.1", "py38cuda112h04b465a_0_cuda", depends=depends)
    (build,) = learn("torchvision", largest=0)
    assert (build.conda.build, build.requires) == ("*cuda112*", ("torch==1.9.*",))


def test_pytorch_channel(tmp_path, learn):
    pytorch_channel(tmp_path / "pytorch", pythons=("3.6", "3.7"))
    _, torch = learn("torch", "pytorch", largest=0)
    assert (torch.source, torch.cuda, torch.cudnn) == ("conda:pytorch", "10.0", "7.5.1")
    assert (torch.conda.build, torch.pythons) == ("*cuda10.0*", ("3.6", "3.7"))
    assert torch.requires == ("cudatoolkit>=10.0,<10.1",)
    globs = [build.conda.build for build in learn("torchvision", "pytorch", largest=0)]
    assert globs == ["*_cu9.0*", "*_cu10.0*"]


def test_split_build_is_measured_once_from_its_own_variant(tmp_path, forge, server, learn):
    links = [c_library(tmp_path / name) for name in ("libcudnn.so.8", "libcublas.so.11")]
    kernels = cuda_library(tmp_path / "libtorch_cuda.so", ["sm_80", "compute_80"], links=links)
    files = {"lib/libtorch_cuda.so": kernels.read_bytes()}
    forge.add("libtorch", "2.1.0", "cuda118_h0_3", files=files, constrains=["pytorch * cuda118_*"])
    forge.add("libtorch", "2.1.0", "cpu_h0_9", build_number=9, constrains=["pytorch * cpu_*"])
    depends = [PYTHONS["3.9"], *CUDA_11, "libtorch 2.1.0.*"]
    forge.add("pytorch", "2.1.0", "cuda118_py39h0_3", depends=depends)
    (build,) = learn("torch")
    assert (build.evidence, build.cite) == ("measured", "pytorch-2.1.0-cuda118_py39h0_3.tar.bz2")
    assert build.code == (Code(library="libtorch_cuda.so", archs=("sm_80", "compute_80")),)
    assert (build.cuda, build.cudnn, build.needs, build.carries) == ("11.8", "8.2.1", (), ())
    server.requests.clear()
    assert learn("torch", known=[build]) == [build]
    assert not [path for path in server.paths if path.endswith(".tar.bz2")]


def test_library_provides_its_sonames(tmp_path, forge, learn):
    cublas = cuda_library(tmp_path / "libcublas.so.11", ["sm_86"])
    files = {
        "lib/libcublas.so.11.4.1.1043": cublas.read_bytes(),
        "lib/libcudart.so.11.2.152": c_library(tmp_path / "libcudart.so.11.0").read_bytes(),
    }
    forge.add("cudatoolkit", "11.2.2", "hc23eb0c_13", files=files)
    (build,) = [build for build in learn("cudatoolkit") if build.cuda == "11.2"]
    assert build.provides == ("libcublas.so.11", "libcudart.so.11.0")
    assert build.code == (Code(library="libcublas.so.11", role="cublas", archs=("sm_86",)),)


def test_archive_that_is_not_the_listed_one_is_refused(forge, learn):
    forge.add("pytorch", "1.11.0", "cuda112py38h0_0").write_bytes(b"something else")
    with pytest.raises(OutsideError):
        learn("torch")


def test_dead_mirror_is_named():
    with dead_url() as url, pytest.raises(SourceUnreachable, match="conda:pytorch"):
        learn_channel("pytorch", "torch", "linux-64", Indexes({"conda:pytorch": url}))


VERSIONS = st.lists(st.sampled_from(["0", "1", "2", "10", "11"]), min_size=1, max_size=3).map(
    ".".join
)
SHAPES = [
    "{a}",
    "{a}.*",
    "{a}*",
    "={a}",
    "=={a}",
    ">={a}",
    ">{a}",
    "<={a}",
    "!={a}",
    ">={a},<{b}.0a0",
    "<{a}.a0",
    "{a}|{a}.*",
]


@given(st.sampled_from(SHAPES), VERSIONS, VERSIONS, VERSIONS)
def test_specifier_admits_what_conda_does(shape, a, b, candidate):
    constraint = shape.format(a=a, b=b)
    expected = rattler.VersionSpec(constraint).matches(rattler.Version(candidate))
    assert admits(convert_constraint(f"{constraint} cuda*"), candidate) == expected


@pytest.mark.parametrize("constraint", ["", "* cuda*", "=*=cuda*", "1.0|2.0", ">=1.1.1w"])
def test_what_pep_440_cannot_say_limits_nothing(constraint):
    assert convert_constraint(constraint) == ""
