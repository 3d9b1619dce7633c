"""Asks uv which versions it would choose if gpufix had no say."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.sources import locate
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.direct import is_direct
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.uv_compile import UvCompile
from gpufix.target import Target
from gpufix.versions import find_pinned_version


def find_plain_versions(
    project: Project,
    target: Target,
    indexes: Indexes,
    *,
    constraints: Sequence[str] = (),
    exclude_newer: str | None = None,
) -> dict[str, str]:
    """The versions that uv alone gives the project's pip entries, less their choice of build."""

    def plain(entries: Sequence[Entry]) -> tuple[Entry, ...]:
        return tuple(_drop_build(entry) for entry in entries if entry.installer == "pip")

    rest = replace(project, entries=plain(project.entries), constraints=plain(project.constraints))
    if not rest.entries:
        return {}
    with tempfile.TemporaryDirectory(prefix="gpufix-") as folder:
        compiler = UvCompile(rest, target, indexes, Path(folder), exclude_newer)
        found = compiler.versions([], constraints)
    return {name: version for name, (version, _) in found.items() if version}


def _drop_build(entry: Entry) -> Entry:
    """`entry` without its local tag; a wheel of a GPU index becomes a pin of its version."""
    wanted, version = entry.requirement, find_pinned_version(entry.requirement)
    if not is_direct(entry.text):
        specifier, semicolon, marker = entry.text.partition(";")
        return replace(entry, text=re.sub(r"\+[\w.*-]+", "", specifier) + semicolon + marker)
    if wanted and version and locate(wanted.url or ""):
        marker = f" ; {wanted.marker}" if wanted.marker else ""
        extras = ",".join(sorted(wanted.extras))
        return replace(entry, text=f"{wanted.name}[{extras}]=={version.public}{marker}")
    return entry
