"""Diagnoses a lock or dependency file for a target, without an environment."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.targets import get_last_release
from gpufix.conda.records import find_distribution_name
from gpufix.conda.specs import parse_pep440
from gpufix.doctor.causes import find_root_causes
from gpufix.doctor.checks.judgement import (
    check_cpu_stand_ins,
    grade_cpu_builds,
    select_relevant,
    select_unknowns,
    select_used,
)
from gpufix.doctor.checks.unknown_packages import infer_builds_from_names, judge_alone
from gpufix.doctor.coverage import describe_unchecked
from gpufix.doctor.pinned_records import add_pinned_records
from gpufix.doctor.plain_install import Prediction, predict_install
from gpufix.doctor.report import Report, describe_no_gpu
from gpufix.environment.gpu_packages import rank_package
from gpufix.environment.screened import assume_libraries, find_locked_builds, tolerate
from gpufix.environment.verdict import (
    choose_lock_target,
    describe_recorded_target,
    describe_unknown_builds,
)
from gpufix.errors import InputError
from gpufix.findings import Finding, sort_errors_first
from gpufix.fit import family, judge, label, list_rule_holds
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.files import detect_format, read_lock
from gpufix.lockfiles.formats.header import read_header
from gpufix.lockfiles.model import Lock
from gpufix.machine.host import get_running_python
from gpufix.machine.model import Machine
from gpufix.project.files import read_project
from gpufix.project.model import Project, Selection
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.stack.request import StackSettings, list_pythons
from gpufix.system.shell import format_command
from gpufix.system.textfiles import read_text
from gpufix.target import Target
from gpufix.versions import admits, overlap

OVERWRITTEN = "overwritten-by-twin"
"""The `rule` of the finding that a file lists two packages which write the same files."""


def diagnose_file(
    path: Path,
    machine: Machine,
    indexes: Indexes,
    flags: Sequence[str] = (),
    selection: Selection | None = None,
    sources: tuple[str, ...] | None = None,
) -> Report:
    """Judge a lock's packages, or for any other file those that pip or conda would install."""
    catalog, header = Catalog(), read_header(read_text(path), str(path))
    target = choose_lock_target(header, machine.target)
    target = replace(target, python=target.python or (header and header.target.python) or None)
    if locked := predict_from_lock(path, target, catalog, indexes):
        found, target = locked
    else:
        selection = replace(selection or Selection(), target=lambda: machine.target)
        project = read_project([path], fetch=indexes.fetch_content, selection=selection)
        python = target.python or list_pythons(project, target, catalog, None)[0]
        target = replace(target, python=python)
        found = predict_from_project(project, target, catalog, indexes)
    report = judge_prediction(found, target, locked=bool(locked))
    decided = list_curable_by_resolve(found)
    faults = [finding for finding in report.errors if decided.intersection(finding.packages[:1])]
    inputs = ["--for", str(path)]
    if locked:
        shown = [b for b in report.stack if not (is_library(b.name) or b.only_provides)]
        pins = {b.name: f"=={b.version}" if b.name in packages() else "" for b in shown}
        project = Project(entries=tuple(make_entry(*pin, str(path)) for pin in pins.items()))
        if detect_format(path) != "requirements":  # Another tool's lock does not name its project.
            inputs = [name + pin for name, pin in pins.items()]
    if header and header.inputs:
        inputs = ["-o", str(path)]  # That repeats the inputs which it records.
    command = _make_resolve_command(project, target, sources, [*inputs, *flags]) if faults else ""
    return replace(
        report,
        findings=tuple(_add_fix(f, command) if f in faults else f for f in report.findings),
        unknown=(*_describe_target(target, machine), *report.unknown),
    )


def _describe_target(target: Target, machine: Machine) -> Iterator[str]:
    """Says so if the file was not judged for a GPU of `machine`, and why."""
    if machine.target.gpus:
        return
    if machine.problem and machine.broken:
        yield f"{machine.problem.summary} {machine.problem.fix}"
    if target.gpus:
        yield describe_recorded_target(target)
    yield from describe_no_gpu(target, machine.problem)


