"""Finds the builds that a project's own index lines stand for, as pip would take them.

uv is never given a GPU index, so `torch==2.0.1` under `--index-url .../cu118` would otherwise be
locked as the default index's torch, which is another build.
"""

from collections.abc import Iterator

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.sources import locate
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.direct import is_direct
from gpufix.lockfiles.tags import rank_wheel
from gpufix.project.model import Project
from gpufix.solver.pip.uv_compile import find_plain_versions
from gpufix.stack.model import Choice
from gpufix.stack.remainder import get_local_pin, list_gpu_indexes
from gpufix.target import Target


def find_index_builds(project: Project, target: Target, indexes: Indexes) -> Iterator[Choice]:
    """For each GPU package, the build of its version on the first such index that has one."""
    named = [(source, index) for source, index in list_gpu_indexes(project) if index]
    if not named:
        return
    entries = [entry for entry in project.entries if entry.name in packages()]
    settled = {
        entry.name
        for entry in entries
        if entry.installer == "conda" or get_local_pin(entry) or is_direct(entry.text)
    }

    def offered(name: str, place: tuple[str, str]) -> dict[str, Version]:
        if name in settled or name not in packages() or packages()[name].kind == "library":
            return {}
        names = (file.filename for file in indexes.list_files(*place, name))
        usable = (filename for filename in names if rank_wheel(filename, target) is not None)
        return {v.public: v for v in (parse_wheel_filename(filename)[1] for filename in usable)}

    # As the only index, it also limits the versions: pip would see no newer one.
    only = locate(project.index_url or "") if not project.extra_index_urls else None
    limits = [
        f"{entry.name}<={max(found.values()).public}"
        for entry in entries
        if only in named and only and (found := offered(str(entry.name), only))
    ]
    for name, public in find_plain_versions(project, target, indexes, constraints=limits).items():
        for source, index in named:
            if version := offered(name, (source, index)).get(public):
                build = Build(
                    name=name,
                    version=public,
                    local=version.local or "",
                    source=source,
                    index=index,
                    platform=target.platform,
                    evidence="documented",
                )
                asked = (e.requirement for e in entries if e.name == name and e.requirement)
                extras = tuple(sorted({extra for wanted in asked for extra in wanted.extras}))
                yield Choice(build, "The file names this index.", extras)
                break
