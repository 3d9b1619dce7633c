"""Finds a package with two .dist-info folders in one place, as a killed installer leaves it."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from gpufix.doctor.commands import uv_pip
from gpufix.environment.distribution import Distribution
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding


def duplicate_findings(found: Inventory, repairable: Collection[str]) -> Iterator[Finding]:
    """`repairable` names the packages whose builds `apply --repair` can install again."""
    records: dict[str, list[Distribution]] = defaultdict(list)
    for copy in found.copies:
        dist = None if copy.conda else copy.distribution
        if dist and dist.path.suffix == ".dist-info" and copy.site.path == found.env.site_packages:
            records[copy.name].append(dist)
    for name, dists in records.items():
        if dists[1:]:
            finding = Finding(
                cause="package-mismatch",
                severity="warning",
                summary=f"{name} is installed as {' and as '.join(d.version for d in dists)}, "
                "in one folder, so its files may be a mix.",
                evidence=tuple(f"{dist.path} exists" for dist in dists),
                packages=(name,),
            )
            fix = "" if name in repairable else _fix(dists, found)
            yield replace(finding, fix=fix, remedy="command" if fix else "repair")


def _fix(dists: list[Distribution], found: Inventory) -> str:
    """uv takes out every record of a package, where pip takes out one."""
    last = max(dists, key=lambda dist: dist.path.lstat().st_mtime_ns)
    if last.direct_url or "+" in last.version:  # No default index has it.
        return (
            f"Remove it, before you install it again: {uv_pip(found.env, 'uninstall', last.name)}"
        )
    words = ("install", "--reinstall", "--no-deps", f"{last.name}=={last.version}")
    return f"Install the later one again: {uv_pip(found.env, *words)}"
