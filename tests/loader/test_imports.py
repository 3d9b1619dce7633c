"""Findings from simulated imports, on small libraries laid out as the real wheels are."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.catalog.builds import Build
from gpufix.doctor.simulation.environment import simulate_imports
from gpufix.doctor.simulation.program import examine_program
from gpufix.environment import sites
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.errors import InputError
from gpufix.machine.host import get_host_platform
from gpufix.target import Gpu, Target
from support.compilers import c_library, cuda_library, run_tool, windows_library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs gcc and glibc")

# No CUDA has these sonames, so one on the machine that runs the tests plays no part.
CUBLAS, JIT = "libcublas.so.99", "libnvJitLink.so.99"
TORCH_SYMBOL = "_ZN3c105Error4whatEv"


def defining(name):
    return f"void {name}(void) {{}}"


def calling(name):
    return f"void {name}(void); void use(void) {{ {name}(); }}"


def rpath(*folders, new=False):
    return [f"-Wl,--{'en' if new else 'dis'}able-new-dtags,-rpath,{':'.join(map(str, folders))}"]


def jit_link(path, symbol):
    path.parent.mkdir(parents=True, exist_ok=True)
    (script := path.with_name("map")).write_text(f"{JIT} {{ *; }};")
    return c_library(path, defining(symbol), flags=[f"-Wl,--version-script={script}"])


def on(capability, driver="550.54"):
    return Target(gpus=(Gpu("GPU", capability),), driver=driver, platform=get_host_platform())


class Site:
    def __init__(self, prefix, platform):
        self.path, self.platform, self.present = prefix / "site-packages", platform, []
        self.path.mkdir(parents=True)

    def add(self, name, version, *files, **fields):
        known = {"name": name, "version": version, "platform": self.platform}
        build = Build(source="pypi", evidence="measured", **known, **fields) if fields else None
        site = sites.Site(self.path, "environment")
        self.present.append(
            InstalledPackage(name=name, version=version, site=site, build=build, files=files)
        )
        return files[0]

    def load(self, target=None, python="3.11", **environ):
        env = Environment(
            prefix=self.path.parent,
            kind="venv",
            interpreter=None if self.platform == "win-64" else Path(sys.executable),
            python=python,
            site_packages=self.path,
            platform=self.platform,
        )
        return simulate_imports(env, self.present, {k: str(v) for k, v in environ.items()}, target)

    def cublas(self):
        jit = jit_link(self.path / "nvidia/nvjitlink/lib" / JIT, "add_12_4")
        flags = rpath("$ORIGIN/../../nvjitlink/lib", new=True)
        path = self.path / "nvidia/cublas/lib" / CUBLAS
        self.add("nvidia-nvjitlink-cu12", "12.4", jit)
        library = c_library(path, calling("add_12_4"), links=[jit], flags=flags)
        return self.add("nvidia-cublas-cu12", "12.4", library)

    def torch(self, library, version="2.4.1", **fields):
        driver = c_library(self.path.parent / "stubs/libcuda.so.1")
        core = c_library(self.path / "torch/lib/libc10.so", defining(TORCH_SYMBOL))
        flags = rpath("$ORIGIN/lib", library.parent)
        first, module = (
            c_library(self.path / "torch" / name, links=links, flags=flags)
            for name, links in (
                ("lib/libtorch_global_deps.so", [library]),
                ("_C.cpython-311.so", [core, library, driver]),
            )
        )
        return self.add("torch", version, core, first, module, cuda="12.4", **fields)

    def onnxruntime(self, library):
        path = self.path / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        provider = c_library(path, links=[library])
        self.add("onnxruntime-gpu", "1.19.2", provider, cuda="12.2", needs=(library.name,))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "env", get_host_platform())


def kinds(result):
    return [(finding.cause, finding.severity) for finding in result.findings]


def test_an_installed_library_must_also_be_reachable(site):
    cublas = site.cublas()
    site.onnxruntime(cublas)
    assert kinds(site.load()) == [("missing-library", "error")]
    site.torch(cublas)
    loading = site.load()
    assert kinds(loading) == [("missing-library", "warning")]
    assert "unless torch is imported first" in loading.findings[0].summary

    entry = {"name": "onnxruntime-gpu", "modules": [], "libraries": [f"nvidia/cublas/lib/{CUBLAS}"]}
    for end in ("json", "py", "pth"):
        listing = json.dumps({"format": 1, "packages": [entry]})
        (site.path / f"_gpufix_libraries.{end}").write_text(listing)
    loading = site.load()
    assert not loading.findings
    assert loading.libraries["onnxruntime-gpu"][0].found_by == "preloading"


def test_a_working_system_cuda_is_left_alone(site, tmp_path):
    system = c_library(tmp_path / "cuda" / CUBLAS)
    site.onnxruntime(system)
    loading = site.load(LD_LIBRARY_PATH=system.parent)
    assert (loading.findings, loading.reachable) == ((), {CUBLAS})
    assert [(one.path, one.outside) for one in loading.libraries["onnxruntime-gpu"]] == [
        (system, True)
    ]
    without = site.load()
    assert (without.findings, without.reachable) == ((), set())  # The judgement names this one.


def test_an_inactive_environment_may_set_its_own_path(site):
    site.onnxruntime(site.cublas())
    (scripts := site.path.parent / "etc/conda/activate.d").mkdir(parents=True)
    (scripts / "cuda.sh").write_text("export LD_LIBRARY_PATH=$CONDA_PREFIX/lib")
    assert kinds(site.load()) == [("missing-library", "warning")]
    assert kinds(site.load(CONDA_PREFIX=site.path.parent)) == [("missing-library", "error")]


def test_only_a_copy_that_lacks_symbols_is_a_conflict(site, tmp_path):
    site.torch(site.cublas())
    same = jit_link(tmp_path / "same" / JIT, "add_12_4")
    assert not site.load(LD_LIBRARY_PATH=same.parent).findings
    old = jit_link(tmp_path / "old" / JIT, "add_12_1")
    (finding,) = site.load(LD_LIBRARY_PATH=f"{old.parent}:/my libs").findings
    assert finding.cause == "library-conflict"
    assert f"undefined symbol add_12_4, version {JIT}" in finding.evidence[1]
    assert shlex.split(finding.fix.split("`")[1]) == ["export", "LD_LIBRARY_PATH=/my libs"]
    assert "`unset LD_PRELOAD`" in site.load(LD_PRELOAD=old).findings[0].fix


def test_a_conda_toolkit_on_the_path_hides_the_wheel_and_is_not_to_be_replaced(site):
    old = jit_link(site.path.parent / "lib" / JIT, "add_12_1")
    site.add("cudatoolkit", "11.3.1", old, cuda="11.3")
    site.torch(site.cublas())
    assert not site.load().findings
    (finding,) = site.load(LD_LIBRARY_PATH=old.parent).findings
    assert (finding.cause, finding.packages) == ("library-conflict", ("torch",))
    assert "`unset LD_LIBRARY_PATH`" in finding.fix


def test_another_libtorch_on_the_path_is_to_blame_and_no_extension(site, tmp_path):
    core = site.torch(site.cublas())
    for name in ("torch/_C.cpython-311.so", "torchvision/_C.so"):
        flags = rpath(core.parent, new=True)
        user = c_library(site.path / name, calling(TORCH_SYMBOL), links=[core], flags=flags)
    site.add("torchvision", "1.0", user)
    same = c_library(tmp_path / "same/libc10.so", defining(TORCH_SYMBOL))
    assert not site.load(LD_LIBRARY_PATH=same.parent).findings
    other = c_library(tmp_path / "libtorch/libc10.so")
    (finding,) = site.load(LD_LIBRARY_PATH=other.parent).findings
    assert (finding.cause, finding.packages) == ("library-conflict", ("torch",))
    assert "`unset LD_LIBRARY_PATH`" in finding.fix


@pytest.mark.parametrize(("version", "faults"), [("2.4.1", 1), ("2.5.0", 0), ("2.14.1", 0)])
def test_a_newer_torch_rescues_itself_from_the_wheels(site, tmp_path, version, faults):
    site.torch(site.cublas(), version)
    old = jit_link(tmp_path / "old" / JIT, "add_12_1")
    assert len(site.load(LD_LIBRARY_PATH=old.parent).findings) == faults


@pytest.mark.parametrize(
    ("version", "outside", "faults"),
    [
        ("0.4.20", "12.2.5", 0),
        ("0.4.25", "12.2.5", 1),
        ("0.4.25", "12.3.4", 0),
        ("0.4.26", "12.2.5", 0),
        ("0.6.1", "12.0.2", 1),
        ("0.6.2", "12.0.2", 0),
    ],
)
def test_jax_refuses_an_old_cublas_until_it_loads_the_wheel_first(
    site, tmp_path, version, outside, faults
):
    own = c_library(site.path / "nvidia/cublas/lib/libcublas.so.12")
    site.add("nvidia-cublas-cu12", "12.4.5", own, cuda="12")
    flags = rpath(own.parent, new=True)
    plugin = c_library(site.path / "jax_cuda12_plugin/_versions.so", flags=flags)
    site.add("jax-cuda12-plugin", version, plugin, cuda="12.3", needs=(own.name,))
    other = c_library(tmp_path / "cuda" / own.name)
    other.symlink_to(other.rename(other.with_name(f"libcublas.so.{outside}")))
    assert not site.load().findings
    found = kinds(site.load(LD_LIBRARY_PATH=other.parent))
    assert found == [("library-conflict", "error")] * faults


@pytest.mark.parametrize(("versions", "refused"), [("V1 { *; };", True), ("V2 { *; };", False)])
def test_a_runtime_without_a_needed_version_is_refused_as_by_glibc(
    site, tmp_path, versions, refused
):
    def runtime(folder, script):
        (tmp_path / "map").write_text(script)
        flags = [f"-Wl,--version-script={tmp_path / 'map'}"]
        return c_library(tmp_path / folder / "libgomp.so.1", defining("parallel"), flags=flags)

    path = site.path / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    provider = c_library(path, calling("parallel"), links=[runtime("built-with", "V2 { *; };")])
    site.add("onnxruntime-gpu", "1.19.2", provider)
    environ = {"LD_LIBRARY_PATH": str(runtime("found", versions).parent)}
    load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(provider)!r})"]
    said = subprocess.run(load, env=environ, capture_output=True, text=True).stderr
    assert ("`V2' not found" in said) == refused
    evidence = [finding.evidence[1] for finding in site.load(**environ).findings]
    assert evidence == [f"{provider}: version V2 not found"] * refused


def test_a_library_wheel_that_lacks_symbols_is_left_to_a_repair(site):
    site.torch(site.cublas())
    old = jit_link(site.present.pop(0).files[0], "add_12_1")
    site.add("nvidia-nvjitlink-cu12", "12.1", old, cuda="12")
    (finding,) = site.load().findings
    assert finding.cause == "package-mismatch"
    assert finding.remedy == "repair"
    assert [fault.library for fault in site.load().shortfalls] == ["nvidia-nvjitlink-cu12"]


@pytest.mark.parametrize(("system", "faults"), [("9.1.0", 1), ("9.10.0", 0), ("9.12.0", 0)])
def test_an_older_part_of_cudnn_wins_over_the_runpath(site, tmp_path, system, faults):
    folder = site.path / "nvidia/cudnn/lib"
    names = 'char *part = "libcudnn_graph.so";'
    cudnn = c_library(folder / "libcudnn.so.9", names, flags=rpath("$ORIGIN", new=True))
    part = c_library(folder / "libcudnn_graph.so.9")
    site.add("nvidia-cudnn-cu12", "9.10.2", cudnn, part, cudnn="9.10.2")
    site.torch(cudnn, cudnn="9.10.2")
    other = c_library(tmp_path / "cuda" / part.name)
    other.symlink_to(other.rename(other.with_name(f"libcudnn_graph.so.{system}")))
    assert not site.load().findings
    assert (
        kinds(site.load(LD_LIBRARY_PATH=other.parent)) == [("library-conflict", "error")] * faults
    )


def test_a_copy_from_outside_needs_code_for_the_gpu(site, tmp_path):
    system = cuda_library(tmp_path / "cuda" / CUBLAS, ["sm_80"])
    site.onnxruntime(system)
    assert not site.load(on("8.6"), LD_LIBRARY_PATH=system.parent).findings
    (finding,) = site.load(on("9.0"), LD_LIBRARY_PATH=system.parent).findings
    assert "has no code in its cuBLAS" in finding.summary


def test_the_order_of_imports_can_pick_the_wrong_copy(site, tmp_path):
    site.torch(site.cublas())
    old = jit_link(tmp_path / "old" / JIT, "add_12_1")
    path = site.path / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    site.add("onnxruntime-gpu", "1.19.2", c_library(path, links=[old], flags=rpath(old.parent)))
    loading = site.load()
    assert kinds(loading) == [("library-conflict", "warning")]
    assert loading.findings[0].fix == "Import torch before onnxruntime-gpu."


@pytest.mark.parametrize("name", ["torchvision", "compiled-here"])
@pytest.mark.parametrize(("symbol", "faults"), [(TORCH_SYMBOL, 0), ("_ZN3c104goneEv", 1)])
def test_an_extension_built_for_another_torch(site, name, symbol, faults):
    core = site.torch(site.cublas())
    source = calling(symbol) + "void PyErr_Clear(void); void other(void) { PyErr_Clear(); }"
    site.add(name, "1.0", c_library(site.path / name / "_C.so", source, links=[core]))
    assert kinds(site.load()) == [("package-mismatch", "error")] * faults


@pytest.mark.parametrize("part", ["plug_in", "optional"])
def test_a_part_that_a_package_can_do_without_gives_a_warning(site, part):
    core = site.torch(site.cublas())
    ops = c_library(site.path / "shapes/ops.so", calling("_ZN3c103newEv"), links=[core])
    site.add("shapes", "1.0", ops, built_for="torch", **{part: True})
    assert kinds(site.load()) == [("package-mismatch", "warning")]


def test_a_deleted_library_names_its_package(site):
    core = site.torch(site.cublas())
    core.unlink()
    (finding,) = site.load().findings
    assert (finding.cause, finding.fix) == ("missing-library", "Reinstall torch 2.4.1.")


def test_windows_finds_what_torch_loaded_in_any_letter_case(tmp_path):
    site = Site(tmp_path / "env", "win-64")
    cublas = windows_library(site.path / "torch/lib/cublas64_12.dll", exports=["create"])
    path = site.path / "onnxruntime/capi/onnxruntime_providers_cuda.dll"
    provider = windows_library(path, imports={cublas: ["create"]})
    site.add("torch", "2.4.1", cublas.rename(cublas.with_name("CUBLAS64_12.dll")))
    site.add("onnxruntime-gpu", "1.19.2", provider)
    assert kinds(site.load()) == [("missing-library", "warning")]
    assert not site.load(PATH=cublas.parent).findings


def test_path_counts_for_windows_modules_only_before_python_38(tmp_path):
    site = Site(tmp_path / "env", "win-64")
    cudart = windows_library(tmp_path / "cuda/cudart64_101.dll", exports=["start"])
    path = site.path / "tensorflow/_pywrap_tensorflow_internal.pyd"
    site.add("tensorflow-gpu", "2.1.0", windows_library(path, imports={cudart: ["start"]}))
    assert not site.load(python="3.7", PATH=cudart.parent).findings
    assert kinds(site.load(python="3.8", PATH=cudart.parent)) == [("missing-library", "error")]


def test_a_native_program(tmp_path):
    libraries = []
    for soname, rest in (("libcudart.so.10.0", "130"), ("libcudnn.so.7", "6.5")):
        libraries.append(library := c_library(tmp_path / "cuda" / soname))
        library.symlink_to(library.rename(f"{library}.{rest}"))
    (source := tmp_path / "train.c").write_text("int main(void) {}")
    run_tool("gcc", "-o", path := tmp_path / "train", source, "-Wl,--no-as-needed", *libraries)
    environ = {"LD_LIBRARY_PATH": str(tmp_path / "cuda")}

    healthy = examine_program(path, on("7.0", "418.87"), environ)
    assert not healthy.findings and healthy.builds[0].cuda == "10.0"
    assert "7.6.5" in {library.version for library in healthy.libraries}
    assert [one.path for one in healthy.libraries] == libraries
    assert kinds(examine_program(path, on("6.1", "390.48"), environ)) == [
        ("driver-too-old", "error")
    ]
    assert kinds(examine_program(path, on("8.6"), environ)) == [("gpu-arch-unsupported", "error")]
    assert kinds(examine_program(path, on("7.0"), {})) == [("missing-library", "error")]
    with pytest.raises(InputError):
        examine_program(source, on("7.0"), {})


def test_a_librarys_own_code_is_judged(tmp_path):
    library = cuda_library(tmp_path / "libkernels.so", ["sm_80"])
    assert not examine_program(library, on("8.6", "580.65"), {}).findings
    (finding,) = examine_program(library, on("9.0", "580.65"), {}).findings
    assert finding.summary.startswith(f"{library} has no code")


@pytest.mark.parametrize("linked", [False, True])
def test_an_import_can_do_without_a_library_that_is_opened_later(site, tmp_path, linked):
    links = [c_library(tmp_path / "elsewhere" / CUBLAS)] * linked
    core = c_library(site.path / "ctranslate2.libs/libctranslate2.so.4", links=links)
    site.add("ctranslate2", "4.5.0", core, cuda="12.2", needs=(CUBLAS,))
    assert ("ctranslate2" in site.load().loadable) != linked
