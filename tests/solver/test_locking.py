import re

import pytest

from gpufix.conflicts import BuildsUnavailable, LockConflict
from gpufix.environment.interpreters import find_interpreter
from gpufix.errors import InputError, SourceUnreachable
from gpufix.findings import Change, Hold
from gpufix.indexes.client import Indexes
from gpufix.output.files import write_lock
from gpufix.solver.lock import lock_project
from gpufix.solver.pip.availability import find_wheel_pythons
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.pip.uv_compile import find_plain_versions
from support.locking import (
    PYTORCH,
    TAG,
    choice,
    isolate,
    project,
    resolution,
    site_in,
    target,
    versions,
)
from support.servers import dead_url

TORCH = choice("torch", "2.2.2+cu121", "pytorch", "cu121")


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with site_in(tmp_path / "site") as site:
        yield site


@pytest.fixture
def lock(site, tmp_path):
    def lock(*lines, stack=(), exclude_newer=None, **fields):
        wanted, decided = project(tmp_path, *lines), resolution(*stack, **fields)
        return lock_project(
            wanted, decided, site.indexes(), conda=False, exclude_newer=exclude_newer
        )

    return lock


def files(lock, name):
    return next(package for package in lock.pip if package.name == name).wheels


def test_a_gpu_index_supplies_its_wheel_and_nothing_else(site, lock):
    digest = site.add("torch", "2.2.2+cu121", "cu121", tag=TAG, requires=["six"])
    site.add("torch", "2.2.2+cu121", "cu121", tag="cp37-cp37m-win_amd64")
    site.add("torch", "2.2.2", tag=TAG)
    site.add("six", "99.0", "cu121")
    site.add("six", "1.16.0")

    locked = lock(f"--extra-index-url {PYTORCH}/cu118", "torch==2.2.2+cu118", stack=[TORCH])

    assert versions(locked) == {"six": "1.16.0", "torch": "2.2.2+cu121"}
    assert [wheel.sha256 for wheel in files(locked, "torch")] == [digest]
    assert all("torch" in path for path in site.server.paths if path.startswith("/whl"))


def test_a_gpu_wheel_is_never_downloaded_and_its_metadata_is_read_once(site, lock):
    site.add("torch", "2.2.2+cu121", "cu121", tag=TAG)
    lock("torch", stack=[TORCH])
    assert not any(name.endswith(".whl") for name in site.server.sent)

    site.server.requests.clear()
    lock("torch", stack=[TORCH])
    assert [r.path for r in site.server.requests if r.method == "GET"] == ["/whl/cu121/torch/"]


@pytest.mark.parametrize("where", ["pypi", "onnxruntime-cuda-12"])
def test_the_same_name_and_version_comes_from_the_chosen_index(site, lock, where):
    digests = {
        index: site.add("onnxruntime-gpu", "1.18.0", index, tag=TAG)
        for index in ("pypi", "onnxruntime-cuda-12", "onnxruntime-cuda-11")
    }
    place = () if where == "pypi" else ("onnxruntime", where)
    locked = lock("onnxruntime-gpu", stack=[choice("onnxruntime-gpu", "1.18.0", *place)])
    assert [wheel.sha256 for wheel in files(locked, "onnxruntime-gpu")] == [digests[where]]


def test_an_index_with_no_hashes_and_no_ranges_is_hashed_by_download(site, lock):
    digests = site.add("torch", "2.2.2+cu121", "cu121", requires=["six"]), site.add("six", "1.0")
    (site.root / "simple/six/index.json").unlink()
    for page in site.root.rglob("index.html"):
        page.write_text(re.sub(r"#sha256=\w+", "", page.read_text()))
    site.server.ranges = False
    locked = lock(stack=[TORCH])
    assert (files(locked, "torch")[0].sha256, files(locked, "six")[0].sha256) == digests


