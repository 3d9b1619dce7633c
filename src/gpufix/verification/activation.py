"""Finds the variables that `conda activate` would give an environment's programs."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec

from gpufix.environment.inventory.records import text_of
from gpufix.environment.model import Environment

_SECONDS = 60
_SCRIPT = 'for script in "$@"; do . "$script"; done >&2; exec env -0'


class _State(msgspec.Struct, frozen=True):
    """conda-meta/state, which `conda env config vars set` writes."""

    env_vars: dict[str, str] = {}


def activate(env: Environment, variables: dict[str, str]) -> dict[str, str]:
    """`variables` after the activation of `env`, whose scripts often set LD_LIBRARY_PATH."""
    active = variables.get("CONDA_PREFIX")
    if env.kind != "conda" or (active and Path(active).resolve() == env.prefix.resolve()):
        return variables
    variables = {**variables, "CONDA_PREFIX": str(env.prefix)}
    with suppress(msgspec.DecodeError):
        state = text_of(env.prefix / "conda-meta/state")
        variables |= msgspec.json.decode(state, type=_State).env_vars
    scripts = sorted(env.prefix.glob("etc/conda/activate.d/*.sh"))
    if not (scripts and os.name == "posix" and (shell := shutil.which("bash"))):
        return variables
    try:
        done = subprocess.run(
            [shell, "-c", _SCRIPT, "activate", *scripts],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return variables
    pairs = (entry.partition("=") for entry in os.fsdecode(done.stdout).split("\0") if entry)
    return {name: value for name, _, value in pairs} or variables