def judge_prediction(found: Prediction, target: Target, *, locked: bool) -> Report:
    """The report on a file's builds. In a lock (`locked`), no version is left open."""
    builds = sorted(select_used(found.builds), key=lambda build: rank_package(build.name))
    verdict = judge(builds, target, found.pins, reachable=_list_assumed_libraries(builds, found))
    relevant = select_relevant(tolerate(verdict.findings, found.tolerated), found.pins)
    findings = [*grade_cpu_builds(relevant, builds, target)]
    findings += check_cpu_stand_ins(builds, dict.fromkeys(found.pins, ""), target)
    findings += [] if locked else _check_open_limits(builds, found.pins, target)
    roots, others = find_root_causes(findings), _judge_unused(found, builds, target, locked=locked)
    roots += tuple(_check_overwriting(builds, found.overwriting))
    told = {finding.cause for finding in roots if finding.severity == "error"}
    unknown = (*found.unknown.values(), *select_unknowns(verdict, target))
    unchecked = (f"{text} {found.why}".strip() for text in describe_unchecked(found.not_checked))
    return Report(
        target=target,
        findings=sort_errors_first((*roots, *(f for f in others if f.cause not in told))),
        unknown=(*unknown, *unchecked),
        not_checked=found.not_checked,
        stack=tuple(builds or found.builds),
    )


def _judge_unused(
    found: Prediction, used: Sequence[Build], target: Target, *, locked: bool
) -> list[Finding]:
    """The faults of CUDA libraries that no judged build uses.

    A wheel is in a lock because something needs it, so its fault is an error. conda's toolkit
    beside a stack may be unused, so its fault is a warning.
    """
    idle = [build for build in found.builds if build not in used]
    idle = idle if found.not_checked or not used else []
    needed = [build for build in idle if not used or (locked and not build.conda)]
    named = infer_builds_from_names(found.not_checked, target)
    errors = judge_alone([*needed, *named], target, "error")
    return errors + judge_alone([build for build in idle if build not in needed], target, "warning")


def list_curable_by_resolve(found: Prediction) -> frozenset[str]:
    """The packages whose faults `resolve` can cure: the stack, and the pinned ones it knows."""
    others = found.pins.keys() - {*found.not_checked, *(build.name for build in found.builds)}
    return frozenset({build.name for build in select_used(found.builds)} | others)


def predict_from_project(
    project: Project, target: Target, catalog: Catalog, indexes: Indexes
) -> Prediction:
    """What pip or conda would install. The index is asked only if some line is not known."""
    quick = predict_install(project, target, catalog)
    if not quick.not_checked:
        return quick
    if indexes.offline:
        return add_pinned_records(project, quick, target, catalog)
    from gpufix.doctor.following import follow_dependencies  # It loads what runs uv.

    return follow_dependencies(project, quick, target, catalog, indexes)


def predict_from_lock(
    path: Path, target: Target, catalog: Catalog, indexes: Indexes
) -> tuple[Prediction, Target] | None:
    """What a lock holds, and `target` with the lock's Python. None for any other file."""
    try:
        detect_format(path)
    except InputError:
        return None  # No lock has such a name.
    lock = read_lock(path, replace(target, python=target.python or get_running_python()))
    if lock is None:
        return None
    target = _adapt_target(lock, target, path)
    return _identify_locked(lock, target, catalog, indexes), target


def _adapt_target(lock: Lock, target: Target, path: Path) -> Target:
    made_for = lock.header.target if lock.header else target
    if made_for.platform != target.platform:
        problem, remedy = f"it is for {made_for.platform}", f"Add --platform {made_for.platform}."
        raise InputError(f"{problem}, not {target.platform}", where=str(path), remedy=remedy)
    python = lock.conda_python or target.python or made_for.python or get_running_python()
    return replace(target, python=python)


