"""Words the installer commands for the changes that `apply --repair` would not make."""

import shlex
import shutil

from gpufix.environment.model import Environment


def pip_install(env: Environment, *words: str) -> str:
    python = str(env.interpreter)
    # A venv that uv made has no pip.
    has_pip = env.kind != "venv" or (env.site_packages and (env.site_packages / "pip").is_dir())
    own = shlex.join([python, "-m", "pip", "install", *words])
    return own if has_pip else uv_pip(env, "install", *words)


def uv_pip(env: Environment, command: str, *words: str) -> str:
    return shlex.join([_uv(), "pip", command, "-p", str(env.interpreter), *words])


def conda_run(env: Environment, command: str, *words: str) -> str:
    tool = next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
    return shlex.join([tool, command, "-p", str(env.prefix), *words])


def _uv() -> str:
    """The user's own, or else the one that came with gpufix."""
    from uv import find_uv_bin

    return "uv" if shutil.which("uv") else find_uv_bin()
