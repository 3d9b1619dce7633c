"""The Python distributions that both conda and pip have a say in."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from gpufix.catalog.packages import packages
from gpufix.conda.records import CondaPackage, find_distribution_name, list_dependency_names
from gpufix.conda.specs import make_spec, parse_pep440
from gpufix.conflicts import LockConflict, SecondCopy
from gpufix.lockfiles.direct import is_direct
from gpufix.lockfiles.model import PipPackage
from gpufix.project.model import Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import list_pinned
from gpufix.system.redaction import strip_credentials


def map_distributions(
    solved: Sequence[CondaPackage], resolution: Resolution
) -> dict[str, CondaPackage]:
    """The package that installs each distribution. A build of the stack goes by its own name."""
    own = {build.conda.name: build.name for build in resolution.builds if build.conda}
    found = {}
    for package in solved:
        if name := find_distribution_name(package):
            found[name] = found[own.get(package.name, name)] = package
    return found


def list_pip_pins(project: Project, resolution: Resolution) -> list[tuple[str, SpecifierSet]]:
    """The limits that the pip side puts on ordinary packages, on this target."""
    stack = resolution.names
    environment = resolution.target.get_marker_variables()
    return [
        (entry.name, wanted.specifier)
        for entry in (*project.entries, *project.constraints)
        if entry.installer == "pip" and entry.name and entry.name not in stack
        if (wanted := entry.requirement) and not is_direct(entry.text)
        if wanted.marker is None or wanted.marker.evaluate(environment)
    ]


def _meets(package: CondaPackage, specifier: SpecifierSet) -> bool:
    version = parse_pep440(package.version)
    return specifier.contains(version, prereleases=True) if version else not specifier


def find_unmet(
    limits: Sequence[tuple[str, SpecifierSet]], found: dict[str, CondaPackage]
) -> list[str]:
    unmet = ((n, limit) for n, limit in limits if n in found and not _meets(found[n], limit))
    return sorted({make_spec(found[name].name, limit) for name, limit in unmet})


def find_replaced_by_pip(
    solved: Sequence[CondaPackage], project: Project, resolution: Resolution
) -> dict[str, str]:
    """The distributions whose conda version is not what the project asks of pip, with a note."""
    found = map_distributions(solved, resolution)
    asked = {
        name: f"{name}{specifier}"
        for name, specifier in list_pip_pins(project, resolution)
        if name in found and not _meets(found[name], specifier)
    }
    asked |= {
        entry.name: strip_credentials(entry.text)
        for entry in project.entries
        if entry.installer == "pip" and is_direct(entry.text)
        if entry.name and entry.name in found and entry.name not in resolution.names
    }
    return {
        name: f"conda cannot supply {wanted}, so pip installs it in place of conda's "
        f"{found[name].name} {found[name].version}."
        for name, wanted in sorted(asked.items())
    }


def refuse_second_copies(solved: Sequence[CondaPackage], resolution: Resolution) -> None:
    """A wheel of the stack must not be installed over a conda build of the same package."""
    found, known = map_distributions(solved, resolution), packages()
    for build in (build for build in resolution.builds if not build.conda):
        same = (build.name, *(known[build.name].replaces if build.name in known else ()))
        if copy := next((found[name] for name in same if name in found), None):
            users = ", ".join(p.name for p in solved if copy.name in list_dependency_names(p))
            raise SecondCopy(
                build.name,
                f"the stack takes {build} as a wheel from {build.source}, but conda would install "
                f"{copy.name} {copy.version} too, for {users or 'the project'}",
                remedy=f"Move {users or copy.name} under `pip:`, or name only conda channels and "
                "pypi in --source.",
            )


def find_pip_versions(
    pip_side: Callable[..., Sequence[PipPackage]],
    project: Project,
    resolution: Resolution,
    supplied: Mapping[str, str],
    conflict: LockConflict,
) -> dict[str, str]:
    """What uv would take of the packages in `conflict` that conda was free to choose."""
    fixed = resolution.names.union(list_pinned(project.entries))
    held = replace(resolution, holds=tuple(replace(h, conda=False) for h in resolution.holds))
    ranges = tuple(
        make_entry(entry.requirement.name, str(entry.requirement.specifier), "pip")
        for entry in project.entries
        if entry.installer == "conda" and entry.requirement and entry.name not in fixed
    )
    project = replace(project, constraints=(*project.constraints, *ranges))
    free: set[str] = set()
    while more := (supplied.keys() & set(conflict.packages)) - fixed - free:
        free |= more
        given = {name: supplied[name] for name in supplied.keys() - free}
        try:
            taken = pip_side(project, held, supplied=given)
        except LockConflict as again:
            conflict = again
        else:
            other = (p for p in taken if p.name in free and p.version != supplied[p.name])
            return {p.name: p.version for p in other if p.version}
    raise conflict
