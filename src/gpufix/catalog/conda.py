"""Facts about conda packages, from `knowledge/conda-names.toml` and `conda.toml`."""

from functools import cache

from gpufix.catalog.files import CatalogRecord, read_knowledge


class CondaNames(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    base_channels: tuple[str, ...]
    default_channels: tuple[str, ...]
    gpu_channels: tuple[str, ...]
    not_distributions: frozenset[str]
    companions: dict[str, tuple[str, ...]]
    distributions: dict[str, str]


@cache
def load_conda_names() -> CondaNames:
    return read_knowledge("conda-names.toml", CondaNames)


class CondaRecipes(CatalogRecord, frozen=True, kw_only=True):
    """How conda recipes package CUDA. The comments in `knowledge/conda.toml` explain each field."""

    cite: str
    skipped: frozenset[str]
    runtimes: tuple[str, ...]
    companions: dict[str, str]
    holds: dict[str, tuple[str, ...]]


@cache
def load_conda_recipes() -> CondaRecipes:
    return read_knowledge("conda.toml", CondaRecipes)
