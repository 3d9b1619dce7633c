"""Tells when uv or Poetry would take a repair back at its next sync, and how to prevent that."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpufix.environment.model import Environment
from gpufix.indexes.client import Indexes
from gpufix.output.pyproject_lines import Manager, pyproject_lines
from gpufix.repair.cure import Lasting
from gpufix.stack.model import Resolution
from gpufix.system.textfiles import read_text

_LOCKED = re.compile(r'^name = "([^"]+)"', re.MULTILINE)
_OF_POETRY = re.compile(r".+-[\w-]{8}-py\d\.\d+")


def lasting(
    env: Environment, resolution: Resolution, changed: Collection[str], indexes: Indexes
) -> Lasting | None:
    """`changed` names the packages that come, go or become another build."""
    for manager, folder in _projects(env):
        lock, file = folder / f"{manager}.lock", folder / "pyproject.toml"
        if lock.is_file() and file.is_file():
            # `uv sync` also removes what its lock lacks.
            locked = changed if manager == "uv" else _LOCKED.findall(read_text(lock))
            if set(changed) & set(locked):
                lines = pyproject_lines(manager, resolution, indexes)
                return Lasting(manager, str(file), tuple(lines))
    return None


def _projects(env: Environment) -> Iterator[tuple[Manager, Path]]:
    """The folders whose project would use `env`, if that tool manages it."""
    if env.prefix.name == ".venv":
        yield from (("uv", env.prefix.parent), ("poetry", env.prefix.parent))
    named = os.environ.get("UV_PROJECT_ENVIRONMENT")
    for folder in (Path.cwd(), *Path.cwd().parents):
        if named and (folder / named).resolve() == env.prefix.resolve():
            yield "uv", folder
        if _OF_POETRY.fullmatch(env.prefix.name):
            yield "poetry", folder
