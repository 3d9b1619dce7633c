"""Finds uv, and reads and extends its settings.

https://docs.astral.sh/uv/concepts/configuration-files/
uv can print its indexes, but not their passwords, and the only command that does so also obeys
an `output-file` setting. A pyproject.toml is a project's file, and is not read here.
"""

import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpufix.errors import InputError
from gpufix.paths import get_cache_dir
from gpufix.system.textfiles import read_text, remember
from gpufix.system.tools import run_tool
from gpufix.system.variables import UV_LOGIN, add_named_login, expand_variables

# Indexes and proxies may hold passwords, and reach uv through its variables.
_NOT_COPIED = (
    "torch-backend",
    "index",
    "index-url",
    "extra-index-url",
    "http-proxy",
    "https-proxy",
)
_BUILT_IN_CACHING = {"api": "max-age=600", "files": "max-age=365000000, immutable"}
"""What PyPI sends. https://docs.astral.sh/uv/concepts/indexes/#customizing-cache-control-headers"""


class _Index(Struct, frozen=True):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _PipTable(Struct, frozen=True, rename="kebab"):
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()


class UvSettings(_PipTable, frozen=True, rename="kebab"):
    """One uv.toml, or the variables."""

    index: tuple[_Index, ...] = ()
    pip: _PipTable = _PipTable()
    http_proxy: str = ""
    https_proxy: str = ""
    allow_insecure_host: tuple[str, ...] = ()
    concurrent_downloads: int | str = ""
    native_tls: bool = False
    system_certs: bool = False

    @property
    def default_index(self) -> str:
        chosen = (_add_login(index) for index in self.index if index.default)
        return next(chosen, self.pip.index_url or self.index_url)

    @property
    def extra_indexes(self) -> list[str]:
        """A flat index is what pip calls find-links, and is left out like those."""
        shared = (i for i in self.index if not (i.default or i.explicit or i.format == "flat"))
        named = [_add_login(index) for index in shared]
        return [*named, *self.pip.extra_index_url, *self.extra_index_url]

    @property
    def logins(self) -> list[str]:
        return [_add_login(index) for index in self.index]


def read_uv_settings() -> list[UvSettings]:
    """In falling priority."""
    files = filter(os.path.isfile, list_settings_files(Path.cwd()))
    return [_read_variables(), *map(_read_file, files)]


def _read_variables() -> UvSettings:
    env = os.environ
    given = [(word, False) for word in env.get("UV_INDEX", "").split()]
    given += [(word, True) for word in env.get("UV_DEFAULT_INDEX", "").split()]
    indexes = []
    for word, default in given:
        name, url = word.split("=", 1) if re.match(r"[\w.-]+=", word) else ("", word)
        indexes.append(_Index(url, name, default))
    return UvSettings(
        index=tuple(indexes),
        index_url=env.get("UV_INDEX_URL", ""),
        extra_index_url=tuple(env.get("UV_EXTRA_INDEX_URL", "").split()),
        allow_insecure_host=tuple(env.get("UV_INSECURE_HOST", "").split()),
        concurrent_downloads=env.get("UV_CONCURRENT_DOWNLOADS", ""),
        system_certs=_is_on("UV_SYSTEM_CERTS") or _is_on("UV_NATIVE_TLS"),
    )


def _read_file(path: Path) -> UvSettings:
    try:
        return msgspec.toml.decode(read_text(path), type=UvSettings)
    except msgspec.DecodeError as error:
        raise InputError(str(error), where=str(path), remedy="Correct this file.") from None


def list_settings_files(project: Path) -> list[Path]:
    """Those that uv reads for the folder `project`, in falling priority."""
    env = os.environ
    if chosen := env.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if _is_on("UV_NO_CONFIG"):
        return []
    if os.name == "nt":
        user, system = env.get("APPDATA", ""), [env.get("PROGRAMDATA", "")]
    else:
        user = env.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
        system = [*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    levels = (
        [folder / "uv.toml" for folder in (project, *project.parents)],
        [Path(user, "uv", "uv.toml")] if user else [],
        [] if _is_on("UV_NO_SYSTEM_CONFIG") else [Path(f, "uv", "uv.toml") for f in system if f],
    )
    # uv reads only the first file that it finds at each level.
    return [path for level in levels for path in [*filter(os.path.isfile, level)][:1]]


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _add_login(index: _Index) -> str:
    url = add_named_login(index.url, index.name, UV_LOGIN)
    return url if url == index.url else expand_variables(url)


def write_uv_settings(project: Path, settings: dict[str, Any]) -> list[str]:
    """Add `settings` to the user's own, for uv with `--project`. Returns the options it needs."""
    import tomli_w

    path, named = project / "uv.toml", os.environ.get("UV_CONFIG_FILE")
    path.write_text("", "utf-8")  # It hides those of the folders above.
    layers = [msgspec.toml.decode(read_text(file)) for file in list_settings_files(project)]
    pips = [layer.get("pip", {}) for layer in layers]
    theirs = layers[0] if named else {}
    # No option or file of uv's takes a torch backend back, so uv gets a copy without it.
    if backend := any("torch-backend" in table for table in (*layers, *pips)):
        theirs = _merge(layers) | {"pip": _merge(pips)}
    elif not settings:
        return []
    settings = settings | {"index": [*theirs.get("index", ()), *settings.get("index", ())]}
    path.write_text(tomli_w.dumps(theirs | {k: v for k, v in settings.items() if v}), "utf-8")
    alone = named or backend or os.environ.get("UV_NO_CONFIG")
    return ["--config-file", str(path)] if alone else []


def describe_built_in_index() -> dict[str, Any]:
    """Settings that name uv's own default index. They count only if UV_DEFAULT_INDEX is unset.

    A proxy may drop PyPI's cache headers. Each run of uv would then fetch every page again, and
    one lock can take many runs.
    """
    index = {"url": find_built_in_index(), "default": True, "cache-control": _BUILT_IN_CACHING}
    return {"index": [index]}


def _merge(tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for table in reversed(tables) for k, v in table.items() if k not in _NOT_COPIED}


@cache
def find_uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


@cache
def find_built_in_index() -> str:
    """The index that uv uses when nothing is set. Asking takes 40 ms, so the answer is kept."""
    program = Path(find_uv()).stat()
    kept = get_cache_dir() / "uv-index" / f"{program.st_size}-{program.st_mtime_ns}"
    if kept.is_file():
        return kept.read_text("utf-8")
    command = ["pip", "compile", "-", "--emit-index-url", "--no-header", "--python", sys.executable]
    unset = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_CONSTRAINT", "UV_OVERRIDE")
    alone = ["--no-config", "--no-cache", "--offline"]
    words = run_tool([find_uv(), *command, *alone], env=dict.fromkeys(unset, "")).split()
    remember(kept, address := words[words.index("--index-url") + 1])
    return address
