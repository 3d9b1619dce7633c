import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from gpufix.catalog.builds import Code
from gpufix.environment.layout import read_environment
from gpufix.environment.preload import plan_hook_changes
from gpufix.environment.sites import list_import_sites
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.measurement.binary import read_binary
from gpufix.transactions.journal import PENDING, Journal
from support.applying import contents, teach
from support.cli import gpufix
from support.clinic import AMPERE, PYTHON, causes, errors
from support.compilers import c_library, cuda_library, windows_library
from support.driver import MISMATCH, stand_in_driver

TURING = ("--gpu", "RTX 2080 Ti", "--driver", "580")
NIGHTLY = "2.99.0.dev20270101+cu130"
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
STATE = "onnxruntime/capi/onnxruntime_pybind11_state.so"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    # The static runtime supplies what nvcc's stubs call.
    runtime = ["-lcudart_static", "-L" + str(toolkit_libraries())]
    host = cuda_library(folder / "libtorch_cuda.so", ["sm_80"], links=runtime)
    return {
        "host": host,
        "turing": cuda_library(folder / "_C.so", ["sm_75"], links=[host, *runtime]),
        "plain": c_library(folder / "plain.so"),
        "other": c_library(folder / "other.so", "int table[9000] = {1};"),
    }


def toolkit_libraries():
    nvcc = shutil.which("nvcc") or pytest.skip("nvcc is not on PATH")
    said = subprocess.run([nvcc, "-dryrun", "x.cu"], capture_output=True, text=True).stderr
    line = next(line for line in said.splitlines() if line.startswith("#$ LIBRARIES="))
    return shlex.split(line)[-1].removeprefix("-L")


def torch_files(built, cuda="13.0"):
    library = {"libtorch_cuda.so": built["host"]} if cuda else {"libtorch_cpu.so": built["plain"]}
    return {
        "torch/__init__.py": "raise SystemExit('doctor must not import this')\n",
        "torch/version.py": f"cuda = {cuda!r}\n",
        **{f"torch/lib/{name}": path for name, path in library.items()},
    }


def as_conda(clinic, name=None, version="", build="0", files=(), depends=()):
    """Make the venv a conda environment, and record a conda package in it."""
    (clinic.prefix / "conda-meta").mkdir(exist_ok=True)
    if name:
        paths = [str(path.relative_to(clinic.prefix)) for path in files]
        record = {"name": name, "version": version, "build": build, "files": paths}
        record["depends"] = depends
        (clinic.prefix / f"conda-meta/{name}-{version}-{build}.json").write_text(json.dumps(record))


def test_what_condas_python_brings_needs_no_check(clinic):
    as_conda(clinic, "python", f"{PYTHON}.0", depends=["libodd >=1"])
    as_conda(clinic, "libodd", "1.0", depends=["libdeep"])
    for name in ("libdeep", "stranger"):
        as_conda(clinic, name, "1.0")
    assert clinic.doctor()["not_checked"] == ["stranger"]


