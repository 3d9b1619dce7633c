"""The one model of what an environment holds. It reads files, and runs none of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages, translate_conda_name
from gpufix.conda.records import CondaPackage, PrefixRecord, read_prefix_records
from gpufix.conda.specs import parse_pep440
from gpufix.environment.distribution import Distribution, read_distributions
from gpufix.environment.gpu_packages import GpuPackages
from gpufix.environment.layout import get_platform
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.environment.sites import Site, list_import_sites
from gpufix.system.textfiles import read_text_or_empty
from gpufix.target import Target

if TYPE_CHECKING:
    from gpufix.environment.requirements import Requirements

_METADATA_FOLDER = re.compile(r"site-packages[/\\]([^/\\]+\.(?:dist|egg)-info)(?:[/\\]|$)")


class Inventory:
    """Each field is read at its first use, and kept. Make a new inventory after a change.

    `copies`, `imported` and `gpu` tell what an import finds under the variables `environ`, such as
    PYTHONPATH. `distributions`, `conda` and `dists` tell what installers have put there.
    `target` is what the markers of requirements are evaluated for: by default, the environment.
    """

    def __init__(
        self,
        env: Environment,
        environ: Mapping[str, str] | None = None,
        *,
        target: Target | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        self.env, self._environ, self._target, self._catalog = env, environ or {}, target, catalog
        self._read_folder = cache(read_distributions)

    @cached_property
    def target(self) -> Target:
        return self._target or Target(
            gpus=(), driver=None, python=self.env.python, platform=get_platform(self.env)
        )

    # What installers have put there.

    @cached_property
    def distributions(self) -> list[Distribution]:
        """Those in the environment's own folders. A name can occur more than once."""
        return [d for site in self.env.sites if site.is_dir() for d in self._read_folder(site)]

    @cached_property
    def conda(self) -> dict[str, CondaPackage]:
        return {record.name: record.package() for record in self._conda_records}

    @cached_property
    def conda_claims(self) -> dict[str, PrefixRecord]:
        """The name of each .dist-info or .egg-info that conda installed, with its package."""
        return {
            found[1]: record
            for record in self._conda_records
            for file in record.files
            if "-info" in file and (found := _METADATA_FOLDER.search(file))
        }

    def find_owner(self, dist: Distribution) -> str | None:
        """The conda package that `dist` is part of, unless pip has since written over it."""
        record, file = self.conda_claims.get(dist.path.name), dist.path / "RECORD"
        # Some conda packages keep the INSTALLER of the pip that built them.
        if record and dist.installer != "conda" and file.exists():
            ending = f"site-packages/{dist.path.name}/RECORD"
            size = next((p.size_in_bytes for p in record.paths if p.path.endswith(ending)), None)
            if size and file.stat().st_size != size:
                return None
        return record.name if record else None

    @cached_property
    def dists(self) -> dict[str, Distribution]:
        """One for each name, with projects in development and what a venv sees of its base."""
        return {dist.name: dist for dist, _ in reversed(self._owned)}

    @cached_property
    def owners(self) -> dict[str, str | None]:
        """The conda package of each of `dists`; None for pip's."""
        return {dist.name: owner for dist, owner in reversed(self._owned)}

    @cached_property
    def versions(self) -> dict[str, str]:
        """Those of `dists`, less any that PEP 440 does not allow."""
        return {name: d.version for name, d in self.dists.items() if parse_pep440(d.version)}

    @cached_property
    def editable(self) -> dict[str, Path]:
        """The folder of each project in development."""
        trees = {d.name: d.source_tree for d, owner in self._owned if d.source_tree and not owner}
        return {dist.name: dist.path.parent for dist in self._egg_links} | trees

    @cached_property
    def local(self) -> set[str]:
        """The packages that came from a folder or a repository, which no index can replace."""
        origins = {d.name: d.direct_url for d, owner in self._owned if d.direct_url and not owner}
        return {*self.editable, *(n for n, o in origins.items() if o.dir_info or o.vcs_info)}

    @cached_property
    def requirements(self) -> Requirements:
        from gpufix.environment.requirements import Requirements  # It loads packaging's parser.

        return Requirements(self.dists, self.versions, self.conda, self.env.prefix, self.target)

    # What an import finds.

    @cached_property
    def sites(self) -> list[Site]:
        return list_import_sites(self.env, self._environ)

    @cached_property
    def copies(self) -> list[InstalledPackage]:
        """Every copy of every package, in import order. pip's come first: it overwrites conda's."""
        of_pip, of_conda = [], dict[str, Distribution]()
        for site in self.sites:
            for dist in self._read_folder(site.path):
                if site.path == self.env.site_packages and (owner := self.find_owner(dist)):
                    of_conda.setdefault(owner, dist)
                else:
                    name, version = dist.name, dist.version
                    of_pip.append(
                        InstalledPackage(name=name, version=version, site=site, distribution=dist)
                    )
        found = [*of_pip, *(self._join(r, of_conda.get(r.name)) for r in self._conda_records)]
        order = {site: place for place, site in enumerate(self.sites)}
        return sorted(found, key=lambda copy: order.get(copy.site, len(order)))

    @cached_property
    def imported(self) -> dict[str, InstalledPackage]:
        """The copy of each package that an import finds."""
        first: dict[str, InstalledPackage] = {}
        for copy in self.copies:
            other = first.setdefault(copy.name, copy)
            # Of two records in one folder, one is left over from files that are gone.
            beside = other is not copy and other.site == copy.site and not copy.conda
            if beside and _rate_staleness(copy) < _rate_staleness(other):
                first[copy.name] = copy
        return first

    @cached_property
    def gpu(self) -> GpuPackages:
        imported = list(self.imported.values())
        return GpuPackages(imported, self.copies, self.env, self._catalog or Catalog())

    @property
    def builds(self) -> tuple[Build, ...]:
        return tuple(package.build for package in self.gpu.packages if package.build)

    @cached_property
    def other_versions(self) -> dict[str, str]:
        """The imported version of each package that is not among `gpu.packages`."""
        known = {package.name for package in self.gpu.packages}
        return {name: copy.version for name, copy in self.imported.items() if name not in known}

    @cached_property
    def _conda_records(self) -> list[PrefixRecord]:
        return read_prefix_records(self.env.prefix)

    @cached_property
    def _egg_links(self) -> list[Distribution]:
        """What `setup.py develop` installed, whose metadata stays in the project's folder."""
        found = []
        for link in self.env.site_packages.glob("*.egg-link") if self.env.site_packages else ():
            with suppress(OSError, ValueError):
                folder = read_text_or_empty(link).partition("\n")[0].strip()
                found += self._read_folder(link.parent / folder)
        return found

    @cached_property
    def _owned(self) -> list[tuple[Distribution, str | None]]:
        """The candidates for `dists`, the one that counts first, each with its conda package."""
        found = [(dist, self.find_owner(dist)) for dist in (*self.distributions, *self._egg_links)]
        # A venv sees these through `include-system-site-packages`.
        shared = (site.path for site in self.sites if site.place == "system site")
        found += ((dist, None) for folder in shared for dist in self._read_folder(folder))
        # Where pip and conda both have a package, pip came last: conda does not write over it.
        own = self.env.site_packages
        return sorted(found, key=lambda pair: (pair[0].path.parent != own, bool(pair[1])))

    def _join(self, record: PrefixRecord, dist: Distribution | None) -> InstalledPackage:
        name = translate_conda_name(record.name)
        return InstalledPackage(
            name=dist.name if dist and name not in packages() else name,
            version=record.version,
            site=Site(self.env.site_packages or self.env.prefix, "environment"),
            distribution=dist,
            conda=record.package(),
            conda_files=record.files,
        )


def _rate_staleness(copy: InstalledPackage) -> tuple[int, float]:
    """How many of its libraries differ from its RECORD, and then how old that is."""
    assert copy.distribution
    sizes = {copy.site.path / n: size for n, size in copy.distribution.library_sizes.items()}
    wrong = sum(not path.exists() or path.stat().st_size != size for path, size in sizes.items())
    return wrong, -copy.distribution.path.lstat().st_mtime
