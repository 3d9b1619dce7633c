"""Names the compiled extensions that a change of their host would break."""

from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path

from gpufix.catalog.packages import packages
from gpufix.environment.distribution import Distribution, native_files
from gpufix.environment.inventory import Inventory
from gpufix.environment.preload import linked_by

_DEPTH = 4


def broken_extensions(inventory: Inventory, replaced: Collection[str]) -> dict[str, str]:
    """Each package outside the stack that is linked to one of `replaced`, with that one."""
    hosts = {family.extends for family in packages().values()} & set(replaced)
    libraries = {
        file.name.lower(): str(package)
        for package in inventory.gpu.packages
        if package.name in hosts
        for file in package.files
        if package.name in file.name
    }
    broken = {}
    for name, dist in inventory.dists.items() if libraries else ():
        if name not in packages():
            files = _binaries(dist, inventory.editable.get(name))
            linked = (library.lower() for file in files for library in linked_by(file))
            if host := next((libraries[lib] for lib in linked if lib in libraries), None):
                broken[name] = host
    return broken


def _binaries(dist: Distribution, project: Path | None) -> Iterator[Path]:
    """Those of an editable install are in its project, and in no record."""
    yield from native_files(dist)
    if project:
        for depth, suffix in product(range(_DEPTH), ("so", "pyd")):
            yield from project.glob(f"{'*/' * depth}*.{suffix}")
