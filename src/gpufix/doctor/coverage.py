"""Lists the packages that were not checked, since gpufix has no data on them.

If a stack was judged (`judged`), the list is cut down to the packages that may hold GPU code.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gpufix.catalog.ordinary import find_bystander_by_name, has_cuda_sign, has_data
from gpufix.conda.records import CondaPackage
from gpufix.system.wording import name_first

if TYPE_CHECKING:
    from gpufix.project.model import Entry

_SHOWN = 6


def describe_unchecked(names: Sequence[str]) -> tuple[str, ...]:
    """One sentence, or none."""
    return (f"gpufix has no data on {name_briefly(names)}.",) if names else ()


def name_briefly(names: Sequence[str]) -> str:
    """Such as "cudf-cu12, a, b and 9 more". Names that speak of CUDA come first."""
    return name_first(sorted(names, key=lambda name: not has_cuda_sign(name)), _SHOWN)


def list_unchecked_entries(entries: Iterable[Entry], *, judged: bool) -> tuple[str, ...]:
    """For a dependency file. Pure Python packages count, as their dependencies are not seen."""
    named = ((e.name or f"the package at {e.origin}", e.installer) for e in entries)
    return list_unchecked(named, judged)


def list_unchecked(named: Iterable[tuple[str, str]], judged: bool) -> tuple[str, ...]:
    """The names that the catalog lacks, from pairs of a name and its installer.

    System packages such as openssl are left out. So are CUDA's small parts, if a stack was judged.
    """
    omit = ("system", "part") if judged else ("system",)
    names = {
        name
        for name, installer in named
        if not has_data(name)
        if not ((known := find_bystander_by_name(name, "==0", installer)) and known[0].role in omit)
    }
    return tuple(sorted(names))


def has_cuda_in_record(package: CondaPackage) -> bool:
    return any(map(has_cuda_sign, (package.name, package.build, *package.depends)))
