"""Diagnoses an environment by reading its files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.doctor.causes import add_shadows, find_root_causes
from gpufix.doctor.checks.companions import check_companions, check_hosts
from gpufix.doctor.checks.damage import (
    check_damage,
    check_duplicates,
    check_emptied_stand_ins,
    describe_altered_libraries,
)
from gpufix.doctor.checks.judgement import (
    check_cpu_stand_ins,
    grade_cpu_builds,
    judge_installed,
    select_unknowns,
    select_used,
)
from gpufix.doctor.checks.toolchain import check_libdevice, check_nvcc
from gpufix.doctor.checks.unknown_packages import judge_unchecked, list_unchecked_installed
from gpufix.doctor.coverage import describe_unchecked
from gpufix.doctor.fixes import add_fix, mark_for_repair
from gpufix.doctor.report import Report, describe_no_gpu
from gpufix.doctor.simulation.environment import LoadReport, simulate_imports
from gpufix.doctor.simulation.program import examine_program
from gpufix.environment.inventory import Inventory
from gpufix.environment.layout import make_target_of
from gpufix.environment.model import Environment
from gpufix.findings import Finding, sort_errors_first
from gpufix.system.shell import format_command
from gpufix.target import Target
from gpufix.transactions.journal import was_interrupted


def diagnose(
    env: Environment,
    target: Target,
    problem: Finding | None = None,
    environ: Mapping[str, str] = os.environ,
    *,
    flags: Sequence[str] = (),
    found: Inventory | None = None,
) -> Report:
    """What is wrong with `env` on `target`, which may lack GPUs; Python and platform are `env`'s.

    `problem` is why the machine's GPU cannot be used, if it cannot. `flags` go into the commands
    that the fixes name. `found` saves taking the inventory again.
    """
    target = make_target_of(env, target)
    if target.platform == "win-64":
        target = replace(target, glibc=None)
    if was_interrupted(env):
        # `gpufix undo` is the fix for anything else that is wrong in a half-changed environment.
        errors = (_report_interruption(env), *_list_driver_errors(problem))
        return Report(target=target, findings=errors)
    found = found or Inventory(env, environ)
    loading = simulate_imports(env, [*found.gpu.packages, *found.gpu.linked], environ, target)
    used = select_used(found.builds, _find_loaded_packages(found, loading))
    verdict = judge_installed(used, found, target, loading.reachable)
    judged = verdict.findings
    if not (target.gpus or _list_driver_errors(problem)):
        judged = tuple(_grade_without_gpu(finding, loading) for finding in judged)
    of_packages = [
        *grade_cpu_builds(judged, used, target),
        *check_cpu_stand_ins(used, found.other_versions, target),
        *check_hosts(found, target),
        *check_companions(found, target),
    ]
    # These set their own remedy, since a repair cannot change a variable or a system toolkit.
    others = [
        *sorted(loading.findings, key=lambda finding: finding.remedy != "repair"),
        *check_nvcc(found, environ),
        *check_libdevice(found, target, environ),
    ]
    broken = (*check_damage(found, {build.name for build in used}), *check_emptied_stand_ins(found))
    doubled = check_duplicates(found, {build.name for build in used if build.name in packages()})
    damage = tuple(map(mark_for_repair, (*broken, *doubled)))
    causes = find_root_causes([*map(mark_for_repair, of_packages), *others], damage)
    roots = add_shadows(found, causes)
    damaged = {finding.packages[0] for finding in damage}
    findings = [
        add_fix(f, found, target, flags, damaged=not damaged.isdisjoint(f.packages[:1]))
        for f in roots
    ]
    not_checked = list_unchecked_installed(found, judged=bool(used))
    findings += judge_unchecked(not_checked, used, found, target)
    altered = describe_altered_libraries(found, {build.name for build in used} - damaged)
    unknown = [*_check_base_python(env), *found.gpu.unknown, *altered]
    unknown += (*select_unknowns(verdict, target), *describe_unchecked(not_checked))
    return Report(
        target=target,
        findings=(*_list_driver_errors(problem), *findings),
        unknown=(*describe_no_gpu(target, problem), *unknown),
        not_checked=not_checked,
        stack=tuple(used),
        shortfalls=loading.shortfalls,
        damage=tuple(finding for finding in damage if finding.remedy == "repair"),
        repairable=tuple(finding for finding in roots if finding.remedy == "repair"),
        reachable=loading.reachable,
    )


def diagnose_program(
    path: Path,
    target: Target,
    problem: Finding | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Report:
    """As `diagnose`, for a native program or library."""
    program = examine_program(path, target, environ)
    return Report(
        target=replace(target, python=None),
        findings=(*_list_driver_errors(problem), *sort_errors_first(program.findings)),
        unknown=(*describe_no_gpu(target, problem), *program.unknown),
        stack=program.builds,
        libraries=program.libraries,
    )


def _list_driver_errors(problem: Finding | None) -> list[Finding]:
    return [problem] if problem and problem.severity == "error" else []


def _grade_without_gpu(finding: Finding, loading: LoadReport) -> Finding:
    """A library that no import loads is opened only for work on a GPU, as ctranslate2's cuBLAS."""
    name = finding.packages[0] if finding.packages else ""
    loads = name in loading.loadable
    if finding.cause != "missing-library" or finding.severity != "error" or not loads:
        return finding
    summary = f"{finding.summary} This matters only if {name} is to use a GPU."
    return replace(finding, severity="warning", summary=summary)


def _find_loaded_packages(found: Inventory, loading: LoadReport) -> set[str]:
    """The packages with a file that an import loads.

    A file that two packages list counts for neither: one of them is left over from another CUDA.
    """
    loaded = {library.path for libraries in loading.libraries.values() for library in libraries}
    names = {path.name for path in loaded}
    owners: dict[Path, list[str]] = {}
    for package in found.gpu.packages:
        for file in package.files:
            if file.name in names and file.resolve() in loaded:
                owners.setdefault(file, []).append(package.name)
    return {listing[0] for listing in owners.values() if len(listing) == 1}


def _check_base_python(env: Environment) -> Iterator[str]:
    if env.kind == "venv" and not (env.interpreter and env.interpreter.exists()):
        yield f"The Python that {env.prefix} was made from is gone, so nothing in it can run."


def _report_interruption(env: Environment) -> Finding:
    return Finding(
        cause="package-mismatch",
        summary="The last change that gpufix made here was interrupted, so the environment "
        "may be half changed.",
        evidence=(
            f"{env.prefix} holds the record of an unfinished change",
            "If another gpufix is still at work there, wait for it in place of the fix",
        ),
        fix=format_command(["gpufix", "undo", "--env", str(env.prefix)]),
        remedy="command",
    )
