"""Packages that a project ties to an index of their own, which must serve no other."""

from pathlib import Path

from gpufix.indexes.logins import Logins
from gpufix.lockfiles.direct import absolute_url, is_fixed
from gpufix.project.model import Entry, Project
from gpufix.stack.remainder import with_own_index
from gpufix.system.variables import expanded
from gpufix.target import Target


def uv_inputs(project: Project, target: Target, scratch: Path, logins: Logins) -> list[str]:
    """Further input files for `uv pip compile`. Only a pyproject.toml can say this to uv."""
    if not (tied := with_own_index(project, target)):
        return []
    import tomli_w

    def address(entry: Entry) -> str:
        index = logins.with_login(expanded(entry.index, where=str(entry.origin)))
        return index if is_fixed(index) else absolute_url(index, project.folder)

    names = {url: f"own-{n}" for n, url in enumerate(dict.fromkeys(map(address, tied.values())))}
    uv = {
        "sources": {name: {"index": names[address(entry)]} for name, entry in tied.items()},
        "index": [{"name": name, "url": url, "explicit": True} for url, name in names.items()],
    }
    table = {"name": "gpufix-input", "version": "0", "dependencies": list(tied)}
    path = scratch / "own-indexes" / "pyproject.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(tomli_w.dumps({"project": table, "tool": {"uv": uv}}), "utf-8")
    return [str(path)]
