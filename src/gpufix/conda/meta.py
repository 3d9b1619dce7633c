"""The one reader of conda-meta, where each installed conda package has a JSON file."""

from pathlib import Path

import msgspec
from msgspec import Struct

from gpufix.conda.records import PackageRecord
from gpufix.errors import InputError


class CondaPath(Struct, frozen=True, rename={"path": "_path"}):
    path: str
    size_in_bytes: int | None = None
    sha256: str | None = None
    sha256_in_prefix: str | None = None
    prefix_placeholder: str | None = None

    @property
    def installed_sha256(self) -> str | None:
        """Some tools record a second hash only for a file in which they replaced the prefix."""
        return self.sha256_in_prefix or (None if self.prefix_placeholder else self.sha256)


class CondaPaths(Struct, frozen=True):
    paths: tuple[CondaPath, ...] = ()


class PrefixRecord(PackageRecord, frozen=True, kw_only=True):
    """A package's record with the files that it installed, relative to the prefix."""

    files: tuple[str, ...] = ()
    paths_data: CondaPaths | None = None

    @property
    def paths(self) -> tuple[CondaPath, ...]:
        return self.paths_data.paths if self.paths_data else ()


def read_prefix_record(path: Path) -> PrefixRecord:
    try:
        return msgspec.json.decode(path.read_bytes(), type=PrefixRecord)
    except (OSError, msgspec.DecodeError) as error:
        remedy = "Delete this file and install its package again with conda."
        problem = f"cannot read this record: {error}"
        raise InputError(problem, where=str(path), remedy=remedy) from error


def read_prefix_records(prefix: Path) -> list[PrefixRecord]:
    """Sorted by name. A venv, or a folder that does not exist, has none."""
    records = map(read_prefix_record, prefix.glob("conda-meta/*.json"))
    return sorted(records, key=lambda record: (record.name, record.version, record.build))


def find_file_owner(prefix: Path, file: Path) -> str | None:
    """The name of the conda package that installed `file`, which may be a link."""
    place, root = file.parent.resolve() / file.name, prefix.resolve()
    if not place.is_relative_to(root):
        return None
    name = place.relative_to(root).as_posix()
    return next((r.name for r in read_prefix_records(prefix) if name in r.files), None)
