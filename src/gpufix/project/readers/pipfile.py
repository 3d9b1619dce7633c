"""Reads a Pipfile or a Pipfile.lock."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from gpufix.catalog.sources import locate
from gpufix.errors import InputError
from gpufix.project.model import Origin
from gpufix.project.readers.declarations import Declarations, Line, read_declared
from gpufix.project.statements import ProjectSetting, ReaderContext, Statement, parse_python_limit
from gpufix.project.syntax.markers import join_markers
from gpufix.project.syntax.pip_specs import add_extras, add_subdirectory, make_repository_url
from gpufix.project.syntax.tables import FileTable, Origins, decode_table

_MAIN = ("packages", "default")
_DEVELOPMENT = ("dev-packages", "develop")
_SETTINGS = ("source", "requires", "pipenv", "scripts", "_meta")
# Old releases of pipenv list a path or URL under seven digits of its hash.
_NO_NAME = re.compile(r"(?=.*\d)[0-9a-f]{7}")
_OTHER_REPOSITORIES = ("hg", "svn", "bzr")


class _Source(FileTable, frozen=True):
    url: str
    name: str = ""


class _Settings(FileTable, frozen=True):
    source: tuple[_Source, ...] = ()
    sources: tuple[_Source, ...] = ()
    requires: dict[str, str] = {}  # noqa: RUF012
    pipenv: dict[str, object] = {}  # noqa: RUF012


class _Package(FileTable, frozen=True):
    version: str = ""
    extras: tuple[str, ...] = ()
    markers: str = ""
    index: str = ""
    git: str = ""
    ref: str = ""
    subdirectory: str = ""
    file: str = ""
    path: str = ""
    editable: bool = False


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    tables, origins = decode_table(path, text, dict[str, Any]), Origins(path, text)
    try:
        settings = msgspec.convert(tables.get("_meta", tables), _Settings)
        sources = settings.source or settings.sources
        listed = {key: table for key, table in tables.items() if key not in _SETTINGS}
        parts = msgspec.convert(listed, dict[str, dict[str, str | dict[str, Any]]])
        # The first source is the default index. The others serve only packages that name them.
        indexes = {"": "", "pypi": ""} | {s.name: "" if s is sources[0] else s.url for s in sources}
        lines = {
            key: [_make_line(n, value, indexes, origins.find(n)) for n, value in table.items()]
            for key, table in parts.items()
        }
    except msgspec.ValidationError as error:
        remedy = "Correct it; pipenv refuses it too."
        raise InputError(f"cannot be read: {error}", where=str(path), remedy=remedy) from None
    if not any(lines.values()):
        raise InputError("it lists no packages", where=str(path), remedy="Add [packages].")
    yield from (ProjectSetting("index-url", source.url, origins.file) for source in sources[:1])
    gpu_indexes = (source.url for source in sources[1:] if locate(source.url))
    yield from (ProjectSetting("extra-index-url", url, origins.file) for url in gpu_indexes)
    python = settings.requires.get("python_full_version") or settings.requires.get("python_version")
    if python:
        python = re.sub(r"^(?=\d)", "==", re.sub(r"^\d$", r"\g<0>.*", python))
        yield parse_python_limit(python, origins.file)
    if settings.pipenv.get("allow_prereleases"):
        yield ProjectSetting("pip-option", "--pre", origins.find("allow_prereleases"))
    main = [line for key in _MAIN for line in lines.pop(key, ())]
    groups = {
        "dev" if k in _DEVELOPMENT else canonicalize_name(k): v for k, v in lines.items() if v
    }
    yield from read_declared(Declarations(path, main=main, groups=groups), context)


def _make_line(
    name: str, value: str | dict[str, Any], indexes: Mapping[str, str], origin: Origin
) -> Line:
    table = {"version": value} if isinstance(value, str) else value
    package = msgspec.convert(table, _Package)
    if package.index not in indexes and "://" not in package.index:
        remedy = "Add it as a [[source]]."
        raise origin.make_error(f"unknown index {package.index!r}", remedy)
    version = re.sub(r"^(?=\d)", "==", package.version.strip().removeprefix("*"))
    markers = (f"{key} {test}" for key, test in table.items() if key in default_environment())
    marker, place = join_markers(package.markers, *markers), _get_place(package, table)
    editable = package.editable and bool(package.path)
    if place and _NO_NAME.fullmatch(name):
        return Line(add_extras(place, package.extras), origin, marker, editable=editable)
    index = indexes.get(package.index, package.index)
    return Line(add_extras(name, package.extras) + version, origin, marker, index, place, editable)


def _get_place(package: _Package, table: Mapping[str, object]) -> str:
    if package.git:
        return make_repository_url(package.git, package.ref, package.subdirectory)
    if kind := next((kind for kind in _OTHER_REPOSITORIES if kind in table), None):
        return make_repository_url(str(table[kind]), package.ref, package.subdirectory, kind)
    return add_subdirectory(package.file or package.path, package.subdirectory)
