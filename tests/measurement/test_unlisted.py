"""Packages without a family, measured from libraries that nvcc and gcc made."""

import json
import re
import shutil

import pytest

from gpufix.catalog.builds import Build
from gpufix.environment.distribution import read_distributions
from gpufix.environment.measurement import measure_wheel
from gpufix.fit import family, get_linked_host
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import IndexFile
from gpufix.measurement import unlisted
from gpufix.measurement.binary import read_binary
from gpufix.measurement.conda_contents import UnpackedWheel
from gpufix.measurement.learner import measure_release
from gpufix.measurement.releases import group_releases
from gpufix.measurement.unlisted import measure_unlisted
from support.cli import gpufix
from support.compilers import c_library, cuda_library, cuobjdump_archs, run_tool
from support.servers import lay_out_pypi, serve
from support.wheels import make_wheel

GENERAL = ("sm_75", "sm_80", "sm_90", "compute_90")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    recent = cuda_library(folder / "librecent.so", ["sm_80", "sm_90"])
    return {
        "recent": recent,
        "general": cuda_library(folder / "general.so", GENERAL, links=[recent]),
        "ampere": cuda_library(folder / "ampere.so", ["sm_80"]),
        "hopper": cuda_library(folder / "hopper.so", ["sm_90a"]),
        "plain": c_library(folder / "plain.so", "int table[90000] = {1};"),
    }


@pytest.fixture(scope="module")
def toolkit():
    return re.search(r"release (\d+\.\d+)", run_tool("nvcc", "--version"))[1]


def measure(files, name="thing", **facts):
    known = {"version": "1", "source": "", "platform": "linux-64", "evidence": "measured"}
    return measure_unlisted(Build(name=name, **known, **facts), UnpackedWheel(files, name))


def linking(folder, *names):
    return c_library(folder / f"{names[0]}.user", links=[c_library(folder / n) for n in names])


def test_files_without_a_tie_to_the_gpu_give_nothing(built, tmp_path):
    (script := tmp_path / "libm.so").write_text("INPUT(libm.so.6)")
    files = {"a/fast.so": built["plain"], "a/libm.so": script, "a/tests/k.so": built["general"]}
    assert measure(files) == []


def test_the_library_for_most_generations_is_core(built, toolkit):
    (build,) = measure({"a/_C.so": built["general"], "a/attention.so": built["hopper"]})
    (code,) = build.code
    assert (code.library, set(code.archs)) == ("_C.so", cuobjdump_archs(built["general"]))
    assert (build.cuda, build.needs, build.optional) == (toolkit, (), True)


def test_a_library_that_it_links_is_core_from_its_oldest_gpu(built):
    (build,) = measure({"a/_C.so": built["general"], "a.libs/librecent.so": built["recent"]})
    assert [(c.library, c.gpus) for c in build.code] == [("_C.so", ""), ("librecent.so", ">=8.0")]


