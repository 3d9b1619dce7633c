"""Examines a native program or library: what it loads, and whether that fits the target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.binaries.image import Unreadable, map_file
from gpufix.binaries.native import read_native
from gpufix.catalog.builds import Build
from gpufix.catalog.imports import is_driver_library
from gpufix.catalog.libraries import RUNTIME, get_core_role, parse_library, parse_runtime_cuda
from gpufix.doctor.checks.judgement import select_unknowns
from gpufix.doctor.simulation import links, loaded_files
from gpufix.errors import InputError
from gpufix.findings import Finding
from gpufix.fit import judge_machine
from gpufix.loader.model import LoadedFile
from gpufix.loader.process import Process
from gpufix.loader.symbols import SymbolTables
from gpufix.measurement.binary import list_arch_majors, read_binary
from gpufix.target import Platform, Target

_PLATFORMS: dict[tuple[str, str], Platform] = {
    ("elf", "x86_64"): "linux-64",
    ("elf", "aarch64"): "linux-aarch64",
    ("pe", "x86_64"): "win-64",
}
_SO = re.compile(rb"lib(?:cu|nv|nccl)\w{0,30}\.so(?:\.\d+)*(?=\0)")
_DLL = re.compile(rb"\b(?:cu|nv)\w{1,30}\.dll(?=\0)")


class ProgramReport(Struct, frozen=True, kw_only=True):
    libraries: tuple[loaded_files.LoadedLibrary, ...]
    builds: tuple[Build, ...]
    """The files that were judged. Each is named after its file, whose path is in `cite`."""
    findings: tuple[Finding, ...]
    unknown: tuple[str, ...]


def examine_program(path: Path, target: Target, environ: Mapping[str, str]) -> ProgramReport:
    """Runs nothing. Raises `InputError` if `path` is no program or library for a CUDA platform."""
    native = read_native(path)
    platform = _PLATFORMS.get((native.format, native.machine))
    if platform is None:
        raise InputError("it is for a processor that gpufix does not cover.", where=str(path))
    target = replace(target, platform=platform)
    process = Process.on(platform, environ)
    started = process.start(path)
    openings = [started, *(process.open(name) for name in native.delay_loaded)]
    openings += links.open_parts(process, process.files)
    files = process.files
    libraries = [loaded_files.make_library(f, outside=True) for f in files if parse_library(f.name)]
    builds = _make_builds(files, target, _find_runtime(files))
    absent = links.select_absent((one for each in openings for one in each.absent), platform)
    findings = [*judge_machine(target), *_judge_files(builds, target)]
    variable = "PATH" if platform == "win-64" else "LD_LIBRARY_PATH"
    if absent:
        names = ", ".join(dict.fromkeys(one.name for one in absent))
        missing = Finding(
            cause="missing-library",
            summary=f"{path.name} needs {names}, which the loader cannot load.",
            evidence=tuple(links.describe_absent(absent)),
            fix=f"Install what supplies it, or add its folder to {variable}.",
        )
        findings.insert(0, missing)
    else:
        findings += _check_symbols(process, variable)
    verdicts = (loaded_files.judge_file(build, target, build.cite) for build in builds)
    unknown = (sentence for one in verdicts for sentence in select_unknowns(one, target))
    by_name = () if absent else _describe_dlopen_names(path, files, bool(builds))
    return ProgramReport(
        libraries=tuple(libraries),
        builds=tuple(builds),
        findings=tuple(findings),
        unknown=(*dict.fromkeys(unknown), *by_name),
    )


def _describe_dlopen_names(path: Path, files: Sequence[LoadedFile], judged: bool) -> Iterator[str]:
    """Name the CUDA libraries that the program may open with dlopen("libcublas.so.12").

    Every CUDA runtime contains the name of the driver's library, so that name counts only if
    nothing else shows CUDA.
    """
    with map_file(path) as data:
        named = {name.decode() for name in (_DLL if data[:2] == b"MZ" else _SO).findall(data)}
    loaded = {name.stem.lower() for file in files if (name := parse_library(file.name))}
    others = [
        name
        for name in sorted(named - {path.name})
        if (is_driver_library(name) and not (judged or loaded))
        or ((parsed := parse_library(name)) and parsed.stem.lower() not in loaded)
    ]
    if others:
        yield f"{path.name} may open {', '.join(others)} as it runs."


def _find_runtime(files: Sequence[LoadedFile]) -> str | None:
    for file in files:
        if (name := parse_library(file.name)) and name.stem == RUNTIME:
            return parse_runtime_cuda(loaded_files.find_version(file))
    return None


def _make_builds(files: Sequence[LoadedFile], target: Target, runtime: str | None) -> list[Build]:
    """The program, cuDNN, cuBLAS, and the other libraries with general kernels of their own."""
    program = files[0]
    builds = {
        file: loaded_files.make_build(file, target, runtime)
        for file in files
        if file is program or get_core_role(file.name) or not parse_library(file.name)
    }
    own = {file: build for file, build in builds.items() if build.code and not build.carries}
    # Beside a file for many generations, a library for a single one holds optional kernels.
    general = [file for file, b in own.items() if len(list_arch_majors(b.code[0].archs)) > 1]
    for file, build in own.items():
        with suppress(Unreadable):
            builds[file] = replace(build, cuda=read_binary(file.path).toolkit or runtime)
    return [
        build
        for file, build in builds.items()
        if build.carries
        or (file is program and (build.cuda or build.code))
        or file in (general or own)
    ]


def _judge_files(builds: Sequence[Build], target: Target) -> Iterator[Finding]:
    """One finding for each cause, however many files show it."""
    by_cause: dict[str, list[Finding]] = {}
    for build in builds:
        found = loaded_files.judge_file(build, target, build.cite).findings
        # No driver helps a file that cannot serve the GPU.
        for finding in [f for f in found if f.cause == "gpu-arch-unsupported"] or found:
            by_cause.setdefault(finding.cause, []).append(replace(finding, packages=(build.name,)))
    for first, *others in by_cause.values():
        yield replace(first, evidence=(*first.evidence, *(other.summary for other in others)))


def _check_symbols(process: Process, variable: str) -> Iterator[Finding]:
    for fault in links.check_library_symbols(process, process.files, SymbolTables()):
        user, provider = fault.user, fault.provider
        yield Finding(
            cause="library-conflict",
            summary=f"{provider.path} lacks symbols that {user.name} needs.",
            evidence=(f"{provider.path} is found by {provider.step}", *fault.evidence()),
            fix=f"Put the folder of the {provider.name} that {user.name} was built with first on "
            f"{variable}.",
        )
