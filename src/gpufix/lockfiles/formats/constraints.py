"""The stack alone, as constraints: https://pip.pypa.io/en/stable/user_guide/#constraints-files."""

from collections.abc import Iterator
from pathlib import Path

from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.formats.header import comment, header_comment
from gpufix.lockfiles.formats.pins import wheel_url
from gpufix.lockfiles.model import Header, Lock
from gpufix.project.model import Project
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import replaced, require_pip_only


def dumps(
    resolution: Resolution, lock: Lock | None, header: Header, indexes: Indexes, path: Path
) -> str:
    """`lock`, if the project was locked, has the URLs. pip allows no extras in constraints, and
    one hash would make it demand hashes of all that is installed later."""
    require_pip_only(Project(), resolution)
    install = [f"pip install -r {path.name}", f"and later: pip install -c {path.name} PACKAGE"]
    return header_comment(header, install) + "\n".join(["", *_lines(resolution, lock, indexes), ""])


def _lines(resolution: Resolution, lock: Lock | None, indexes: Indexes) -> Iterator[str]:
    urls = {p.name: p.wheels[0].url for p in lock.pip if p.wheels} if lock else {}
    for build in (choice.build for choice in resolution.stack):
        if build.source == DEFAULT_SOURCE:
            # `==2.2.2` also accepts, and prefers, another index's 2.2.2+cpu.
            yield f"{build.name}==={build.full_version}"
        else:
            url = urls.get(build.name) or wheel_url(build, resolution.target, indexes)
            yield f"{build.name} @ {url}"
    yield from dict.fromkeys(hold.name + hold.specifier for hold in resolution.holds)
    for name in replaced(resolution):
        warning = f"{name} would overwrite the GPU package. Use --no-deps for what requires it."
        yield comment(warning).rstrip()
