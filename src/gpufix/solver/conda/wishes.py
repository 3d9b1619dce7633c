"""What the pip side of a conda project needs of the packages that conda supplies."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.lockfiles.model import LockConflict, PipPackage
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.uv_failures import words_of
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import pinned_version


def wishes_of_pip(
    pip_side: Callable[..., Sequence[PipPackage]],
    project: Project,
    resolution: Resolution,
    supplied: Mapping[str, str],
    conflict: LockConflict,
) -> dict[str, Entry]:
    """Pins at pip's own choice for the packages in `conflict` that conda was free to choose."""
    fixed = {choice.build.name for choice in resolution.stack}
    fixed |= {e.name for e in project.entries if e.name and pinned_version(e.requirement)}
    held = replace(resolution, holds=tuple(replace(h, conda=False) for h in resolution.holds))
    ranges = tuple(
        _wish(f"{entry.name}{entry.requirement.specifier}")
        for entry in project.entries
        if entry.installer == "conda" and entry.requirement and entry.name not in fixed
    )
    project = replace(project, constraints=(*project.constraints, *ranges))
    free: set[str] = set()
    while more := (supplied.keys() & set(words_of(conflict.message))) - fixed - free:
        free |= more
        try:
            taken = pip_side(
                project, held, supplied={n: supplied[n] for n in supplied.keys() - free}
            )
        except LockConflict as again:
            conflict = again
        else:
            other = (p for p in taken if p.name in free and p.version != supplied[p.name])
            return {p.name: _wish(f"{p.name}=={p.version}") for p in other if p.version}
    raise conflict


def _wish(text: str) -> Entry:
    wanted = Requirement(text)
    return Entry(text=text, installer="pip", origin="pip", name=wanted.name, requirement=wanted)
