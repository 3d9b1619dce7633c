"""Reads a uv.lock: the project's own dependencies as pins, and theirs as constraints."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import replace

from gpufix.errors import InputError
from gpufix.project.model import Entry
from gpufix.project.readers.declarations import Declarations, Line, read_declared
from gpufix.project.readers.lockfiles import find_usual_index
from gpufix.project.readers.uv_table import Part
from gpufix.project.statements import (
    ConstraintLine,
    ProjectSetting,
    ReaderContext,
    Statement,
    parse_python_limit,
)
from gpufix.project.syntax.markers import evaluate_extras, join_markers, name_group_as_extra
from gpufix.project.syntax.pip_specs import add_extras, add_subdirectory, make_repository_url
from gpufix.project.syntax.tables import FileTable, Origins, decode_table

# How uv names, in a marker, an extra or a group that is in conflict with another:
# its kind, the length of its package's name, that name, and its own.
_PART = re.compile(r"'(extra|group)-(\d+)-([^']*)'")
_PLACE_KEYS = ("url", "path", "directory", "editable", "virtual")


class _Edge(FileTable, frozen=True):
    name: str
    version: str = ""
    source: dict[str, str] | None = None
    extra: tuple[str, ...] = ()
    marker: str = ""


class _Package(FileTable, frozen=True):
    name: str
    source: dict[str, str]
    version: str = ""
    resolution_markers: tuple[str, ...] = ()
    dependencies: tuple[_Edge, ...] = ()
    optional_dependencies: dict[str, list[_Edge]] = {}  # noqa: RUF012
    dev_dependencies: dict[str, list[_Edge]] = {}  # noqa: RUF012


class _Manifest(FileTable, frozen=True):
    members: tuple[str, ...] = ()
    overrides: tuple[_Edge, ...] = ()


class _File(FileTable, frozen=True):
    version: int
    requires_python: str = ""
    conflicts: tuple[tuple[Part, ...], ...] = ()
    manifest: _Manifest = _Manifest()
    package: tuple[_Package, ...] = ()


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    text = _PART.sub(_simplify_part, text)
    file = decode_table(path, text, _File)
    if file.version > 1:
        problem = f"this is version {file.version} of the format, and gpufix reads version 1"
        raise InputError(problem, where=str(path), remedy="Give --for the pyproject.toml.")
    origins = Origins(path, text)
    index = find_usual_index(package.source.get("registry", "") for package in file.package)
    if index:
        yield ProjectSetting("index-url", index, origins.file)
    graph = _Graph(file, origins, index)
    yield parse_python_limit(file.requires_python, origins.file)
    root = graph.root
    declared = Declarations(
        path,
        main=graph.make_lines(root.dependencies),
        extras={n: graph.make_lines(edges) for n, edges in root.optional_dependencies.items()},
        groups={n: graph.make_lines(edges) for n, edges in root.dev_dependencies.items()},
        conflicts=[[part.name for part in parts] for parts in file.conflicts],
    )
    reader = yield from read_declared(declared, context)
    overridden = {edge.name for edge in file.manifest.overrides}
    for line in dict.fromkeys(graph.list_reached(reader.active)):
        for one in reader.read(line):
            if isinstance(one, Entry) and not (line.place or line.index):
                yield ConstraintLine(replace(one, overrides=one.name in overridden))
            else:
                yield one


def _simplify_part(found: re.Match[str]) -> str:
    name = found[3][int(found[2]) + 1 :]
    return f"'{name_group_as_extra(name) if found[1] == 'group' else name}'"


class _Graph:
    def __init__(self, file: _File, origins: Origins, default_index: str) -> None:
        self._origins, self._default = origins, default_index
        self._packages: dict[str, list[_Package]] = {}
        for package in file.package:
            self._packages.setdefault(package.name, []).append(package)
        members = tuple(_Edge(name=name) for name in file.manifest.members)
        roots = (p for p in file.package if "." in p.source.values())
        self.root = next(roots, _Package(name="", source={}, dependencies=members))

    def make_lines(self, edges: Iterable[_Edge]) -> list[Line]:
        return list(map(self._make_line, edges))

    def _make_line(self, edge: _Edge) -> Line:
        package = self._find_package(edge)
        source, index = package.source, package.source.get("registry", "")
        place = next((source[key] for key in _PLACE_KEYS if key in source), "")
        if "git" in source:
            url = urlsplit(source["git"])
            folder = parse_qs(url.query).get("subdirectory", [""])[0]
            address = url._replace(query="", fragment="").geturl()
            place = make_repository_url(address, url.fragment, folder)
        place = add_subdirectory(place, source.get("subdirectory", ""))
        text = add_extras(package.name, edge.extra) + (f"=={package.version}" if index else "")
        index = "" if index == self._default else index
        origin = self._origins.find(package.name)
        return Line(text, origin, edge.marker, index, place, "editable" in source)

    def list_reached(self, active: Collection[str]) -> Iterator[Line]:
        """The packages that the chosen dependencies need, directly or through others."""
        root = self.root
        groups = {name_group_as_extra(n): edges for n, edges in root.dev_dependencies.items()}
        parts = root.optional_dependencies | groups
        waiting = [*root.dependencies, *(e for name in sorted(active) for e in parts.get(name, ()))]
        own = len(waiting)
        seen: dict[int, set[str]] = {}
        for position, edge in enumerate(waiting):
            if evaluate_extras(edge.marker, active) is None:
                continue
            package = self._find_package(edge)
            forked = len(self._packages[edge.name]) > 1
            if package is not root and (position >= own or "registry" in package.source):
                line = self._make_line(replace(edge, extra=()))
                marked = forked or line.place or line.index
                if position >= own or not marked:
                    marker = join_markers(line.marker, " or ".join(package.resolution_markers))
                    yield replace(line, marker=marker if marked else "")
            for extra in sorted({"", *edge.extra} - seen.setdefault(id(package), set())):
                seen[id(package)].add(extra)
                optional = package.optional_dependencies.get(extra, ())
                waiting += optional if extra else package.dependencies

    def _find_package(self, edge: _Edge) -> _Package:
        for package in self._packages.get(edge.name, ()):
            if edge.version in ("", package.version) and edge.source in (None, package.source):
                return package
        problem = f"it needs {edge.name}, and does not list it"
        raise self._origins.file.make_error(problem, "Run `uv lock` again.")
