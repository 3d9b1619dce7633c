"""Finds the library packages that a repair removes, since nothing will use them."""

from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import Requirement

from gpufix.catalog.builds import Build
from gpufix.catalog.cuda import get_cuda_line
from gpufix.catalog.packages import find_rivals, is_library, translate_conda_name
from gpufix.conda.prefixes import read_pins
from gpufix.conda.records import CondaPackage, list_dependency_names
from gpufix.conda.specs import get_spec_name
from gpufix.doctor.checks.judgement import select_used
from gpufix.environment.inventory import Inventory
from gpufix.system.graphs import collect_reachable

ORPHANED = "only the old build used it"


def find_pip_orphans(
    inventory: Inventory,
    installed: Sequence[Build],
    stack: Sequence[Build],
    incoming: Mapping[str, Sequence[Requirement]],
    replaced: Collection[str],
) -> set[str]:
    """`incoming` has what each new wheel requires, and `replaced` names the builds that go."""
    asked = inventory.requirements
    declared = {name: {need.name for need in needs} for name, needs in asked.declared.items()}
    required = {name: {need.name for need in asked.list_active(name)} for name in declared}
    required |= {name: set() for name in replaced}
    required |= {name: {need.name for need in needs} for name, needs in incoming.items()}
    after = {build.name: build for build in installed if build.name not in replaced}
    after |= {build.name: build for build in stack}
    return _find_orphans(
        _add_suppliers(declared, installed),
        _add_suppliers(required, list(after.values())),
        replaced,
        kept={*incoming, *(name for name, owner in inventory.owners.items() if owner)},
    )


def find_conda_orphans(
    inventory: Inventory,
    installed: Sequence[Build],
    stack: Sequence[Build],
    after: Mapping[str, CondaPackage],
    replaced: Collection[str],
) -> set[str]:
    """`after` is what conda would hold with the orphans, and `replaced` names what it gives up."""
    before = {name: list_dependency_names(package) for name, package in inventory.conda.items()}
    now = {name: list_dependency_names(package) for name, package in after.items()}
    wheels = [build for build in stack if not build.conda]
    needed = {name for build in wheels for name in build.needs}
    needed -= {name for build in wheels for name in build.provides}
    kept = {b.conda.name for b in (*installed, *stack) if b.conda and needed & set(b.provides)}
    kept |= set(map(get_spec_name, read_pins(inventory.env.prefix)))
    kept |= {name for name, package in after.items() if inventory.conda.get(name) != package}
    return _find_orphans(before, now, replaced, kept)


def _add_suppliers(uses: dict[str, set[str]], builds: Sequence[Build]) -> dict[str, set[str]]:
    """Add to `uses` the packages whose libraries a build loads without requiring them."""
    found = dict(uses)
    for build in builds:
        declared = uses.get(build.name, set())
        served = {name for other in builds if other.name in declared for name in other.provides}
        lacking = set(build.needs) - served
        found[build.name] = declared | {b.name for b in builds if lacking & set(b.provides)}
    return found


def _find_orphans(
    before: Mapping[str, set[str]],
    after: Mapping[str, set[str]],
    replaced: Collection[str],
    kept: Collection[str],
) -> set[str]:
    """The libraries that `replaced` used and nothing will. The mappings say who uses what."""
    candidates = _collect_libraries(replaced, before) & after.keys() - set(kept)
    return candidates - _collect_libraries(after.keys() - candidates, after)


def _collect_libraries(users: Collection[str], uses: Mapping[str, set[str]]) -> set[str]:
    """Those that `users` use, directly or through other libraries."""

    def list_libraries(user: str) -> list[str]:
        return [name for name in uses.get(user, ()) if is_library(translate_conda_name(name))]

    direct = (name for user in users for name in list_libraries(user))
    return collect_reachable(direct, list_libraries)


def find_strays(builds: Sequence[Build], inventory: Inventory) -> frozenset[str]:
    """The library wheels that an interrupted install for another CUDA has left behind.

    pip installs dependencies first. Killed on its way to a CUDA 13 torch, it leaves the CUDA 12
    torch with nvidia-nccl-cu13 written over its nvidia-nccl-cu12.
    """
    wheels = {b.name: b for b in builds if is_library(b.name) and not b.conda}
    if not any(find_rivals(name) & wheels.keys() for name in wheels):
        return frozenset()
    required = _collect_required(inventory)
    cudas = {get_cuda_line(b.cuda) for b in builds if b.cuda and not is_library(b.name)}
    lines = {name: get_cuda_line(build.cuda or "") for name, build in wheels.items()}
    own = {name for name in wheels if name in required or lines[name] in cudas}
    over = {
        name
        for name in wheels.keys() - required
        if find_rivals(name) & wheels.keys() & (required if name in own else own)
    }
    foreign = {lines[name] for name in over if wheels[name].cuda} - cudas
    used = {build.name for build in select_used([b for b in builds if b.name not in over])}
    beside = {name for name in wheels if lines[name] in foreign}
    return frozenset(over | (beside - used - required))


def _collect_required(inventory: Inventory) -> set[str]:
    """The packages other than libraries, and all that they require."""

    def list_needs(name: str) -> list[str]:
        needs = inventory.requirements.list_active(name) if name in inventory.dists else []
        return [need.name for need in needs]

    return collect_reachable((n for n in inventory.dists if not is_library(n)), list_needs)
