"""Other processes: ending them, and what Linux's /proc tells of them (elsewhere, nothing)."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from gpufix.errors import OutsideError
from gpufix.system.textfiles import read_text_or_empty

_PROC = Path("/proc")
_LOCK = re.compile(r"(?m)^(\d+): +(-> +)?\w+ +\w+ +\w+ +(\d+) ")
"""A line of /proc/locks: the lock's number, an arrow if the process only waits, and its pid."""
_DYING_SECONDS = 5
_SUSPENDED = 4  # CREATE_SUSPENDED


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


def find_lock_holder() -> str | None:
    """The process whose file lock this one, or a program that it started, is waiting for."""
    rows = _LOCK.findall(read_text_or_empty(_PROC / "locks"))
    awaited = {lock for lock, waits, pid in rows if waits and _is_own(pid)}
    for lock, waits, pid in rows:
        if lock in awaited and not waits and not _is_own(pid):
            return f"{read_text_or_empty(_PROC / pid / 'comm').strip() or 'a process'} ({pid})"
    return None


def _is_own(pid: str) -> bool:
    """Whether it is this process or one of its descendants."""
    parent = re.search(r"(?m)^PPid:\s*(\d+)", read_text_or_empty(_PROC / pid / "status"))
    return pid == str(os.getpid()) or bool(parent and _is_own(parent[1]))


@contextlib.contextmanager
def run_group(
    command: list[str], variables: dict[str, str], folder: str, output: BinaryIO
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `command`. After the block, end it and all that it has started."""
    try:
        process = subprocess.Popen(
            command,
            env=variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            creationflags=_SUSPENDED if sys.platform == "win32" else 0,
        )
    except OSError as error:
        raise OutsideError(f"cannot run {command[0]}: {error}") from error
    try:
        with _end_group_afterwards(process):
            yield process
    finally:
        process.kill()
        # A process that is stuck inside the driver does not die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_DYING_SECONDS)


@contextlib.contextmanager
def _end_group_afterwards(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    if sys.platform == "win32":
        import ctypes

        # It runs only once it is in the job, so that all its children are too.
        kernel, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p(vars(process)["_handle"])
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        kernel.AssignProcessToJobObject(job, handle)
        ctypes.WinDLL("ntdll").NtResumeProcess(handle)
        try:
            yield
        finally:
            kernel.TerminateJobObject(job, 1)
            kernel.CloseHandle(job)
    else:
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _read_others(file: str) -> Iterator[tuple[str, bytes]]:
    for folder in _PROC.glob("[0-9]*"):
        if folder.name != str(os.getpid()):
            with contextlib.suppress(OSError):  # It has ended, or is another user's.
                name = (folder / "comm").read_text(errors="replace").strip()
                yield f"{name} ({folder.name})", (folder / file).read_bytes()