def test_the_resolution_overrides_the_project(site, lock, tmp_path):
    extra = 'cuda-extra; extra == "cuda"'
    site.add("onnxruntime-gpu", "1.18.0", tag=TAG, requires=["numpy", extra])
    site.add("cuda-extra", "1.0")
    site.add("onnxruntime", "1.18.0", tag=TAG)
    site.add("whisper", "1.0", requires=["onnxruntime>=1.14"])
    for version in ("1.26.4", "2.0.0"):
        site.add("numpy", version)
    (tmp_path / "limits.txt").write_text("onnxruntime-gpu<1.10\n")

    locked = lock(
        *("-c limits.txt", "onnxruntime==1.2", "whisper", "nvidia-cudnn-cu11==8.5.0.96"),
        stack=[choice("onnxruntime-gpu", "1.18.0", extras=("cuda",))],
        holds=(Hold("numpy", "<2", "built with numpy 1"), Hold("mkl", "<2024", "", conda=True)),
        changes=(Change("nvidia-cudnn-cu11", "8.5.0.96", "removed", ""),),
    )
    assert versions(locked) == {
        "cuda-extra": "1.0",
        "numpy": "1.26.4",
        "onnxruntime-gpu": "1.18.0",
        "whisper": "1.0",
    }


def test_an_ordinary_pin_with_a_local_tag_does_not_open_the_gpu_index(site, lock):
    site.add("datapipes", "0.7+cu121", "cu121", requires=["six"])
    site.add("six", "99.0", "cu121")
    site.add("six", "1.0")
    locked = lock(f"-f {PYTORCH}/torch_stable.html", "datapipes==0.7+cu121")
    assert versions(locked) == {"datapipes": "0.7+cu121", "six": "1.0"}


def test_other_indexes_serve_ordinary_packages_but_never_the_stack(site, lock, tmp_path):
    digest = site.add("torch", "2.2.2", tag=TAG)
    site.add("six", "1.0")
    with site_in(tmp_path / "private") as private:
        private.add("inhouse", "1.0", requires=["six", "torch"])
        private.add("torch", "2.2.2+cpu", tag=TAG)
        lines = f"--extra-index-url {private.url}/simple", "inhouse"
        locked = lock(*lines, stack=[choice("torch", "2.2.2")])
    assert {p.name: p.by_name for p in locked.pip} == {"inhouse": False, "six": True, "torch": True}
    assert files(locked, "torch")[0].sha256 == digest


def test_what_conda_supplies_is_respected_and_not_installed_again(site, tmp_path):
    site.add("torch", "1.11.0", tag=TAG, requires=["nvidia-cublas-cu11", "triton"])
    site.add("vision", "0.12", requires=["torch==1.11.0", "numpy", "fsspec[http]"])
    site.add("vision", "0.19", requires=["torch==2.4.1"])
    site.add("fsspec", "2024.1", requires=["unwanted", 'aiohttp; extra == "http"'])
    site.add("aiohttp", "3.9")
    supplied = {"torch": "1.11.0", "numpy": "1.23.0", "fsspec": "2024.1", "unused": "1"}
    decided = resolution(choice("torch", "1.11.0", "conda-forge"))

    locked = lock_pip(project(tmp_path, "torch", "vision"), decided, site.indexes(), supplied)

    assert {p.name: p.version for p in locked} == {"aiohttp": "3.9", "vision": "0.12"}


def test_a_pip_lock_refuses_to_leave_conda_packages_out(lock):
    with pytest.raises(InputError, match=r"cannot hold conda packages \(torch 1.11.0"):
        lock("torch", stack=[choice("torch", "1.11.0", "conda-forge")])


