"""Lists every installed copy of every package, with the installer that put it there."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpufix.catalog.packages import name_for_conda, packages
from gpufix.environment.installed import Distribution, distributions_in
from gpufix.environment.inventory.model import Copy, Site
from gpufix.environment.model import Environment
from gpufix.versions import normalised


def copies_in(env: Environment, sites: Sequence[Site]) -> list[Copy]:
    """In import order. Within a conda environment pip's come first: it writes over conda's."""
    of_pip = [
        Copy(name=dist.name, version=dist.version, site=site, distribution=dist)
        for site in sites
        for dist in _distributions(site.path)
    ]
    found = _with_conda(env, of_pip) if env.kind == "conda" else of_pip
    order = {site: place for place, site in enumerate(sites)}
    return sorted(found, key=lambda copy: order.get(copy.site, len(order)))


def _distributions(folder: Path) -> Iterator[Distribution]:
    if (egg := folder / "EGG-INFO").is_dir():
        name, version = [*folder.name.split("-"), ""][:2]
        yield Distribution(
            name=normalised(name), version=version, installer="", direct_url=None, path=egg
        )
    else:
        yield from distributions_in(folder)


def _with_conda(env: Environment, listed: list[Copy]) -> Iterator[Copy]:
    from gpufix.conda.prefixes import installed
    from gpufix.environment.ownership import Ownership

    records, ownership = installed(env.prefix), Ownership(env.prefix)
    owned: dict[str, Distribution] = {}
    for copy in listed:
        dist = copy.distribution
        if dist and copy.site.path == env.site_packages and (owner := ownership.owner(dist)):
            owned.setdefault(owner, dist)
        else:
            yield copy
    site = Site(env.site_packages or env.prefix, "environment")
    for record in records:
        name, dist = name_for_conda(record.name), owned.get(record.name)
        if dist and name not in packages():
            name = dist.name
        yield Copy(name=name, version=record.version, site=site, distribution=dist, conda=record)
