"""The shape of `knowledge/documented/*.toml`: builds known from public sources, not measured.

A table names releases, lists the CUDA variants and platforms in which a source has them, and then
states facts about any selection of those builds. Text may hold the placeholders {release},
its {series} ("2.4") and {series_digits} ("24"), the build's {version}, and its {cuda} ("12.1"),
{digits} ("121") and {major} ("12").
"""

from datetime import date
from typing import Literal

from msgspec import field

from gpufix.catalog.builds import CondaSelector, Role
from gpufix.catalog.files import CatalogRecord
from gpufix.target import Platform


class ReleaseGroup(CatalogRecord, frozen=True, kw_only=True):
    """Packages that came out together, with their versions."""

    of: dict[str, str]
    """With a `name`, a package may have several versions, separated by spaces."""
    name: str = ""
    """The version that names the release, if it is not the first package's."""
    pythons: str = ""
    """Separated by spaces."""


class BuildFilter(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    """A key of the table's `cites`."""
    releases: str = ""
    """A PEP 440 specifier on the version that names the release, or several joined by "|"."""
    versions: str = ""
    """The same on the build's own version."""
    packages: tuple[str, ...] = ()
    platforms: tuple[Platform, ...] = ()


class BuildListing(BuildFilter, frozen=True, kw_only=True):
    """These builds exist."""

    source: str
    variants: str = ""
    """Their CUDA runtimes, separated by spaces; empty for builds without CUDA."""
    set: dict[str, object] = field(default_factory=dict)
    """Fields of `Traits` that only these builds have, such as their index. They win over facts."""


class Traits(CatalogRecord, frozen=True, kw_only=True):
    """What a fact can say about a build; see `Build`. Lists of words are separated by spaces."""

    index: str = ""
    local: str = ""
    pythons: str = ""
    requires_python: str = ""
    glibc: str = ""
    platform_tag: str = ""
    """The last part of its wheels' names; "" where that is not known."""
    python_tag: str = ""
    """For one wheel that serves every Python, the rest of its tag: "py3-none"."""
    yanked: bool = False
    """Only an exact pin gets it: it is deprecated, or its index may no longer serve it."""
    conda: CondaSelector | None = None
    cudnn: str = ""
    abi: Literal["cxx11", "pre-cxx11"] | None = None
    archs: str = ""
    """As compilers name them, with "86" short for "sm_86"."""
    carries: tuple[Role, ...] = ()
    needs: str = ""
    """Stems from `knowledge/libraries.toml`, such as "cublas"; "cudnn-parts" for its parts."""
    provides: str = ""
    requires: tuple[str, ...] = ()
    """Facts add to these; a later requirement replaces an earlier one on the same package."""


class Fact(BuildFilter, frozen=True, kw_only=True):
    """Sets traits of the builds that it selects. Of two facts, the later one wins."""

    cuda: str = ""
    """A specifier on the build's CUDA runtime."""
    sources: tuple[str, ...] = ()
    set: dict[str, object]
    """Fields of `Traits`."""


class DocumentedTable(CatalogRecord, frozen=True, kw_only=True):
    base: str = ""
    """Another table, whose releases and facts come before this one's."""
    release: tuple[ReleaseGroup, ...] = ()
    listing: tuple[BuildListing, ...] = ()
    fact: tuple[Fact, ...] = ()
    released: dict[str, dict[str, date]] = field(default_factory=dict)
    """Release days by package and version, for releases that the default index does not have."""
    cites: dict[str, str] = field(default_factory=dict)
