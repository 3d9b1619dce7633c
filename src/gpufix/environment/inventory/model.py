"""What an environment holds: the records of `gpufix.environment.inventory.scan`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.environment.installed import Distribution
from gpufix.environment.model import Environment

if TYPE_CHECKING:  # It brings in the resolver's records and packaging's tags.
    from gpufix.conda.records import CondaPackage

NATIVE = re.compile(r"\.(so(\.\d+)*|dll|pyd)$", re.IGNORECASE)

Place = Literal["PYTHONPATH", "user site", "environment", "system site"]


class Site(Struct, frozen=True):
    """A folder that Python imports from."""

    path: Path
    place: Place


class Copy(Struct, frozen=True, kw_only=True):
    """One installed copy of a package."""

    name: str
    """As the knowledge base has it: "torch" for conda's "pytorch"."""
    version: str
    """With its local tag."""
    site: Site
    distribution: Distribution | None = None
    """None for a conda package that is no Python distribution, or whose metadata is gone."""
    conda: CondaPackage | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Installed(Copy, frozen=True, kw_only=True):
    """The copy of a GPU package that an import finds."""

    build: Build
    """One that was measured here has no source, unless its installer recorded one."""
    files: tuple[Path, ...]
    """Its libraries and extension modules, as its installer recorded them."""


class Inventory(Struct, frozen=True, kw_only=True):
    env: Environment
    sites: tuple[Site, ...]
    """In import order."""
    packages: tuple[Installed, ...]
    """Those of a known family, and any other with GPU code that is linked to one of them."""
    copies: tuple[Copy, ...]
    """Every copy of every package, in import order."""
    versions: dict[str, str]
    """Of the packages that are not among `packages`, the version that an import finds."""
    linked: dict[str, tuple[Path, ...]] = {}
    """Of those others, the ones that are linked to a GPU package, with the files that are."""
    unreadable: tuple[Installed, ...] = ()
    """GPU packages whose files could not be measured. Their builds hold a name and no more."""
    unknown: tuple[str, ...] = ()
    """Why they could not, a sentence each."""

    @property
    def builds(self) -> tuple[Build, ...]:
        return tuple(package.build for package in self.packages)
