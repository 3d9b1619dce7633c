"""Which package supplies a module, from `knowledge/providers.toml`."""

import sys
from functools import cache

from gpufix.catalog.files import CatalogRecord, read_knowledge


class Repository(CatalogRecord, frozen=True, kw_only=True):
    """Where a module comes from that its authors have put on no index."""

    url: str
    file: str
    """The module's file in the repository."""


class Backends(CatalogRecord, frozen=True, kw_only=True):
    """A package imports the package `default`, unless `variable` names one of the `others`."""

    variable: str
    default: str
    others: frozenset[str]


class ProviderTable(CatalogRecord, frozen=True, kw_only=True):
    modules: dict[str, str]
    """For each module, "PACKAGE VERSION": the release whose files were seen to hold it."""
    repositories: dict[str, Repository]
    backends: dict[str, Backends]
    once_standard: frozenset[str]
    """The modules that have left Python's standard library."""
    stored_as: dict[str, str]
    """A module that its package keeps under another name, and offers through an import hook."""
    short_names: dict[str, str]
    """What code calls a module by custom, as after `import numpy as np`."""


@cache
def load_providers() -> ProviderTable:
    return read_knowledge("providers.toml", ProviderTable)


def is_standard(dotted: str) -> bool:
    """Whether any Python that gpufix supports has its top module in the standard library."""
    top = dotted.partition(".")[0]
    return top in sys.stdlib_module_names or top in load_providers().once_standard


def find_listed_module(dotted: str) -> str:
    """The module of the table that is `dotted`, or the nearest above it. Empty if there is none."""
    table = load_providers()
    while dotted and dotted not in table.modules and dotted not in table.repositories:
        dotted = dotted.rpartition(".")[0]
    return dotted


def list_listed_modules(package: str) -> list[str]:
    return _map_packages().get(package, [])


@cache
def _map_packages() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for module, release in load_providers().modules.items():
        found.setdefault(release.split()[0], []).append(module)
    return found
