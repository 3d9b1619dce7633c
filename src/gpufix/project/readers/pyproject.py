"""Reads a pyproject.toml: PEP 621, dependency groups, and the tables of uv, Poetry and PDM."""

import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpufix.errors import UnlistedDependencies
from gpufix.project.model import Selection
from gpufix.project.readers import poetry, uv_table
from gpufix.project.readers.declarations import (
    Declarations,
    Line,
    Parts,
    choose_together,
    make_fault,
    read_declared,
    read_listed,
)
from gpufix.project.readers.poetry import Poetry
from gpufix.project.readers.requirements import INCLUDE_DEPTH
from gpufix.project.statements import (
    ProjectSetting,
    ReaderContext,
    SettingKind,
    Statement,
    parse_python_limit,
)
from gpufix.project.syntax.tables import FileTable, Origins, decode_table
from gpufix.system.textfiles import read_text


class _Project(FileTable, frozen=True):
    name: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] | None = None
    optional_dependencies: dict[str, list[str]] = {}  # noqa: RUF012
    dynamic: tuple[str, ...] = ()


class _Files(FileTable, frozen=True):
    file: str | tuple[str, ...] = ()


class _Dynamic(FileTable, frozen=True):
    dependencies: _Files | None = None
    optional_dependencies: dict[str, _Files] = {}  # noqa: RUF012


class _Setuptools(FileTable, frozen=True):
    dynamic: _Dynamic = _Dynamic()


class _PdmSource(FileTable, frozen=True):
    name: str = ""
    url: str = ""
    type: str = "index"


class _Pdm(FileTable, frozen=True):
    """https://pdm-project.org/latest/usage/config/"""

    source: tuple[_PdmSource, ...] = ()


class _Tools(FileTable, frozen=True):
    uv: uv_table.Uv = uv_table.Uv()
    poetry: Poetry | None = None
    pdm: _Pdm = _Pdm()
    setuptools: _Setuptools = _Setuptools()


class _File(FileTable, frozen=True):
    project: _Project = _Project()
    dependency_groups: dict[str, list[object]] = {}  # noqa: RUF012
    tool: _Tools = _Tools()


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    origins = Origins(path, text)
    declared, uv = yield from _declare(path, text, origins, context)
    reader = yield from read_declared(declared, context)
    yield from uv_table.read_limits(uv, reader, origins)


def choose_parts(path: Path, text: str, context: ReaderContext) -> tuple[Selection, Selection]:
    """The extras and groups that are read, and all that share a lock with them."""
    statements = _declare(path, text, Origins(path, text), context)
    try:
        while True:
            next(statements)
    except StopIteration as end:
        return choose_together(end.value[0], context.selection)


def _declare(
    path: Path, text: str, origins: Origins, context: ReaderContext
) -> Generator[Statement, None, tuple[Declarations, uv_table.Uv]]:
    file = decode_table(path, text, _File)
    declared = yield from _read_standard(file, path, origins, context)
    if file.tool.poetry:
        yield from poetry.read_settings(file.tool.poetry, origins)
        enriching = bool(file.project.dependencies)
        poetry.declare(file.tool.poetry, declared, origins, enriching=enriching)
    yield from _read_pdm_sources(file.tool.pdm, origins)
    uv, members = _add_workspace(file.tool.uv, path)
    uv_table.declare(uv, declared, members, origins)
    yield from uv_table.read_settings(uv, origins)
    declared.groups = _flatten_groups(declared.groups, _map_includes(file), origins)
    if not file.project.name and file.tool.uv.workspace:
        origin = origins.find("members")
        declared.main += [Line(n, origin, place=str(p), editable=True) for n, p in members.items()]
    dynamic = "dependencies" in file.project.dynamic
    unknown = dynamic and not file.tool.setuptools.dynamic.dependencies
    if not declared.main and (unknown or not (declared.extras or declared.groups)):
        problem = "it lists no dependencies"
        if unknown:
            problem = "its build backend works out the dependencies"
        remedy = "Give --for the file that lists them, such as requirements.txt or setup.py."
        raise UnlistedDependencies(problem, where=str(path), remedy=remedy)
    return declared, uv


