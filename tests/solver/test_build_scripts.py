"""Folders and repositories with only a setup.py lock, whatever that script imports."""

import subprocess

import pytest

from gpufix.conflicts import LockConflict
from gpufix.indexes.client import Indexes
from gpufix.solver.pip.uv_compile import UvCompile
from support.locking import choice, project, target

pytestmark = pytest.mark.network

SETUP = "from setuptools import setup\n{}\nsetup(name='ext', install_requires=[{}], **more)\n"
EXTENSION = """
import torch
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension
assert not torch.cuda.is_available() and torch.version.cuda == "12.1"
more = dict(
    ext_modules=[CUDAExtension("ext._C", ["kernel.cu"], extra_compile_args={"nvcc": []})],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)
"""


@pytest.fixture
def lock(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFIX_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "ext").mkdir()

    def lock(line, torch="2.4.1"):
        (scratch := tmp_path / f"scratch-{torch}").mkdir()
        host = choice("torch", torch).build
        compiler = UvCompile(project(tmp_path, line), target(), Indexes(), scratch, host=host)
        return {package.name: package for package in compiler.packages([], [])}

    return lock


def write_script(folder, prelude, requires="'six'"):
    (folder / "ext/setup.py").write_text(SETUP.format(f"more = {{}}\n{prelude}", requires))


@pytest.mark.parametrize("prelude", ["", "import numpy, pkg_resources", EXTENSION])
def test_a_folder(tmp_path, lock, prelude):
    write_script(tmp_path, prelude)
    locked = lock("-e ./ext")
    assert locked.keys() == {"ext", "six"}
    assert locked["ext"].direct.startswith("-e ")


@pytest.mark.parametrize("name", ["", "ext @ "])
def test_a_repository(tmp_path, lock, name):
    write_script(tmp_path, f"import pkg_resources\n{EXTENSION}")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "first"]):
        subprocess.run(["git", *words], cwd=tmp_path / "ext", check=True)
    assert lock(f"{name}git+{(tmp_path / 'ext').as_uri()}").keys() == {"ext", "six"}


def test_the_script_sees_the_locked_torch_and_no_earlier_one(tmp_path, lock):
    write_script(tmp_path, EXTENSION, "'six' if torch.__version__ < '2.4' else 'idna'")
    assert "six" in lock("./ext", torch="2.2.2")
    assert "idna" in lock("./ext", torch="2.4.1")


def test_a_script_that_fails_is_quoted(tmp_path, lock):
    write_script(tmp_path, "import torch\nraise SystemExit('needs a licence file')")
    with pytest.raises(LockConflict, match="needs a licence file"):
        lock("./ext")
