"""Gets an nvcc from conda into the cache, for an extension that no installed toolkit compiles."""

import logging
import os
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.cuda import load_toolkits
from gpufix.catalog.source_packages import find_known_sdist, load_nvcc_source
from gpufix.conda.tools import find_conda
from gpufix.conflicts import LockConflict
from gpufix.errors import GpufixError, InputError
from gpufix.indexes.client import Indexes
from gpufix.install.stores import delete_prefix, fill_prefix, is_filled, lock_store
from gpufix.install.toolkits import MissingTool, Toolkit, choose_arch, choose_toolkit
from gpufix.lockfiles.model import PipPackage
from gpufix.machine.nvcc import read_nvcc_release
from gpufix.paths import get_cache_dir
from gpufix.plan.build_settings import BuildSetting
from gpufix.system.tools import run_tool
from gpufix.target import Target
from gpufix.versions import agree, parse_numbers

log = logging.getLogger(__name__)

VARIABLE = "GPUFIX_NVCC_DOWNLOADS"
_POLICIES = ("auto", "always", "never")
_KEPT_SECONDS = 30 * 24 * 3600


def find_toolkit(package: PipPackage, setting: BuildSetting, prefix: Path) -> Toolkit | MissingTool:
    """For an extension of the host. Where none is installed, this says if one can be downloaded."""
    found, policy = choose_toolkit(setting, prefix), _read_policy()
    if isinstance(found, Toolkit) or policy == "never" or not (release := _choose_release(setting)):
        return found
    known = find_known_sdist(package.name, package.version)
    if known and known.slow and policy != "always":
        way = f"Or set {VARIABLE}=always: gpufix then downloads nvcc. The build may take hours."
    elif not _has_conda():
        way = "Or install micromamba: gpufix then downloads nvcc."
    else:
        return replace(found, download=release)
    return replace(found, remedy=f"{found.remedy} {way}")


def download_toolkit(
    missing: MissingTool, setting: BuildSetting, indexes: Indexes
) -> Toolkit | MissingTool:
    if not (missing.download and setting.target):
        return missing
    home = get_cache_dir() / "toolkits" / f"cuda-{missing.download}"
    try:
        with lock_store(home.parent):
            if not is_filled(home):
                _install(missing.download, home, setting.target, indexes)
                _delete_unused(home.parent)
            with suppress(OSError):  # It may be another user's.
                os.utime(home)
    except GpufixError as error:
        what = f"{missing.what}. Its download failed: {error.message.rstrip('.')}"
        return MissingTool(what, missing.remedy)
    release = read_nvcc_release(home / "bin" / "nvcc") or missing.download
    archs = {choose_arch(gpu, release, setting) for gpu in setting.capabilities}
    return Toolkit(home, release, tuple(sorted(archs)))


def _install(release: str, home: Path, target: Target, indexes: Indexes) -> None:
    source, conda = load_nvcc_source(), find_conda(indexes)
    log.info("Getting nvcc %s from %s, into gpufix's cache", release, source.channel)
    name, channels = source.package, [source.channel]
    try:
        packages = conda.solve([f"{name}={release}"], channels, target)
    except LockConflict:  # A mirror may lack that release.
        later = f"{name}>={release},<{parse_numbers(release)[0] + 1}"
        packages = conda.solve([later], channels, target)
    fill_prefix(home, packages, conda)


def _delete_unused(store: Path) -> None:
    """A toolkit's folder has the time of its last use."""
    for home in store.glob("cuda-*"):
        with suppress(OSError):
            if home.stat().st_mtime < time.time() - _KEPT_SECONDS and home.is_dir():
                delete_prefix(home)


def _choose_release(setting: BuildSetting) -> str:
    """The nearest to the host's CUDA that takes this machine's g++ and compiles for every GPU."""
    cuda, source = setting.host_build and setting.host_build.cuda, load_nvcc_source()
    if not (cuda and setting.capabilities and sys.platform == "linux"):
        return ""
    floors = (cuda, source.oldest, source.find_oldest_for(_read_gcc_major()))
    for release in load_toolkits():
        if (
            agree(release, cuda, 1)
            and parse_numbers(release) >= max(parse_numbers(floor)[:2] for floor in floors)
            and all(choose_arch(gpu, release, setting) for gpu in setting.capabilities)
        ):
            return release
    return ""


def _read_gcc_major() -> int:
    """0 if it does not tell."""
    try:
        said = run_tool([*(shlex.split(os.environ.get("CXX", "")) or ["g++"]), "-dumpversion"])
    except GpufixError:
        return 0
    return int(major[0]) if (major := re.match(r"\d+", said)) else 0


def _has_conda() -> bool:
    try:
        return bool(find_conda())
    except GpufixError:
        return False


def _read_policy() -> str:
    policy = os.environ.get(VARIABLE, "").strip().lower() or _POLICIES[0]
    if policy not in _POLICIES:
        raise InputError(f"{VARIABLE} is {policy!r}", remedy="Set it to auto, always or never.")
    return policy
