"""The minor faults that an earlier run has searched in vain, kept in the user's cache."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from gpufix import __version__
from gpufix.environment.inventory import Inventory
from gpufix.paths import get_cache_dir
from gpufix.repair.imports.trials import Fault
from gpufix.system.textfiles import read_or_empty, remember


def read_incurable(inventory: Inventory, pins: Mapping[str, str]) -> set[Fault]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(read_or_empty(_locate(inventory, pins)), type=set[Fault])
    return set()


def remember_incurable(
    inventory: Inventory, pins: Mapping[str, str], faults: Collection[Fault]
) -> None:
    remember(_locate(inventory, pins), msgspec.json.encode(sorted(faults)).decode())


def _locate(inventory: Inventory, pins: Mapping[str, str]) -> Path:
    """With other packages or other pins, there may be a cure."""
    env = inventory.env
    facts = [__version__, str(env.prefix.resolve()), env.python, inventory.versions, pins]
    key = hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()
    return get_cache_dir() / "searched" / f"{key[:16]}.json"
