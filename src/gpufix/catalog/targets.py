"""Common Pythons, GPUs and drivers, from `knowledge/pythons.toml` and `matrix.toml`."""

from collections.abc import Iterator
from functools import cache

from gpufix.catalog.files import Record, read
from gpufix.target import Gpu


class _Pythons(Record, frozen=True, kw_only=True):
    cite: str
    preferred: tuple[str, ...]


@cache
def known_pythons() -> tuple[str, ...]:
    """The most widely served first."""
    return read("pythons.toml", _Pythons).preferred


class _Axes(Record, frozen=True, kw_only=True):
    cite: str
    drivers: tuple[str, ...]
    gpus: dict[str, str]


def machines() -> Iterator[tuple[Gpu, tuple[str, ...]]]:
    """The GPU of each row, with the drivers."""
    axes = read("matrix.toml", _Axes)
    return ((Gpu(name, capability), axes.drivers) for capability, name in axes.gpus.items())
