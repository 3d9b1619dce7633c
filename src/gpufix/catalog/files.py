"""Reads the TOML files of `knowledge/` into typed records."""

from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec import Struct

from gpufix.errors import InputError
from gpufix.paths import locate_shipped

T = TypeVar("T")


class CatalogRecord(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """The base of every record in `knowledge/`. A misspelt key is an error."""


def read_knowledge(name: str | Path, shape: type[T]) -> T:
    """The TOML file `name` under `knowledge/`, checked against `shape`."""
    path = locate_shipped("knowledge") / name
    try:
        # tomli's wheels are compiled, and nearly three times as fast as tomllib.
        return msgspec.convert(tomli.loads(path.read_text("utf-8")), shape, str_keys=True)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(str(error), where=str(path), remedy="Correct this file.") from error


def read_knowledge_folder(name: str, shape: type[T]) -> list[T]:
    paths = sorted((locate_shipped("knowledge") / name).glob("*.toml"))
    return [read_knowledge(path, shape) for path in paths]


def read_entries(name: str, key: str, shape: type[T]) -> tuple[T, ...]:
    """The `[[key]]` tables of a file that has nothing else, or of a folder of such files."""
    fields = [("entries", GenericAlias(tuple, (shape, ...)))]
    file: Any = msgspec.defstruct("File", fields, bases=(CatalogRecord,), rename={"entries": key})
    if name.endswith(".toml"):
        return tuple(read_knowledge(name, file).entries)
    return tuple(entry for one in read_knowledge_folder(name, file) for entry in one.entries)
