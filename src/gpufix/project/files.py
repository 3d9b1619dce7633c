"""Reads a project from its files and the command line, choosing a reader for each file."""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from gpufix.errors import InputError
from gpufix.lockfiles.pip_lines import logical_lines
from gpufix.paths import shipped
from gpufix.project.discovery import SIGNED, project_file
from gpufix.project.draft import Draft
from gpufix.project.model import Project, Selection
from gpufix.project.readers import python_version, requirements
from gpufix.system.redaction import with_escaped_logins

READERS = (
    ("pipfile", r"pipfile(\.lock)?", ""),
    ("uv_lock", r".*\.lock", r"(?m)^\s*source\s*=\s*\{"),
    ("poetry_lock", r"(?!pdm).*\.lock", r"(?m)^\s*\[\[package\]\]"),
    ("locked", r"pylock(\..+)?\.toml", ""),
    ("locked", r".*lock\.ya?ml", r"(?m)^package *:"),
    ("pyproject", r".*\.toml", ""),
    ("setup_cfg", r".*\.cfg", ""),
    ("setup_py", r"setup.*\.py", ""),
    ("environment", r".*\.ya?ml", ""),
    ("environment", r".*", r"(?mi)^dependencies *:"),
    ("requirements", r"(?!.*\.(py|json|ipynb)$|(pdm|pixi).*\.lock$).*", ""),
)
"""A module with `read(path, text, draft)`, and patterns on the name and the text of its files.
The first that matches is imported."""


def read_project(
    files: Sequence[Path],
    specs: Sequence[str] = (),
    fetch: Callable[[str], bytes] | None = None,
    selection: Selection | None = None,
) -> Project:
    """The project that `files` and then `specs` (requirements lines) describe together.

    A folder stands for the dependency file in it. `fetch`, such as `Indexes.content`, gets the
    files that are included by URL.
    """
    files = [project_file(path) for path in files]
    own = next((path.parent for path in files if path.parent != shipped("recipes")), None)
    draft = Draft(own or Path(), fetch, selection or Selection())
    signed = False
    for path in dict.fromkeys(files):
        text = with_escaped_logins(draft.text_of(path))
        signed = signed or bool(SIGNED.search(text))
        import_module(f"gpufix.project.readers.{_reader_for(path, text)}").read(path, text, draft)
    lines = (("the command line", line) for spec in specs for _, line in logical_lines(spec))
    requirements.read_lines(lines, requirements.Scope(Path()), draft)
    if own and not signed and not draft.conda:
        python_version.read(draft)
    _check_selection(draft)
    return draft.project()


def _reader_for(path: Path, text: str) -> str:
    for reader, name, content in READERS:
        if re.fullmatch(name, path.name.lower(), re.DOTALL) and re.search(content, text):
            return reader
    remedy = "Give a requirements file, environment.yml, pyproject.toml, setup.py or Pipfile."
    raise InputError("gpufix does not read this format", where=str(path), remedy=remedy)


def _check_selection(draft: Draft) -> None:
    for kind in ("extra", "group"):
        offered = sorted(draft.offered.get(kind, ()))
        if unknown := [name for name in draft.selection.names(kind) if name not in offered]:
            remedy = f"It has {', '.join(offered)}." if offered else f"Leave out --{kind}."
            raise InputError(f"the project has no {kind} {unknown[0]!r}", remedy=remedy)