def test_a_build_that_was_never_seen_is_measured_and_nothing_is_changed(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    before = contents(clinic.prefix)
    answer = clinic.doctor()
    assert (answer["status"], answer["findings"]) == ("healthy", [])
    assert [(b["name"], b["cuda"], b["source"]) for b in answer["stack"]] == [("torch", "13.0", "")]
    assert contents(clinic.prefix) == before


def test_no_code_for_the_gpu_has_its_evidence_and_a_complete_fix(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    (finding,) = clinic.doctor(*TURING, "--source", "pypi")["findings"]
    assert finding["cause"] == "gpu-arch-unsupported"
    assert "libtorch_cuda.so: sm_80" in finding["evidence"]
    words = ["gpufix", "apply", "--repair", "--env", str(clinic.prefix), *TURING]
    assert shlex.split(finding["fix"]) == [*words, "--source", "pypi"]


def test_a_local_build_is_not_taken_for_the_published_one_of_its_version(clinic, built):
    clinic.install("torch", "2.4.1", torch_files(built, "12.1"))
    assert causes(clinic.doctor(*TURING)) == [("error", "gpu-arch-unsupported")]


def test_builds_that_share_a_version_are_told_apart_by_their_links(clinic, tmp_path):
    for source, major in (("pypi", "11"), ("onnxruntime", "12")):
        needs = (f"libcublas.so.{major}",)
        teach("onnxruntime-gpu", "9.9", source, cuda=f"{major}.1", needs=needs)
    cublas = c_library(tmp_path / "libcublas.so.12")
    provider = c_library(tmp_path / "provider.so", links=[cublas])
    clinic.install("onnxruntime-gpu", "9.9", {PROVIDER: provider})
    answer = clinic.doctor()
    assert [(b["source"], b["cuda"]) for b in answer["stack"]] == [("onnxruntime", "12.1")]
    assert causes(answer) == [("error", "missing-library")]


def test_a_driver_that_is_too_old_is_one_finding_for_the_whole_stack(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    # It states its CUDA, which would otherwise be that of whichever nvcc built the library.
    files = {"torchvision/_C.so": built["host"], "torchvision/version.py": "0.99.0+cu130"}
    clinic.install("torchvision", "0.99.0", files)
    answer = clinic.doctor("--gpu", "8.6", "--driver", "550")
    assert causes(answer) == [("error", "driver-too-old")]
    assert "this also affects torchvision" in answer["findings"][0]["evidence"]


def test_a_known_bad_build_is_the_one_root_cause(clinic):
    clinic.install("torch", "1.8.0")
    answer = clinic.doctor("--gpu", "RTX 2070 SUPER", "--driver", "450")
    assert causes(answer) == [("error", "known-bad-build")]


def test_the_rules_see_ordinary_packages(clinic):
    clinic.install("torch", "1.12.1")
    clinic.install("numpy", "2.0.0")
    (finding,) = errors(clinic.doctor(*TURING, "--glibc", "2.31"))
    assert finding["rule"] == "torch-numpy-2"


def test_a_wheel_with_a_library_for_each_cuda_is_judged_by_that_of_torch(clinic):
    clinic.install("torch", "1.13.1+cu117")
    clinic.install("bitsandbytes", "0.41.1")
    assert [build["cuda"] for build in clinic.doctor()["stack"]] == ["11.7", "11.7"]


def test_an_extension_of_no_known_family_is_measured(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built, read_binary(built["turing"]).toolkit))
    clinic.install("rasterizer", "0.1", {"rasterizer/_C.so": built["turing"]})
    clinic.install("bystander", "1.0", {"bystander/fast.so": built["plain"]})
    answer = clinic.doctor()
    assert [build["name"] for build in answer["stack"]] == ["torch", "rasterizer"]
    (finding,) = answer["findings"]
    assert (finding["cause"], finding["packages"]) == ("gpu-arch-unsupported", ["rasterizer"])
    assert "TORCH_CUDA_ARCH_LIST=8.6" in finding["fix"]


def test_an_extension_in_development_is_found_through_its_pth_file(clinic, built, tmp_path):
    clinic.install("torch", NIGHTLY, torch_files(built, read_binary(built["turing"]).toolkit))
    project = tmp_path / "project"
    for folder in ("ops", "ops.egg-info"):
        (project / folder).mkdir(parents=True)
    (project / "ops.egg-info/PKG-INFO").write_text("Name: ops\nVersion: 1.0-mine\n")
    shutil.copy(built["turing"], project / "ops")
    (clinic.site / "easy-install.pth").write_text(f"import os\n{project}\n")
    assert [finding["packages"] for finding in errors(clinic.doctor())] == [["ops"]]


def test_a_cpu_torch_is_an_error_only_where_there_is_a_gpu(clinic, built):
    clinic.install("torch", "2.4.1+cpu", torch_files(built, None))
    clinic.install("torchvision", "0.19.1+cpu", {"torchvision/_C.so": built["plain"]})
    assert causes(clinic.doctor()) == [("error", "cpu-only-build")]
    answer = clinic.examine("--env", clinic.prefix)
    if not answer["target"]["gpus"]:
        assert (errors(answer), answer["status"]) == ([], "unknown")
        assert "--gpu" in answer["unknown"][0]


def test_a_cpu_extension_beside_a_cuda_torch_is_no_error(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    clinic.install("torchaudio", "2.99.0+cpu", {"torchaudio/lib/libtorchaudio.so": built["plain"]})
    clinic.install("onnxruntime", "1.18.0", {STATE: built["plain"]})
    assert causes(clinic.doctor()) == [("warning", "cpu-only-build")]


@pytest.mark.parametrize(
    ("name", "version", "severity"),
    [("onnxruntime", "1.18.0", "warning"), ("jax", "0.4.38", "error")],
)
def test_a_package_without_its_gpu_half(clinic, name, version, severity):
    clinic.install(name, version)
    assert causes(clinic.doctor()) == [(severity, "cpu-only-build")]


def test_packages_that_wrote_over_each_other(clinic, built):
    gpu = {STATE: built["other"], PROVIDER: built["host"]}
    clinic.install("onnxruntime-gpu", "1.99.0", gpu)
    clinic.install("onnxruntime", "1.99.0", {STATE: built["plain"]})
    (finding,) = clinic.doctor()["findings"]
    assert finding["packages"] == ["onnxruntime-gpu", "onnxruntime"]
    assert finding["severity"] == "error"
    assert STATE in finding["evidence"][0]
    clinic.uninstall("onnxruntime")
    (finding,) = clinic.doctor()["findings"]
    assert finding["evidence"][0] == f"{STATE} is gone"


def test_an_extension_without_its_torch(clinic):
    clinic.install("torchvision", "0.9.1")
    (finding,) = clinic.doctor("--gpu", "V100", "--driver", "470")["findings"]
    assert finding["summary"] == "torchvision 0.9.1 needs torch, which is not installed."
    (clinic.site / "torch").mkdir()
    (clinic.site / "torch/__init__.py").touch()
    assert clinic.doctor("--gpu", "V100", "--driver", "470")["findings"] == []


def test_a_cpu_package_that_lost_its_files_with_the_gpu_one(clinic):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        clinic.install(name, "1.99.0", {"onnxruntime/__init__.py": "name = 1"})
    clinic.uninstall("onnxruntime-gpu")
    (finding,) = clinic.doctor()["findings"]
    assert (finding["severity"], finding["cause"]) == ("error", "missing-library")
    assert finding["fix"].startswith("gpufix apply --repair")


def test_the_cpu_package_is_to_go_before_the_gpu_one_comes(clinic):
    clinic.install("onnxruntime", "1.18.0")
    (finding,) = clinic.doctor()["findings"]
    assert "uninstall onnxruntime, then install onnxruntime-gpu" in finding["fix"]


def test_libraries_that_are_linked_into_one_file_are_told_apart(clinic):
    holders = [("kernels", "sm_70"), ("cudnn", "sm_60")]
    code = tuple(Code(library="all.so", role=role, archs=(arch,)) for role, arch in holders)
    teach("torch", "9.9", cuda="12.1", code=code)
    clinic.install("torch", "9.9")
    (finding,) = clinic.doctor()["findings"]
    assert finding["evidence"][:2] == ["all.so: sm_70", "all.so, in its cuDNN: sm_60"]


@pytest.mark.parametrize(("last", "faulty"), [("cu11", True), ("cu12", False)])
def test_only_damage_to_the_library_in_use_is_an_error(clinic, built, last, faulty):
    teach("torch", "9.9", cuda="12.1", requires=("nvidia-cudnn-cu12",))
    clinic.install("torch", "9.9")
    wheels = {"cu11": ("8.5.0.96", built["plain"]), "cu12": ("8.9.2.26", built["other"])}
    for cuda in sorted(wheels, key=lambda cuda: cuda == last):
        version, library = wheels[cuda]
        clinic.install(f"nvidia-cudnn-{cuda}", version, {"nvidia/cudnn/lib/libcudnn.so.8": library})
    assert causes(clinic.doctor()) == [("error" if faulty else "warning", "library-conflict")]


def test_a_cut_library_is_an_error_and_a_patched_one_is_not(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    library = clinic.site / "torch/lib/libtorch_cuda.so"
    library.write_bytes(built["host"].read_bytes() + bytes(100))
    assert clinic.doctor()["findings"] == []
    library.write_bytes(built["host"].read_bytes()[:2000])
    assert causes(clinic.doctor()) == [("error", "missing-library")]


def test_a_toolkit_that_nothing_uses_is_not_judged(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    as_conda(clinic, "cudatoolkit", "10.0.130")
    assert clinic.doctor()["status"] == "healthy"


def test_pip_and_conda_both_owning_torch(clinic, built):
    clinic.install("torch", NIGHTLY, torch_files(built))
    left = clinic.site / "torch/lib/libcaffe2.so"
    as_conda(clinic, "pytorch", "1.11.0", "cuda112py38_1", [left])
    assert causes(clinic.doctor()) == [("warning", "library-conflict")]
    shutil.copy(built["plain"], left)
    (finding,) = errors(clinic.doctor())
    assert "pip and conda both own torch" in finding["summary"]


def test_a_conda_build_that_was_never_seen_is_measured(clinic, built):
    library = clinic.site / "torch/lib/libtorch_cuda.so"
    library.parent.mkdir(parents=True)
    shutil.copy(built["host"], library)
    as_conda(clinic, "pytorch", "2.99.0", "cuda130_py311_0", [library])
    assert clinic.doctor()["status"] == "healthy"
    assert causes(clinic.doctor(*TURING)) == [("error", "gpu-arch-unsupported")]


def test_the_user_site_shadows_a_conda_environment_and_no_venv(clinic, built, monkeypatch):
    clinic.install("torch", NIGHTLY, torch_files(built))
    user = clinic.folder / f"user/lib/python{PYTHON}/site-packages"
    clinic.install("torch", "2.4.1+cpu", torch_files(built, None), into=user)
    assert clinic.doctor()["findings"] == []
    as_conda(clinic)
    (finding,) = clinic.doctor()["findings"]
    assert "user site" in finding["summary"]
    assert "PYTHONNOUSERSITE=1" in finding["fix"]
    monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert clinic.doctor()["findings"] == []


@pytest.mark.parametrize("shares", ["true", "false"])
def test_the_sites_are_those_of_the_real_interpreter(clinic, monkeypatch, shares):
    settings = clinic.prefix / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("packages = false", f"packages = {shares}"))
    folders = [
        clinic.folder / name for name in ("a", "b", f"user/lib/python{PYTHON}/site-packages")
    ]
    for folder in folders:
        folder.mkdir(parents=True)
    (clinic.site / "extra.pth").write_text(f"# b\n{folders[1]}\n/nowhere\n")
    monkeypatch.setenv("PYTHONPATH", str(folders[0]))
    script = "import sys; print(*sys.path[1:], sep='\\n')"
    real = subprocess.check_output([clinic.prefix / "bin/python", "-c", script], text=True)
    standard = (".zip", f"python{PYTHON}", "lib-dynload")
    sites = list_import_sites(read_environment(clinic.prefix), os.environ)
    assert [str(site.path) for site in sites] == [
        line
        for line in real.splitlines()
        if not line.endswith(standard) and os.access(line, os.F_OK)
    ]


def test_nvcc_matters_only_where_something_is_compiled(clinic, built):
    clinic.install("torch", "2.99.0", torch_files(built, "11.8"))
    assert clinic.doctor()["findings"] == []
    clinic.install("deepspeed", "0.15.0")
    (finding,) = errors(clinic.doctor())
    assert finding["cause"] == "toolchain-mismatch"
    assert "CUDA 11.8 toolkit" in finding["fix"]


def test_a_broken_driver_is_an_error(clinic, tmp_path):
    variables = stand_in_driver(tmp_path / "driver", init_status=MISMATCH)
    done = gpufix("doctor", "--env", clinic.prefix, "--json", env=variables)
    assert (done.returncode, causes(json.loads(done.stdout))) == (1, [("error", "driver-broken")])


def test_a_library_on_the_search_path_counts_as_supplied(clinic, tmp_path, monkeypatch):
    cublas = c_library(tmp_path / "toolkit/libcublas.so.12")
    teach("onnxruntime-gpu", "9.9", cuda="12.1", needs=(cublas.name,))
    provider = c_library(tmp_path / "provider.so", links=[cublas])
    clinic.install("onnxruntime-gpu", "9.9", {PROVIDER: provider})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(cublas.parent))
    assert clinic.doctor()["findings"] == []


def test_a_library_wheel_out_of_reach_is_left_to_the_repair(clinic, tmp_path):
    cublas = c_library(tmp_path / "libcublas.so.12")
    teach("onnxruntime-gpu", "9.9", cuda="12.1", needs=(cublas.name,))
    provider = c_library(tmp_path / "provider.so", links=[cublas])
    clinic.install("onnxruntime-gpu", "9.9", {PROVIDER: provider})
    clinic.install("nvidia-cublas-cu12", "12.1.3.1", {"nvidia/cublas/lib/libcublas.so.12": cublas})
    (finding,) = errors(clinic.doctor())
    assert finding["cause"] == "missing-library"
    assert shlex.split(finding["fix"])[2:] == ["--repair", "--env", str(clinic.prefix), *AMPERE]
    (clinic.site / "nvidia/cublas/lib/libcublas.so.12").unlink()
    (finding,) = clinic.doctor()["findings"]
    assert finding["packages"][0] == "nvidia-cublas-cu12"


def test_an_interrupted_change_comes_first(clinic):
    clinic.install("torch", "1.8.0")
    entry = Journal.of(clinic.prefix).name_next_entry()
    entry.mkdir(parents=True)
    (entry / PENDING).write_text("{}")
    (only,) = clinic.doctor()["findings"]
    assert only["fix"] == f"gpufix undo --env {clinic.prefix}"


def test_a_driver_that_no_build_runs_on_gets_its_own_step(clinic):
    clinic.install("torch", "1.9.1")
    (finding,) = errors(clinic.doctor("--gpu", "1080ti", "--driver", "390.48"))
    assert (finding["cause"], "--repair" in finding["fix"]) == ("driver-too-old", False)


def test_a_venv_whose_python_is_gone_is_not_called_healthy(clinic):
    python = clinic.prefix / "bin" / "python"
    python.unlink()
    python.symlink_to(clinic.folder / "gone")
    assert "is gone" in " ".join(clinic.doctor()["unknown"])


def test_a_native_program(clinic, built, tmp_path, monkeypatch):
    runtime = c_library(tmp_path / "toolkit/libcudart.so.13")
    program = c_library(tmp_path / "trainer", links=[built["host"], runtime])
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{runtime.parent}:{built['host'].parent}")
    answer = clinic.examine(program, *AMPERE)
    assert answer["findings"] == []
    assert [library["path"] for library in answer["libraries"]] == [str(runtime)]
    status, out, _ = clinic.run(program, *TURING)
    assert (status, "gpu-arch-unsupported" in out, str(runtime) in out) == (1, True, True)


def test_an_interpreter_stands_for_its_environment(clinic, monkeypatch):
    clinic.install("jax", "0.4.38")
    monkeypatch.setenv("PATH", str(clinic.prefix / "bin"))
    for name in (clinic.prefix / "bin/python", "python3"):
        assert clinic.examine(name, *AMPERE) == clinic.doctor()


def test_what_is_no_program_gets_the_option_that_was_meant(clinic, tmp_path):
    (tmp_path / "needs.txt").write_text("torch\n")
    for name, option in ((tmp_path / "needs.txt", "--for"), ("train-env", "--env")):
        status, _, err = clinic.run(name, *AMPERE)
        assert (status, f"give {option} {name}" in err) == (2, True)


def test_a_windows_environment(clinic, tmp_path):
    prefix = tmp_path / "windows"
    (prefix / "Scripts").mkdir(parents=True)
    (prefix / "Scripts/python.exe").write_bytes(b"MZ")
    (prefix / "pyvenv.cfg").write_text("version = 3.11.9\n")
    library = windows_library(tmp_path / "torch_cuda.dll", exports=["f"], gpu_archs=["sm_80"])
    files = {"torch/version.py": "cuda = '13.0'\n", "torch/lib/torch_cuda.dll": library}
    clinic.install("torch", NIGHTLY, files, into=prefix / "Lib/site-packages")
    assert clinic.examine("--env", prefix, *AMPERE)["status"] == "healthy"
    (finding,) = clinic.examine("--env", prefix, *TURING)["findings"]
    assert "torch_cuda.dll: sm_80" in finding["evidence"]


def test_the_python_on_path_is_the_last_resort(clinic, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(clinic.prefix / "bin"))
    status, out, _ = clinic.run(*AMPERE)
    assert status == 0
    assert f"{clinic.prefix} (venv, Python {PYTHON}): the Python on PATH" in out


@pytest.mark.parametrize(
    "words",
    [
        ["--env", "./nowhere"],
        ["--for", "nowhere.txt"],
        ["--env", sys.prefix, "--python", "3.6"],
        ["--env", sys.prefix, "--for", "requirements.txt"],
        [sys.prefix],
    ],
)
def test_bad_usage(clinic, words):
    status, _, err = clinic.run(*words, *AMPERE)
    assert (status, err[:6]) == (2, "error:")


def test_the_hook_loads_a_dll_whose_export_table_gives_another_name(clinic, tmp_path):
    prefix = tmp_path / "windows"
    (prefix / "Scripts").mkdir(parents=True)
    (prefix / "Scripts/python.exe").write_bytes(b"MZ")
    (prefix / "pyvenv.cfg").write_text("version = 3.11.9\n")
    site = prefix / "Lib/site-packages"
    stems = ["nvrtc64_120_0", "cublas64_12", "cublasLt64_12", "cudart64_12"]
    stems += ["cufft64_11", "curand64_10"]
    linked = {windows_library(tmp_path / f"{stem}.dll", exports=[stem]): [stem] for stem in stems}
    part = "nvidia/bin/nvrtc-builtins64_129.dll"
    files = {f"nvidia/bin/{library.name}": library for library in linked}
    files[part] = windows_library(tmp_path / "nvrtc-builtins.dll", exports=["header"])
    clinic.install("nvidia-cuda-nvrtc-cu12", "12.9.86", files, into=site)
    name = "onnxruntime_providers_cuda.dll"
    provider = windows_library(tmp_path / name, imports=linked, gpu_archs=["sm_86"])
    clinic.install("onnxruntime-gpu", "99.0", {f"onnxruntime/capi/{name}": provider}, into=site)
    stack = LockedBuilds(unknown=("onnxruntime-gpu",))
    for path, content in plan_hook_changes(read_environment(prefix), stack).items():
        path.write_bytes(content)
    listing = json.loads((path := site / "_gpufix_libraries.json").read_text())
    assert set(listing["packages"][0]["libraries"]) == set(files)
    assert errors(clinic.examine("--env", prefix, *AMPERE)) == []

    listing["packages"][0]["libraries"].remove(part)  # As earlier releases wrote it.
    path.write_text(json.dumps(listing))
    (finding,) = errors(clinic.examine("--env", prefix, *AMPERE))
    assert "nvrtc-builtins64_129.dll" in finding["summary"]
    assert "apply --repair" in finding["fix"]
