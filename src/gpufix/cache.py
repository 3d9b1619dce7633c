"""Points gpufix and the tools that it runs at one cache folder, or at one that is thrown away."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpufix.errors import InputError
from gpufix.paths import CACHE_VARIABLE, cache_dir, chosen_cache, large_scratch
from gpufix.system.variables import variables_set

_FOLDERS = {
    "UV_CACHE_DIR": "uv",
    "UV_PYTHON_CACHE_DIR": "python-archives",
    "CONDA_PKGS_DIRS": "conda",
    "RATTLER_CACHE_DIR": "rattler",
    # mamba keeps sharded repodata there, and so do build scripts their downloads.
    "XDG_CACHE_HOME": "other",
}


@contextmanager
def caching(folder: Path | None = None, *, keep: bool = True) -> Iterator[None]:
    """Within the block, every download goes under `folder`, and stays there if `keep`.

    With no `folder`, GPUFIX_CACHE_DIR does the same, but yields to a tool's own variable.
    """
    with ExitStack() as stack:
        if folder:
            stack.enter_context(variables_set({CACHE_VARIABLE: str(folder)}))
        if (root := chosen_cache()) and os.path.isfile(root):  # noqa: PTH113 (never raises)
            raise InputError(f"the cache {root} is a file.", remedy="Give --cache-dir a folder.")
        if not keep:
            root = stack.enter_context(_thrown_away())
        if root:
            places = {name: str(root / part) for name, part in _FOLDERS.items()}
            if keep and not folder:
                places = {name: os.environ.get(name) or path for name, path in places.items()}
            stack.enter_context(variables_set({**places, CACHE_VARIABLE: str(root)}))
        yield


@contextmanager
def _thrown_away() -> Iterator[Path]:
    """A cache that starts with the builds that the user has measured, which are no download."""
    import shutil

    # An environment must not be left with symbolic links into it.
    linking = {
        "UV_LINK_MODE": "copy" if os.environ.get("UV_LINK_MODE") == "copy" else "hardlink",
        "CONDA_ALLOW_SOFTLINKS": "false",
        "CONDA_ALWAYS_SOFTLINK": "false",
        "MAMBA_ALLOW_SOFTLINKS": "false",
        "MAMBA_ALWAYS_SOFTLINK": "false",
    }
    with large_scratch() as root:
        if (learned := cache_dir() / "knowledge").is_dir():
            shutil.copytree(learned, root / learned.name)
        with variables_set(linking):
            yield root
