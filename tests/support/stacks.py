"""Targets, builds and catalogs for tests of the judgement and the resolver."""

import json

import msgspec

from gpufix.catalog.builds import Build, Code
from gpufix.catalog.gpus import find_gpu
from gpufix.catalog.lookup import Catalog, get_builds_path
from gpufix.catalog.packages import packages
from gpufix.project.files import read_project
from gpufix.stack.decision import decide
from gpufix.stack.request import StackSettings
from gpufix.target import Target

SHIPPED = Catalog()


def target(gpus, driver, python="3.10", platform="linux-64", glibc=None):
    """`gpus` is a name or capability, or several joined by "+"."""
    found = tuple(find_gpu(name) for name in gpus.split("+"))
    return Target(gpus=found, driver=driver, platform=platform, python=python, glibc=glibc)


def build(name, version, cuda=None, archs="", role="kernels", **fields):
    code = (Code(library="core", role=role, archs=tuple(archs.split())),) if archs else ()
    fields = {"source": "pypi", "platform": "linux-64", "evidence": "measured", **fields}
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
    return Build(name=name, version=version, cuda=cuda, code=code, **fields)


def catalog(folder, *builds):
    providers = {}
    for one in builds:
        path = get_builds_path(folder, one.name, one.platform, one.source)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(msgspec.json.encode(one) + b"\n")
        for library in one.provides if packages()[one.name].kind == "library" else ():
            providers.setdefault(one.platform, {}).setdefault(library, []).append(one.name)
    (folder / "builds" / "providers.json").write_text(json.dumps(providers))
    return Catalog([folder])


def resolve(request, on, *, known=SHIPPED, relax=False, **settings):
    """`request` is specs separated by spaces, or a dependency file."""
    files, specs = ([], request.split()) if isinstance(request, str) else ([request], [])
    project = read_project(files, specs)
    settings = StackSettings(**{"conda": project.conda, **settings})
    return decide(project, on, settings, known, relax=relax)


def builds(resolution):
    return {choice.build.name: choice.build for choice in resolution.stack}


def moves(resolution):
    return {change.name: change.after for change in resolution.changes}
