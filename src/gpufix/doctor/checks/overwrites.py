"""Finds ordinary packages that wrote over each other, or lost their files with another's removal.

For each it says which package should stay, so that doctor's fix and the repair agree.
"""

import os
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.conda.specs import parse_pep440
from gpufix.doctor.fixes import make_pip_command, make_uv_command
from gpufix.environment.distribution import Distribution
from gpufix.environment.inventory import Inventory
from gpufix.environment.metadata_facts import MetadataFacts, select_wheels
from gpufix.environment.overlaps import Overlap, list_leftovers, list_modules, list_whole
from gpufix.environment.system_needs import find_system_needs
from gpufix.findings import Finding
from gpufix.loader.process import Process
from gpufix.system.wording import shorten
from gpufix.versions import admits


class Overwrite(Struct, frozen=True, kw_only=True):
    finding: Finding
    keep: Distribution | None = None
    """The package that a repair installs again. None if a repair leaves this alone."""
    remove: tuple[str, ...] = ()


def find_overwrites(facts: MetadataFacts, found: Inventory, repair: str) -> Iterator[Overwrite]:
    """`repair` is the command that the fixes name."""
    wheels, site = select_wheels(found), found.env.site_packages
    emptied = {
        name: one
        for name, top in facts.main_folders.items()
        if not os.access(f"{site}/{top}/__init__.py", os.F_OK)
        for one in _check_emptied(wheels[name], top, found, repair)
    }
    for overlap in facts.overlaps:
        dists = [wheels[name] for name in overlap.names]
        one = _judge_overlap(overlap, dists, facts.required_by, found, repair)
        if lost := [emptied.pop(name).finding for name in overlap.names if name in emptied]:
            one = replace(one, finding=replace(lost[0], fix=one.finding.fix))
        yield one
    yield from emptied.values()


def _judge_overlap(
    overlap: Overlap,
    dists: Sequence[Distribution],
    required: Mapping[str, str],
    found: Inventory,
    repair: str,
) -> Overwrite:
    whole = list_whole(overlap, dists)
    last = whole[0] if whole else None
    others = [dist for dist in dists if last and dist.version != last.version]
    left = [name for dist in others if last for name in list_leftovers(overlap, last, dist)]
    state = f"The files of {last.name} are in place" if last else "None of them is whole"
    state += ", mixed with modules of another version." if left else "."
    named = " and ".join(f"{dist.name} {dist.version}" for dist in dists)
    evidence = shorten([f"more than one lists {name}" for name in overlap.differing])
    keep, remove = None, tuple[str, ...]()
    if overlap.variants:
        users = {name: required[name] for name in overlap.names if name in required}
        ranked = sorted(dists, key=lambda dist: (dist not in whole, dist.name not in users))
        usable = [dist for dist in ranked if not _list_absent_libraries(dist, found)] or ranked
        serving = _select_serving(usable, dists, found)
        best = (serving or usable)[0]
        remove = tuple(dist.name for dist in dists if dist is not best)
        if last and last not in usable:
            absent = ", ".join(_list_absent_libraries(last, found))
            evidence = (f"{last.name} links {absent}, which this machine lacks", *evidence)
        # While one of them is in order, no requirement is broken for the sake of tidiness.
        in_order = last in usable and not left and not users.keys().isdisjoint(remove)
        keep = None if in_order or not (serving and best.is_from_index) else best
        fix = repair if keep else _describe_by_hand(best, overlap, found, users)
    else:
        fix = (
            f"Uninstall them all, then install the one whose {overlap.module} you need: "
            + make_uv_command(found.env, "uninstall", *overlap.names)
        )
    finding = Finding(
        cause="library-conflict",
        severity="warning",
        summary=f"{named} have written over each other in {overlap.module}. {state}",
        evidence=evidence,
        fix=fix,
        packages=overlap.names,
    )
    return Overwrite(finding=finding, keep=keep, remove=remove if keep else ())


def _select_serving(
    candidates: Sequence[Distribution], variants: Sequence[Distribution], found: Inventory
) -> list[Distribution]:
    """Those whose version is within what other packages require of the variants that would go."""
    if len({dist.version for dist in variants}) == 1:
        return list(candidates)
    names, asked = {dist.name for dist in variants}, found.requirements
    needs = [one for user in found.dists for one in asked.list_active(user) if one.name in names]
    return [
        dist
        for dist in candidates
        if parse_pep440(dist.version)
        and all(admits(str(one.specifier), dist.version) for one in needs if one.name != dist.name)
    ]


def _describe_by_hand(
    best: Distribution, overlap: Overlap, found: Inventory, users: Mapping[str, str]
) -> str:
    why = "".join(f"{user} requires {name}. " for name, user in users.items())
    remove = make_uv_command(found.env, "uninstall", *overlap.names)
    install = make_pip_command(found.env, "--no-deps", *best.list_pip_arguments())
    return f"None, if it works. {why}To keep only one: {remove} && {install}"


def _list_absent_libraries(dist: Distribution, found: Inventory) -> list[str]:
    """What its extension modules link, through its own libraries, and this machine lacks."""
    own = dist.find_libraries()
    needs = find_system_needs(own, {path.name: path for path in own})
    loader = Process.on(found.target.platform, os.environ)
    return sorted(name for name in needs if not loader.can_find(name))


def _check_emptied(
    dist: Distribution, top: str, found: Inventory, repair: str
) -> Iterator[Overwrite]:
    """Uninstalling one of two variants leaves the other's RECORD, and next to none of its files."""
    site, listed = dist.path.parent, list_modules(dist, top)
    gone = [n for n in listed if not ((site / n).exists() or (site / f"{n}c").exists())]
    if 2 * len(gone) > len(listed):
        keep = dist if dist.is_from_index else None
        options = ("--force-reinstall", "--no-deps")
        again = make_pip_command(found.env, *options, *dist.list_pip_arguments())
        finding = Finding(
            cause="missing-library",
            summary=f"{dist.name} {dist.version} is on record, but its module {top} is gone. "
            "Uninstalling a package that shared its files does that.",
            evidence=shorten([f"{name} is gone" for name in gone]),
            fix=repair if keep else f"Install it again: {again}",
            packages=(dist.name,),
        )
        yield Overwrite(finding=finding, keep=keep)
