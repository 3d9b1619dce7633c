"""Reads the `[tool.poetry]` table.

The format: https://python-poetry.org/docs/dependency-specification/
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import packages
from gpufix.catalog.sources import locate
from gpufix.errors import InputError
from gpufix.project.draft import Draft
from gpufix.project.readers.declarations import Declared, Line
from gpufix.project.syntax.markers import both
from gpufix.project.syntax.pip_specs import repository_url, with_subdirectory
from gpufix.project.syntax.poetry_specs import platform_marker, python_marker, specifiers
from gpufix.project.syntax.tables import Origins, Table
from gpufix.system.variables import POETRY_LOGIN


class Dependency(Table, frozen=True):
    version: str = ""
    extras: tuple[str, ...] = ()
    optional: bool = False
    python: str = ""
    platform: str = ""
    markers: str = ""
    source: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""
    file: str = ""
    develop: bool = False


Dependencies = dict[str, str | Dependency | list[Dependency]]


class _Group(Table, frozen=True):
    dependencies: Dependencies = {}  # noqa: RUF012
    include_groups: tuple[str, ...] = ()


class _Source(Table, frozen=True):
    name: str
    url: str = ""
    priority: str = "primary"
    secondary: bool = False


class Poetry(Table, frozen=True):
    name: str = ""
    dependencies: Dependencies = {}  # noqa: RUF012
    dev_dependencies: Dependencies = {}  # noqa: RUF012
    group: dict[str, _Group] = {}  # noqa: RUF012
    extras: dict[str, list[str]] = {}  # noqa: RUF012
    source: tuple[_Source, ...] = ()


def declare(
    poetry: Poetry, declared: Declared, origins: Origins, draft: Draft, *, enriching: bool
) -> None:
    """With `enriching`, `[project]` lists the dependencies, and this table only adds to them."""
    indexes = {"pypi": ""} | {source.name.lower(): source.url for source in poetry.source}
    _add_indexes(poetry.source, origins, draft)
    declared.name = declared.name or poetry.name
    optional: dict[str, list[Line]] = {}
    for name, dependency in _each(poetry.dependencies):
        origin = origins.of(name)
        if name.lower() == "python":
            draft.limit_python("|".join(specifiers(dependency.version, origin)), origin)
            continue
        line = _line(name, dependency, indexes, origin, draft)
        if enriching:
            source = replace(line, text=line.text.removeprefix(name).rpartition("]")[2])
            declared.sources.setdefault(canonicalize_name(name), []).append(source)
        elif dependency.optional:
            optional.setdefault(canonicalize_name(name), []).append(line)
        else:
            declared.main.append(line)
    for extra, names in poetry.extras.items():
        lines = [line for name in names for line in optional.get(canonicalize_name(name), ())]
        declared.extras.setdefault(canonicalize_name(extra), []).extend(lines)
    groups = [(name, group.dependencies) for name, group in poetry.group.items()]
    for group, table in [*groups, ("dev", poetry.dev_dependencies)]:
        for name, dependency in _each(table):
            line = _line(name, dependency, indexes, origins.of(name), draft)
            into = (
                declared.main
                if group == "main"
                else declared.groups.setdefault(canonicalize_name(group), [])
            )
            into.append(line)


def _each(table: Dependencies) -> Iterator[tuple[str, Dependency]]:
    for name, value in table.items():
        for one in value if isinstance(value, list) else [value]:
            yield name, Dependency(version=one) if isinstance(one, str) else one


def _line(
    name: str, wanted: Dependency, indexes: Mapping[str, str], origin: str, draft: Draft
) -> Line:
    if wanted.source and wanted.source.lower() not in indexes:
        remedy = "Add it as a [[tool.poetry.source]]."
        raise InputError(f"unknown source {wanted.source!r}", where=origin, remedy=remedy)
    extras = f"[{','.join(wanted.extras)}]" if wanted.extras else ""
    revision = wanted.rev or wanted.tag or wanted.branch
    repository = wanted.git and repository_url(wanted.git, revision, wanted.subdirectory)
    archive = wanted.url or wanted.path or wanted.file
    *others, last = specifiers(wanted.version, origin)
    if others and canonicalize_name(name) not in packages():
        reason = "uv takes one range, so of the alternatives gpufix gives it the last"
        draft.report(name, f"{name} {wanted.version}", name + last, reason, origin)
    return Line(
        name + extras + last,
        origin,
        both(
            wanted.markers, python_marker(wanted.python, origin), platform_marker(wanted.platform)
        ),
        index=indexes.get(wanted.source.lower(), ""),
        place=repository or with_subdirectory(archive, wanted.subdirectory),
        editable=wanted.develop and bool(wanted.path),
        alternatives=(*others, last) if others else (),
    )


def _add_indexes(sources: tuple[_Source, ...], origins: Origins, draft: Draft) -> None:
    for source in sources:
        draft.add_login(source.url, source.name, POETRY_LOGIN)
    shared = [source for source in sources if source.url and source.priority != "explicit"]
    first = [s for s in shared if s.priority in ("primary", "default") and not s.secondary]
    keeps_pypi = any(source.name.lower() == "pypi" for source in sources)
    default = None if keeps_pypi else next((s for s in reversed(first) if not locate(s.url)), None)
    for source in shared:
        if source is default:
            draft.set_index(source.url, origins.of(source.url))
        else:
            draft.extra_index_urls.append(source.url)
