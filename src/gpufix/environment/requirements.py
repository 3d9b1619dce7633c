"""What the installed packages require of each other."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpufix.catalog.packages import packages, translate_conda_name
from gpufix.catalog.requirements import is_marker_true
from gpufix.conda.prefixes import read_pins
from gpufix.conda.records import CondaPackage, find_distribution_name
from gpufix.conda.specs import get_spec_name, parse_pep440
from gpufix.environment.distribution import Distribution
from gpufix.errors import InputError
from gpufix.project.model import Origin
from gpufix.project.syntax.conda_specs import parse_conda_entry
from gpufix.project.syntax.pip_specs import modernise
from gpufix.target import Target
from gpufix.versions import admits, parse_requirement


class Requirements:
    def __init__(
        self,
        dists: Mapping[str, Distribution],
        versions: dict[str, str],
        conda: Mapping[str, CondaPackage],
        prefix: Path,
        target: Target,
    ) -> None:
        self._versions, self._conda, self._prefix, self._target = versions, conda, prefix, target
        self._conda_versions = {
            translate_conda_name(name): p.version
            for name, p in conda.items()
            if parse_pep440(p.version)
        }
        self.declared = {name: parse_requirements(dist.requires) for name, dist in dists.items()}
        """All requirements of each distribution, whatever their markers say."""
        self._extras = self._find_required_extras()

    def list_active(self, name: str) -> list[Requirement]:
        """The requirements of `name` that apply here, with the extras that others ask of it."""
        return select_applicable(self.declared[name], self._target, self._extras[name])

    def find_extras(self, name: str) -> set[str]:
        """The extras of `name` that are in use.

        A package that is not installed gets those that a GPU package asks of it: jax asks for
        jax-cuda12-plugin[with-cuda].
        """
        known = (needs for user, needs in self.declared.items() if user in packages())
        usual = {extra for needs in known for n in needs if n.name == name for extra in n.extras}
        if name in self.declared:  # No installer records an extra, but its packages show it.
            return self._extras[name] | {e for e in usual if self._has_all_of(name, e)}
        return self._extras[name] if name in self._conda_versions else usual

    def is_required(self, name: str) -> bool:
        """Whether an installed package asks for it by this name."""
        return any(need.name == name for user in self.declared for need in self.list_active(user))

    def find_limits(self, moving: Collection[str]) -> dict[str, str]:
        """The specifiers that are met today, less those that the packages `moving` ask for."""
        needs = [n for name in self.declared if name not in moving for n in self.list_active(name)]
        versions = add_stand_ins(self._conda_versions | self._versions)
        clauses: dict[str, list[str]] = defaultdict(list)
        for need in (*needs, *self._list_conda_requirements(moving)):
            if need.specifier and need.name in versions and is_met(need, versions):
                clauses[find_stand_in(need.name, versions)].append(strip_local_tags(need.specifier))
        return {name: str(SpecifierSet(",".join(parts))) for name, parts in clauses.items()}

    def _has_all_of(self, name: str, extra: str) -> bool:
        declared = self.declared[name]
        plain = select_applicable(declared, self._target, ())
        brought = [n for n in select_applicable(declared, self._target, [extra]) if n not in plain]
        return bool(brought) and all(need.name in self.declared for need in brought)

    def _list_conda_requirements(self, moving: Collection[str]) -> Iterator[Requirement]:
        """What conda's pins and Python packages ask of GPU packages. conda sees to the others."""
        specs = read_pins(self._prefix)
        for package in self._conda.values():
            if (name := find_distribution_name(package)) and name not in moving:
                specs += package.depends
        for spec in specs:
            if translate_conda_name(get_spec_name(spec)) in packages():
                with suppress(InputError):
                    if need := parse_conda_entry(spec, Origin("conda-meta")).requirement:
                        yield need

    def _find_required_extras(self) -> dict[str, set[str]]:
        extras: dict[str, set[str]] = defaultdict(set)
        waiting = list(self.declared)
        while waiting:
            name = waiting.pop()
            asking = [need for need in self.declared[name] if need.extras]
            for need in select_applicable(asking, self._target, extras[name]):
                if need.name in self.declared and not need.extras <= extras[need.name]:
                    extras[need.name] |= need.extras
                    waiting.append(need.name)
        return extras


def parse_requirements(lines: Iterable[str]) -> list[Requirement]:
    """The lines that are requirements. Old packages have some that no installer reads today."""
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(parse_requirement(modernise(line)))
    return found


def select_applicable(
    needs: Iterable[Requirement], target: Target, extras: Collection[str]
) -> list[Requirement]:
    found = []
    for need in needs:
        with suppress(UndefinedComparison, UndefinedEnvironmentName):
            if any(is_marker_true(need.marker, target, extra) for extra in ("", *extras)):
                found.append(need)
    return found


def is_met(need: Requirement, versions: dict[str, str]) -> bool:
    return need.name in versions and admits(strip_local_tags(need.specifier), versions[need.name])


def strip_local_tags(specifier: SpecifierSet) -> str:
    """`specifier` without its local tags, which only name a build."""
    return ",".join(sorted(str(clause).partition("+")[0] for clause in specifier))


def find_stand_in(name: str, present: Collection[str]) -> str:
    """The package that meets requirements on `name`: onnxruntime-gpu does for onnxruntime."""
    others = (p.name for p in packages().values() if name in p.replaces and p.name in present)
    return next(others, name)


def add_stand_ins(versions: dict[str, str]) -> dict[str, str]:
    known = [packages()[name] for name in versions if name in packages()]
    return versions | {other: versions[p.name] for p in known for other in p.replaces}
