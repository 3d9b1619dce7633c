"""The job of `resolve`: from a project and a target to a written file."""

import logging
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.commands.resolve.departures import Removed, joined_inputs, removed_from
from gpufix.commands.resolve.hints import advised
from gpufix.commands.resolve.previous import (
    Previous,
    header_of,
    locked_builds,
    preferring,
    previous_at,
    recorded_answer,
    with_inputs,
    with_reasons_of,
)
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.findings import Change
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.files import format_of, written_by_gpufix
from gpufix.lockfiles.inputs import resolve_command
from gpufix.lockfiles.model import Header, Inputs, Lock
from gpufix.output.files import check_writable, write_lock, write_pins, write_stack
from gpufix.output.keys import can_drift, lock_key
from gpufix.project.model import Project
from gpufix.seals import check_unedited
from gpufix.stack.model import Resolution
from gpufix.stack.pythons import project_allows
from gpufix.stack.request import Settings
from gpufix.target import Target

log = logging.getLogger(__name__)


class Options(Struct, frozen=True, kw_only=True):
    output: Path | None = None
    sources: tuple[str, ...] | None = None
    environment: Environment | None = None
    environment_named: bool = False
    """If not, only its Python counts."""
    relax: bool = False
    dry_run: bool = False
    exclude_newer: str = ""
    upgrade: bool = False
    """Keep nothing for being locked or installed."""
    discard_edits: bool = False
    inputs: Inputs = Inputs()
    flags: tuple[str, ...] = ()
    """The options that a suggested command repeats and no lock records, such as --mirror."""


class Outcome(Struct, frozen=True):
    resolution: Resolution
    written: Path | None = None
    unchanged: bool = False
    """The file already held the answer."""
    removed: tuple[Removed, ...] = ()
    keep_command: str = ""


def resolve(project: Project, target: Target, options: Options, indexes: Indexes) -> Outcome:
    """Nothing is written unless a stack fits and, with the network, the whole project locks."""
    options = with_stack_output(options)
    as_read, target = project, _with_python(target, project, options)
    project = _for_python(project, target)
    settings, catalog = settings_for(project, options), Catalog()
    replaced = _replaced(project, settings, options, indexes)
    previous = replaced if replaced and _keeps_versions(replaced, options) else None
    digest = partial(_digest, project, target, options, settings, indexes)
    # Taken now, since a file of the project may be saved while the solver runs.
    place = options.output or default_output(settings.conda)
    request = with_inputs(Header(target=target, stack=()), as_read, options.inputs, place)
    repeat = previous if previous and previous.header.digest == digest(previous.header) else None
    current = repeat and repeat.untouched and _same_names(repeat.header, request)
    if current and repeat and not can_drift(project):
        answer = recorded_answer(repeat, project, catalog)
        if answer:
            return Outcome(answer, None if options.dry_run else repeat.path, unchanged=True)
    settings = replace(settings, kept=_kept(previous, target, options, catalog))
    if previous and not indexes.offline:
        project = preferring(project, previous, target)
    resolution, lock = _solve(project, target, settings, options, indexes)
    resolution = advised(resolution, project, settings, lock, offline=indexes.offline)
    output = options.output or (lock and default_output(settings.conda or bool(lock.conda)))
    if not output or resolution.status == "impossible":
        return Outcome(resolution)
    outcome = Outcome(resolution)
    if replaced and replaced.path == output:
        outcome = _with_removed(outcome, replaced, project, lock, options)
    if options.dry_run:
        return outcome
    resolution = with_reasons_of(repeat, resolution) if repeat else resolution
    header = header_of(resolution, project, request)
    header = replace(header, digest=digest(header))
    _check_unedited(output, options)  # Again, since solving can take minutes.
    _write(output, project, resolution, lock, header, options, indexes)
    return replace(outcome, resolution=resolution, written=output)


def _same_names(recorded: Header, request: Header) -> bool:
    """Whether both name the same files and target, so that the record need not be renewed."""
    old, new = recorded.inputs or Inputs(), request.inputs or Inputs()
    return (old.files, old.machine, set(recorded.read or ())) == (
        new.files,
        new.machine,
        set(request.read or ()),
    )


def _with_removed(
    outcome: Outcome, replaced: Previous, project: Project, lock: Lock | None, options: Options
) -> Outcome:
    if options.inputs.stack_only:
        project, lock = Project(), None
    removed = removed_from(replaced, project, outcome.resolution, lock)
    joined = joined_inputs(replaced, options.inputs) if removed else None
    command = resolve_command(joined, replaced.path, options.flags) if joined else ""
    return replace(outcome, removed=removed, keep_command=command)


