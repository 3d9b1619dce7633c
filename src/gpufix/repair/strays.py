"""Finds the library wheels that an install for another CUDA has left behind.

pip installs dependencies first. Killed on its way to a CUDA 13 torch, it leaves the CUDA 12 torch
with nvidia-nccl-cu13 written over its nvidia-nccl-cu12.
"""

from collections.abc import Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.cuda import line
from gpufix.catalog.packages import is_library
from gpufix.doctor.usage import in_use
from gpufix.environment.inventory import Inventory
from gpufix.plan.comparison import rivals


def find_strays(builds: Sequence[Build], inventory: Inventory) -> frozenset[str]:
    """The wheels that lie over one which belongs here, and the unused ones that came with them."""
    required = _required(inventory)
    wheels = {b.name: b for b in builds if is_library(b.name) and not b.conda}
    cudas = {line(b.cuda) for b in builds if b.cuda and not is_library(b.name)}
    own = {name for name, b in wheels.items() if name in required or line(b.cuda or "") in cudas}
    over = {
        name
        for name in wheels.keys() - required
        if rivals(name) & wheels.keys() & (required if name in own else own)
    }
    foreign = {line(cuda) for name in over if (cuda := wheels[name].cuda)} - cudas
    used = {build.name for build in in_use([b for b in builds if b.name not in over])}
    beside = {name for name, b in wheels.items() if line(b.cuda or "") in foreign}
    return frozenset(over | (beside - used - required))


def _required(inventory: Inventory) -> set[str]:
    """The packages other than libraries, and all that they require."""
    found = {name for name in inventory.dists if not is_library(name)}
    waiting = list(found)
    while waiting:
        needs = {need.name for need in inventory.requirements.list_active(waiting.pop())}
        waiting += (needs & inventory.dists.keys()) - found
        found |= needs
    return found
