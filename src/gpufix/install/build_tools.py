"""Checks that this machine can compile: a compiler, Python's headers, and a fitting nvcc."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gpufix.catalog.cuda import capabilities, reach
from gpufix.catalog.packages import name_for_conda
from gpufix.catalog.source_packages import host, known_sdist, tools
from gpufix.errors import InputError, OutsideError
from gpufix.machine.nvcc import every_nvcc, release_of
from gpufix.plan.build_settings import Setting, is_source
from gpufix.plan.destination import Destination
from gpufix.plan.model import Plan
from gpufix.system.tools import run_tool
from gpufix.versions import agree, numbers

_INCLUDE = "import sysconfig; print(sysconfig.get_paths()['include'])"


class Lack(Struct, frozen=True):
    what: str
    remedy: str


class Toolkit(Struct, frozen=True):
    home: Path
    release: str
    archs: tuple[str, ...]
    """As TORCH_CUDA_ARCH_LIST has them."""


def check_build_tools(plan: Plan, destination: Destination) -> None:
    """Raise if a tool is missing for an sdist that is known to compile, unless conda brings it."""
    sources = (package for package in plan.pip_in if is_source(package))
    known = {p.name: sdist for p in sources if (sdist := known_sdist(p.name, p.version))}
    if not known:
        return
    coming, env = {package.name for package in plan.conda_in}, destination.env
    lacks = [] if coming & {*tools().conda_compilers} else [*compiler_lacks(destination.prefix)]
    if destination.kind != "conda":
        lacks += header_lacks(env.interpreter if env else destination.base)
    if hosted := [name for name, sdist in known.items() if sdist.hosted]:
        check_host(hosted[0], plan.setting)
        if not coming & {*tools().conda_nvcc}:
            found = toolkit_for(plan.setting, destination.prefix)
            lacks += [found] if isinstance(found, Lack) else []
    if lacks:
        raise cannot_compile(" and ".join(known), lacks)


def waits_for_conda(plan: Plan) -> bool:
    """Whether the plan builds something, and conda brings what a build may need."""
    needed = {host().name, *tools().conda_compilers, *tools().conda_nvcc}
    coming = {name_for_conda(package.name) for package in plan.conda_in}
    return bool(needed & coming) and any(map(is_source, plan.pip_in))


def check_host(name: str, setting: Setting) -> None:
    if not setting.host:
        raise InputError(
            f"{name} builds against {host().name}, which neither the lock nor the environment has.",
            remedy=f"Add {host().name} to the project, and resolve it again.",
        )


def cannot_compile(names: str, lacks: list[Lack]) -> OutsideError:
    problem = f"cannot compile {names}: {'; '.join(lack.what for lack in lacks)}."
    remedies = " ".join(lack.remedy for lack in lacks)
    return OutsideError(problem, remedy=f"Nothing was changed. {remedies}")


def compiler_lacks(prefix: Path) -> Iterator[Lack]:
    # On Windows, setuptools finds Visual C++ by itself, and says so if there is none.
    if sys.platform == "win32" or conda_compilers(prefix):
        return
    path = os.pathsep.join([str(prefix / "bin"), os.environ.get("PATH", "")])
    for variable, language, usual in (("CC", "C", "gcc"), ("CXX", "C++", "g++")):
        named = shlex.split(os.environ.get(variable, ""))[:1]
        if not shutil.which(named[0] if named else usual, path=path):
            what = f"there is no {language} compiler"
            if named:
                yield Lack(f"{what} at {variable}={named[0]}", f"Correct or unset {variable}.")
            else:
                yield Lack(what, "Install g++ (`apt install g++`, `dnf install gcc-c++`).")
            return


def conda_compilers(prefix: Path) -> dict[str, str]:
    """The variables that activating a conda environment with its own compilers would set."""
    globs = {"CC": "bin/*-conda-linux-gnu-gcc", "CXX": "bin/*-conda-linux-gnu-g++"}
    return {name: str(path) for name, glob in globs.items() for path in prefix.glob(glob)}


def header_lacks(interpreter: Path | None) -> Iterator[Lack]:
    """None stands for a Python that gpufix will download, which always has its headers."""
    if interpreter:
        folder = Path(run_tool([interpreter, "-I", "-S", "-c", _INCLUDE]).strip())
        if not (folder / "Python.h").is_file():
            install = f"`apt install {folder.name}-dev`, `dnf install {folder.name}-devel`"
            yield Lack(f"there is no Python.h in {folder}", f"Install the headers ({install}).")


def toolkit_for(setting: Setting, prefix: Path) -> Toolkit | Lack:
    """The first installed toolkit of the host's CUDA major that can compile for every GPU."""
    if not setting.capabilities:
        return Lack("no GPU is known to compile for", "Name it with --gpu.")
    cuda = setting.host_build.cuda if setting.host_build else None
    refused = []
    for nvcc in every_nvcc(prefix, os.environ):
        release = release_of(nvcc)
        if release is None or (cuda and not agree(release, cuda, 1)):
            refused.append(f"{nvcc} is from CUDA {release or 'of an unknown release'}")
            continue
        archs = {gpu: _arch_for(gpu, release, setting) for gpu in setting.capabilities}
        if unserved := [gpu for gpu, arch in archs.items() if not arch]:
            refused.append(f"{nvcc}, from CUDA {release}, cannot compile for {unserved[0]}")
            continue
        return Toolkit(nvcc.parents[1], release, tuple(sorted(set(archs.values()))))
    wanted = f"CUDA {cuda}" if cuda else "CUDA"
    return Lack(
        f"{setting.host} needs the nvcc of {f'CUDA {numbers(cuda)[0]}' if cuda else 'its CUDA'}, "
        f"and {' and '.join(refused) or 'there is none'}",
        f"Install the {wanted} toolkit from https://developer.nvidia.com/cuda-toolkit-archive, "
        "and set CUDA_HOME to its folder.",
    )


def _arch_for(gpu: str, release: str, setting: Setting) -> str:
    """The nearest architecture that this nvcc compiles for and `gpu` runs; "" if there is none.

    torch refuses an architecture that it does not know, so the choice is among torch's own.
    """
    codes = setting.host_build.code if setting.host_build else ()
    own = {re.sub(r"\D", "", a) for code in codes if code.role == "kernels" for a in code.archs}
    usable = [
        (capability, capability.replace(".", ""))
        for capability, known in capabilities().items()
        if numbers(known.first) <= numbers(release) <= numbers(known.last or release)
    ]
    usable = sorted((u for u in usable if u[1] in own or not own), key=lambda u: -int(u[1]))
    for capability, digits in usable:
        if reach((f"sm_{digits}",), gpu, release):
            return capability
    # Fall back on PTX only if torch itself runs on this GPU through PTX.
    if own and not reach(tuple(f"sm_{digits}" for digits in sorted(own)), gpu, release):
        for capability, digits in usable:
            if reach((f"compute_{digits}",), gpu, release):
                return f"{capability}+PTX"
    return ""
