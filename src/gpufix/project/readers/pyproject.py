"""Reads a pyproject.toml: PEP 621, dependency groups, and the tables of uv, Poetry and PDM."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpufix.errors import InputError
from gpufix.project.draft import Draft
from gpufix.project.readers import pdm, poetry, uv_table
from gpufix.project.readers.declarations import Declared, Line, Parts, add_declared
from gpufix.project.readers.groups import flattened
from gpufix.project.readers.pdm import Pdm
from gpufix.project.readers.poetry import Poetry
from gpufix.project.readers.requirements import lines_in
from gpufix.project.syntax.tables import Origins, Table, decoded
from gpufix.system.textfiles import read_text


class _Project(Table, frozen=True):
    name: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] | None = None
    optional_dependencies: dict[str, list[str]] = {}  # noqa: RUF012
    dynamic: tuple[str, ...] = ()


class _Files(Table, frozen=True):
    file: str | tuple[str, ...] = ()


class _Dynamic(Table, frozen=True):
    dependencies: _Files | None = None
    optional_dependencies: dict[str, _Files] = {}  # noqa: RUF012


class _Setuptools(Table, frozen=True):
    dynamic: _Dynamic = _Dynamic()


class _Tools(Table, frozen=True):
    uv: uv_table.Uv = uv_table.Uv()
    poetry: Poetry | None = None
    pdm: Pdm = Pdm()
    setuptools: _Setuptools = _Setuptools()


class _File(Table, frozen=True):
    project: _Project = _Project()
    dependency_groups: dict[str, list[object]] = {}  # noqa: RUF012
    tool: _Tools = _Tools()


def read(path: Path, text: str, draft: Draft) -> None:
    file, origins = decoded(path, text, _File), Origins(path, text)
    declared = _standard(file, path, origins, draft)
    if file.tool.poetry:
        enriching = bool(file.project.dependencies)
        poetry.declare(file.tool.poetry, declared, origins, draft, enriching=enriching)
    pdm.add_sources(file.tool.pdm, origins, draft)
    uv, members = _with_workspace(file.tool.uv, path)
    uv_table.declare(uv, declared, members, origins, draft)
    declared.groups = flattened(declared.groups, _includes(file), origins)
    if not file.project.name and file.tool.uv.workspace:
        origin = origins.of("members")
        declared.main += [Line(n, origin, place=str(p), editable=True) for n, p in members.items()]
    unknown = (
        "dependencies" in file.project.dynamic and not file.tool.setuptools.dynamic.dependencies
    )
    if not declared.main and (unknown or not (declared.extras or declared.groups)):
        problem = (
            "its build backend works out the dependencies"
            if unknown
            else "it lists no dependencies"
        )
        remedy = "Give --for the file that lists them, such as requirements.txt or setup.py."
        raise InputError(problem, where=str(path), remedy=remedy)
    uv_table.add_limits(uv, declared, add_declared(declared, draft), origins, draft)


def _standard(file: _File, path: Path, origins: Origins, draft: Draft) -> Declared:
    def listed(texts: Sequence[str]) -> list[Line]:
        return [Line(text, origins.of(text)) for text in texts if text.strip()]

    def filed(files: _Files) -> list[Line]:
        names = [files.file] if isinstance(files.file, str) else files.file
        return [Line(*line) for name in names for line in lines_in(path.parent / name, draft)]

    project, dynamic = file.project, file.tool.setuptools.dynamic
    draft.limit_python(project.requires_python, origins.of("requires-python"))
    extras = {name: listed(texts) for name, texts in project.optional_dependencies.items()}
    extras |= {name: filed(files) for name, files in dynamic.optional_dependencies.items()}
    groups: Parts = {}
    for name, items in file.dependency_groups.items():
        if (key := canonicalize_name(name)) in groups:
            problem, remedy = f"there are two groups named {key}", "Rename or merge them."
            raise InputError(problem, where=origins.of(name), remedy=remedy)
        groups[key] = listed([item for item in items if isinstance(item, str)])
        if not all(isinstance(item, str) or _included(item) for item in items):
            problem = f"the group {key} has an item that is no requirement and no include-group"
            fault = InputError(problem, where=origins.of(name), remedy="Correct it.")
            groups[key].append(Line("", fault.where, fault=fault))
    return Declared(
        path,
        project.name,
        listed(project.dependencies or ()) + filed(dynamic.dependencies or _Files()),
        {canonicalize_name(name): lines for name, lines in extras.items()},
        groups,
    )


def _included(item: object) -> str:
    name = item.get("include-group") if isinstance(item, dict) else None
    return name if isinstance(name, str) else ""


def _includes(file: _File) -> list[tuple[str, str]]:
    """Each group that includes another, with that one."""
    pairs = [(n, _included(item)) for n, items in file.dependency_groups.items() for item in items]
    of_poetry = file.tool.poetry.group if file.tool.poetry else {}
    pairs += [(name, other) for name, group in of_poetry.items() for other in group.include_groups]
    return [(canonicalize_name(name), canonicalize_name(other)) for name, other in pairs if other]


def _with_workspace(uv: uv_table.Uv, path: Path) -> tuple[uv_table.Uv, dict[str, Path]]:
    """`uv` with what it inherits from its workspace's root, and the workspace's packages."""
    here = Path(os.path.abspath(path.parent))  # noqa: PTH100
    for root in (here, *here.parents):
        shared = uv if root == here else _file_in(root).tool.uv
        folders = list(shared.workspace.folders(root)) if shared.workspace else []
        if shared.workspace and here in (root, *folders):
            members = {
                str(canonicalize_name(_file_in(f).project.name)): f for f in (root, *folders)
            }
            members.pop("", None)
            if root == here:
                return uv, members
            merged = replace(
                uv,
                sources=uv_table.rooted(shared, root) | uv.sources,
                index=uv.index + shared.index,
                constraint_dependencies=shared.constraint_dependencies,
                override_dependencies=shared.override_dependencies,
            )
            return merged, members
    return uv, {}


def _file_in(folder: Path) -> _File:
    path = folder / "pyproject.toml"
    return decoded(path, read_text(path), _File) if path.is_file() else _File()
