"""Runs the tools that gpufix builds on: uv, conda, mamba and micromamba."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpufix.errors import OutsideError
from gpufix.system.redaction import strip_credentials, strip_secrets


class ToolFailed(OutsideError):
    """A tool exited with an error. `stdout` and `stderr` hold what it said, less credentials."""

    def __init__(self, tool: str, status: int, stdout: str, stderr: str) -> None:
        self.status = status
        self.stdout = strip_credentials(stdout)
        self.stderr = strip_secrets(stderr)
        said = (self.stderr.strip() or self.stdout.strip())[-4000:]
        super().__init__(f"{tool} failed (exit status {status}):\n{said}")


class TimedOut(OutsideError):
    """A tool was ended at its time limit."""


def run_tool(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str | None] | None = None,
    cwd: Path | None = None,
    seconds: float | None = None,
) -> str:
    """Run `command` to its end and return its standard output.

    `env` adds to the environment; None takes a variable out of it. After `seconds` the tool is
    ended, and TimedOut raised.
    """
    variables = {**os.environ, **(env or {})}
    tool = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            env={name: value for name, value in variables.items() if value is not None},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise TimedOut(f"{tool} gave no answer within {error.timeout:.0f} s") from error
    except OSError as error:
        raise OutsideError(f"cannot run {tool}: {error}") from error
    if done.returncode:
        raise ToolFailed(tool, done.returncode, done.stdout, done.stderr)
    return done.stdout
