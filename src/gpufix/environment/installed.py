"""Lists the Python distributions in an environment, from their metadata files alone."""

import csv
import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from gpufix.environment.model import Environment
from gpufix.versions import normalised

_FIELD = re.compile(rb"^(Name|Version): *(.*?)\s*$", re.MULTILINE | re.IGNORECASE)
_HEAD_BYTES = 4096


class ArchiveInfo(Struct, frozen=True):
    hashes: dict[str, str] = {}
    hash: str = ""
    """The older form, "sha256=...", which is all that older installers write."""

    @property
    def sha256(self) -> str:
        algorithm, _, digest = self.hash.partition("=")
        return self.hashes.get("sha256", digest if algorithm == "sha256" else "")


class DirInfo(Struct, frozen=True):
    editable: bool = False


class VcsInfo(Struct, frozen=True):
    vcs: str
    commit_id: str


class DirectUrl(Struct, frozen=True):
    """direct_url.json (PEP 610): the origin of a package that did not come from an index."""

    url: str
    subdirectory: str = ""
    archive_info: ArchiveInfo | None = None
    dir_info: DirInfo | None = None
    vcs_info: VcsInfo | None = None


class Distribution(Struct, frozen=True, kw_only=True):
    name: str
    """Normalised."""
    version: str
    """With its local tag."""
    installer: str
    """As its INSTALLER file says ("pip", "uv", "conda"); empty if it has none."""
    direct_url: DirectUrl | None
    path: Path
    """Its .dist-info or .egg-info."""

    def files(self, matching: re.Pattern[str] | None = None) -> list[Path]:
        """The files that its installer recorded, or those whose path `matching` finds."""
        if rows := record_rows(self.path):
            base, names = self.path.parent, [row[0] for row in rows]
        else:
            base, names = self.path, _text(self.path / "installed-files.txt")
        wanted = filter(matching.search if matching else None, names)
        return [Path(os.path.normpath(os.path.join(base, name))) for name in wanted]  # noqa: PTH118


def distributions(env: Environment) -> list[Distribution]:
    """What is installed, folder by folder in import order. A name can occur more than once."""
    sites = [site for site in (env.site_packages, *env.other_sites) if site and site.is_dir()]
    return [found for site in sites for found in distributions_in(site)]


def distributions_in(site: Path) -> list[Distribution]:
    # pip renames what it is replacing to "~ame", and leaves that behind when it is killed.
    paths = [
        path
        for path in sorted(site.iterdir())
        if path.name.endswith((".dist-info", ".egg-info")) and not path.name.startswith("~")
    ]
    return [_distribution(path) for path in paths]


def _distribution(path: Path) -> Distribution:
    # The folder's name serves where an interrupted install left no metadata.
    name, _, rest = path.stem.partition("-")
    metadata = path / ("METADATA" if path.suffix == ".dist-info" else "PKG-INFO")
    head = _bytes(path if path.is_file() else metadata, _HEAD_BYTES)
    fields = {
        key.lower(): text.decode(errors="replace") for key, text in _FIELD.findall(head)[::-1]
    }
    return Distribution(
        name=normalised(fields.get(b"name", name)),
        version=fields.get(b"version", rest.partition("-")[0]),
        installer=_bytes(path / "INSTALLER").decode(errors="replace").strip(),
        direct_url=read_url_record(path / "direct_url.json"),
        path=path,
    )


def record_rows(dist_info: Path) -> list[list[str]]:
    """Each file's path, hash and size; none if the RECORD is absent or unreadable."""
    try:
        return [row for row in csv.reader(_text(dist_info / "RECORD")) if row]
    except csv.Error:
        return []


def read_url_record(path: Path) -> DirectUrl | None:
    try:
        return msgspec.json.decode(_bytes(path), type=DirectUrl)
    except msgspec.DecodeError:
        return None


def _text(path: Path) -> list[str]:
    return os.fsdecode(_bytes(path)).splitlines()


def _bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        return b""
