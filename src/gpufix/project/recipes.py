"""The named stacks under `recipes/`: dependency files whose first line describes them."""

from pathlib import Path

from gpufix.errors import InputError
from gpufix.paths import shipped
from gpufix.system.textfiles import read_text


def recipes() -> dict[str, str]:
    """Each recipe's name and description."""
    return {
        name: read_text(path).partition("\n")[0].lstrip("# ") for name, path in _files().items()
    }


def recipe_path(name: str) -> Path:
    files = _files()
    if path := files.get(name.strip().lower()):
        return path
    raise InputError(f"unknown recipe {name!r}", remedy=f"The recipes are {', '.join(files)}.")


def _files() -> dict[str, Path]:
    paths = sorted(shipped("recipes").iterdir())
    return {path.stem: path for path in paths if path.suffix in (".txt", ".yml")}
