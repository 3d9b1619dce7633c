"""Installs pip packages into a folder beside the environment, ready to be moved in.

uv downloads, checks hashes and builds sdists there. It is given the environment's interpreter, so
scripts already name the right Python. Only renames are left, which need no network and no build.
"""

import contextlib
import logging
import os
from pathlib import Path

from gpufix.environment.distribution import Distribution
from gpufix.environment.listings import ListedFile, read_listed_files
from gpufix.environment.model import Environment
from gpufix.errors import InputError, OutsideError
from gpufix.indexes.uv_messages import describe_failed_download, read_reason
from gpufix.install.installer import UvInstaller, list_staged, record_provenance, write_recorded
from gpufix.install.source_builds import Builder, Extension
from gpufix.lockfiles.local_files import LocalFileChanged, find_rebuilt
from gpufix.plan.build_settings import RECORD_NAME, is_source
from gpufix.plan.downloads import get_chosen_file
from gpufix.plan.model import Installation, Plan
from gpufix.system.hardlinks import unshare
from gpufix.system.long_paths import extend
from gpufix.system.tools import ToolFailed
from gpufix.system.trees import remove, sha256, walk
from gpufix.system.variables import set_variables

log = logging.getLogger(__name__)


def stage(work: Installation, env: Environment, into: Path) -> None:
    if env.interpreter is None:
        problem = "the lock has pip packages, and no Python to install them for."
        raise InputError(problem, remedy="Add python to its conda packages.")
    plan = work.plan
    into.mkdir(parents=True, exist_ok=True)
    extensions = _install(plan, UvInstaller(env, into, work.indexes, work.logins))
    staged = {dist.name: dist for dist in list_staged(into)}
    if absent := [package.name for package in plan.pip_in if package.name not in staged]:
        raise OutsideError(
            f"uv did not put {', '.join(absent)} where gpufix asked.",
            remedy="Take `target` or an exclusion out of your uv settings, or set UV_NO_CONFIG=1.",
        )
    for package in plan.pip_in:
        if file := get_chosen_file(package):
            record_provenance(staged[package.name], file)
    for dist in (staged[extension.package.name] for extension in extensions):
        write_recorded(dist, dist.path / RECORD_NAME, plan.setting.stamp)
    finish_staged(into, env)


def finish_staged(into: Path, env: Environment) -> None:
    """Copy the files that uv has hard-linked, so that an edit in `env` cannot reach its cache."""
    unshare(f"{into}/{name}" for name in list(walk(into)))
    if env.is_relocatable and env.interpreter:
        for dist in list_staged(into):
            _aim_scripts(dist, into / "bin", env.interpreter)


def _install(plan: Plan, installer: UvInstaller) -> list[Extension]:
    """Isolated builds come first, so that they fail before the large downloads start."""
    builder = Builder(plan.setting, installer)
    sources = [package for package in plan.pip_in if is_source(package)]
    try:
        extensions = [found for package in sources if (found := builder.build_alone(package))]
        installer.install_wheels([package for package in plan.pip_in if package not in sources])
        _replace_edited(plan, installer)
        for extension in extensions:
            builder.build_against_host(extension)
    except ToolFailed as error:
        if rebuilt := ", ".join(map(str, find_rebuilt(plan.pip_in))):
            raise LocalFileChanged(
                f"the lock is out of date: it has another hash for {rebuilt}",
                remedy="Nothing was changed. Put the locked file back, or make the lock again.",
            ) from error
        again = " Run it again without --offline." if installer.indexes.offline else ""
        if brief := describe_failed_download(read_reason(error.stderr)):
            again = again or " Check the network and your credentials, or give another --mirror."
        problem = f"uv could not get the packages: {brief or read_reason(error.stderr)[-4000:]}"
        raise OutsideError(problem, remedy=f"Nothing was changed.{again}") from error
    return extensions


def _replace_edited(plan: Plan, installer: UvInstaller) -> None:
    """Download again each wheel that is edited in uv's cache.

    Plain `uv pip install` hard-links a venv's files to the cache, so an edit there changes both.
    """
    for dist in list_staged(installer.into):
        if not (edited := _find_edited_file(dist, installer.into)):
            continue
        package = next((each for each in plan.pip_in if each.name == dist.name), None)
        if package is None or is_source(package) or installer.indexes.offline:
            raise OutsideError(
                f"{edited} has been edited in uv's cache, through another environment.",
                remedy="Nothing was changed. Run this with --no-cache and a network.",
            )
        log.warning("%s has been edited in uv's cache. Getting %s afresh.", edited, dist.name)
        with set_variables({"UV_NO_CACHE": "1"}):
            remove(dist.path)  # Or uv would take it for installed.
            installer.install_wheels([package])


def _find_edited_file(dist: Distribution, into: Path) -> str | None:
    """Only the newest file is hashed: an edited one is newest, and some RECORDs are wrong."""
    with contextlib.suppress(OSError, ValueError):
        listed = _list_files(dist, into)
        found = {name: os.lstat(extend(f"{into}/{name}")) for name in listed}
        newest, name = max((s.st_mtime_ns, name) for name, s in found.items() if s.st_nlink > 1)
        known, unpacked = listed[name], (dist.path / "WHEEL").stat().st_mtime_ns
        if known and newest > unpacked and (actual := sha256(into / name)) != known.sha256:
            # Another wheel may have written over it, as the variants of opencv do.
            others = (_list_files(other, into).get(name) for other in list_staged(into))
            if all(other.sha256 != actual for other in others if other):
                return os.path.relpath(into / name, dist.path.parent)
    return None


def _list_files(dist: Distribution, into: Path) -> dict[str, ListedFile | None]:
    return read_listed_files(into, str(dist.path.relative_to(into)), into)


def _aim_scripts(dist: Distribution, folder: Path, interpreter: Path) -> None:
    """In a relocatable venv, a script finds Python by a relative path, which the move changes."""
    from_here = os.fsencode(f"/'{os.path.relpath(interpreter, folder)}' ")
    from_there = os.fsencode(f"/'{interpreter.name}' ")
    for script in (file for file in dist.files() if file.parent == folder):
        if from_here in (text := script.read_bytes()):
            write_recorded(dist, script, text.replace(from_here, from_there, 1))
