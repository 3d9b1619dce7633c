"""Checks what a source package's build has made, which no lock can tell beforehand."""

import contextlib
from collections.abc import Iterator

from gpufix.binaries.fatbin import read_sized_containers
from gpufix.binaries.image import Unreadable
from gpufix.catalog.cuda import describe_archs, find_reach
from gpufix.catalog.packages import packages, translate_conda_name
from gpufix.environment.distribution import Distribution, list_native_files
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.environment.requirements import add_stand_ins
from gpufix.errors import GpufixError
from gpufix.plan.build_settings import is_source
from gpufix.plan.model import Plan
from gpufix.target import Target

_REGARDLESS = "--no-check installs it regardless."


def check_built(env: Environment, plan: Plan, target: Target) -> None:
    if not (built := [package for package in plan.pip_in if is_source(package)]):
        return
    inventory = Inventory(env, target=target)
    for package in built:
        _check_kernels(inventory.dists[package.name], plan.setting.capabilities)
        if not package.direct and (absent := " and ".join(_list_absent(package.name, inventory))):
            raise GpufixError(
                f"as built here, {package.name} needs {absent}, which the lock does not have.",
                remedy=f"Nothing was changed. Add that to the project, and resolve it again. "
                f"{_REGARDLESS}",
            )


def _check_kernels(dist: Distribution, capabilities: tuple[str, ...]) -> None:
    """A setup.py can pass its own -gencode options, and ignore TORCH_CUDA_ARCH_LIST."""
    archs: set[str] = set()
    for file in list_native_files(dist):
        with contextlib.suppress(Unreadable):
            archs.update(*(container.archs for container in read_sized_containers(file)))
    if archs and (gpus := [gpu for gpu in capabilities if not find_reach(tuple(archs), gpu)]):
        raise GpufixError(
            f"{dist.name} compiled its kernels for {describe_archs(archs)}, so they cannot run on "
            f"compute capability {' or '.join(gpus)}.",
            remedy="Nothing was changed. Its build script sets the architectures itself: add yours "
            f"there, or take a newer release. {_REGARDLESS}",
        )


def _list_absent(name: str, inventory: Inventory) -> Iterator[str]:
    """An sdist's requires.txt is what setup.py gave on its author's machine, and can lack some.

    GPU packages are left to doctor, which knows what can stand in for each.
    """
    present = {*inventory.dists, *add_stand_ins(inventory.versions), *packages()}
    present.update(map(translate_conda_name, inventory.conda))
    return (
        need.name for need in inventory.requirements.list_active(name) if need.name not in present
    )
