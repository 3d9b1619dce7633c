"""Runs uv to make a venv or install packages, with its progress shown as it comes."""

import logging
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpufix.indexes.client import Indexes
from gpufix.indexes.uv import Watch
from gpufix.indexes.uv_messages import LOG_REQUESTS, is_progress
from gpufix.indexes.uv_settings import uv_program
from gpufix.system.tools import ToolFailed

log = logging.getLogger(__name__)

# The lock decides these. uv treats each as a flag, and fails if the opposite flag is given
# too. https://docs.astral.sh/uv/reference/environment/
_OVERRULED = (
    "UV_COMPILE_BYTECODE",
    "UV_NO_EDITABLE",
    "UV_NO_INSTALLER_METADATA",
    "UV_NO_VERIFY_HASHES",
    "UV_TORCH_BACKEND",
    "UV_VENV_SEED",
)


@contextmanager
def started(
    args: Sequence[str | Path], variables: Mapping[str, str | None], indexes: Indexes | None = None
) -> Iterator[Callable[[], None]]:
    """Start `uv ARGS`, and give a function that waits for it and may raise ToolFailed.

    A variable that is None is unset. uv is ended with the block, so it cannot write after a
    rollback. With `indexes`, a server that is too slow makes the function raise SourceUnreachable.
    """
    merged = {
        **os.environ,
        **variables,
        **(LOG_REQUESTS if indexes else {}),
        **dict.fromkeys(_OVERRULED),
    }
    with subprocess.Popen(
        [uv_program(), *args],
        env={name: value for name, value in merged.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            yield partial(_finish, process, Watch(process, indexes) if indexes else None)
        finally:
            process.kill()
            process.wait()


def _finish(process: "subprocess.Popen[str]", watch: Watch | None) -> None:
    said, output = [], process.stdout or ()
    for line in watch.lines(output) if watch else output:
        said.append(line)
        if is_progress(line.strip()):
            log.info("  %s", line.strip())
    if status := process.wait():
        if watch:
            watch.check_answers("".join(said))
        raise ToolFailed("uv", status, "", "".join(said))