def _identify_locked(lock: Lock, target: Target, catalog: Catalog, indexes: Indexes) -> Prediction:
    found = find_locked_builds(lock, target, catalog, indexes)
    versions = {find_distribution_name(p) or p.name: p.version for p in lock.conda}
    versions |= {package.name: package.version for package in lock.pip}
    judged = {build.name for build in found.builds}
    pins = {n: f"=={v}" for n, v in versions.items() if n not in judged and parse_pep440(v)}
    replaced = {name for build in found.builds for name in family(build).replaces} - judged
    return Prediction(
        (*found.builds, *found.screened),
        describe_unknown_builds(found),
        pins,
        found.not_checked,
        tolerated=found.tolerated,
        assumed=frozenset(assume_libraries(lock, found)),
        overwriting=frozenset(package.name for package in lock.pip if package.name in replaced),
    )


def _list_assumed_libraries(builds: Sequence[Build], found: Prediction) -> set[str]:
    """Assumed present: conda installs its builds' own, and an unknown build may hold any."""
    needs = (name for build in builds if build.conda or found.unknown for name in build.needs)
    return {*needs, *found.assumed}


def _check_overwriting(builds: Sequence[Build], listed: frozenset[str]) -> Iterator[Finding]:
    """An error if the other has no GPU code. tensorflow and plain cupy may have some."""
    for build in builds:
        for other in sorted(listed.intersection(family(build).replaces)):
            twins = [package for package in packages().values() if other in package.replaces]
            is_for_cpu = other not in packages() and len(twins) == 1
            yield Finding(
                cause="cpu-only-build" if is_for_cpu else "library-conflict",
                severity="error" if is_for_cpu else "warning",
                confidence="likely",
                summary=f"{other} overwrites the files of {label(build)}"
                + (", which then runs on the CPU only." if is_for_cpu else "."),
                evidence=("pip installs both, and the one that it writes last is imported",),
                fix=f"Remove {other}, or install what requires it with --no-deps.",
                packages=(build.name, other),
                rule=OVERWRITTEN,
            )


def _check_open_limits(
    builds: Sequence[Build], pins: Mapping[str, str], target: Target
) -> Iterator[Finding]:
    """Warn where the file allows a release that breaks a build, as NumPy 2 breaks torch 2.1."""
    for build in builds:
        for held, rule in list_rule_holds(build, target):
            latest = get_last_release(held.name, target.python or "") or "9999"
            pin = pins.get(held.name, "")
            unheld = admits(pin, latest) and not admits(held.specifier, latest)
            unheld &= overlap(pin, held.specifier)  # If not, the pin is an error of its own.
            if unheld and rule.severity == "error" and held.name not in packages():
                yield Finding(
                    cause=rule.cause,
                    severity="warning",
                    confidence="possible",
                    summary=f"{label(build)} {rule.summary} The file does not limit {held.name}.",
                    evidence=(f"source: {rule.cite}",),
                    fix=f"Add {held.name}{held.specifier} to the file.",
                    packages=(build.name, held.name),
                    rule=rule.id,
                )


def _make_resolve_command(
    project: Project, target: Target, sources: tuple[str, ...] | None, words: Sequence[str]
) -> str:
    """The `gpufix resolve` command, with --relax if pins must move. Empty if no stack fits."""
    if target.gpus and target.driver:
        from gpufix.stack.decision import decide  # It loads resolvelib.

        settings = StackSettings(sources=sources, conda=project.conda)
        status = decide(project, target, settings, Catalog(), relax=True).status
        if status == "impossible":
            return ""
        words = [*words, "--relax"] if status == "relaxed" else words
    return format_command(["gpufix", "resolve", *words])


def _add_fix(finding: Finding, command: str) -> Finding:
    # The machine may have a CUDA toolkit, which a file does not show.
    if finding.cause == "missing-library":
        finding = replace(finding, confidence="likely")
    return replace(finding, fix=command, remedy="command") if command else finding
