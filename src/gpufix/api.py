"""The Python API, which the commands of the same names call. docs/api.md has examples.

A keyword is the command's option of that name. Nothing here prints: progress goes to the logger
"gpufix", and a failure is a `GpufixError`. Each function imports only what it needs.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gpufix.errors import InputError
from gpufix.indexes.selection import chosen_indexes, chosen_sources
from gpufix.machine.flags import as_flags, listed, or_default, or_default_without_gpu, parse_named
from gpufix.machine.survey import survey
from gpufix.paths import caching

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gpufix.commands.resolve.departures import Removed
    from gpufix.doctor.report import Report
    from gpufix.environment.model import Environment
    from gpufix.explanation import Explanation
    from gpufix.explanation.passages import Source
    from gpufix.machine.flags import TargetWords, Word, Words
    from gpufix.machine.model import Machine
    from gpufix.stack.model import Resolution, Share

_MACHINE = ("gpu", "driver", "glibc", "target")


class Answer(Struct, frozen=True, kw_only=True):
    resolution: Resolution
    written: Path | None = None
    unchanged: bool = False
    """The file already held this answer."""
    stack_only: bool = False
    """The file holds the GPU stack and nothing else."""
    split: tuple[Share, ...] = ()
    """For a fleet that no one stack serves, the groups that each have one."""
    pyproject: tuple[str, ...] = ()
    """Lines with which the project's own tool (uv, Poetry) installs the stack."""
    not_checked: tuple[str, ...] = ()
    """The project's packages that gpufix has no data on, and so did not check against the GPU."""
    removed: tuple[Removed, ...] = ()
    """The packages that the file held before, and that this answer lacks."""
    keep_command: str = ""
    """If other inputs made them leave, the command that resolves the old and the new together."""


class Diagnosis(Struct, frozen=True, kw_only=True):
    """A report, and the one thing that it is about."""

    report: Report
    environment: Environment | None = None
    why: str = ""
    """How the environment was chosen, if that is not plain."""
    program: Path | None = None
    file: Path | None = None


def detect(**target: Unpack[TargetWords]) -> Machine:
    """This machine's GPUs and driver. If it has none that works, `problem` says why."""
    return survey(parse_named(**target))


@caching()
def resolve(
    *specs: str,
    files: Words = (),
    recipe: str | None = None,
    extra: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    output: Word | None = None,
    relax: bool = False,
    upgrade: bool = False,
    discard_edits: bool = False,
    stack_only: bool = False,
    dry_run: bool = False,
    exclude_newer: str = "",
    env: Word | None = None,
    source: str | Sequence[str] | None = None,
    mirror: str | Sequence[str] = (),
    offline: bool = False,
    **target: Unpack[TargetWords],
) -> Answer:
    """Choose the GPU stack, lock the project and, unless `dry_run`, write the lock.

    With no specs, files or recipe, it repeats the inputs that the lock records.
    Pins that cannot work are no exception: the status is then "impossible", with a proposal.
    """
    from gpufix.commands.resolve import main as workflow
    from gpufix.commands.resolve.repeat import repeat_of, target_for, with_options
    from gpufix.doctor.coverage import unchecked_entries
    from gpufix.environment.discovery import find_environment
    from gpufix.lockfiles.inputs import options_in, target_words_in
    from gpufix.lockfiles.model import Inputs
    from gpufix.machine.values import parse_day
    from gpufix.output.pyproject_lines import lines_for_manager
    from gpufix.project.arguments import named_project
    from gpufix.stack.request import applicable
    from gpufix.system.redaction import without_credentials

    given = dict(target, recipe=recipe, extra=extra, group=group, source=source)
    given |= {"specs": [*map(without_credentials, specs)], **({"relax": []} if relax else {})}
    paths = tuple(str(Path(path)) for path in listed(files))
    inputs = Inputs(files=paths, exclude_newer=parse_day(exclude_newer), stack_only=stack_only)
    inputs, place = with_options(inputs, given), None if output is None else Path(output)
    bare = not (specs or paths or recipe)
    repeat = repeat_of(inputs, place, env=env is not None, offline=offline) if bare else None
    if repeat:
        inputs, place = repeat.inputs, place or (None if offline else repeat.path)
        said = options_in(inputs)
        specs, recipe = tuple(said.get("specs", ())), next(iter(said.get("recipe", ())), None)
        extra, group, relax = said.get("extra", ()), said.get("group", ()), "relax" in said
        source = said.get("source") if source is None else source
        target = target_words_in(said)
    elif bare:
        inputs = replace(inputs, files=(".",))
    fetch = chosen_indexes(mirror, offline).content
    # A fault in the project's files is reported before a missing GPU.
    named_once = cache(lambda: or_default(parse_named(**target)))
    fleet_once = cache(lambda: target_for(named_once(), repeat))
    project = named_project(inputs.files, recipe, extra, group, specs, fetch, fleet_once)
    flags = as_flags({"env": env, "mirror": mirror}, "env", "mirror") + ["--offline"] * offline
    options = workflow.Options(
        output=place,
        sources=chosen_sources(source),
        environment=find_environment(_text(env)),
        environment_named=env is not None,
        relax=relax,
        dry_run=dry_run,
        exclude_newer=inputs.exclude_newer,
        upgrade=upgrade,
        discard_edits=discard_edits,
        inputs=inputs,
        flags=(*flags, *["--upgrade"] * upgrade),
    )
    named = named_once()
    fleet, indexes = fleet_once(), chosen_indexes(mirror, offline, project.index_url)
    indexes.logins.add(project.logins)
    outcome = workflow.resolve(project, fleet, options, indexes)
    shares: list[Share] = []
    if outcome.resolution.status == "impossible" and len(fleet.gpus) > 1:
        from gpufix.commands.resolve.fleet import shares_of

        shared = {"python": named.python, "platform": named.platform, "glibc": named.glibc}
        shares = shares_of(project, fleet, named, options, [*as_flags(shared, *shared), *flags])
    entries = applicable(project.entries, outcome.resolution.target)
    return Answer(
        resolution=outcome.resolution,
        written=outcome.written,
        unchanged=outcome.unchanged,
        stack_only=inputs.stack_only,
        not_checked=unchecked_entries(entries, judged=bool(outcome.resolution.stack)),
        removed=outcome.removed,
        keep_command=outcome.keep_command,
        split=tuple(shares),
        pyproject=tuple(lines_for_manager(project, outcome.resolution, indexes)),
    )


