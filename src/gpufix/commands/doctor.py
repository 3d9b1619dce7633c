"""`gpufix doctor`: finds the one thing to examine and the machine to judge it for."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.sources import choose_sources
from gpufix.doctor.report import Report
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.machine.flags import (
    TargetWords,
    Word,
    apply_default,
    apply_default_without_gpu,
    format_flags,
    parse_named,
)
from gpufix.machine.survey import survey


class Diagnosis(Struct, frozen=True, kw_only=True):
    """A report, and the one thing that it is about."""

    report: Report
    environment: Environment | None = None
    why: str = ""
    """How the environment was chosen, if that is not plain."""
    program: Path | None = None
    file: Path | None = None


def diagnose(
    *,
    env: str | None,
    program: Word | None,
    file: Word | None,
    extra: str | Sequence[str],
    group: str | Sequence[str],
    source: str | Sequence[str] | None,
    mirror: str | Sequence[str],
    offline: bool,
    target: TargetWords,
) -> Diagnosis:
    """Each kind of subject imports only its own code, since `doctor` has to start fast."""
    if sum(subject is not None for subject in (env, program, file)) > 1:
        remedy = "Give BINARY, --for or --env."
        raise InputError("doctor examines one thing at a time.", remedy=remedy)
    sources = choose_sources(source)
    given = dict(target, source=source, mirror=mirror, extra=extra, group=group)
    flags = format_flags(given, "gpu", "driver", "glibc", "target", "source", "mirror")
    named = parse_named(**target)
    if file is not None:
        from gpufix.doctor.files import diagnose_file
        from gpufix.indexes.selection import choose_indexes
        from gpufix.lockfiles.files import is_dockerfile, read_lock
        from gpufix.project.discovery import find_project_file
        from gpufix.project.files import parse_selection

        path, machine = find_project_file(Path(file)), survey(apply_default(named))
        flags += format_flags(given, "python", "platform", "extra", "group")
        indexes, selection = choose_indexes(mirror, offline), parse_selection(extra, group)
        if is_dockerfile(path) and not read_lock(path):
            from gpufix.doctor.image.fixes import diagnose_image

            report = diagnose_image(path, machine, indexes, flags, sources)
        else:
            report = diagnose_file(path, machine, indexes, flags, selection, sources)
        return Diagnosis(report=report, file=path)

    from gpufix.doctor import examination, ordinary, subjects
    from gpufix.environment.inventory import Inventory
    from gpufix.environment.layout import make_target_of
    from gpufix.transactions.applied import find_machine

    if program is not None:
        path = subjects.choose_program(Path(program))
        if not (env := subjects.recognise_interpreter(path)):
            machine = survey(apply_default_without_gpu(named))
            report = examination.diagnose_program(path, machine.target, machine.problem, os.environ)
            return Diagnosis(report=report, program=path)
    environment, why = subjects.choose_examined_environment(env, named)
    machine = find_machine(environment, named)
    own = make_target_of(environment, machine.target)
    found = Inventory(environment, os.environ, target=own)
    report = examination.diagnose(
        environment, machine.target, machine.problem, os.environ, flags=flags, found=found
    )
    report = replace(report, as_applied=machine.applied)
    if any(finding.remedy == "repair" for finding in report.findings):
        from gpufix.repair.prognosis import check_fixes

        findings = check_fixes(
            report.findings, environment, machine, flags, sources, (found, report)
        )
        report = replace(report, findings=findings)
    report = ordinary.add_ordinary_faults(report, found, flags)
    return Diagnosis(report=report, environment=environment, why=why)
