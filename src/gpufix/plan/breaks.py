"""Finds the requirements, of the packages that stay, that a change would leave unmet."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from gpufix.conda.records import (
    CondaPackage,
    find_distribution_name,
    list_dependency_names,
    matches_spec,
)
from gpufix.conda.specs import get_spec_name, parse_pep440
from gpufix.environment.inventory import Inventory
from gpufix.environment.requirements import add_stand_ins, is_met
from gpufix.lockfiles.model import Lock
from gpufix.plan.model import Break, PackageKey
from gpufix.transactions.applied import read_locked
from gpufix.transactions.record import PackageStep


def find_breaks(inventory: Inventory, steps: Sequence[PackageStep], lock: Lock) -> Iterator[Break]:
    """The packages that `lock` names are as it wants them, so their requirements do not count."""
    moving = {step.name for step in steps if step.installer == "pip"} | {p.name for p in lock.pip}
    of_conda = {s.name for s in steps if s.installer == "conda"} | {p.name for p in lock.conda}
    now, after = add_stand_ins(inventory.versions), _predict_versions(inventory, steps, lock.conda)
    linked, said = _predict_conda(inventory, steps, after), set[tuple[str | None, str | None]]()
    for name in sorted(inventory.conda.keys() - of_conda):
        for spec in inventory.conda[name].depends:
            old, new = inventory.conda.get(get_spec_name(spec)), linked.get(get_spec_name(spec))
            if old and matches_spec(spec, old) and not (new and matches_spec(spec, new)):
                said.add((name, find_distribution_name(old)))
                yield Break(
                    name=name,
                    version=inventory.conda[name].version,
                    installer="conda",
                    requirement=spec,
                    would_have=f"{new.version} {new.build}".strip() if new else None,
                )
    for name in sorted(inventory.dists.keys() - moving):
        owner = inventory.owners[name]
        for need in inventory.requirements.list_active(name) if owner not in of_conda else ():
            # A folder's version shows only when it is built.
            unknown = need.name in after and not parse_pep440(after[need.name])
            unmet = is_met(need, now) and not (unknown or is_met(need, after))
            if unmet and (owner, need.name) not in said:
                yield Break(
                    name=owner or name,
                    version=inventory.dists[name].version,
                    installer="conda" if owner else "pip",
                    requirement=f"{need.name}{need.specifier}",
                    would_have=after.get(need.name),
                )


def find_leftovers(inventory: Inventory, lock: Lock) -> set[PackageKey]:
    """What earlier locks installed, and neither `lock` nor any of the user's own packages needs."""
    locked = read_locked(inventory.env)

    def key(name: str) -> PackageKey:
        owner = inventory.owners[name]
        return ("conda", owner) if owner else ("pip", name)

    needs: dict[PackageKey, set[PackageKey]] = {
        ("conda", name): {("conda", other) for other in list_dependency_names(package)}
        for name, package in inventory.conda.items()
    }
    for name in inventory.dists:
        required = (need.name for need in inventory.requirements.list_active(name))
        present = (other for other in required if other in inventory.dists)
        needs.setdefault(key(name), set()).update(map(key, present))
    found = {key(n) for n, dist in inventory.dists.items() if locked.pip.get(n) == dist.version}
    for name, package in inventory.conda.items():
        if locked.conda.get(name) == f"{package.version} {package.build}":
            found.add(("conda", name))
    named = {("pip", p.name) for p in lock.pip} | {("conda", p.name) for p in lock.conda}
    found -= named
    waiting = [package for package in needs if package not in found and package not in named]
    while waiting:
        needed = needs.get(waiting.pop(), set()) & found
        found -= needed
        waiting += needed
    return found


def _predict_versions(
    inventory: Inventory, steps: Sequence[PackageStep], incoming: Collection[CondaPackage]
) -> dict[str, str]:
    """The version of each distribution after `steps`; not a version if it is not known yet."""
    after, locked = dict(inventory.versions), {package.name: package for package in incoming}
    for step in steps:
        if step.installer == "pip":
            after.pop(step.name, None)
    for step in (step for step in steps if step.installer == "conda"):
        owned = [name for name, owner in inventory.owners.items() if owner == step.name]
        for name in owned:
            after.pop(name, None)
        if step.after:
            package = locked.get(step.name) or _make_stand_in(step)
            if own := find_distribution_name(package):
                after.setdefault(own, package.version)
            for name in owned:
                in_step = inventory.versions.get(name) == inventory.conda[step.name].version
                after.setdefault(name, package.version if in_step else "")
    after |= {step.name: step.after for step in steps if step.installer == "pip" and step.after}
    return add_stand_ins(after)


def _make_stand_in(step: PackageStep) -> CondaPackage:
    """The package of a step for which there is no lock, as in an undo."""
    version, _, build = (step.after or "").partition(" ")
    return CondaPackage(
        name=step.name, version=version, build=build, url="", sha256="", md5="", depends=("python",)
    )


def _predict_conda(
    inventory: Inventory, steps: Sequence[PackageStep], versions: dict[str, str]
) -> dict[str, CondaPackage]:
    """A wheel that takes the place of a conda package counts as that, in the wheel's version."""
    after = dict(inventory.conda)
    for step in (step for step in steps if step.installer == "conda"):
        after.pop(step.name, None)
        if step.after:
            after[step.name] = _make_stand_in(step)
    wheels = {step.name for step in steps if step.installer == "pip" and step.after}
    for name, owner in inventory.owners.items():
        if owner and name in wheels and (version := parse_pep440(versions[name])):
            after[owner] = replace(inventory.conda[owner], version=version.public)
    return after
