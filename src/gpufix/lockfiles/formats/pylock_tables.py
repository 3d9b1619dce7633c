"""The tables of a pylock.toml, and what its specification demands of them.

https://packaging.python.org/en/latest/specifications/pylock-toml/
`packaging.pylock` also checks them, but refuses sdists with old file names, which uv locks.
"""

import logging
from typing import Any

from msgspec import Struct
from packaging.version import Version

log = logging.getLogger(__name__)

LOCK_VERSION = "1.0"


class PylockPlace(Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    """The keys of the tables `wheels`, `sdist`, `archive`, `directory` and `vcs`."""

    type: str = ""
    name: str = ""
    url: str = ""
    path: str = ""
    commit_id: str = ""
    subdirectory: str = ""
    editable: bool = False
    size: int | None = None
    hashes: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not (self.url or self.path):
            raise ValueError("a url or a path is missing")

    @property
    def sha256(self) -> str:
        return next((v.lower() for k, v in self.hashes.items() if k.lower() == "sha256"), "")


class OwnFacts(Struct, frozen=True):
    version: str = ""
    """What a commit built as. The specification forbids the package's own `version` for it."""


class PackageTools(Struct, frozen=True):
    gpufix: OwnFacts = OwnFacts()


class PylockPackage(Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    name: str
    version: str = ""
    marker: str = ""
    requires_python: str = ""
    vcs: PylockPlace | None = None
    directory: PylockPlace | None = None
    archive: PylockPlace | None = None
    sdist: PylockPlace | None = None
    wheels: tuple[PylockPlace, ...] = ()
    tool: PackageTools | None = None

    def __post_init__(self) -> None:
        sources = (self.vcs, self.directory, self.archive, self.sdist or self.wheels)
        if sum(map(bool, sources)) > 1:
            raise ValueError(f"{self.name} has more than one source")
        if self.vcs and not (self.vcs.type and self.vcs.commit_id):
            raise ValueError(f"the repository of {self.name} has no type or no commit-id")


class PylockFile(Struct, frozen=True, kw_only=True, rename="kebab"):
    lock_version: str
    environments: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()
    dependency_groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ()
    packages: tuple[PylockPackage, ...] = ()
    tool: dict[str, Any] = {}

    def __post_init__(self) -> None:
        found, known = Version(self.lock_version), Version(LOCK_VERSION)
        if found.major != known.major:
            raise ValueError(f"gpufix reads lock-version {known.major}, and this is {found}")
        if found > known:
            log.info("This is lock-version %s, and gpufix reads only the keys of %s.", found, known)
