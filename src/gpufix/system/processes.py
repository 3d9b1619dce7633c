"""Other processes: ending them, and what Linux's /proc tells of them (elsewhere, nothing)."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

_PROC = Path("/proc")


def find_processes_using(files: Collection[Path]) -> list[str]:
    """The processes that have one of `files` loaded, each as "name (pid)"."""
    wanted = {os.fsencode(os.path.realpath(file)) for file in files}
    return [
        name
        for name, maps in (_read_others("maps") if wanted else ())
        if not wanted.isdisjoint(line.split(None, 5)[-1] for line in maps.splitlines())
    ]


def find_processes_with_variable(variable: str, value: str) -> list[str]:
    setting = os.fsencode(f"{variable}={value}")
    return [name for name, environ in _read_others("environ") if setting in environ.split(b"\0")]


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    """End a process that leads its own session. Windows spares what that has started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _read_others(file: str) -> Iterator[tuple[str, bytes]]:
    for folder in _PROC.glob("[0-9]*"):
        if folder.name != str(os.getpid()):
            with contextlib.suppress(OSError):  # It has ended, or is another user's.
                name = (folder / "comm").read_text(errors="replace").strip()
                yield f"{name} ({folder.name})", (folder / file).read_bytes()
