"""The operations that `verify` runs for each framework, from `knowledge/probes.toml`."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache

from msgspec import field

from gpufix.catalog.files import CatalogRecord, read_entries


class Probe(CatalogRecord, frozen=True, kw_only=True):
    module: str
    """The module to import, such as "torch"."""
    script: str
    """The module of `probes` that holds its operations."""
    operations: tuple[str, ...]
    packages: tuple[str, ...]
    """Globs on the names of the packages that install the module."""
    gpu_code: tuple[str, ...] = ()
    """Globs on the names of other packages that may hold its GPU code."""
    cite: str
    """The documentation of the functions that its operations call."""
    host: str = ""
    """For an extension, its framework's module. Both are run in one process."""
    variables: dict[str, str] = field(default_factory=dict)
    cpu_variables: dict[str, str] = field(default_factory=dict)
    """Further variables for a run on the CPU."""

    def is_installed(self, names: Collection[str]) -> bool:
        return _has_match(names, self.packages)

    def covers(self, names: Collection[str]) -> bool:
        return _has_match(names, (*self.packages, *self.gpu_code))


@cache
def load_probes() -> dict[str, Probe]:
    return {probe.module: probe for probe in read_entries("probes.toml", "probe", Probe)}


def _has_match(names: Collection[str], globs: Collection[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in names for glob in globs)
