"""Judges a lock's builds for a target, counting the libraries that the environment has."""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.conda.records import find_distribution_name
from gpufix.conda.specs import parse_pep440
from gpufix.environment.model import Environment
from gpufix.environment.preload import list_supplied_libraries
from gpufix.environment.screened import assume_libraries, describe_unread, tolerate
from gpufix.findings import Finding
from gpufix.fit import Verdict, find_unmet_needs, judge
from gpufix.fit.variants import check_variants
from gpufix.loader.process import Process
from gpufix.lockfiles.builds import LockedBuilds
from gpufix.lockfiles.model import Header, Lock
from gpufix.machine.host import get_host_platform
from gpufix.target import Target

_NO_GPU = (
    "No GPU was found or named, so the builds were not checked against one or its driver. "
    "To check them, add --gpu NAME --driver VERSION."
)


def judge_lock(lock: Lock, found: LockedBuilds, target: Target, env: Environment | None) -> Verdict:
    """With no GPU in `target`, nothing is an error: the environment may be built for elsewhere."""
    meant = choose_lock_target(lock.header, target)
    reachable = _find_reachable(found, env)
    reachable |= assume_libraries(lock, found)
    builds = (*found.builds, *found.screened)
    verdict = judge(builds, meant, _list_versions(lock), reachable=reachable)
    verdict = replace(verdict, findings=(*verdict.findings, *check_lock_variants(lock)))
    unknown = [*describe_unknown_builds(found).values(), *describe_unread(found)]
    if target.gpus or not (builds or describe_unknown_builds(found)):
        return Verdict(tolerate(verdict.findings, found.tolerated), (*unknown, *verdict.unknown))
    warnings = tuple(replace(finding, severity="warning") for finding in verdict.findings)
    no_gpu = describe_recorded_target(meant) if meant.gpus else _NO_GPU
    return Verdict(warnings, (no_gpu, *unknown, *verdict.unknown_of_builds))


def check_lock_variants(lock: Lock) -> Iterator[Finding]:
    return check_variants({package.name: package.version for package in lock.pip})


def describe_unknown_builds(found: LockedBuilds) -> dict[str, str]:
    """A sentence for each GPU package whose build the catalog lacks."""
    return {
        name: f"{shown} is a build that gpufix does not know, so whether it fits is unknown."
        for name, shown in found.unknown.items()
        if packages()[name].kind != "carrier"
    }


def choose_lock_target(header: Header | None, target: Target) -> Target:
    """`target`, or if it has no GPU (as on a login node), with the lock's GPUs and driver."""
    if target.gpus or not header:
        return target
    return replace(target, gpus=header.target.gpus, driver=header.target.driver)


def describe_recorded_target(target: Target) -> str:
    gpus = ", ".join(dict.fromkeys(gpu.name for gpu in target.gpus))
    return (
        "No GPU was found or named, so the builds were checked for the lock's own target: "
        f"{gpus}, driver {target.driver or 'unknown'}."
    )


def _list_versions(lock: Lock) -> dict[str, str]:
    versions = {find_distribution_name(package): package.version for package in lock.conda}
    versions |= {package.name: package.version for package in lock.pip}
    return {name: f"=={text}" for name, text in versions.items() if name and parse_pep440(text)}


def _find_reachable(found: LockedBuilds, env: Environment | None) -> set[str]:
    """The libraries that the lock's known builds lack and that something else supplies."""
    unmet = find_unmet_needs((*found.builds, *found.screened))
    names = {name for needs in unmet.values() for name in needs}
    if not names or any(packages()[name].kind != "carrier" for name in found.unknown):
        return names  # A build that is not known may hold any of them.
    # conda's own solver has seen to the libraries of conda's builds.
    of_conda = {name for build, needs in unmet.items() if build.conda for name in needs}
    leaving = {build.name for build in found.builds}
    installed = list_supplied_libraries(env, leaving) if env else set()
    return of_conda | installed | select_system_libraries(names)


def select_system_libraries(names: Iterable[str]) -> set[str]:
    """Those of the libraries `names` that this machine's loader finds with no package's help."""
    platform = get_host_platform()
    return set(filter(Process.on(platform, os.environ).can_find, names)) if platform else set()
