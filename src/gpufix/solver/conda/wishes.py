"""What the pip side of a conda project needs of the packages that conda supplies."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from gpufix.conflicts import LockConflict
from gpufix.lockfiles.model import PipPackage
from gpufix.project.model import Project
from gpufix.project.syntax.pip_specs import named_entry
from gpufix.stack.model import Resolution
from gpufix.versions import pinned_version


def find_pip_versions(
    pip_side: Callable[..., Sequence[PipPackage]],
    project: Project,
    resolution: Resolution,
    supplied: Mapping[str, str],
    conflict: LockConflict,
) -> dict[str, str]:
    """What uv would take of the packages in `conflict` that conda was free to choose."""
    fixed = {choice.build.name for choice in resolution.stack}
    fixed |= {e.name for e in project.entries if e.name and pinned_version(e.requirement)}
    held = replace(resolution, holds=tuple(replace(h, conda=False) for h in resolution.holds))
    ranges = tuple(
        named_entry(entry.requirement.name, str(entry.requirement.specifier), "pip")
        for entry in project.entries
        if entry.installer == "conda" and entry.requirement and entry.name not in fixed
    )
    project = replace(project, constraints=(*project.constraints, *ranges))
    free: set[str] = set()
    while more := (supplied.keys() & set(conflict.packages)) - fixed - free:
        free |= more
        try:
            taken = pip_side(
                project, held, supplied={n: supplied[n] for n in supplied.keys() - free}
            )
        except LockConflict as again:
            conflict = again
        else:
            other = (p for p in taken if p.name in free and p.version != supplied[p.name])
            return {p.name: p.version for p in other if p.version}
    raise conflict
