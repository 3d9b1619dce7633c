"""Says which packages of a lock are newer than `--exclude-newer` asked."""

from collections.abc import Iterator

from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.project.model import Project
from gpufix.solver.pip.stack_files import concurrently, release
from gpufix.stack.model import Resolution


def exemptions(
    day: str, lock: Lock, project: Project, resolution: Resolution, indexes: Indexes
) -> Iterator[str]:
    """Notes on the pip packages outside the stack that came out after `day`."""

    def is_newer(package: PipPackage) -> bool:
        files = release(indexes.files(DEFAULT_SOURCE, "", package.name), package.version)
        return min((file.upload_time[:10] for file in files), default="") > day

    stack = {choice.build.name for choice in resolution.stack}
    rest = [package for package in lock.pip if package.by_name and package.name not in stack]
    newer = [p for p, new in zip(rest, concurrently(is_newer, rest, indexes), strict=True) if new]
    entries = (*project.entries, *project.constraints)
    pinned = {entry.name for entry in entries if entry.requirement and entry.requirement.specifier}
    for why, group in (
        ("for the project's pins", [p for p in newer if p.name in pinned]),
        ("since nothing older works here", [p for p in newer if p.name not in pinned]),
    ):
        if group:
            yield f"Newer than {day}, {why}: {', '.join(f'{p.name} {p.version}' for p in group)}."
