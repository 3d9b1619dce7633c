"""`gpufix doctor`: finds the one thing to examine and the machine to judge it for."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.doctor.report import Report
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.indexes.selection import chosen_indexes, chosen_sources
from gpufix.machine.flags import (
    TargetWords,
    Word,
    as_flags,
    or_default,
    or_default_without_gpu,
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
        raise InputError(
            "doctor examines one thing at a time.", remedy="Give BINARY, --for or --env."
        )
    sources = chosen_sources(source)
    given = dict(target, source=source, mirror=mirror, extra=extra, group=group)
    flags = as_flags(given, "gpu", "driver", "glibc", "target", "source", "mirror")
    named = parse_named(**target)
    if file is not None:
        from gpufix.doctor.files import diagnose_file
        from gpufix.project.discovery import project_file
        from gpufix.project.files import selection_of

        path, machine = project_file(Path(file)), survey(or_default(named))
        flags += as_flags(given, "python", "platform", "extra", "group")
        indexes = chosen_indexes(mirror, offline)
        report = diagnose_file(path, machine, indexes, flags, selection_of(extra, group), sources)
        return Diagnosis(report=report, file=path)

    from gpufix.doctor import examination, subjects
    from gpufix.transactions.applied import machine_for

    if program is not None:
        path = subjects.program_to_examine(Path(program))
        if not (env := subjects.as_interpreter(path)):
            machine = survey(or_default_without_gpu(named))
            report = examination.diagnose_program(path, machine.target, machine.problem, os.environ)
            return Diagnosis(report=report, program=path)
    environment, why = subjects.environment_to_examine(env, named)
    machine = machine_for(environment, named)
    report = examination.diagnose(
        environment, machine.target, machine.problem, os.environ, flags=flags
    )
    report = replace(report, as_applied=machine.applied)
    if any(finding.remedy == "repair" for finding in report.findings):
        from gpufix.repair.prognosis import check_fixes

        findings = check_fixes(report.findings, environment, machine, flags, sources)
        report = replace(report, findings=findings)
    return Diagnosis(report=report, environment=environment, why=why)
