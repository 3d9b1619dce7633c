"""Reads the project that a command's options, or the API's keywords, name."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.machine.flags import Words, listed
from gpufix.project.files import read_project
from gpufix.project.model import Project, Selection
from gpufix.project.recipes import recipe_path
from gpufix.target import Target


def selection_of(extra: str | Sequence[str], group: str | Sequence[str]) -> Selection:
    return Selection.parse([*map(str, listed(extra))], [*map(str, listed(group))])


def named_project(
    files: Words,
    recipe: str | None,
    extra: str | Sequence[str],
    group: str | Sequence[str],
    specs: Sequence[str] = (),
    fetch: Callable[[str], bytes] | None = None,
    target: Callable[[], Target] | None = None,
) -> Project:
    """With nothing named, the project in the working folder."""
    paths = [*map(Path, listed(files)), *([recipe_path(recipe)] if recipe else [])]
    paths = paths or ([] if specs else [Path()])
    return read_project(paths, specs, fetch, replace(selection_of(extra, group), target=target))
