"""Turns the faults of a simulated import into findings, each with its fix."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpufix.catalog.imports import find_floor, is_driver_library
from gpufix.catalog.libraries import get_core_role, parse_library
from gpufix.catalog.packages import is_library, packages
from gpufix.doctor.simulation.imports import ImportResult
from gpufix.doctor.simulation.links import MissingSymbols, describe_absent
from gpufix.doctor.simulation.loaded_files import find_version, judge_file, make_build
from gpufix.doctor.simulation.owners import (
    LibraryOwners,
    Shortfall,
    find_absent_suppliers,
    find_outdated_owner,
)
from gpufix.environment.discovery import find_activation_script
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.environment.preload import needs_hook
from gpufix.findings import Finding, Remedy
from gpufix.loader.linux import split_library_path
from gpufix.loader.model import LoadedFile
from gpufix.target import Target
from gpufix.versions import parse_numbers


class FaultReporter:
    def __init__(
        self, env: Environment, libraries: LibraryOwners, target: Target, environ: Mapping[str, str]
    ) -> None:
        self._env, self._libraries, self._target, self._environ = env, libraries, target, environ
        self._windows = target.platform == "win-64"
        self._variable = "PATH" if self._windows else "LD_LIBRARY_PATH"
        self.shortfalls: dict[Shortfall, None] = {}
        """Those that `find_conflicts` and `note_absent` have found."""

    def is_outside(self, file: LoadedFile) -> bool:
        inside = file.path.is_relative_to(self._env.prefix.resolve())
        return not inside and self._libraries.find_owner(file.path) is None

    def note_absent(self, outcome: ImportResult) -> bool:
        """Record the packages that would supply the absent libraries. True if there are any."""
        found = [
            shortfall
            for one in outcome.absent
            if one.name.lower() not in self._libraries.copies
            for shortfall in find_absent_suppliers(
                one.name, outcome.package, self._libraries, self._target
            )
        ]
        self.shortfalls.update(dict.fromkeys(found))
        return bool(found)

    def describe_missing(self, outcome: ImportResult, cure: InstalledPackage | None) -> Finding:
        """`cure` is a package whose import, if it comes first, makes the libraries reachable."""
        package, absent = outcome.package, outcome.absent
        names = ", ".join(one.name for one in absent)
        copies = [self._libraries.copies.get(one.name.lower()) for one in absent]
        installed = list(filter(None, copies))
        folders = dict.fromkeys(path.parent for path in installed)
        evidence = [*describe_absent(absent), *(f"installed in {folder}" for folder in folders)]
        wanted = {one.name.lower() for one in absent}
        holder = next(
            (
                p
                for p in self._libraries.installed
                if any(f.name.lower() in wanted for f in p.files)
            ),
            None,
        )
        repairable = bool(holder and holder.name in packages())
        if any(one.damage for one in absent):
            says, fix = f"cannot load {names}: a file is damaged", self._reinstall(holder)
        elif len(installed) < len(absent):
            says, fix = f"needs {names}, which the loader cannot find", self._reinstall(holder)
            repairable = self.note_absent(outcome) or repairable
        else:
            says = f"cannot find {names}, installed where it does not look"
            says += f", unless {cure.name} is imported first" if cure else ""
            fix, repairable = self._put_first(installed), needs_hook(package.name, package.version)
        script = find_activation_script("LD_LIBRARY_PATH", self._env, self._environ)
        evidence += [f"{script} sets {self._variable}, and is not in effect"] if script else []
        return Finding(
            cause="missing-library",
            severity="warning" if cure or script else "error",
            confidence="possible" if script else "certain",
            summary=f"{package.name} {package.version} {says}.",
            evidence=tuple(evidence),
            fix=fix,
            packages=(package.name,),
            remedy="repair" if repairable else "advice",
        )

    def find_conflicts(self, outcome: ImportResult) -> Iterator[Finding]:
        """A finding for each loaded library that breaks the package, such as too old a cuDNN."""
        for fault in outcome.unresolved:
            says = f"which lacks symbols that {fault.user.name} needs."
            yield self._describe_conflict(
                outcome, fault.provider, says, fault.evidence(), fault.user
            )
        for file in outcome.files:
            if not parse_library(file.name):
                continue
            owner = self._libraries.find_owner(file.path)
            if says := _check_floor(file, owner, outcome.package):
                yield self._describe_conflict(outcome, file, says, ())
            elif owner and owner.build:
                continue  # The judgement of the stack covers it.
            elif says := _check_cudnn_age(file, outcome.package):
                yield self._describe_conflict(outcome, file, says, ())
            elif get_core_role(file.name) and self._target.gpus and self.is_outside(file):
                build = make_build(file, self._target)
                for found in judge_file(build, self._target, "which").findings:
                    yield self._describe_conflict(outcome, file, found.summary, found.evidence)

    def _describe_conflict(
        self,
        outcome: ImportResult,
        file: LoadedFile,
        says: str,
        evidence: tuple[str, ...],
        user: LoadedFile | None = None,
    ) -> Finding:
        """`says` ends the summary, and starts with "which"."""
        package, owner = outcome.package, self._libraries.find_owner(file.path)
        needer = self._libraries.find_owner(user.path) if user else None
        name = (file.native.soname or file.name).lower()
        # Beside a conda toolkit, NVIDIA's wheels are what a wheel was built for.
        better = self._libraries.wheels.get(name) or self._libraries.copies.get(name)
        better = better or next(
            (f for f in package.files if f.name == file.name and f.exists()), None
        )
        if better and better.samefile(file.path):
            better = None
        evidence = (f"{file.path} is found by {file.step}", *evidence)
        remedy: Remedy = "repair" if owner and owner.name in packages() else "advice"
        if not better and (
            old := find_outdated_owner(file.path, package, needer, self._libraries, self._env)
        ):
            self.shortfalls[old], remedy = None, "repair"
        if better:
            evidence += (f"passed over: {better}",)
            fix, remedy = self._prefer(better, file, outcome), "command"
        elif owner:
            fix = f"Install the release of {owner.name} that {package.name} asks for."
        else:
            fix = f"Replace {file.path} with a newer release, or put one first on {self._variable}."
        place = f"{owner.name} {owner.version}" if owner else file.path.parent
        return Finding(
            cause="package-mismatch" if owner and not better else "library-conflict",
            summary=f"{package} loads {file.name} from {place}, {says}",
            evidence=evidence,
            fix=fix,
            packages=(owner.name, package.name) if owner and not better else (package.name,),
            remedy=remedy,
        )

    def _prefer(self, better: Path, file: LoadedFile, outcome: ImportResult) -> str:
        """The shell step after which `better` is loaded in place of `file`."""
        preloads = self._environ.get("LD_PRELOAD", "").replace(":", " ").split()
        if file.step == "LD_PRELOAD":
            return _describe_export(
                "LD_PRELOAD", [p for p in preloads if Path(p).name != file.path.name]
            )
        if file.step == "RPATH":  # Only a preload comes before it.
            return _describe_export("LD_PRELOAD", [str(better), *preloads])
        entries = split_library_path(self._environ)
        kept = [entry for entry in entries if not os.access(Path(entry, file.name), os.R_OK)]
        package = outcome.package
        if file.step != "LD_LIBRARY_PATH" or needs_hook(package.name, package.version):
            return self._put_first([better])
        dropped = {Path(entry).resolve() for entry in entries if entry not in kept}
        neighbours = [other.name for other in outcome.files if other.path.parent in dropped]
        held = self._libraries.copies.keys() | {own.name.lower() for own in package.files}
        if any(is_driver_library(n) or n.lower() not in held for n in neighbours) or any(
            (folder / "libcuda.so.1").exists() for folder in dropped
        ):
            return self._put_first([better])  # The folder also holds something that is needed.
        return _describe_export("LD_LIBRARY_PATH", kept)

    def _put_first(self, files: list[Path]) -> str:
        folders = list(dict.fromkeys(str(file.parent) for file in files))
        if self._windows:
            return f'Run `set "PATH={";".join(folders)};%PATH%"`.'
        return _describe_export("LD_LIBRARY_PATH", [*folders, *split_library_path(self._environ)])

    def _reinstall(self, holder: InstalledPackage | None) -> str:
        if holder:
            return f"Reinstall {holder.name} {holder.version}."
        return f"Install what supplies it, or add its folder to {self._variable}."


def describe_wrong_host(
    package: InstalledPackage, host: InstalledPackage, faults: list[MissingSymbols]
) -> Finding:
    return Finding(
        cause="package-mismatch",
        summary=f"{package.name} {package.version} was built for another {host.name}: "
        f"{host.name} {host.version} lacks symbols that it needs.",
        evidence=faults[0].evidence(),
        fix=f"Install a {package.name} that was built for {host.name} {host.version}, "
        "or compile it again.",
        packages=(package.name, host.name),
        remedy="repair" if package.name in packages() else "advice",
    )


def _check_floor(
    file: LoadedFile, owner: InstalledPackage | None, package: InstalledPackage
) -> str:
    name, floor = parse_library(file.name), find_floor(package.name, package.version)
    if not (name and floor and name.stem in floor.stems and package.build):
        return ""
    version = find_version(file)
    if version == name.version:  # A soname tells no minor: every CUDA 11 has libcudart.so.11.0.
        version = owner.version if owner and is_library(owner.name) else ""
    least = floor.least or package.build.cuda or ""
    if version and least and parse_numbers(version)[:2] < parse_numbers(least)[:2]:
        return f"which is older than the {least} that it insists on."
    return ""


def _check_cudnn_age(file: LoadedFile, package: InstalledPackage) -> str:
    name = parse_library(file.name)
    built = package.build.cudnn if package.build else None
    if not (built and name and name.stem.startswith("cudnn")):
        return ""
    version = find_version(file)
    has, wants = parse_numbers(version)[:2], parse_numbers(built)[:2]
    if packages()[package.name].cudnn_floor and len(has) > 1 and has[0] == wants[0] and has < wants:
        return f"which is cuDNN {version}, older than the {built} that it was built with."
    return ""


def _describe_export(variable: str, entries: list[str]) -> str:
    value = shlex.quote(":".join(dict.fromkeys(filter(None, entries))))
    command = f"export {variable}={value}" if any(entries) else f"unset {variable}"
    return f"Run `{command}`, and make the same change wherever the variable is set."
