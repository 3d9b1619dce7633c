"""Tells the packages that gpufix has data on from those that it cannot vouch for."""

import re
from functools import cache

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read
from gpufix.catalog.packages import packages
from gpufix.versions import normalised


class _File(Record, frozen=True, kw_only=True):
    cite: str
    gpu_names: str
    """A regular expression that finds a sign of CUDA in a name or a conda build string."""
    names: str
    """Packages that have no GPU code and bring none, normalised and separated by spaces."""


@cache
def _file() -> _File:
    return read("ordinary.toml", _File)


@cache
def _known() -> frozenset[str]:
    stand_ins = (name for package in packages().values() for name in package.replaces)
    return frozenset((*_file().names.split(), *packages(), *stand_ins))


def has_data(name: str) -> bool:
    """Whether it has a family, as torch has, or is known to need no GPU, as numpy is."""
    return normalised(name) in _known()


def names_cuda(text: str) -> bool:
    """True for "cudf-cu12", and for conda's "cuda120py311_0"."""
    return bool(re.search(_file().gpu_names, text))
