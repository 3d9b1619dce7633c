"""Common Pythons, GPUs and drivers, from `knowledge/pythons.toml` and `matrix.toml`."""

from collections.abc import Iterator
from functools import cache

from gpufix.catalog.files import CatalogRecord, read_knowledge
from gpufix.target import Gpu


class _Pythons(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    preferred: tuple[str, ...]


@cache
def load_pythons() -> tuple[str, ...]:
    """The Pythons that gpufix supports, those with the most wheels first."""
    return read_knowledge("pythons.toml", _Pythons).preferred


class _Axes(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    drivers: tuple[str, ...]
    gpus: dict[str, str]


def load_matrix_machines() -> Iterator[tuple[Gpu, tuple[str, ...]]]:
    """The GPU of each row of `matrix`, with the drivers of its columns."""
    axes = read_knowledge("matrix.toml", _Axes)
    return ((Gpu(name, capability), axes.drivers) for capability, name in axes.gpus.items())
