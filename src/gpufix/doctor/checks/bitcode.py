"""Finds frameworks that compile kernels as they run and cannot reach NVIDIA's libdevice."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpufix.catalog.imports import Bitcode, bitcode_of
from gpufix.doctor.activation import script_that_sets
from gpufix.doctor.commands import pip_install
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.findings import Finding
from gpufix.target import Target

LIBDEVICE_RULE = "tensorflow-libdevice"
"""The cited rule that warns of this where there are no files to look at."""

_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
_VARIABLE, _FLAG = "XLA_FLAGS", "--xla_gpu_cuda_data_dir="


def bitcode_findings(
    found: Inventory, target: Target, environ: Mapping[str, str]
) -> Iterator[Finding]:
    for package in found.gpu.packages if target.platform.startswith("linux") else ():
        if not (package.build and (cuda := package.build.cuda)):
            continue
        bitcode = bitcode_of(package.name, package.build.version)
        if bitcode and not script_that_sets(_VARIABLE, found.env, environ):
            yield from _unreachable(package, cuda, bitcode, found.env, environ)


def _unreachable(
    package: InstalledPackage,
    cuda: str,
    bitcode: Bitcode,
    env: Environment,
    environ: Mapping[str, str],
) -> Iterator[Finding]:
    site, prefix = package.site.path, env.prefix
    searched = [
        Path(f) for f in re.findall(rf"{_FLAG}['\"]?([^\s'\"]+)", environ.get(_VARIABLE, ""))
    ]
    searched += [site / folder.format(cuda=cuda) for folder in bitcode.toolkits]
    if any((folder / _LIBDEVICE).exists() for folder in searched):
        return
    others = (
        site / "nvidia/cuda_nvcc",
        prefix,
        prefix / "lib",
        Path(environ.get("CUDA_HOME", "/")),
    )
    if toolkit := next((folder for folder in others if (folder / _LIBDEVICE).exists()), None):
        fix = f"Run `{_export(toolkit)}`."
    else:
        major = cuda.partition(".")[0]
        fix = pip_install(env, f"nvidia-cuda-nvcc-cu{major}")
        fix += "" if others[0] in searched else f" && {_export(others[0])}"
    yield Finding(
        cause="missing-library",
        severity="warning",
        confidence="likely",
        summary=f"{package} cannot find libdevice, which XLA and so Keras's optimizers need.",
        evidence=(f"no {_LIBDEVICE} in {', '.join(map(str, searched))}", f"source: {bitcode.cite}"),
        fix=fix,
        packages=(package.name,),
        rule=LIBDEVICE_RULE,
        remedy="command",
    )


def _export(toolkit: Path) -> str:
    return f"export {_VARIABLE}={shlex.quote(f'{_FLAG}{toolkit}')}"