def diagnose(
    env: Word | None = None,
    *,
    program: Word | None = None,
    file: Word | None = None,
    extra: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    source: str | Sequence[str] | None = None,
    mirror: str | Sequence[str] = (),
    offline: bool = False,
    **target: Unpack[TargetWords],
) -> Diagnosis:
    """Find the faults of an environment, a native program, or a lock or dependency file.

    With none named, it is the active environment. None of their code is run.
    """
    if sum(subject is not None for subject in (env, program, file)) > 1:
        raise InputError(
            "doctor examines one thing at a time.", remedy="Give BINARY, --for or --env."
        )
    sources = chosen_sources(source)
    given = dict(target, source=source, mirror=mirror, extra=extra, group=group)
    flags, named = as_flags(given, *_MACHINE, "source", "mirror"), parse_named(**target)
    if file is not None:
        from gpufix.doctor.files import diagnose_file
        from gpufix.project.arguments import selection_of
        from gpufix.project.discovery import project_file

        path, machine = project_file(Path(file)), survey(or_default(named))
        flags += as_flags(given, "python", "platform", "extra", "group")
        indexes = chosen_indexes(mirror, offline)
        report = diagnose_file(path, machine, indexes, flags, selection_of(extra, group), sources)
        return Diagnosis(report=report, file=path)

    from gpufix.doctor import examination as doctor
    from gpufix.doctor import subjects
    from gpufix.transactions.applied import machine_for

    if program is not None:
        path = subjects.program_to_examine(Path(program))
        if not (env := subjects.as_interpreter(path)):
            machine = survey(or_default_without_gpu(named))
            report = doctor.diagnose_program(path, machine.target, machine.problem, os.environ)
            return Diagnosis(report=report, program=path)
    environment, why = subjects.environment_to_examine(_text(env), named)
    machine = machine_for(environment, named)
    report = doctor.diagnose(environment, machine.target, machine.problem, os.environ, flags=flags)
    report = replace(report, as_applied=machine.applied)
    if any(finding.remedy == "repair" for finding in report.findings):
        from gpufix.repair.prognosis import check_fixes

        findings = check_fixes(report.findings, environment, machine, flags, sources)
        report = replace(report, findings=findings)
    return Diagnosis(report=report, environment=environment, why=why)


def explain(
    log: Source | Path,
    *,
    files: Words = (),
    recipe: str | None = None,
    extra: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    env: Word | None = None,
    **target: Unpack[TargetWords],
) -> Explanation:
    """The likeliest causes of the error in `log`: a text, its lines, a binary stream or a Path.

    This machine is asked nothing, unless `env` says that the error is from here.
    """
    from gpufix import explanation as explaining
    from gpufix.explanation.known import known_of

    project = None
    if files or recipe:
        from gpufix.project.arguments import named_project

        project = named_project(files, recipe, extra, group)
    known = known_of(parse_named(**target), _text(env))
    explained = partial(
        explaining.explain,
        target=known.target,
        builds=known.builds,
        project=project,
        env=known.env,
        flags=as_flags(target, *_MACHINE),
    )
    if not isinstance(log, Path):
        return explained(log)
    try:
        with log.open("rb") as stream:
            return explained(stream)
    except OSError as error:
        remedy = "Check the path. To give the error's text itself, pipe it in."
        problem = f"cannot read this file: {error.strerror}"
        raise InputError(problem, where=str(log), remedy=remedy) from error


def _text(word: Word | None) -> str | None:
    return None if word is None else os.fspath(word)
