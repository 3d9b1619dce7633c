"""Creates a venv as `python -m venv` would leave it, pip included, in a fraction of the time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpufix.environment.layout import venv_settings
from gpufix.environment.model import Environment
from gpufix.install.pythons import interpreter_for
from gpufix.install.stage import finish_staged
from gpufix.install.uv_runs import run_to_end, started
from gpufix.plan.build_settings import is_source
from gpufix.plan.installation import Installation
from gpufix.system.tools import ToolFailed
from gpufix.versions import numbers

log = logging.getLogger(__name__)

# Where CPython keeps the wheels for ensurepip, and where Debian and Fedora move them.
_BUNDLED = ("lib*/python{}/ensurepip/_bundled", "Lib/ensurepip/_bundled", "share/python-wheels")
_LAST_WITH_SETUPTOOLS = (3, 11)


def create_venv(prefix: Path, work: Installation) -> None:
    """Make it at `prefix`, with no packages."""
    destination = work.destination
    base = destination.base or interpreter_for(destination.prefix, work.target, work.indexes)
    # The folder has gpufix's journal, and may have files of the user's. UV_VENV_CLEAR deletes them.
    options = ["--allow-existing", "--no-project", "--no-python-downloads"]
    run_to_end(["venv", *options, "--python", base, prefix], {"UV_VENV_CLEAR": None})


@contextmanager
def seeding(
    env: Environment, work: Installation, into: Path, then: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Install pip under the prefix `into` while the block downloads, and call `then`.

    A build may use pip, so none overlaps.
    """
    seeds = ["pip", "setuptools"] if numbers(str(env.python)) <= _LAST_WITH_SETUPTOOLS else ["pip"]
    seeds = sorted(set(seeds) - {package.name for package in work.plan.pip_in})
    if not seeds:
        yield
        return
    install = ["pip", "install", "--no-deps", "--no-compile-bytecode", "--python", str(env.prefix)]
    install += ["--prefix", str(into)]
    variables: dict[str, str | None] = {**work.indexes.uv_environment()}
    if bundled := _bundled(env):
        install += ["--no-index", "--no-config", "--find-links", str(bundled)]
        variables["UV_REQUIRE_HASHES"] = None  # These are Python's own files.
    builds = any(map(is_source, work.plan.pip_in))
    with started([*install, *seeds], variables) as finish:
        if not builds:
            yield
        try:
            finish()
        except ToolFailed:
            log.warning("could not add %s to the new environment.", " and ".join(seeds))
        else:
            finish_staged(into, env)
            then()
    if builds:
        yield


def _bundled(env: Environment) -> Path | None:
    # On Windows a venv's python.exe is no link, and `home` is the top of the installation.
    tops = env.interpreter.resolve().parents[:2] if env.interpreter else ()
    tops = (*tops, Path(venv_settings(env.prefix)["home"]))
    folders = (f for top in tops for p in _BUNDLED for f in top.glob(p.format(env.python)))
    return next((folder for folder in folders if any(folder.glob("pip-*.whl"))), None)
