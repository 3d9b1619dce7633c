"""Creates a venv with pip, as `python -m venv` does but faster, and gets its Python if needed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpufix.catalog.conda import load_conda_names
from gpufix.conda.base import Conda
from gpufix.conda.tools import find_conda
from gpufix.environment.interpreters import choose_python_store, find_interpreter
from gpufix.environment.layout import read_environment, read_venv_settings
from gpufix.environment.model import Environment
from gpufix.errors import OutsideError
from gpufix.indexes.client import Indexes
from gpufix.indexes.uv import run_uv, start_uv
from gpufix.install.stage import finish_staged
from gpufix.install.stores import fill_prefix, is_filled, lock_store
from gpufix.plan.build_settings import is_source
from gpufix.plan.model import Installation
from gpufix.system.textfiles import write_atomically
from gpufix.system.tools import ToolFailed
from gpufix.target import Target
from gpufix.versions import parse_numbers

log = logging.getLogger(__name__)

# Where CPython keeps the wheels for ensurepip, and where Debian and Fedora move them.
_BUNDLED = ("lib*/python{}/ensurepip/_bundled", "Lib/ensurepip/_bundled", "share/python-wheels")
_LAST_WITH_SETUPTOOLS = (3, 11)
_OLDEST_OF_UV = (3, 8)


def create_venv(prefix: Path, work: Installation) -> None:
    destination = work.destination
    base = destination.base or _obtain_interpreter(destination.prefix, work.target, work.indexes)
    # The folder has gpufix's journal, and may have files of the user's. UV_VENV_CLEAR deletes them.
    options = ["--allow-existing", "--no-project", "--no-python-downloads"]
    with start_uv(["venv", *options, "--python", base, prefix], {"UV_VENV_CLEAR": None}) as finish:
        finish()


@contextmanager
def seed_pip(
    env: Environment, work: Installation, into: Path, then: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Install pip under the prefix `into` while the block runs, and then call `then`.

    If the plan builds a package, pip is installed before the block, as the build may use it.
    """
    is_old = parse_numbers(str(env.python)) <= _LAST_WITH_SETUPTOOLS
    usual = {"pip", "setuptools"} if is_old else {"pip"}
    seeds = sorted(usual - {package.name for package in work.plan.pip_in})
    if not seeds:
        yield
        return
    install = ["pip", "install", "--no-deps", "--no-compile-bytecode", "--python", str(env.prefix)]
    install += ["--prefix", str(into)]
    variables: dict[str, str | None] = {**work.indexes.make_uv_variables()}
    if bundled := _find_bundled_wheels(env):
        install += ["--no-index", "--no-config", "--find-links", str(bundled)]
        variables["UV_REQUIRE_HASHES"] = None  # These are Python's own files.
    builds = any(map(is_source, work.plan.pip_in))
    with start_uv([*install, *seeds], variables) as finish:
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


def _find_bundled_wheels(env: Environment) -> Path | None:
    # On Windows a venv's python.exe is no link, and `home` is the top of the installation.
    tops = env.interpreter.resolve().parents[:2] if env.interpreter else ()
    tops = (*tops, Path(read_venv_settings(env.prefix)["home"]))
    folders = (f for top in tops for p in _BUNDLED for f in top.glob(p.format(env.python)))
    return next((folder for folder in folders if any(folder.glob("pip-*.whl"))), None)


def _obtain_interpreter(venv: Path, target: Target, indexes: Indexes) -> Path:
    """Find or download the target's Python. A download is never deleted, as the venv needs it."""
    python, store = str(target.python), choose_python_store(venv)
    if interpreter := find_interpreter(python, venv):
        return interpreter
    try:
        conda = find_conda(indexes)
    except OutsideError as no_conda:
        _install_with_uv(python, store, indexes, no_conda.remedy)
    else:
        _install_with_conda(conda, target, store / f"conda-{python}")
    write_atomically(store / ".gitignore", "*\n")
    if interpreter := find_interpreter(python, venv):
        return interpreter
    raise OutsideError(f"the Python {python} that was downloaded to {store} is not usable.")


def _install_with_conda(conda: Conda, target: Target, prefix: Path) -> None:
    channel = load_conda_names().base_channels[0]
    with lock_store(prefix.parent):
        if not (is_filled(prefix) and read_environment(prefix)):  # Another run may have done it.
            log.info("Getting Python %s from %s", target.python, channel)
            packages = conda.solve([f"python={target.python}.*=*cp*"], [channel], target)
            fill_prefix(prefix, packages, conda)


def _install_with_uv(python: str, store: Path, indexes: Indexes, conda_remedy: str) -> None:
    remedy = f"Install Python {python}. Or, for gpufix to get it from conda-forge: {conda_remedy}"
    if parse_numbers(python) < _OLDEST_OF_UV:
        raise OutsideError(f"this machine has no Python {python}.", remedy=remedy)
    log.info("Getting Python %s with uv", python)
    options = ["--no-bin", "--no-registry", "--install-dir", str(store)]
    try:
        run_uv(["python", "install", *options, f"cpython@{python}"], indexes)
    except ToolFailed as error:
        problem = f"this machine has no Python {python}, and {error.message}"
        raise OutsideError(problem, remedy=remedy) from error
