"""Real conda tools kept to a test's own folders, and the founding project as conda sees it."""

import shutil

import pytest
from packaging.requirements import Requirement

from gpufix.catalog.builds import Build, CondaSelector
from gpufix.conda.records import CondaPackage
from gpufix.project.model import Entry, Origin, Project
from gpufix.project.syntax.conda_specs import parse_conda_entry
from gpufix.stack.model import Choice, Resolution
from gpufix.target import Gpu, Target

TOOLS = ("micromamba", "mamba", "conda", "rattler")
TURING = Target(
    gpus=(Gpu("GeForce RTX 2080 Ti", "7.5"),),
    driver="450.102.04",
    platform="linux-64",
    python="3.6",
)


def use_tool(name, home, monkeypatch):
    """Make gpufix use the tool `name`, with `home` for its settings and caches, or skip."""
    if name == "rattler":
        pytest.importorskip("rattler")
    elif not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    home.mkdir(exist_ok=True)
    for variable in ("CONDA_EXE", "MAMBA_EXE", "CONDARC", "MAMBARC", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    settings = {
        "GPUFIX_CONDA": name,
        "HOME": home,
        "MAMBA_ROOT_PREFIX": home / "mamba",
        "CONDA_PKGS_DIRS": home / "pkgs",
        "CONDA_REMOTE_MAX_RETRIES": 0,
        "MAMBA_MAX_RETRIES": 0,
        "CONDA_NOTIFY_OUTDATED_CONDA": "false",
    }
    for variable, value in settings.items():
        monkeypatch.setenv(variable, str(value))


def build(name, version, conda=None, source="conda:pytorch"):
    return Build(
        name=name,
        version=version,
        source=source,
        platform="linux-64",
        evidence="documented",
        conda=conda,
    )


TORCH = build("torch", "1.1.0", CondaSelector(name="pytorch", build="*cuda10.0*"))
VISION = build("torchvision", "0.3.0", CondaSelector(name="torchvision", build="*cu10.0*"))
TOOLKIT = build("cudatoolkit", "10.0", CondaSelector(name="cudatoolkit", series=True))


def resolved(*builds, target=TURING, **fields):
    stack = tuple(Choice(each, "It fits.") for each in builds or (TORCH, VISION, TOOLKIT))
    return Resolution(status="resolved", target=target, stack=stack, **fields)


def project(pip=(), conda=(), **fields):
    entries = [parse_conda_entry(text, Origin("environment.yml", 1)) for text in conda]
    for text in pip:
        wanted = Requirement(text)
        name = wanted.name.lower()
        entries.append(
            Entry(text=text, installer="pip", origin=Origin(""), name=name, requirement=wanted)
        )
    return Project(entries=tuple(entries), conda=bool(conda), **fields)


def package(name, version="1.0", build="0", channel="https://example.org/conda-forge", **fields):
    url = f"{channel}/linux-64/{name}-{version}-{build}.conda"
    return CondaPackage(
        name=name, version=version, build=build, url=url, sha256="1" * 64, md5="2" * 32, **fields
    )
