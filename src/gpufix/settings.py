"""Finds the settings files, and ranks them: flags, then variables, the project, and the user.

Every command asks, so nothing is parsed or imported unless there is such a file.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpufix.indexes.client import Indexes
    from gpufix.machine.survey import Named
    from gpufix.settings_file import SettingsFile


def user_file() -> Path:
    """Placed as uv places its own. platformdirs takes longer to import than all of this to run."""
    if chosen := os.environ.get("GPUFIX_CONFIG_DIR"):
        return Path(chosen, "config.toml")
    base = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    return Path(base or os.path.expanduser("~/.config"), "gpufix", "config.toml")  # noqa: PTH111


def project_file() -> Path | None:
    """The nearest pyproject.toml, from the working folder up to the top of its repository."""
    try:
        here = Path.cwd()
        for folder in (here, *here.parents):
            if folder != here and folder.stat().st_mode & stat.S_ISVTX:
                break  # Such as /tmp, where anyone can leave a file that names a mirror.
            if (path := folder / "pyproject.toml").is_file():
                return path
            if (folder / ".git").exists():
                break
    except OSError:
        pass
    return None


def files() -> list[SettingsFile]:
    """The settings of the project and of the user, in that order. A bad file is an InputError."""
    project, user = project_file(), user_file()
    paths = [project] if project and _mentions_gpufix(project) else []
    paths += [user] if os.path.isfile(user) else []  # noqa: PTH113 (Path's fails on a closed home)
    if not paths:
        return []
    from gpufix.settings_file import read_settings

    return list(map(read_settings, paths))


def _mentions_gpufix(path: Path) -> bool:
    from gpufix.system.textfiles import SIZE_LIMIT

    try:
        with path.open("rb") as file:
            return b"gpufix" in file.read(SIZE_LIMIT).replace(b"\0", b"").lower()
    except OSError:
        return False


def cache_folder() -> Path | None:
    """The folder that a file sets. `gpufix.paths` puts the flag and the variable before it."""
    return next(filter(None, (file.cache_folder() for file in files())), None)


def chosen_sources(given: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """The sources that builds may come from; None if nothing limits them."""
    from gpufix.catalog.sources import parse_sources

    if given is not None:
        return parse_sources(given if isinstance(given, str) else ",".join(given))
    if listed := os.environ.get("GPUFIX_SOURCES", "").strip():
        from gpufix.settings_file import blaming

        with blaming("GPUFIX_SOURCES"):
            return parse_sources(listed)
    return next(filter(None, (file.source_names() for file in files())), None)


def chosen_indexes(
    mirror: str | Iterable[str], offline: bool, index_url: str | None = None
) -> Indexes:
    """The indexes, through the mirrors. `mirror` has SOURCE=URL pairs."""
    from gpufix.indexes.addresses import parse_mirrors
    from gpufix.indexes.client import Indexes

    given = [mirror] if isinstance(mirror, str) else mirror
    mirrors = parse_mirrors([os.environ.get("GPUFIX_MIRRORS", ""), *given])
    for file in files():
        mirrors |= file.mirror_urls(besides=mirrors)
    return Indexes(mirrors, offline=offline, index_url=index_url)


def default_target() -> tuple[Named, str] | None:
    """The default target, and the variable or file that sets it."""
    if path := os.environ.get("GPUFIX_TARGET"):
        from gpufix.machine.survey import Named

        return Named(files=(Path(path),)), "GPUFIX_TARGET"
    return next(((named, str(file.path)) for file in files() if (named := file.named())), None)
