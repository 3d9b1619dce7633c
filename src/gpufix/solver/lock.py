"""Locks a whole project around the stack that the resolver chose."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from gpufix.indexes.client import Indexes
from gpufix.lockfiles.formats.header import header_for
from gpufix.lockfiles.logins import places_of
from gpufix.lockfiles.model import Lock, LockConflict
from gpufix.project.model import Entry, Project
from gpufix.solver.conda.wishes import wishes_of_pip
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.remembering import once
from gpufix.solver.unstated import within_unstated_limits
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import (
    ordinary_part,
    require_pip_only,
)


def lock_project(
    project: Project,
    resolution: Resolution,
    indexes: Indexes,
    *,
    conda: bool,
    exclude_newer: str | None = None,
    sources: Collection[str] | None = None,
) -> Lock:
    """Every package of the environment. `sources` is `--source`, which limits conda's channels.

    Raises BuildsUnavailable, LockConflict or SourceUnreachable.
    """

    indexes.add_project(places_of(project))

    def lock(held: Resolution) -> Lock:
        return _lock_both_sides(project, held, indexes, conda, exclude_newer, sources)

    return within_unstated_limits(resolution, lock)


def _lock_both_sides(
    project: Project,
    resolution: Resolution,
    indexes: Indexes,
    conda: bool,
    exclude_newer: str | None,
    sources: Collection[str] | None,
) -> Lock:
    lock = Lock(header=header_for(resolution), name=project.name if conda else "")
    pip_side = partial(lock_pip, indexes=indexes, exclude_newer=exclude_newer, sources=sources)
    if not conda:
        require_pip_only(project, resolution)
        return replace(lock, pip=pip_side(project, resolution, supplied={}))
    from gpufix.solver.conda.lock import lock_conda

    asked: dict[str, Entry] = {}
    while True:
        wishing = replace(project, constraints=(*project.constraints, *asked.values()))
        side = lock_conda(wishing, resolution, indexes, exclude_newer, sources)
        try:
            question = (
                ordinary_part(wishing, resolution),
                resolution,
                side.supplied,
                exclude_newer,
            )
            solve = partial(pip_side, wishing, resolution, supplied=side.supplied)
            pip = once(indexes, repr(question), solve)
        except LockConflict as conflict:
            # conda chose without knowing what the pip packages need, so ask it again.
            wishes = wishes_of_pip(pip_side, wishing, resolution, side.supplied, conflict)
            if wishes.keys() <= asked.keys():
                raise
            asked |= wishes
        else:
            found = {"conda": side.packages, "channels": side.channels, "notes": side.notes}
            return replace(lock, pip=pip, **found)