@pytest.mark.parametrize(
    ("on", "expected"),
    [
        (target("3.6"), "1-cp36-cp36m-manylinux1_x86_64"),
        (target("3.12", glibc="2.17"), "2-cp38-abi3-manylinux2014_x86_64"),
        (target("3.12", glibc="2.35"), "3-cp312-cp312-manylinux_2_34_x86_64"),
        (target("3.12", "linux-aarch64"), "2-cp312-cp312-manylinux2014_aarch64"),
        (target("3.12", "win-64"), "2-cp312-cp312-win_amd64"),
    ],
)
def test_only_the_files_of_the_target_are_locked(site, lock, on, expected):
    site.add("native", "1", tag="cp36-cp36m-manylinux1_x86_64")
    site.add("native", "2", tag="cp38-abi3-manylinux2014_x86_64")
    site.add("native", "2", tag="cp312-cp312-manylinux2014_aarch64")
    site.add("native", "2", tag="cp312-cp312-win_amd64")
    site.add("native", "3", tag="cp312-cp312-manylinux_2_34_x86_64")
    site.add("colorama", "1")
    locked = lock("native", 'colorama; os_name == "nt"', on=on)
    assert [wheel.filename for wheel in files(locked, "native")] == [f"native-{expected}.whl"]
    assert ("colorama" in versions(locked)) == (on.platform == "win-64")


def test_a_release_with_a_wheel_is_preferred_to_compiling(site, lock):
    for name, tag in (("native", TAG), ("pure", "py3-none-any"), ("broken", "py3-none-any")):
        site.add(name, "1.0", tag=tag)
        site.add_sdist(name, "2.0", prelude="1 / 0" if name == "broken" else "")
    assert versions(lock("native", "pure", "broken")) == {
        "broken": "1.0",
        "native": "1.0",
        "pure": "2.0",
    }
    assert versions(lock("native>=2")) == {"native": "2.0"}
    assert versions(lock("native", "--no-binary native")) == {"native": "2.0"}
    with pytest.raises(LockConflict, match=r"(?s)broken==2\.0.*ZeroDivisionError"):
        lock("broken==2.0")


def test_an_old_sdist_is_read_with_the_old_python(site, lock):
    if not find_interpreter("3.7"):
        pytest.skip("this machine has no Python 3.7")
    site.add_sdist("ancient", "1.0", prelude="import sys; assert sys.version_info < (3, 8)")
    assert versions(lock("ancient", on=target("3.7"))) == {"ancient": "1.0"}


def test_the_date_limits_ordinary_packages_and_not_the_stack(site, lock):
    site.add("torch", "2.2.2+cu121", "cu121", tag=TAG)
    site.add("six", "1.0", uploaded="2019-01-01T00:00:00Z")
    site.add("six", "2.0")
    locked = lock("six", stack=[TORCH], exclude_newer="2020-01-01")
    assert versions(locked) == {"six": "1.0", "torch": "2.2.2+cu121"}


def test_the_hashes_of_the_project_are_enforced(site, lock):
    digest = site.add("six", "1.0")
    site.add("six", "1.0", tag=TAG)
    locked = lock(f"six==1.0 --hash=sha256:{digest}")
    assert [wheel.sha256 for wheel in files(locked, "six")] == [digest]
    with pytest.raises(LockConflict, match=r"requirements.in:1: no file of six"):
        lock(f"six==1.0 --hash=sha256:{'0' * 64}")


def test_builds_that_the_source_lacks_are_named(site, lock):
    site.add("torch", "2.2.2+cu121", "cu121", tag="cp37-cp37m-linux_x86_64")
    site.add("triton", "2.2.0", tag=TAG)
    absent = choice("torchvision", "0.17.2+cu121", "pytorch", "cu121")
    with pytest.raises(BuildsUnavailable) as caught:
        lock(stack=[TORCH, choice("triton", "2.2.0"), absent])
    assert caught.value.builds == (TORCH.build, absent.build)


def test_a_conflict_gives_the_reasons_and_no_temporary_path(site, lock):
    site.add("torch", "2.2.2+cu121", "cu121", tag=TAG, requires=["sympy>2"])
    site.add("sympy", "1.0")
    with pytest.raises(LockConflict, match=r"sympy>2") as caught:
        lock("sympy==1.0", stack=[TORCH])
    assert "gpufix-" not in str(caught.value)
    site.add("plugin", "1.0", requires=["torch==2.0.1"])
    with pytest.raises(LockConflict, match=r"torch is fixed at 2\.2\.2\+cu121 and .*plugin"):
        lock("plugin==1.0", stack=[TORCH])


