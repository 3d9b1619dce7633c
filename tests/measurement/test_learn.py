"""`gpufix learn` on loopback indexes, with wheels whose libraries come from real compilers."""

import json
import os
import re

import pytest

from gpufix.catalog.lookup import Catalog, get_user_knowledge
from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from support.cli import gpufix
from support.compilers import c_library, cuda_library, run_tool, windows_library
from support.learning import learn_spec
from support.servers import dead_url, lay_out_onnxruntime, lay_out_pypi, lay_out_pytorch, serve
from support.wheels import make_wheel

LINUX = "cp311-cp311-manylinux_2_28_x86_64"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Libraries by name: "kernels" links cuDNN, cuBLAS and the driver; "static" links nothing."""
    folder = tmp_path_factory.mktemp("built")
    names = ("libcudnn.so.9", "libcublas.so.13", "libcuda.so.1")
    plain = {name: c_library(folder / name) for name in names}
    made = {
        "kernels": cuda_library(folder / "k.so", ["sm_80", "compute_90"], links=plain.values()),
        "static": cuda_library(folder / "s.so", ["sm_80"], ["sm_75", "sm_80"]),
    }
    return {name: path.read_bytes() for name, path in (plain | made).items()}


@pytest.fixture
def site(tmp_path):
    with serve(tmp_path / "site") as server:
        yield server


def torch_wheel(folder, library, version="9.0", tag=LINUX, more=None):
    files = {
        "torch/version.py": "cuda: Optional[str] = '13.2'\n",
        "torch/lib/libtorch_cuda.so": library,
    }
    requires = ["nvidia_cudnn_cu13 (==9.20.0.48)", 'pytest; extra == "test"', "a; extra == 'opt'"]
    return make_wheel(
        folder, "torch", version, tag=tag, requires=requires, files=files | (more or {})
    )


def on_pypi(site, *wheels):
    return ["--source", "pypi", "--mirror", f"pypi={site.url}{lay_out_pypi(site.folder, wheels)}"]


def learn(*words, status=0):
    done = gpufix("learn", *words, "--json")
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return json.loads(done.stdout)


def measured(wheel, *words):
    return learn(wheel, "--offline", *words)["added"][0]


def test_a_pin_is_measured_into_the_cache_once(tmp_path, site, built):
    wheels = [torch_wheel(tmp_path, built["kernels"], version) for version in ("9.0", "9.1")]
    options = [*on_pypi(site, *wheels), "--platform", "linux-64"]
    (added,) = learn("Torch == 9.0", *options)["added"]
    assert added == {
        "name": "torch",
        "version": "9.0",
        "source": "pypi",
        "platform": "linux-64",
        "evidence": "measured",
        "cite": wheels[0].name,
        "released": "2024-01-01",
        "pythons": ["3.11"],
        "glibc": "2.28",
        "cuda": "13.2",
        "cudnn": "9.20.0",
        "code": [{"library": "libtorch_cuda.so", "archs": ["sm_80", "compute_90"]}],
        "needs": ["libcublas.so.13", "libcudnn.so.9"],
        "requires": ["nvidia-cudnn-cu13==9.20.0.48", 'a; extra == "opt"'],
    }
    assert {"9.0", "2.4.1"} <= {build.version for build in Catalog().builds("torch", "linux-64")}

    site.requests.clear()
    second = learn("torch==9.0", *options)
    assert (second["added"], second["known"]) == ([], [added])
    assert site.paths == ["/simple/torch/"]


def test_a_new_python_is_recorded_without_measuring_again(tmp_path, site, built):
    root = tmp_path / "root"
    options = on_pypi(site, torch_wheel(tmp_path, built["kernels"]))
    indexes = {"pypi": options[-1].removeprefix("pypi=")}
    learn_spec("torch==9.0", "linux-64", Indexes(indexes), root)
    on_pypi(site, torch_wheel(tmp_path, b"never read", tag=LINUX.replace("311", "313")))
    (build,) = learn_spec("torch==9.0", "linux-64", Indexes(indexes), root)
    assert build.pythons == ("3.11", "3.13")
    assert Catalog([root]).builds("torch", "linux-64") == (build,)


@pytest.mark.parametrize("ranges", [True, False])
def test_the_pytorch_index_is_found_from_the_local_tag(tmp_path, site, built, ranges):
    site.ranges = ranges
    wheel = torch_wheel(tmp_path, built["kernels"], "9.0+cu121", "cp311-cp311-linux_x86_64")
    mirror = f"pytorch={site.url}{lay_out_pytorch(site.folder, 'cu121', [wheel])}"
    options = ["--mirror", mirror, "--source", "pytorch", "--platform", "linux-64"]
    (added,) = learn("torch==9.0+cu121", *options)["added"]
    assert [added[key] for key in ("version", "local", "index")] == ["9.0", "cu121", "cu121"]
    assert added["tags"] == ["cp311-cp311-linux_x86_64"]


def test_a_feed_build_replaces_its_documented_record_and_shows_hidden_needs(tmp_path, site, built):
    files = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": built["static"]}
    requires = ['nvidia-cudnn-cu13~=9.0; extra == "cudnn"']
    wheel = make_wheel(
        tmp_path, "onnxruntime-gpu", "1.18.0", tag=LINUX, files=files, requires=requires
    )
    path = lay_out_onnxruntime(site.folder, "onnxruntime-cuda-12", [wheel])
    options = ["--source", "onnxruntime", "--mirror", f"onnxruntime={site.url}{path}"]
    learn("onnxruntime-gpu==1.18.0", *options, "--platform", "linux-64")

    builds = Catalog().builds("onnxruntime-gpu", "linux-64")
    (build,) = (b for b in builds if (b.version, b.index) == ("1.18.0", "onnxruntime-cuda-12"))
    compiler = re.search(r"release (\d+\.\d+)", run_tool("nvcc", "--version"))[1]
    assert (build.evidence, build.cuda, build.cudnn) == ("measured", compiler, "9")
    assert {"libcudnn.so.9", f"libcublas.so.{compiler.partition('.')[0]}"} <= set(build.needs)


def test_linked_in_libraries_are_carried_and_do_not_widen_the_kernels(tmp_path, built):
    build = measured(torch_wheel(tmp_path, built["static"]))
    assert build["carries"] == ["cublas", "cudnn"]
    assert [code["archs"] for code in build["code"]] == [["sm_80"], ["sm_75", "sm_80"]]


def test_bundled_libraries_are_provided_only_under_their_public_names(tmp_path, built):
    bundled = {
        "torch/lib/libcudnn.so.9": built["libcudnn.so.9"],
        "torch/lib/libcudnn_ops.so.9": built["static"],
        "torch/lib/libcudart-80664282.so.13": built["libcudnn.so.9"],
    }
    build = measured(torch_wheel(tmp_path, built["kernels"], more=bundled))
    assert build["provides"] == ["libcudnn.so.9", "libcudnn_ops.so.9"]
    assert (build["carries"], build["needs"]) == (["cudnn"], ["libcublas.so.13"])


@pytest.mark.parametrize(("core", "cudnn"), [("kernels", "9.1.0"), ("static", None)])
def test_a_bundled_dispatcher_needs_a_cudnn_if_it_is_called(tmp_path, built, core, cudnn):
    files = {
        "ctranslate2.libs/libctranslate2-d3638643.so.4.5.0": built[core],
        "ctranslate2.libs/libcudnn-463fd6d5.so.9.1.0": built["libcudnn.so.9"],
    }
    build = measured(make_wheel(tmp_path, "ctranslate2", "9", tag=LINUX, files=files))
    assert (build.get("cudnn"), "carries" in build) == (cudnn, False)
    assert ("libcudnn.so.9" in build["needs"]) == bool(cudnn)


def test_a_file_of_kernels_for_one_generation_decides_nothing(tmp_path):
    files = {
        f"tensorflow/{name}": cuda_library(tmp_path / name, archs).read_bytes()
        for name, archs in [
            ("libtensorflow_cc.so.2", ["sm_75", "sm_80"]),
            ("libtensorflow_framework.so.2", ["compute_90"]),
        ]
    }
    build = measured(make_wheel(tmp_path, "tensorflow", "9", tag=LINUX, files=files))
    assert [code["archs"] for code in build["code"]] == [["sm_75", "sm_80"]]


def test_a_windows_wheel(tmp_path):
    cudnn = windows_library(tmp_path / "cudnn64_9.dll", exports=["cudnnCreate"])
    core = tmp_path / "onnxruntime_providers_cuda.dll"
    windows_library(core, imports={cudnn: ["cudnnCreate"]}, gpu_archs=["sm_86"])
    files = {f"onnxruntime/capi/{core.name}": core.read_bytes()}
    tag = "cp312-cp312-win_amd64"
    build = measured(make_wheel(tmp_path, "onnxruntime-gpu", "9", tag=tag, files=files))
    assert (build["platform"], build["code"][0]["archs"]) == ("win-64", ["sm_86"])
    assert "cudnn64_9.dll" in build["needs"]


def test_a_cpu_wheel_is_told_without_downloading_it(tmp_path, site):
    files = {"torch/lib/torch_cpu.dll": os.urandom(2**21)}
    wheel = make_wheel(tmp_path, "torch", "9.0", tag="cp311-cp311-win_amd64", files=files)
    (build,) = learn("torch==9.0", *on_pypi(site, wheel), "--platform", "win-64")["added"]
    assert "cuda" not in build
    asked = [r.headers["Range"] for r in site.requests if ".whl" in r.path and r.method == "GET"]
    assert asked and not any(text.startswith("bytes=0-") for text in asked)


def test_all_goes_on_past_a_bad_wheel_and_keeps_the_providers_current(tmp_path, site, built):
    def cudnn(version, ops):
        files = {"lib/libcudnn_ops.so.9": ops, "lib/libcudnn.so.9": built["libcudnn.so.9"]}
        return make_wheel(tmp_path, "nvidia-cudnn-cu13", version, tag=LINUX, files=files)

    good = [cudnn(version, built["static"]) for version in ("9.9.0", "9.10.0", "9.12.0rc1")]
    root = tmp_path / "root"
    options = [*on_pypi(site, *good, cudnn("9.11.0", b"\x7fELF cut")), "--platform", "linux-64"]
    result = learn("--all", "--into", root, *options, status=2)

    assert "9.11.0" in result["errors"][0] and "libcudnn_ops.so.9" in result["errors"][0]
    catalog = Catalog([root])
    builds = catalog.builds("nvidia-cudnn-cu13", "linux-64")
    assert [(b.cudnn, b.cuda) for b in builds] == [("9.9.0", "13"), ("9.10.0", "13")]
    assert catalog.list_providers("libcudnn_ops.so.9", "linux-64") == ["nvidia-cudnn-cu13"]
    assert {build.evidence for build in catalog.builds("torch", "linux-64")} == {"documented"}

    before = {path: path.read_bytes() for path in root.rglob("*.json*")}
    assert learn("--all", "--into", root, *options, status=2)["added"] == []
    assert {path: path.read_bytes() for path in root.rglob("*.json*")} == before


def test_a_wheel_file_does_not_pass_for_the_published_build(tmp_path, built):
    wheel = torch_wheel(tmp_path, built["kernels"], "2.4.1")
    assert measured(wheel)["source"] == "local"
    builds = [b for b in Catalog().builds("torch", "linux-64") if b.version == "2.4.1"]
    assert [b.cuda for b in builds if b.source == "pypi"] == ["12.1"]


def test_a_wheel_file_is_recorded_for_the_publisher_that_is_named(tmp_path, built):
    build = measured(torch_wheel(tmp_path, built["kernels"], "9.0+cu132"), "--source", "pytorch")
    assert (build["source"], build["index"]) == ("pytorch", "cu132")


def test_a_cut_transfer_is_an_outside_failure_and_records_nothing(tmp_path, site, built):
    options = on_pypi(site, torch_wheel(tmp_path, built["kernels"]))
    site.faults += [None, *["cut"] * 20]
    learn("torch==9.0", *options, "--platform", "linux-64", status=3)
    assert not get_user_knowledge().exists()


def test_an_unreachable_source_is_named():
    with dead_url() as url:
        result = learn("torch==9.0", "--source", "pypi", "--mirror", f"pypi={url}", status=3)
    assert "pypi" in result["error"]


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        ([], 2, "name what to measure"),
        (["torch", "--all"], 2, "--all alone"),
        (["troch"], 2, "Did you mean torch?"),
        (["torch=2"], 2, "neither a package spec nor a wheel"),
        (["torch-1-py3-none-any.whl"], 2, "no such file"),
        (["notes.whl"], 2, "its name is not"),
        (["torch-2-py3-none-any.whl"], 2, "not a readable wheel"),
        (["torch-2-py3-none-any.whl", "--source", "pytorch"], 2, "--index"),
        (["torch", "--platform", "macos"], 2, "not a platform"),
        (["torch==9"], 3, "needs the network"),
        (["--all"], 3, "needs the network"),
    ],
)
def test_bad_requests(tmp_path, words, status, says):
    for name in ("notes.whl", "torch-2-py3-none-any.whl"):
        (tmp_path / name).write_text("text")
    done = gpufix("learn", *words, "--offline", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.count(says) == 1
    assert not get_user_knowledge().exists()


def test_measuring_on_demand_raises_for_a_wheel_of_another_package(tmp_path, site):
    wheel = make_wheel(tmp_path, "other", "9.0").rename(tmp_path / "torch-9.0-py3-none-any.whl")
    indexes = Indexes({"pypi": site.url + lay_out_pypi(site.folder, [wheel])})
    assert learn_spec("torch==8", "linux-64", indexes, tmp_path) == []
    with pytest.raises(InputError, match="no metadata of a package named torch"):
        learn_spec("torch==9", "linux-64", indexes, tmp_path)


@pytest.mark.network
def test_a_real_wheel_gives_the_shipped_record(tmp_path):
    (build,) = learn_spec("torchvision==0.19.1", "linux-64", Indexes(), tmp_path)
    shipped = next(b for b in Catalog().builds("torchvision", "linux-64") if b.key == build.key)
    assert (build.cuda, build.code, build.abi) == ("12.1", shipped.code, "pre-cxx11")


@pytest.mark.network
def test_a_pin_on_a_channel_downloads_that_version_alone(tmp_path):
    options = ["--source", "conda-forge", "--platform", "linux-64", "--into", tmp_path]
    done = gpufix("learn", "cuda-cudart==12.4.127", *options)
    assert re.findall(r"Measuring cuda-cudart-([\d.]+)", done.stderr) == ["12.4.127"]
    assert "provides libcudart.so.12" in done.stdout
