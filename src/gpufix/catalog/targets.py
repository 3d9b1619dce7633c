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
    """The Pythons that gpufix supports, those with the most wheels first."""
    return read("pythons.toml", _Pythons).preferred


class _Axes(Record, frozen=True, kw_only=True):
    cite: str
    drivers: tuple[str, ...]
    gpus: dict[str, str]


def machines() -> Iterator[tuple[Gpu, tuple[str, ...]]]:
    """The GPU of each row of `matrix`, with the drivers of its columns."""
    axes = read("matrix.toml", _Axes)
    return ((Gpu(name, capability), axes.drivers) for capability, name in axes.gpus.items())
