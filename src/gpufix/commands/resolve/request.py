"""Turns the arguments of `resolve` into a project, a target, indexes and settings."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.commands.resolve.repeat import Repeat, repeat_of, target_for, with_options
from gpufix.environment.discovery import find_environment
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.indexes.selection import chosen_indexes, chosen_sources
from gpufix.lockfiles.files import format_of
from gpufix.lockfiles.inputs import PROJECT_OPTIONS, options_in, resolve_command, target_words_in
from gpufix.lockfiles.model import Inputs
from gpufix.machine.flags import TargetWords, Word, Words, as_flags, listed, or_default, parse_named
from gpufix.machine.survey import Named
from gpufix.machine.values import parse_day
from gpufix.output.files import check_writable
from gpufix.project.files import named_project
from gpufix.project.model import Project
from gpufix.stack.request import Settings
from gpufix.system.redaction import without_credentials
from gpufix.target import Target


class ResolveArguments(Struct, frozen=True, kw_only=True):
    """The keywords of `gpufix.resolve`, as the user gave them."""

    specs: tuple[str, ...]
    files: Words
    recipe: str | None
    extra: str | Sequence[str]
    group: str | Sequence[str]
    output: Word | None
    relax: bool
    upgrade: bool
    discard_edits: bool
    stack_only: bool
    dry_run: bool
    exclude_newer: str
    env: str | None
    source: str | Sequence[str] | None
    mirror: str | Sequence[str]
    offline: bool
    target: TargetWords


class ResolveRequest(Struct, frozen=True, kw_only=True):
    arguments: ResolveArguments
    """With those of the lock filled in, if the lock's inputs are repeated."""
    inputs: Inputs
    """What the new file records of the arguments."""
    project: Project
    named: Named
    target: Target
    environment: Environment | None
    """If --env did not name it, only its Python counts."""
    indexes: Indexes
    settings: Settings
    output: Path | None
    flags: tuple[str, ...]
    """The options that a suggested command repeats and no lock records, such as --mirror."""

    def suggest_command(self, inputs: Inputs, output: Path, *flags: str) -> str:
        upgrade = ["--upgrade"] * self.arguments.upgrade
        return resolve_command(inputs, output, [*self.flags, *upgrade, *flags])


def read_request(given: ResolveArguments) -> ResolveRequest:
    inputs, repeat = _make_inputs(given), None
    if not (given.specs or inputs.files or given.recipe):
        output = None if given.output is None else Path(given.output)
        repeat = repeat_of(inputs, output, env=given.env is not None, offline=given.offline)
        inputs = repeat.inputs if repeat else replace(inputs, files=(".",))
        given = _fill_in(given, repeat) if repeat else given
    fetch = chosen_indexes(given.mirror, given.offline).fetch_content
    # The target is found late, so that a fault in the project is reported before a missing GPU.
    get_named = cache(lambda: or_default(parse_named(**given.target)))
    get_target = cache(lambda: target_for(get_named(), repeat))
    project = named_project(
        inputs.files, given.recipe, given.extra, given.group, given.specs, fetch, get_target
    )
    sources, environment = chosen_sources(given.source), find_environment(given.env)
    target, indexes = get_target(), chosen_indexes(given.mirror, given.offline, project.index_url)
    indexes.logins.add(project.logins)
    output = _choose_output(given.output, inputs.stack_only)
    into_conda = given.env is not None and environment is not None and environment.kind == "conda"
    conda = project.conda or into_conda
    if output:
        check_writable(output, project.files)
        conda = format_of(output) in ("conda-lock", "environment")
    flags = as_flags({"env": given.env, "mirror": given.mirror}, "env", "mirror")
    return ResolveRequest(
        arguments=given,
        inputs=inputs,
        project=project,
        named=get_named(),
        target=target,
        environment=environment,
        indexes=indexes,
        settings=Settings(
            sources=sources,
            conda=conda,
            wheels_only=bool(output) and not conda,
            exclude_newer=inputs.exclude_newer,
        ),
        output=output,
        flags=(*flags, *["--offline"] * given.offline),
    )


def get_default_output(conda: bool) -> Path:
    return Path("conda-lock.yml" if conda else "pylock.toml")


def _make_inputs(given: ResolveArguments) -> Inputs:
    inputs = Inputs(
        files=tuple(str(Path(path)) for path in listed(given.files)),
        exclude_newer=parse_day(given.exclude_newer),
        stack_only=given.stack_only,
    )
    options = {name: getattr(given, name) for name in PROJECT_OPTIONS} | dict(given.target)
    options["specs"] = [*map(without_credentials, given.specs)]
    return with_options(inputs, options | ({"relax": []} if given.relax else {}))


def _fill_in(given: ResolveArguments, repeat: Repeat) -> ResolveArguments:
    said = options_in(repeat.inputs)
    return replace(
        given,
        specs=tuple(said.get("specs", ())),
        recipe=next(iter(said.get("recipe", ())), None),
        extra=said.get("extra", ()),
        group=said.get("group", ()),
        output=repeat.path if given.output is None and not given.offline else given.output,
        relax="relax" in said,
        source=said.get("source") if given.source is None else given.source,
        target=target_words_in(said),
    )


def _choose_output(named: Word | None, stack_only: bool) -> Path | None:
    if named is None:
        return Path("constraints.txt") if stack_only else None
    output = Path(named)
    if stack_only and format_of(output) not in ("requirements", "environment"):
        problem = "a lock holds the whole project, so --stack-only cannot write one"
        raise InputError(problem, where=str(output), remedy="Write -o NAME.txt or -o NAME.yml.")
    return output
