"""Other names for a requirement, from `knowledge/renames.toml` and `spellings.toml`.

A rename replaces a name that cannot be installed: sklearn becomes scikit-learn. A spelling picks
a CUDA by name: cupy-cuda11x or cupy-cuda12x.
"""

from functools import cache
from typing import Literal

from gpufix.catalog.files import CatalogRecord, read_entries


class Rename(CatalogRecord, frozen=True, kw_only=True):
    name: str
    installer: Literal["pip", "conda"] = "pip"
    build: str = "*"
    """For conda, a glob on the build string."""
    to: str = ""
    """Empty if the line is to be left out."""
    keeps_pin: bool = False
    """If true, a pin on the old name is kept for the new one."""
    pin_places: int | None = None
    """How many numbers of the pin to keep: 2 turns 11.3.1 into 11.3."""
    reason: str
    cite: str


@cache
def load_renames(installer: str = "pip") -> dict[str, Rename]:
    listed = read_entries("renames.toml", "rename", Rename)
    return {rename.name: rename for rename in listed if rename.installer == installer}


class SpellingSet(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    spellings: tuple[str, ...]
    reason: str = "its CUDA does not fit"
    plain: str = ""
    """A package that runs on the CPU unless it has an extra, or the project lists a GPU build of
    one of its `parts`."""
    parts: tuple[str, ...] = ()


@cache
def load_spellings() -> tuple[SpellingSet, ...]:
    return read_entries("spellings.toml", "choice", SpellingSet)