def _check_unedited(path: Path, options: Options) -> None:
    if options.discard_edits or options.dry_run or not written_by_gpufix(path):
        return
    command = resolve_command(options.inputs, path, [*options.flags, "--discard-edits"])
    remedy = (
        "To keep this file as it is, give another name with -o. To replace it, first copy what "
        f"you need into the project's own file, then run:\n  {command}"
    )
    check_unedited(path, remedy)


def with_stack_output(options: Options) -> Options:
    """`options`, with the file that --stack-only writes."""
    if not options.inputs.stack_only:
        return options
    output = options.output or Path("constraints.txt")
    if format_of(output) not in ("requirements", "environment"):
        problem = "a lock holds the whole project, so --stack-only cannot write one"
        raise InputError(problem, where=str(output), remedy="Write -o NAME.txt or -o NAME.yml.")
    return replace(options, output=output)


def _solve(
    project: Project, target: Target, settings: Settings, options: Options, indexes: Indexes
) -> tuple[Resolution, Lock | None]:
    if indexes.offline:
        from gpufix.stack.decision import decide

        return decide(project, target, settings, Catalog(), relax=options.relax), None
    from gpufix.solver.resolve import solve_project

    return solve_project(project, target, settings, indexes, relax=options.relax)


def _write(
    output: Path,
    project: Project,
    resolution: Resolution,
    lock: Lock | None,
    header: Header,
    options: Options,
    indexes: Indexes,
) -> None:
    from gpufix.solver.moves import amended

    if options.inputs.stack_only:
        write_stack(output, resolution, lock, header, indexes, options.sources)
    elif lock:
        write_lock(output, replace(lock, header=header), amended(project, resolution))
    else:
        project = amended(project, resolution)
        write_pins(output, project, resolution, indexes, options.sources, header)


def _replaced(
    project: Project, settings: Settings, options: Options, indexes: Indexes
) -> Previous | None:
    """The file that is about to be replaced. Raises InputError if that would lose an edit."""
    path = options.output
    if path is None and not indexes.offline:
        path = default_output(settings.conda)
        if not (settings.sources and settings.allows("conda-forge")):
            check_writable(path, project.files)
        elif not written_by_gpufix(path):  # The answer decides the format.
            path = default_output(conda=True)
    if path is None or not written_by_gpufix(path):
        return None
    _check_unedited(path, options)
    try:
        return previous_at(path)
    except InputError as error:
        if options.upgrade or options.discard_edits:
            return None
        error.remedy = "To replace it and keep none of its versions, add --upgrade."
        raise


def _keeps_versions(previous: Previous, options: Options) -> bool:
    inputs = previous.header.inputs
    return not options.upgrade and (not inputs or inputs.exclude_newer == options.exclude_newer)


def _kept(
    previous: Previous | None, target: Target, options: Options, catalog: Catalog
) -> tuple[Build, ...]:
    """The locked builds and, of other packages, those in the environment that was named."""
    kept = locked_builds(previous, target, catalog) if previous else []
    if options.environment and options.environment_named and not options.upgrade:
        from gpufix.environment.inventory import Inventory

        locked = {build.name for build in kept}
        installed = Inventory(options.environment, catalog=catalog).builds
        kept += [build for build in installed if build.name not in locked]
    return tuple(kept)


def _digest(
    project: Project,
    target: Target,
    options: Options,
    settings: Settings,
    indexes: Indexes,
    header: Header,
) -> str:
    # A pylock.toml answers the request whether or not -o demanded that format.
    choices = [
        replace(settings, wheels_only=False),
        options.relax,
        options.inputs.stack_only,
        indexes.offline,
    ]
    return lock_key(project, target, indexes, choices, (entry.name for entry in header.stack))


def default_output(conda: bool) -> Path:
    return Path("conda-lock.yml" if conda else "pylock.toml")


def _with_python(target: Target, project: Project, options: Options) -> Target:
    environment = options.environment
    if target.python or not environment or not environment.python:
        return target
    if not options.environment_named and not project_allows(project, environment.python):
        return target
    log.info("Taking Python %s from %s.", environment.python, environment.prefix)
    return replace(target, python=environment.python)


def _for_python(project: Project, target: Target) -> Project:
    """`project`, less a limit on Python that the user has overridden."""
    if not target.python or project_allows(project, target.python):
        return project
    change = Change("python", project.python, target.python, "you named this Python", "python")
    return replace(project, python="", changes=(*project.changes, change))


def settings_for(project: Project, options: Options) -> Settings:
    named = options.environment if options.environment_named else None
    conda, wheels_only = project.conda or bool(named and named.kind == "conda"), False
    if options.output:
        check_writable(options.output, project.files)
        conda = format_of(options.output) in ("conda-lock", "environment")
        wheels_only = not conda
    return Settings(
        sources=options.sources,
        conda=conda,
        wheels_only=wheels_only,
        exclude_newer=options.exclude_newer,
    )
