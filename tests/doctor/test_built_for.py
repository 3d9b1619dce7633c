"""doctor names the torch that an installed extension was built for."""

import pytest

from gpufix.fit import OTHER_HOST
from support.applying import teach
from support.compilers import c_library, cpp_library

CHECK = """
#include <string>
namespace c10::detail { void torchCheckFail(const char*, const char*, unsigned, const std::string&)
"""
USES = CHECK + "; } void use() { c10::detail::torchCheckFail(0, 0, 1, std::string()); }"
SINCE_2_10 = "int torch_call_dispatcher(void); int use(void) { return torch_call_dispatcher(); }"


@pytest.fixture
def host(clinic, tmp_path):
    library = cpp_library(tmp_path / "libtorch_cpu.so", CHECK + "{} }")
    clinic.install("torch", "2.8.0+lab", {"torch/lib/libtorch_cpu.so": library})
    teach("torch", "2.8.0", "pytorch", local="lab", index="lab", cuda="12.8", abi="cxx11")
    return library


def about_codec(clinic):
    return [f for f in clinic.doctor()["findings"] if "codec" in f["packages"]]


def test_one_library_that_lacks_a_symbol_is_enough(clinic, host, tmp_path):
    core = c_library(tmp_path / "core.so", SINCE_2_10, links=[host])
    glue = c_library(tmp_path / "glue.so", links=[host])
    clinic.install("codec", "1.0", {"codec/core.so": core, "codec/glue.so": glue})
    (finding,) = about_codec(clinic)
    assert finding["severity"] == "error"
    assert "is built for torch>=2.10, not 2.8.0+lab" in finding["summary"]


def test_one_that_links_and_is_on_record_for_another_release_is_a_warning(clinic, host, tmp_path):
    ops = cpp_library(tmp_path / "ops.so", USES, links=[host])
    clinic.install("codec", "1.0", {"codec/ops.so": ops})
    assert about_codec(clinic) == []
    teach("codec", "1.0", built_for="torch==2.9.*", links_with=">=2.7")
    (finding,) = about_codec(clinic)
    assert (finding["severity"], finding["rule"]) == ("warning", OTHER_HOST)


def test_a_torch_built_from_source_is_judged_by_its_own_files(clinic, tmp_path):
    patched = c_library(tmp_path / "libtorch_cpu.so", "int torch_call_dispatcher() { return 0; }")
    clinic.install("torch", "2.8.0+git1234", {"torch/lib/libtorch_cpu.so": patched})
    core = c_library(tmp_path / "core.so", SINCE_2_10, links=[patched])
    clinic.install("codec", "1.0", {"codec/core.so": core})
    assert about_codec(clinic) == []


def test_a_package_with_a_library_for_each_cuda_follows_torch(clinic, host, tmp_path):
    files = {
        f"codec/hook_cu{n}.so": c_library(
            tmp_path / f"hook{n}.so", links=[c_library(tmp_path / f"libcudart.so.{n}")]
        )
        for n in (12, 13)
    }
    clinic.install("codec", "1.0", files)
    found = clinic.doctor("--gpu", "A100", "--driver", "535")["findings"]
    assert not [finding for finding in found if "CUDA 13" in finding["summary"]]
