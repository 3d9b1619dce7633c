"""Which Python distribution a conda package installs, by `knowledge/conda-names.toml`."""

from functools import cache

from packaging.utils import canonicalize_name

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read
from gpufix.catalog.packages import name_for_conda
from gpufix.conda.records import dependency_names
from gpufix.lockfiles.model import CondaPackage


class Names(Record, frozen=True, kw_only=True):
    cite: str
    base_channels: tuple[str, ...]
    default_channels: tuple[str, ...]
    gpu_channels: tuple[str, ...]
    not_distributions: frozenset[str]
    companions: dict[str, tuple[str, ...]]
    distributions: dict[str, str]


@cache
def names() -> Names:
    return read("conda-names.toml", Names)


def distribution_of(package: CondaPackage) -> str | None:
    """Its normalised PyPI name; None if it is no Python distribution."""
    if "python" not in dependency_names(package) or package.name in names().not_distributions:
        return None
    return canonicalize_name(
        names().distributions.get(package.name) or name_for_conda(package.name)
    )
