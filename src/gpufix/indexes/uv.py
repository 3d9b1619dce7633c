"""Runs the uv that gpufix depends on."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from gpufix.errors import OutsideError
from gpufix.paths import cache_dir
from gpufix.system.textfiles import read_text, remember
from gpufix.system.tools import ToolFailed, run_tool

if TYPE_CHECKING:
    from gpufix.indexes.client import Indexes

# Indexes and proxies may hold passwords, and reach uv through its variables.
_NOT_COPIED = (
    "torch-backend",
    "index",
    "index-url",
    "extra-index-url",
    "http-proxy",
    "https-proxy",
)


@cache
def uv_program() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


@cache
def built_in_index() -> str:
    """The index that uv uses when nothing is set. Asking takes 40 ms, so the answer is kept."""
    program = Path(uv_program()).stat()
    kept = cache_dir() / "uv-index" / f"{program.st_size}-{program.st_mtime_ns}"
    if kept.is_file():
        return kept.read_text("utf-8")
    remember(kept, address := _ask_for_index())
    return address


def _ask_for_index() -> str:
    command = ["pip", "compile", "-", "--emit-index-url", "--no-header", "--python", sys.executable]
    unset = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_CONSTRAINT", "UV_OVERRIDE")
    alone = ["--no-config", "--no-cache", "--offline"]
    words = run_tool([uv_program(), *command, *alone], env=dict.fromkeys(unset, "")).split()
    return words[words.index("--index-url") + 1]


def run_uv(
    args: Sequence[str | Path],
    indexes: "Indexes",
    cwd: Path | None = None,
    env: Mapping[str, str] = {},
) -> str:
    """Run `uv ARGS` with the settings of `indexes`, and return its standard output.

    Raises SourceUnreachable if an index misled uv or only trickled, and otherwise ToolFailed.
    """
    from gpufix.indexes.uv_watch import LOG_REQUESTS, Watch

    variables = {**os.environ, **indexes.uv_environment(), **env, **LOG_REQUESTS}
    variables |= indexes.logins.uv_cache_for(
        [*indexes.logins.urls, *indexes.uv_environment().values()]
    )
    variables.pop("UV_TORCH_BACKEND", None)  # With it, uv would choose GPU builds by itself.
    with TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                [uv_program(), *args],
                env=variables,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise OutsideError(f"cannot run uv: {error}") from error
        with process:
            try:
                watch = Watch(process, indexes)
                said, status = "".join(watch.lines(process.stderr or ())), process.wait()
            finally:
                process.kill()
        output.seek(0)
        answer = output.read().decode(errors="replace").replace("\r\n", "\n")
    watch.check_answers(said if status else "")
    if status:
        raise ToolFailed("uv", status, answer, said)
    return answer


def uv_settings_in(project: Path, settings: dict[str, Any]) -> list[str]:
    """Add `settings` to the user's own, for uv with `--project`. Returns the options it needs."""
    import msgspec
    import tomli_w

    from gpufix.indexes.uv_settings import settings_files

    path, named = project / "uv.toml", os.environ.get("UV_CONFIG_FILE")
    path.write_text("", "utf-8")  # It hides those of the folders above.
    layers = [msgspec.toml.decode(read_text(file)) for file in settings_files(project)]
    pips = [layer.get("pip", {}) for layer in layers]
    theirs = layers[0] if named else {}
    # No option or file of uv's takes a torch backend back, so uv gets a copy without it.
    if backend := any("torch-backend" in table for table in (*layers, *pips)):
        theirs = _merged(layers) | {"pip": _merged(pips)}
    elif not settings:
        return []
    path.write_text(tomli_w.dumps(theirs | {k: v for k, v in settings.items() if v}), "utf-8")
    alone = named or backend or os.environ.get("UV_NO_CONFIG")
    return ["--config-file", str(path)] if alone else []


def _merged(tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for table in reversed(tables) for k, v in table.items() if k not in _NOT_COPIED}