@pytest.mark.parametrize("line", ["-e ./missing", "--extra-index-url https://${UNSET_NAME}/x"])
def test_a_bad_line_is_an_input_error(site, lock, line):
    site.add("six", "1.0")
    with pytest.raises(InputError, match=r"missing|UNSET_NAME"):
        lock("six", line)


def test_a_dead_index_is_named(site, tmp_path):
    with dead_url() as dead, pytest.raises(SourceUnreachable) as caught:
        lock_project(project(tmp_path, "six"), resolution(), Indexes({"pypi": dead}), conda=False)
    assert caught.value.source == "pypi"


def test_credentials_are_used_and_never_written(site, tmp_path):
    site.add("torch", "2.2.2+cu121", "cu121", tag=TAG, requires=["six"])
    site.add("six", "1.0")
    site.server.auth = ("ada", "hunter2")
    wanted = project(tmp_path, "six")
    with pytest.raises(SourceUnreachable) as caught:
        lock_project(wanted, resolution(), site.indexes("ada:hunter3@"), conda=False)
    assert "hunter3" not in str(caught.value)

    locked = lock_project(wanted, resolution(TORCH), site.indexes("ada:hunter2@"), conda=False)
    for name in ("pylock.toml", "lock.txt"):
        write_lock(tmp_path / name, locked)
        assert "hunter2" not in (tmp_path / name).read_text()


def test_discover_finds_gpu_packages_that_are_only_dependencies(site, tmp_path):
    site.add("whisper", "1.0", requires=["ctranslate2"])
    for name, version in (("ctranslate2", "4.0"), ("ctranslate2", "3.0"), ("torch", "2.2.2")):
        site.add(name, version)
    site.add("torchvision", "0.17.2")
    wheel = f"{PYTORCH}/cu121/torchvision-0.17.2%2Bcu121-{TAG}.whl"
    wanted = project(tmp_path, f"-i {PYTORCH}/cu121", "torch==2.2.2+cu121", "whisper", wheel)
    assert find_plain_versions(wanted, target(), site.indexes(), constraints=["ctranslate2<4"]) == {
        "ctranslate2": "3.0",
        "torch": "2.2.2",
        "torchvision": "0.17.2",
        "whisper": "1.0",
    }


def test_wheel_pythons_follows_the_exact_pins(site, tmp_path):
    for tag in ("cp37-cp37m", "cp38-cp38", "cp39-cp39"):
        site.add("numpy", "1.21.0", tag=f"{tag}-manylinux2014_x86_64")
    site.add("numpy", "1.21.0", tag="cp310-cp310-win_amd64")
    site.add("tokenizers", "0.20", tag="cp38-abi3-manylinux2014_x86_64")
    site.add("six", "1.0")
    site.add_sdist("docopt", "0.6")

    def pythons(*lines):
        return find_wheel_pythons(project(tmp_path, *lines), target(None), site.indexes())

    assert pythons("numpy==1.21", "tokenizers==0.20", "six==1.0") == ["3.8", "3.9"]
    assert pythons('numpy==1.21; python_version < "3.12"')[:4] == ["3.7", "3.8", "3.9", "3.12"]
    assert pythons("numpy", "six==1.0", "docopt==0.6", "torch==1.1.0") is None


def test_a_build_whose_pinned_part_is_gone_is_unavailable(site, lock):
    requires = ("jax-cuda12-pjrt==0.4.22",)
    site.add("jax-cuda12-plugin", "0.4.22", requires=requires)
    site.add("jax-cuda12-pjrt", "0.4.23")
    plugin = choice("jax-cuda12-plugin", "0.4.22", requires=requires)
    with pytest.raises(BuildsUnavailable) as raised:
        lock(stack=[plugin])
    assert list(raised.value.builds) == [plugin.build]