def _read_standard(
    file: _File, path: Path, origins: Origins, context: ReaderContext
) -> Generator[Statement, None, Declarations]:
    """Returns the dependencies of `[project]` and `[dependency-groups]`."""

    def make_lines(texts: Sequence[str]) -> list[Line]:
        return [Line(text, origins.find(text)) for text in texts if text.strip()]

    def list_paths(files: _Files) -> list[Path]:
        names = [files.file] if isinstance(files.file, str) else files.file
        return [path.parent / name for name in names]

    project, dynamic = file.project, file.tool.setuptools.dynamic
    yield parse_python_limit(project.requires_python, origins.find("requires-python"))
    extras = {name: make_lines(texts) for name, texts in project.optional_dependencies.items()}
    for name, files in dynamic.optional_dependencies.items():
        extras[name] = yield from read_listed(list_paths(files), context)
    groups: Parts = {}
    for name, items in file.dependency_groups.items():
        if (key := canonicalize_name(name)) in groups:
            problem, remedy = f"there are two groups named {key}", "Rename or merge them."
            raise origins.find(name).make_error(problem, remedy)
        groups[key] = make_lines([item for item in items if isinstance(item, str)])
        if not all(isinstance(item, str) or _get_included_group(item) for item in items):
            problem = f"the group {key} has an item that is no requirement and no include-group"
            groups[key].append(make_fault(origins.find(name), problem, "Correct it."))
    main = yield from read_listed(list_paths(dynamic.dependencies or _Files()), context)
    main = make_lines(project.dependencies or ()) + main
    extras = {canonicalize_name(name): lines for name, lines in extras.items()}
    return Declarations(path, project.name, main, extras, groups)


def _read_pdm_sources(pdm: _Pdm, origins: Origins) -> Iterator[ProjectSetting]:
    """Without them, a private package's name would be looked up on the default index."""
    for source in (source for source in pdm.source if source.url):
        kind: SettingKind = "index-url" if source.name == "pypi" else "extra-index-url"
        kind = "find-links" if source.type == "find_links" else kind
        yield ProjectSetting(kind, source.url, origins.find(source.url))


def _flatten_groups(groups: Parts, included: dict[str, list[str]], origins: Origins) -> Parts:
    """Each group with the lines of those that it includes.

    A fault in a group stops only those who use it, as the standard asks:
    https://packaging.python.org/en/latest/specifications/dependency-groups/
    """
    remedy = "Correct the include that names it."

    def walk(name: str, chain: tuple[str, ...], seen: set[str]) -> Iterator[Line]:
        if name in chain or len(chain) > INCLUDE_DEPTH:
            problem = f"the group {name} includes itself, or is nested too deep"
            yield make_fault(origins.find(name), problem, remedy)
        elif name not in groups and name not in included:
            yield make_fault(origins.find(name), f"the group {name} does not exist", remedy)
        elif name not in seen:
            seen.add(name)
            for other in included.get(name, ()):
                yield from walk(other, (*chain, name), seen)
            yield from groups.get(name, ())

    return {name: list(walk(name, (), set())) for name in {**groups, **included}}


def _get_included_group(item: object) -> str:
    name = item.get("include-group") if isinstance(item, dict) else None
    return name if isinstance(name, str) else ""


def _map_includes(file: _File) -> dict[str, list[str]]:
    """Each group that includes others, with their names."""
    standard = file.dependency_groups.items()
    pairs = [(name, _get_included_group(item)) for name, items in standard for item in items]
    of_poetry = file.tool.poetry.group if file.tool.poetry else {}
    pairs += [(name, other) for name, group in of_poetry.items() for other in group.include_groups]
    included: dict[str, list[str]] = {}
    for name, other in pairs:
        if other:
            included.setdefault(canonicalize_name(name), []).append(canonicalize_name(other))
    return included


def _add_workspace(uv: uv_table.Uv, path: Path) -> tuple[uv_table.Uv, dict[str, Path]]:
    """`uv` with what it inherits from its workspace's root, and the workspace's packages."""
    here = Path(os.path.abspath(path.parent))  # noqa: PTH100
    for root in (here, *here.parents):
        shared = uv if root == here else _read_pyproject(root).tool.uv
        folders = list(shared.workspace.list_folders(root)) if shared.workspace else []
        if shared.workspace and here in (root, *folders):
            members = {
                str(canonicalize_name(_read_pyproject(f).project.name)): f for f in (root, *folders)
            }
            members.pop("", None)
            if root == here:
                return uv, members
            merged = replace(
                uv,
                sources=uv_table.rebase_sources(shared, root) | uv.sources,
                index=uv.index + shared.index,
                constraint_dependencies=shared.constraint_dependencies,
                override_dependencies=shared.override_dependencies,
            )
            return merged, members
    return uv, {}


def _read_pyproject(folder: Path) -> _File:
    path = folder / "pyproject.toml"
    return decode_table(path, read_text(path), _File) if path.is_file() else _File()
