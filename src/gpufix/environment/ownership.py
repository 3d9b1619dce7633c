"""Tells the distributions that conda installed from those that pip did, in one prefix."""

import re
from pathlib import Path

import msgspec

from gpufix.environment.installed import Distribution
from gpufix.environment.listings import CondaRecord

_METADATA = re.compile(r"site-packages[/\\]([^/\\]+\.(?:dist|egg)-info)(?:[/\\]|$)")


def conda_owner(prefix: Path, file: Path) -> str | None:
    """The conda package that installed `file`, which may be a link."""
    place, root = file.parent.resolve() / file.name, prefix.resolve()
    for path in prefix.glob("conda-meta/*.json") if place.is_relative_to(root) else ():
        record = msgspec.json.decode(path.read_bytes(), type=CondaRecord)
        if place.relative_to(root).as_posix() in record.files:
            return record.name
    return None


class Ownership:
    def __init__(self, prefix: Path) -> None:
        """Read conda-meta, which `gpufix.conda.installed` has found sound. A venv has none."""
        self._owners: dict[str, str] = {}
        self._record_sizes: dict[str, int | None] = {}
        for path in prefix.glob("conda-meta/*.json"):
            record = msgspec.json.decode(path.read_bytes(), type=CondaRecord)
            for file in record.files:
                if "-info" in file and (found := _METADATA.search(file)):
                    self._owners[found[1]] = record.name
            for entry in record.paths_data.paths if record.paths_data else ():
                if entry.path.endswith("/RECORD") and (found := _METADATA.search(entry.path)):
                    self._record_sizes[found[1]] = entry.size_in_bytes

    def owner(self, dist: Distribution) -> str | None:
        """The conda package that `dist` is part of, unless pip has since written over it."""
        size, record = self._record_sizes.get(dist.path.name), dist.path / "RECORD"
        # Some conda packages keep the INSTALLER of the pip that built them.
        if dist.installer != "conda" and size and record.exists() and record.stat().st_size != size:
            return None
        return self._owners.get(dist.path.name)

    def claims(self) -> dict[str, str]:
        """Each metadata folder that conda has on record, with its conda package."""
        return self._owners
