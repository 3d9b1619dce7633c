"""Gives each finding about an environment its one fix."""

import shutil
from collections.abc import Sequence

from msgspec.structs import replace

from gpufix.catalog.gpus import is_jetson
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.environment.distribution import is_published_wheel
from gpufix.environment.embedded import list_python_options
from gpufix.environment.extra_libraries import EXTRA_LIBRARY
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment, make_repair_command
from gpufix.environment.package import InstalledPackage
from gpufix.findings import Finding
from gpufix.fit import judge_build
from gpufix.system.shell import format_command, quote_word
from gpufix.system.textfiles import read_text_or_empty
from gpufix.target import Target

OUTSIDE = ("PYTHONPATH", "user site")
"""Places that an import searches, and that a repair cannot change."""


def mark_for_repair(finding: Finding) -> Finding:
    """Leave `finding` to `apply --repair`, unless it has a command or is a warning with a fix."""
    optional = finding.severity == "warning" and finding.fix
    if optional or not finding.packages or finding.remedy == "command":
        return finding
    return replace(finding, remedy="repair")


def add_fix(
    finding: Finding, found: Inventory, target: Target, flags: Sequence[str], *, damaged: bool
) -> Finding:
    """Give a repairable finding its fix: the repair command, or a step if that cannot help.

    `damaged` means that the package has lost files, so installing it again is enough.
    """
    if finding.remedy != "repair" or finding.rule == EXTRA_LIBRARY:
        return finding
    env, everything = found.env, (*found.gpu.packages, *found.gpu.unreadable)
    about = next((p for p in everything if p.name == finding.packages[0]), None)
    if about and about.site.place in OUTSIDE and env.kind != "system":
        own = any(c.name == about.name and c.site.place == "environment" for c in found.copies)
        then = "" if own else f" Then install {about.name} into the environment itself."
        return replace(finding, remedy="advice", fix=describe_how_to_hide(about, env) + then)
    if about and about.name not in packages():
        movable = about.distribution and is_published_wheel(about.distribution)
        if movable and not damaged and finding.cause != "missing-library":
            return replace(finding, fix=make_repair_command(env, flags))
        if not damaged and _was_built_elsewhere(about):
            command = format_command(["gpufix", "resolve", about.name, *flags])
            fix = f"Use a release of {about.name} that fits. To look for one: {command}"
            return replace(finding, remedy="advice", fix=fix)
        fix = _describe_reinstall(about, env) if damaged else _describe_rebuild(about, env, target)
        return replace(finding, confidence="likely", remedy="command", fix=fix)
    # A library follows its framework, which may have builds for an older CUDA.
    too_new = about and finding.cause == "driver-too-old" and not is_library(about.name)
    if about and too_new and not _has_fitting_build(about.name, target):
        fix = "Install a newer driver: no build runs on this one."
        jetson = any(map(is_jetson, target.gpus))
        return replace(finding, remedy="advice", fix=finding.fix if jetson else fix)
    return replace(finding, fix=make_repair_command(env, flags))


def _was_built_elsewhere(package: InstalledPackage) -> bool:
    """A wheel that pip compiled on the spot has no manylinux tag."""
    dist = package.distribution
    return bool(package.conda) or not dist or "manylinux" in read_text_or_empty(dist.path / "WHEEL")


def _has_fitting_build(name: str, target: Target) -> bool:
    catalog = Catalog()
    names = (name, *list_other_names(name))
    known = (build for other in names for build in catalog.builds(other, target.platform))
    return any(judge_build(build, target).fits for build in known)


def list_other_names(name: str) -> list[str]:
    """The same framework under the names that choose other CUDAs, such as cupy-cuda11x."""
    own = packages()[name]
    kin = [p for p in packages().values() if p.kind == "framework" and p.modules == own.modules]
    alike = own in kin and len({p.owns for p in kin}) == 1  # TensorRT's are parts of a whole.
    return [package.name for package in kin if alike and package is not own]


def _describe_reinstall(package: InstalledPackage, env: Environment) -> str:
    origin = package.distribution.direct_url if package.distribution else None
    if origin and not origin.url.endswith(".whl"):
        wanted = ["--no-build-isolation", *_make_source_arguments(package)]
    else:
        wanted = [origin.url if origin else f"{package.name}=={package.version}"]
    return f"Install it again: {make_pip_command(env, '--force-reinstall', '--no-deps', *wanted)}"


def _describe_rebuild(package: InstalledPackage, env: Environment, target: Target) -> str:
    capabilities = ";".join(dict.fromkeys(gpu.compute_capability for gpu in target.gpus))
    options = ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation")
    command = make_pip_command(env, *options, *_make_source_arguments(package))
    if capabilities and env.platform == "win-64":
        step = f"Set TORCH_CUDA_ARCH_LIST to {capabilities}."
        return f"{step} Then compile it again, without its old build folder: {command}"
    archs = f"TORCH_CUDA_ARCH_LIST={quote_word(capabilities)} " if capabilities else ""
    return f"Compile it again, without its old build folder: {archs}{command}"


def _make_source_arguments(package: InstalledPackage) -> list[str]:
    """What pip has to be told to build it from where it came from."""
    origin = package.distribution.direct_url if package.distribution else None
    if origin is None or origin.url.endswith(".whl"):
        assert package.build
        return ["--no-binary", package.name, f"{package.name}=={package.build.version}"]
    return origin.list_pip_arguments()


def describe_how_to_hide(copy: InstalledPackage, env: Environment) -> str:
    """What keeps the environment's Python from seeing `copy`, which lies outside it."""
    if copy.site.place == "PYTHONPATH":
        return f"Take {copy.site.path} out of PYTHONPATH."
    if env.kind == "conda":
        command = f"conda env config vars set -p {quote_word(str(env.prefix))} PYTHONNOUSERSITE=1"
        return f"Run `{command}`, and activate the environment again."
    return "Set PYTHONNOUSERSITE=1 for programs that use this environment."


def make_pip_command(env: Environment, *words: str) -> str:
    python = str(env.interpreter)
    # A venv that uv made has no pip.
    has_pip = env.kind != "venv" or (env.site_packages and (env.site_packages / "pip").is_dir())
    own = format_command([python, *list_python_options(env), "-m", "pip", "install", *words])
    return own if has_pip else make_uv_command(env, "install", *words)


def make_uv_command(env: Environment, command: str, *words: str) -> str:
    """With the user's own uv, or else the one that came with gpufix."""
    from uv import find_uv_bin

    uv = "uv" if shutil.which("uv") else find_uv_bin()
    return format_command([uv, "pip", command, "-p", str(env.interpreter), *words])


def make_conda_command(env: Environment, command: str, *words: str) -> str:
    tool = next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
    return format_command([tool, command, "-p", str(env.prefix), *words])
