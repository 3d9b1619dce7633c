"""Reads one settings file: a pyproject.toml's [tool.gpufix], or the user's config.toml."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import tomli
from msgspec import Struct

from gpufix.errors import InputError
from gpufix.system.textfiles import read_text

if TYPE_CHECKING:
    from gpufix.machine.survey import Named

_EXAMPLES = {
    "sources": 'sources = ["pypi", "conda-forge"]',
    "mirrors": 'mirrors = { pytorch = "https://mirror.example/whl" }',
    "target": 'target = { gpu = "A100", driver = "550" }, or target = "cluster.json"',
    "cache-dir": 'cache-dir = "/scratch/gpufix"',
}


class _Target(Struct, frozen=True, kw_only=True):
    gpu: str | tuple[str, ...] = ()
    driver: str | int | None = None
    python: str | None = None
    platform: str | None = None
    glibc: str | None = None
    file: str | tuple[str, ...] = ()


class _Values(Struct, frozen=True, kw_only=True, rename="kebab"):
    sources: str | tuple[str, ...] | None = None
    mirrors: dict[str, str] = {}
    target: str | _Target | None = None
    cache_dir: str = ""


class SettingsFile(Struct, frozen=True):
    """Its keys and types are right. A value is checked when it is used, so a flag can overrule."""

    path: Path
    values: _Values

    def cache_folder(self) -> Path | None:
        return self._beside(self.values.cache_dir) if self.values.cache_dir.strip() else None

    def source_names(self) -> tuple[str, ...] | None:
        from gpufix.catalog.sources import parse_sources

        if (listed := self.values.sources) is None:
            return None
        with blaming(f"{self.path}: sources"):
            return parse_sources(listed if isinstance(listed, str) else ",".join(listed))

    def mirror_urls(self, besides: Container[str]) -> dict[str, str]:
        from gpufix.catalog.sources import parse_source
        from gpufix.indexes.addresses import as_url

        with blaming(f"{self.path}: mirrors"):
            return {
                source: as_url(self._address(address.strip()))
                for name, address in self.values.mirrors.items()
                if (source := parse_source(name)) not in besides
            }

    def named(self) -> "Named | None":
        from gpufix.machine.flags import listed, parse_named

        if (given := self.values.target) is None:
            return None
        given = _Target(file=given) if isinstance(given, str) else given
        with blaming(f"{self.path}: target"):
            if not (given.gpu or given.file):
                raise InputError("it names no gpu or file", remedy=f"Write {_EXAMPLES['target']}.")
            return parse_named(
                gpu=given.gpu,
                driver=None if given.driver is None else str(given.driver),
                python=given.python,
                platform=given.platform,
                glibc=given.glibc,
                target=[self._beside(str(name)) for name in listed(given.file)],
            )

    def _address(self, address: str) -> str:
        return str(self._beside(address)) if address and "://" not in address else address

    def _beside(self, name: str) -> Path:
        name = os.path.expanduser(name.strip())  # noqa: PTH111 (Path's fails on an unknown user)
        return self.path.parent / name


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Says where a bad value came from."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error), where=where, remedy=error.remedy) from error


def read_settings(path: Path) -> SettingsFile:
    return _parsed(path, read_text(path))


@lru_cache(maxsize=4)
def _parsed(path: Path, text: str) -> SettingsFile:
    try:
        # Numbers stay as written: Python 3.10 is not 3.1.
        table = tomli.loads(text.replace("\xa0", " "), parse_float=str)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        where = f"{path}:{line[1]}" if line else str(path)
        raise InputError(f"not TOML: {error}", where=where, remedy="Correct it.") from None
    if path.name == "pyproject.toml":
        tools = table["tool"] if isinstance(table.get("tool"), dict) else {}
        table = next((tools[name] for name in tools if name.lower() == "gpufix"), {})
    if isinstance(table, dict):
        _check_keys(table, _Values, path, text)
        if isinstance(table.get("target"), dict):
            _check_keys(table["target"], _Target, path, text)
    try:
        if "\\x00" in repr(table):
            raise msgspec.ValidationError("a value holds a null character")
        return SettingsFile(path, msgspec.convert(table, _Values))
    except msgspec.ValidationError as error:
        key = next((key for key in _EXAMPLES if f"`$.{key}" in str(error)), "sources")
        where, remedy = _place(key, path, text), f"Write, for example, {_EXAMPLES[key]}."
        raise InputError(f"a wrong setting: {error}", where=where, remedy=remedy) from None


def _check_keys(table: dict[str, Any], shape: type[Struct], path: Path, text: str) -> None:
    known = [field.encode_name for field in msgspec.structs.fields(shape)]
    for key in table:
        if key not in known:
            from gpufix.system.typos import did_you_mean

            hint = "This file needs no [tool.gpufix] line. " if key == "tool" else ""
            remedy = f"{hint or did_you_mean(key, known)}The keys here are {', '.join(known)}."
            raise InputError(
                f"unknown setting {key!r}", where=_place(key, path, text), remedy=remedy
            )


def _place(key: str, path: Path, text: str) -> str:
    """The file, with the first line of gpufix's table that has `key`."""
    table = re.search(r"(?mi)^[ \t]*\[[ \t]*tool[ \t]*\.[ \t]*gpufix", text)
    pattern = re.compile(rf"(?m)^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?[ \t]*[=.\]]")
    found = pattern.search(text, table.start() if table else 0)
    line = found and text.count("\n", 0, found.start()) + 1
    return f"{path}:{line}" if line else str(path)
