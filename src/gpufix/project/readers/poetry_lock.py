"""Reads a poetry.lock as pins."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.project.model import Origin
from gpufix.project.readers.declarations import Declarations, Line, read_declared
from gpufix.project.statements import ReaderContext, Statement, parse_python_limit
from gpufix.project.syntax.pip_specs import make_repository_url
from gpufix.project.syntax.poetry_specs import translate_constraint
from gpufix.project.syntax.tables import FileTable, Origins, decode_table


class _Source(FileTable, frozen=True, rename=None):
    type: str = ""
    url: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class _Package(FileTable, frozen=True):
    name: str
    version: str
    optional: bool = False
    category: str = "main"
    groups: tuple[str, ...] = ()
    markers: str | dict[str, str] = ""
    develop: bool = False
    source: _Source = _Source()


class _Metadata(FileTable, frozen=True):
    python_versions: str = "*"


class _File(FileTable, frozen=True):
    package: tuple[_Package, ...]
    extras: dict[str, list[str]] = {}  # noqa: RUF012
    metadata: _Metadata = _Metadata()


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    file, origins = decode_table(path, text, _File), Origins(path, text)
    unmarked = Counter(package.name for package in file.package if not package.markers)
    if twice := [name for name, count in unmarked.items() if count > 1]:
        problem = f"it has several versions of {twice[0]}, and does not say where each applies"
        remedy = "Give --for the pyproject.toml, or lock again with Poetry 2."
        raise origins.find(twice[0]).make_error(problem, remedy)
    python = translate_constraint(file.metadata.python_versions, str(path))[-1]
    yield parse_python_limit(python, origins.file)
    declared = Declarations(path, extras={canonicalize_name(name): [] for name in file.extras})
    for package in file.package:
        for group in package.groups or (package.category,):
            line = _make_line(package, group, origins.find(package.name))
            if group != "main":
                declared.groups.setdefault(canonicalize_name(group), []).append(line)
            elif line.marker or not package.optional:
                declared.main.append(line)
            else:
                for extra in _find_extras(package.name, file):
                    declared.extras[extra].append(line)
    yield from read_declared(declared, context)


def _find_extras(name: str, file: _File) -> Iterator[str]:
    """The extras list their packages as `name` or `name (>=1)`."""
    for extra, listed in file.extras.items():
        if canonicalize_name(name) in (canonicalize_name(item.split(" ")[0]) for item in listed):
            yield canonicalize_name(extra)


def _make_line(package: _Package, group: str, origin: Origin) -> Line:
    source, markers = package.source, package.markers
    marker = markers if isinstance(markers, str) else markers.get(group, "")
    if source.type in ("", "legacy"):
        return Line(f"{package.name}=={package.version}", origin, marker, source.url)
    place = source.url
    if source.type == "git":
        place = make_repository_url(place, source.resolved_reference, source.subdirectory)
    editable = package.develop and source.type == "directory"
    return Line(package.name, origin, marker, place=place, editable=editable)
