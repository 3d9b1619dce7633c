"""What `resolve` adds to its answer: warnings on an old project's code, and hints."""

from collections.abc import Iterator
from datetime import date, timedelta

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.commands.resolve.gaps import gaps
from gpufix.errors import OutsideError
from gpufix.lockfiles.model import Lock
from gpufix.project.model import Project
from gpufix.stack.breaks import crossed_breaks
from gpufix.stack.model import Resolution
from gpufix.stack.request import Settings

_OLD = timedelta(days=365)
_UNCHECKED = "Other pins may have to move too. Without --offline, the proposal covers them."


def advised(
    resolution: Resolution,
    project: Project,
    settings: Settings,
    lock: Lock | None,
    *,
    offline: bool,
) -> Resolution:
    proposes = resolution.status != "resolved"
    moves = [change for change in resolution.changes if proposes and change.kind != "driver"]
    ordinary = any(entry.name not in packages() for entry in project.entries)
    notes = [_UNCHECKED] if offline and moves and ordinary else []
    notes += [] if settings.exclude_newer else _suggested_date(project)
    if resolution.status != "impossible":
        notes += gaps(resolution, project, lock)
    return replace(
        resolution,
        findings=(*resolution.findings, *crossed_breaks(moves)),
        notes=(*resolution.notes, *notes),
    )


def _suggested_date(project: Project) -> Iterator[str]:
    """A note if the project is a git checkout whose last commit is old."""
    folder = project.folder.absolute()
    if not project.files or not any((f / ".git").exists() for f in (folder, *folder.parents)):
        return
    from gpufix.system.tools import run_tool

    try:
        # Unlike `git log`, rev-list runs no program that the checkout's settings name.
        said = run_tool(["git", "rev-list", "-1", "--timestamp", "HEAD", "--"], cwd=folder)
        last = date.fromtimestamp(int(said.partition(" ")[0]))
    except (OutsideError, ValueError, OverflowError):
        return
    if date.today() - last > _OLD:
        yield (
            f"The last commit here is from {last}. For the unpinned dependencies of that day, "
            f"add --exclude-newer {last}."
        )
