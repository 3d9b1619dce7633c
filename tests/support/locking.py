"""Loopback indexes in their real layouts, and real installers, for tests of locks."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

from gpufix.catalog.builds import Build
from gpufix.indexes.client import Indexes
from gpufix.indexes.uv_settings import find_uv
from gpufix.project.files import read_project
from gpufix.stack.model import Choice, Resolution
from gpufix.target import Gpu, Target
from support.servers import lay_out_onnxruntime, lay_out_pypi, lay_out_pytorch, serve
from support.wheels import make_wheel

PYTHON = f"3.{sys.version_info.minor}"
TAG = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}-linux_x86_64"
PYTORCH = "https://download.pytorch.org/whl"

BACKEND = """
import pathlib, zipfile

def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(pathlib.Path(folder, "{name}-{version}-py3-none-any.whl"), "w") as wheel:
        info = "{name}-{version}.dist-info/"
        wheel.writestr("{name}.py", "")
        facts = "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
        wheel.writestr(info + "METADATA", facts)
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "RECORD", "")
    return "{name}-{version}-py3-none-any.whl"

build_editable = build_wheel
"""


def target(python=PYTHON, platform="linux-64", glibc=None):
    gpus = (Gpu("GeForce RTX 3090", "8.6"),)
    return Target(gpus=gpus, driver="550", platform=platform, python=python, glibc=glibc)


def choice(name, version, source="pypi", index="", *, extras=(), **fields):
    version, _, local = version.partition("+")
    facts = {"platform": "linux-64", "evidence": "documented", "cuda": "12.1", **fields}
    build = Build(name=name, version=version, local=local, source=source, index=index, **facts)
    return Choice(build, "It fits the GPU.", extras)


def resolution(*stack, on=None, **fields):
    return Resolution(status="resolved", target=on or target(), stack=stack, **fields)


def project(folder, *lines):
    path = Path(folder, "requirements.in")
    path.write_text("\n".join(lines) + "\n")
    return read_project([path])


def versions(lock):
    return {package.name: package.version for package in lock.pip}


def source_tree(folder, name, version, *, prelude=""):
    """A project whose build needs no index. `prelude` runs first in its build script."""
    folder.mkdir(parents=True)
    (folder / "backend.py").write_text(prelude + BACKEND.format(name=name, version=version))
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder


class Site:
    """One server with the default index, the PyTorch index and Microsoft's feeds."""

    def __init__(self, root, server):
        self.root, self.server = root, server
        self.url = server.url

    def add(self, name, version, where="pypi", *, uploaded="2024-01-01T00:00:00Z", **wheel):
        """`where` is "pypi", an index of the PyTorch index, or a feed. Returns the SHA-256."""
        marked = {f"{name.replace('-', '_')}/__init__.py": f"origin = {where!r}\n"}
        path = make_wheel(self.root / "made" / where, name, version, **{"files": marked, **wheel})
        if where == "pypi":
            lay_out_pypi(self.root, [path], uploaded=uploaded)
        elif where.startswith("onnxruntime"):
            lay_out_onnxruntime(self.root, where, [path])
        else:
            lay_out_pytorch(self.root, where, [path])
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def add_sdist(self, name, version, *, prelude=""):
        tree = source_tree(self.root / "made" / f"{name}-{version}", name, version, prelude=prelude)
        path = tree.with_name(f"{tree.name}.tar.gz")
        with tarfile.open(path, "w:gz") as archive:
            archive.add(tree, tree.name)
            facts = f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n".encode()
            member = tarfile.TarInfo(f"{tree.name}/PKG-INFO")
            member.size = len(facts)
            archive.addfile(member, io.BytesIO(facts))
        lay_out_pypi(self.root, [path])

    def indexes(self, login="", **options):
        root = self.url.replace("://", f"://{login}")
        mirrors = {
            "pypi": f"{root}/simple",
            "pytorch": f"{root}/whl",
            "onnxruntime": f"{root}/PublicPackages/_packaging",
        }
        return Indexes(mirrors, **options)


@contextmanager
def site_in(root, **options):
    root.mkdir()
    with serve(root, **options) as server:
        yield Site(root, server)


def isolate(monkeypatch, folder):
    """Keep this machine's pip and uv settings, and so every outside index, out of a test."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_CACHE_DIR", str(folder / "uv-cache"))


def install(tool, path, site, *options):
    """Install `path` from its own folder into a new venv. Returns each package's `origin`."""
    venv = site.root.with_name(f"venv-{tool}")
    subprocess.run([find_uv(), "venv", "-q", "--python", sys.executable, venv], check=True)
    python = venv / "bin" / "python"
    start = [find_uv(), "pip"] if tool == "uv" else [sys.executable, "-m", "pip"]
    where = ["install", "--python", python] if tool == "uv" else ["--python", python, "install"]
    command = [*start, *where, "--index-url", f"{site.url}/simple", *options, "-r", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    script = (
        "import importlib.metadata as m, json;"
        "print(json.dumps({d.name: getattr(__import__(d.name.replace('-', '_')), 'origin', '')"
        " for d in m.distributions()}))"
    )
    return json.loads(subprocess.check_output([python, "-I", "-c", script]))