def test_a_general_library_of_some_size_is_core_beside_a_far_larger_one(
    built, tmp_path, monkeypatch
):
    """sglang-kernel 0.4.9 has 7 MB of general kernels, and 986 MB for attention on some GPUs."""
    files = {
        "a/_C.so": built["general"],
        "a/attention.so": cuda_library(tmp_path / "a.so", ["sm_80", "sm_86", "sm_87", "sm_89"]),
    }
    general, attention = (read_binary(path).gpu_bytes for path in files.values())
    monkeypatch.setattr(unlisted, "_SMALL_SHARE", 0.999)
    assert general < 0.999 * attention
    assert measure(files)[0].code == ()
    monkeypatch.setattr(unlisted, "_NEVER_SMALL", general // 2)
    assert measure(files)[0].code == ()  # It stands alone, as Paddle's plug-ins do.
    cublas = c_library(tmp_path / "libcublas.so.12")
    files["a/_C.so"] = cuda_library(tmp_path / "linked.so", GENERAL, links=[cublas])
    assert [code.library for code in measure(files)[0].code] == ["_C.so"]


def test_folders_for_each_gpu_are_alternatives(built):
    (build,) = measure({"a/sm80/ops.so": built["ampere"], "a/sm90a/ops.so": built["hopper"]})
    assert [code.archs for code in build.code] == [("sm_80", "sm_90a")]


def test_libraries_that_were_compiled_for_one_machine_are_core(built):
    (build,) = measure({"a/norm.so": built["ampere"], "a/adam.so": built["ampere"]})
    assert [code.archs for code in build.code] == [("sm_80",)]


def test_libraries_that_each_serve_their_own_gpus_are_add_ons(built, tmp_path, toolkit):
    user = linking(tmp_path, "libcudart.so.12")
    files = {"a/_C.so": built["ampere"], "a/_C_cutlass.so": built["hopper"], "a/more.so": user}
    (build,) = measure(files)
    assert (build.cuda, build.code, build.optional) == (toolkit, (), True)


def test_a_library_with_sources_for_each_generation_is_core(built, tmp_path):
    """The first ones also have PTX for a later generation, as cuTENSOR's."""
    main = cuda_library(tmp_path / "main.so", ["sm_75", "compute_90"], ["sm_80"], ["sm_90"])
    (build,) = measure({"a/main.so": main, "a/more.so": built["ampere"]}, "a-cu12")
    assert [code.archs for code in build.code] == [("sm_75", "sm_80", "sm_90", "compute_90")]


def test_a_package_for_the_gpu_is_not_judged_by_a_plug_in(built, toolkit):
    (build,) = measure({"a/lib.so": built["plain"], "a/plugins/p.so": built["hopper"]}, "a-cu12")
    assert (build.cuda, build.code) == (toolkit, ())


def test_a_plug_in_for_torch_does_not_tie_the_package_to_torch(built, tmp_path):
    files = {"a/lib.so": built["general"], "a/torch_ops.so": linking(tmp_path, "libtorch_cpu.so")}
    (build,) = measure(files | {"a/more.so": built["plain"]})
    assert (build.plug_in, get_linked_host(build), family(build).extends) == (True, "torch", "")
    assert measure({"a/ops.so": files["a/torch_ops.so"]})[0].built_for.startswith("torch")


@pytest.mark.parametrize(
    ("limits", "built_for"),
    [(["==2.6.*", "==2.6.0", ""], "torch==2.6.*"), ([">=2.6"], ""), (["==2.5.1", "==2.6.0"], "")],
)
def test_a_pin_in_an_extra_tells_the_torch_of_a_plug_in(built, tmp_path, limits, built_for):
    symbol = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
    ops = c_library(tmp_path / "ops.so", f"int {symbol}(); int run() {{ return {symbol}(); }}")
    files = {"a/lib.so": built["general"], "a/torch_ops.so": ops}
    requires = tuple(f"torch{limit}; extra == 'e{n}'" for n, limit in enumerate(limits))
    (build,) = measure(files | {"a/more.so": built["plain"]}, requires=requires)
    assert ("" if build.plug_in else build.built_for) == built_for


def test_the_settings_of_a_build_tell_the_torch_of_its_plug_in(built, tmp_path):
    (settings := tmp_path / "settings").write_text('{"Pytorch_VERSION" : "2.6.0+cu126"}')
    files = {"a/lib.so": built["general"], "a/more.so": built["plain"]}
    symbol, host = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_", c_library(tmp_path / "libc10.so")
    source = f"int {symbol}(); int run() {{ return {symbol}(); }}"
    files |= {
        "a/ops.so": c_library(tmp_path / "ops.so", source, links=[host]),
        "a/_build_config.py": settings,
    }
    assert measure(files)[0].built_for == "torch==2.6.*"


def test_only_the_main_parts_tell_what_it_needs_from_outside(tmp_path):
    links = [c_library(tmp_path / n) for n in ("libusb-1.0.so.0", "libcudart.so.12", "libown.so")]
    files = {"a/lib.so": cuda_library(tmp_path / "lib.so", ["sm_80"], links=links)}
    files |= {"a/libown.so": links[-1], "a/plugins/net.so": linking(tmp_path, "libefa.so.1")}
    assert measure(files)[0].outside == ("libusb-1.0.so.0",)


def test_files_for_each_cuda_give_a_build_each(tmp_path):
    files = {f"a/cu{n}/ops.so": linking(tmp_path, f"libcublas.so.{n}") for n in (13, 12)}
    found = [(build.cuda, build.needs) for build in measure(files)]
    assert found == [("12", ("libcublas.so.12",)), ("13", ("libcublas.so.13",))]


def test_a_renamed_runtime_tells_the_cuda_and_is_not_needed_from_outside(tmp_path):
    name = "libcudart-5a077122.so.12.0.107"
    (build,) = measure({"a/_C.so": linking(tmp_path, name), f"a.libs/{name}": tmp_path / name})
    assert (build.cuda, build.needs, build.provides) == ("12", (), ())


def test_the_version_of_its_ptx_tells_the_cuda_where_no_stamp_shows(tmp_path, toolkit):
    library = cuda_library(tmp_path / "k.so", ["compute_80"], flags=["-Xfatbin=-compress-all"])
    library.write_bytes(library.read_bytes().replace(b"compilation tools", b"-" * 17))
    assert measure({"a/k.so": library})[0].cuda == toolkit


def test_a_link_to_cuda_is_optional_only_in_a_plug_in(built, tmp_path):
    user = linking(tmp_path, "libcudart.so.12")
    assert not measure({"a/_C.so": user})[0].optional
    files = {"a/lib.so": built["plain"], "a/_cuda.so": user}
    assert measure(files)[0].optional
    assert not measure(files, "thing-cu12")[0].optional


@pytest.mark.parametrize("tag", ["py3-none-any", "py3-none-manylinux2014_x86_64"])
def test_a_helper_does_not_bind_a_wheel_for_any_platform_to_its_cuda(tmp_path, tag):
    """flashinfer 0.7.7 compiles its kernels as it runs, and holds one library for CUDA 13."""
    files = {"a/helper.so": linking(tmp_path, "libcudart.so.13").read_bytes()}
    wheel = make_wheel(tmp_path, "thing", "1.0", tag=tag, files=files)
    listed = IndexFile(filename=wheel.name, url=wheel.as_uri())
    (learnt,) = measure_release(group_releases([listed], "pypi", "", "linux-64")[0], Indexes())
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    (installed,) = measure_wheel(*read_distributions(tmp_path / "site"), "linux-64").builds
    assert learnt.optional == installed.optional == tag.endswith("any")


def test_learn_records_the_newest_release_of_any_name_once(built, tmp_path):
    tag, kernels = "py3-none-manylinux_2_28_x86_64", {"a/k.so": built["ampere"].read_bytes()}
    wheels = [
        make_wheel(tmp_path, "thing", "1.0"),
        make_wheel(tmp_path, "thing", "2.0"),  # Installers prefer the next one.
        make_wheel(tmp_path, "thing", "2.0", tag=tag, files=kernels),
    ]
    with serve(tmp_path / "site") as site:
        mirror = f"pypi={site.url}{lay_out_pypi(site.folder, wheels)}"

        def learn(spec):
            done = gpufix("learn", spec, "--json", "--platform", "linux-64", "--mirror", mirror)
            answer = json.loads(done.stdout)
            return [(b["version"], "cuda" in b) for b in answer["added"]], len(answer["known"])

        assert learn("Thing") == ([("2.0", True)], 0)
        assert learn("thing>=1") == ([("1.0", False)], 1)
        assert learn("thing>=1") == ([], 2)
