"""Gives each finding about an environment its one fix."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from gpufix.diagnosis.checks.shadowing import OUTSIDE, step_to_hide
from gpufix.diagnosis.commands import pip_install
from gpufix.diagnosis.inventory.model import Installed, Inventory
from gpufix.environments.model import Environment
from gpufix.findings import Finding
from gpufix.knowledge.catalog import Catalog
from gpufix.knowledge.jetson import is_jetson
from gpufix.knowledge.judgement import judge_build
from gpufix.knowledge.packages import packages
from gpufix.target import Target


def with_fix(finding: Finding, found: Inventory, target: Target, flags: Sequence[str]) -> Finding:
    """The repair command where an install cures it, and otherwise the step that does."""
    about = next((p for p in found.packages if p.name in finding.packages[:1]), None)
    optional = finding.severity == "warning" and finding.fix
    if not finding.packages or optional:
        return finding
    command = repair_command(found.env, flags)
    if about is None:
        return replace(finding, fix=finding.fix or command)
    if about.site.place in OUTSIDE and found.env.kind != "system":
        own = any(c.name == about.name and c.site.place == "environment" for c in found.copies)
        then = "" if own else f" Then install {about.name} into the environment itself."
        return replace(finding, fix=step_to_hide(about, found.env) + then)
    if about.name not in packages():
        return replace(finding, confidence="likely", fix=_rebuild(about, found.env, target))
    if finding.cause == "driver-too-old" and not _has_fitting_build(about.name, target):
        if any(map(is_jetson, target.gpus)):
            return finding
        return replace(finding, fix="Install a newer driver: no build runs on this one.")
    return replace(finding, fix=command)


def _has_fitting_build(name: str, target: Target) -> bool:
    catalog = Catalog()
    known = (
        b for other in (name, *other_names(name)) for b in catalog.builds(other, target.platform)
    )
    return any(judge_build(build, target).fits for build in known)


def other_names(name: str) -> list[str]:
    """The same framework under the names that choose other CUDAs, such as cupy-cuda11x."""
    own = packages()[name]
    kin = [p for p in packages().values() if p.kind == "framework" and p.modules == own.modules]
    alike = own in kin and len({p.owns for p in kin}) == 1  # TensorRT's are parts of a whole.
    return [package.name for package in kin if alike and package is not own]


def left_to_repair(finding: Finding) -> Finding:
    """A finding of the loader's, without its fix if `apply --repair` can do that."""
    name = finding.packages[0]
    by_install = finding.cause == "package-mismatch" and name in packages()
    return replace(finding, fix="") if by_install or "--repair" in finding.fix else finding


def repair_command(env: Environment, flags: Sequence[str]) -> str:
    return shlex.join(["gpufix", "apply", "--repair", "--env", env.option, *flags])


def _rebuild(package: Installed, env: Environment, target: Target) -> str:
    capabilities = ";".join(dict.fromkeys(gpu.compute_capability for gpu in target.gpus))
    options = ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation")
    command = pip_install(env, *options, *_source(package))
    archs = f"TORCH_CUDA_ARCH_LIST={shlex.quote(capabilities)} " if capabilities else ""
    return f"Compile it again, without its old build folder: {archs}{command}"


def _source(package: Installed) -> list[str]:
    """What pip has to be told to build it from where it came from."""
    origin = package.distribution.direct_url if package.distribution else None
    if origin is None or origin.url.endswith(".whl"):
        return ["--no-binary", package.name, f"{package.name}=={package.build.version}"]
    url = origin.url
    if origin.vcs_info:
        url = f"{origin.vcs_info.vcs}+{url}@{origin.vcs_info.commit_id}"
    url += f"#subdirectory={origin.subdirectory}" if origin.subdirectory else ""
    return ["-e", url] if origin.dir_info and origin.dir_info.editable else [url]
