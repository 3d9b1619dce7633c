"""What an environment holds, and what its packages require of each other."""

import importlib.metadata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpufix.catalog.packages import name_for_conda, packages
from gpufix.catalog.requirements import marker_holds
from gpufix.conda.prefixes import installed, pins_of
from gpufix.conda.records import distribution_of
from gpufix.conda.specs import pep440, spec_name
from gpufix.environment.installed import Distribution, distributions, distributions_in
from gpufix.environment.inventory.sites import import_sites
from gpufix.environment.model import Environment
from gpufix.environment.ownership import Ownership
from gpufix.errors import InputError
from gpufix.paths import path_of
from gpufix.project.syntax.conda_specs import conda_entry
from gpufix.project.syntax.pip_specs import modernised
from gpufix.target import Target
from gpufix.versions import admits, requirement


class Holdings:
    def __init__(self, env: Environment, target: Target) -> None:
        self.env, self.target = env, target
        self.conda = {package.name: package for package in installed(env.prefix)}
        ownership, linked = Ownership(env.prefix), list(_linked(env))
        found = [(dist, ownership.owner(dist)) for dist in (*distributions(env), *linked)]
        found += [(dist, None) for dist in _of_its_base(env)]
        # Where pip and conda both have a package, pip came last: conda does not write over it.
        found.sort(key=lambda pair: (pair[0].path.parent != env.site_packages, bool(pair[1])))
        self.dists = {dist.name: dist for dist, _ in reversed(found)}
        self.owners = {dist.name: owner for dist, owner in reversed(found)}
        """The conda package of each distribution; None for pip's."""
        self.versions = {n: d.version for n, d in self.dists.items() if pep440(d.version)}
        origins = {d.name: d.direct_url for d, owner in found if d.direct_url and not owner}
        self.editable = {dist.name: dist.path.parent for dist in linked} | {
            name: path_of(origin.url)
            for name, origin in origins.items()
            if origin.dir_info and origin.dir_info.editable
        }
        """The folder of each project in development."""
        self.local = {*self.editable, *(n for n, o in origins.items() if o.dir_info or o.vcs_info)}
        """Installed from a folder or a repository, so that no index has the same thing."""
        self.declared = {name: parsed(_requires(dist)) for name, dist in self.dists.items()}
        self._extras = self._extras_in_use()

    def requirements(self, name: str) -> list[Requirement]:
        """Those of a distribution that apply here, with the extras that others ask of it."""
        return applying(self.declared[name], self.target, self._extras[name])

    def extras_for(self, name: str) -> set[str]:
        """Those in use. A new package gets those that an installed one would bring it with, as
        JAX brings its plugin with the CUDA compiler."""
        known = (needs for user, needs in self.declared.items() if user in packages())
        usual = {extra for needs in known for n in needs if n.name == name for extra in n.extras}
        if name in self.dists:  # No installer records an extra, but its packages show it.
            return self._extras[name] | {e for e in usual if self._has_all_of(name, e)}
        return self._extras[name] if name in self._conda_versions() else usual

    def is_required(self, name: str) -> bool:
        """Whether an installed package asks for it by this name."""
        return any(need.name == name for user in self.dists for need in self.requirements(user))

    def _has_all_of(self, name: str, extra: str) -> bool:
        plain = applying(self.declared[name], self.target, ())
        brought = [n for n in applying(self.declared[name], self.target, [extra]) if n not in plain]
        return bool(brought) and all(need.name in self.dists for need in brought)

    def limits(self, moving: Collection[str]) -> dict[str, str]:
        """The specifiers that are met today and have to stay so, less those of `moving`."""
        needs = [n for name in self.dists if name not in moving for n in self.requirements(name)]
        versions = with_stand_ins(self._conda_versions() | self.versions)
        clauses: dict[str, list[str]] = defaultdict(list)
        for need in (*needs, *self._conda_requirements(moving)):
            if need.specifier and need.name in versions and is_met(need, versions):
                clauses[stand_in(need.name, versions)].append(public(need.specifier))
        return {name: str(SpecifierSet(",".join(parts))) for name, parts in clauses.items()}

    def _conda_versions(self) -> dict[str, str]:
        return {name_for_conda(n): p.version for n, p in self.conda.items() if pep440(p.version)}

    def _conda_requirements(self, moving: Collection[str]) -> Iterator[Requirement]:
        """What conda's pins and Python packages ask of GPU packages. conda sees to the others."""
        specs = pins_of(self.env.prefix)
        for package in self.conda.values():
            if (name := distribution_of(package)) and name not in moving:
                specs += package.depends
        for spec in specs:
            if name_for_conda(spec_name(spec)) in packages():
                with suppress(InputError):
                    if need := conda_entry(spec, "conda-meta").requirement:
                        yield need

    def _extras_in_use(self) -> dict[str, set[str]]:
        extras: dict[str, set[str]] = defaultdict(set)
        waiting = list(self.dists)
        while waiting:
            name = waiting.pop()
            asking = [need for need in self.declared[name] if need.extras]
            for need in applying(asking, self.target, extras[name]):
                if need.name in self.dists and not need.extras <= extras[need.name]:
                    extras[need.name] |= need.extras
                    waiting.append(need.name)
        return extras


def parsed(lines: Iterable[str]) -> list[Requirement]:
    """The lines that are requirements. Old packages have some that no installer reads today."""
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(requirement(modernised(line)))
    return found


def applying(
    needs: Iterable[Requirement], target: Target, extras: Collection[str]
) -> list[Requirement]:
    found = []
    for need in needs:
        with suppress(UndefinedComparison, UndefinedEnvironmentName):
            if any(marker_holds(need.marker, target, extra) for extra in ("", *extras)):
                found.append(need)
    return found


def is_met(need: Requirement, versions: dict[str, str]) -> bool:
    return need.name in versions and admits(public(need.specifier), versions[need.name])


def public(specifier: SpecifierSet) -> str:
    """`specifier` without its local tags, which only name a build."""
    return ",".join(sorted(str(clause).partition("+")[0] for clause in specifier))


def stand_in(name: str, present: Collection[str]) -> str:
    """The package that meets requirements on `name`: onnxruntime-gpu does for onnxruntime."""
    others = (p.name for p in packages().values() if name in p.replaces and p.name in present)
    return next(others, name)


def with_stand_ins(versions: dict[str, str]) -> dict[str, str]:
    known = [packages()[name] for name in versions if name in packages()]
    return versions | {other: versions[p.name] for p in known for other in p.replaces}


def _requires(dist: Distribution) -> list[str]:
    try:
        return importlib.metadata.PathDistribution(dist.path).requires or []
    except (OSError, TypeError, ValueError):  # No metadata, or not UTF-8.
        return []


def _of_its_base(env: Environment) -> Iterator[Distribution]:
    """What a venv sees through `include-system-site-packages`."""
    for site in import_sites(env, {}):
        if site.place == "system site":
            yield from distributions_in(site.path)


def _linked(env: Environment) -> Iterator[Distribution]:
    """What `setup.py develop` installed, whose metadata stays in the project's folder."""
    for link in env.site_packages.glob("*.egg-link") if env.site_packages else ():
        folder = Path(link.parent, link.read_text("utf-8", "replace").partition("\n")[0].strip())
        with suppress(OSError):
            yield from distributions_in(folder)
