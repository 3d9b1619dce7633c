"""Jetson modules, whose driver is a part of JetPack and cannot be installed by itself."""

from functools import cache

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read
from gpufix.target import Gpu
from gpufix.versions import numbers

FROM_JETPACK = "A Jetson's driver comes with JetPack."
RESTORE_JETPACK = f"{FROM_JETPACK} Reboot, and if that does not help, flash JetPack again."
FOR_ITS_JETPACK = f"{FROM_JETPACK} Use builds that were made for the installed JetPack"


class _JetPack(Record, frozen=True, kw_only=True):
    release: str
    cuda: str
    capabilities: tuple[str, ...]
    """Those of the modules that it runs on."""
    cite: str


class _File(Record, frozen=True, kw_only=True):
    cite: str
    capabilities: tuple[str, ...]
    """Those that only Tegra chips have."""
    jetpack: tuple[_JetPack, ...]
    """Oldest first."""


@cache
def _file() -> _File:
    return read("jetson.toml", _File)


def is_jetson(gpu: Gpu) -> bool:
    return gpu.compute_capability in _file().capabilities


def advise_jetpack(gpu: Gpu, cuda: str) -> str:
    """What to do when the driver of the Jetson `gpu` is too old for a build with `cuda`."""
    for jetpack in _file().jetpack:
        if gpu.compute_capability in jetpack.capabilities and numbers(jetpack.cuda) >= numbers(
            cuda
        ):
            return f"{FOR_ITS_JETPACK}, or flash JetPack {jetpack.release} (CUDA {jetpack.cuda})."
    return f"{FOR_ITS_JETPACK}: gpufix knows no JetPack with CUDA {cuda} for this module."
