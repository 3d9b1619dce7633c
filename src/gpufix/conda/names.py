"""Which Python distribution a conda package installs, by `knowledge/conda-names.toml`."""

from packaging.utils import canonicalize_name

from gpufix.catalog.conda import names
from gpufix.catalog.packages import name_for_conda
from gpufix.conda.records import CondaPackage, dependency_names


def distribution_of(package: CondaPackage) -> str | None:
    """Its normalised PyPI name; None if it is no Python distribution."""
    if "python" not in dependency_names(package) or package.name in names().not_distributions:
        return None
    return canonicalize_name(
        names().distributions.get(package.name) or name_for_conda(package.name)
    )
