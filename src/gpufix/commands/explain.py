"""`gpufix explain`: gathers what is known beside a log, and has the log explained."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpufix import explanation
from gpufix.catalog.builds import Build
from gpufix.errors import InputError
from gpufix.explanation import Explanation
from gpufix.explanation.passages import Source
from gpufix.machine.flags import TargetWords, Words, format_flags, parse_named
from gpufix.machine.survey import NamedTarget, survey
from gpufix.target import Target

if TYPE_CHECKING:
    from gpufix.imports.owners import Owners


def explain(
    log: Source | Path,
    *,
    files: Words,
    recipe: str | None,
    extra: str | Sequence[str],
    group: str | Sequence[str],
    env: str | None,
    target: TargetWords,
) -> Explanation:
    project = None
    if files or recipe:
        from gpufix.project.files import read_named_project

        project = read_named_project(files, recipe, extra, group)
    machine, builds, env_option, owners = _gather_known(parse_named(**target), env)
    explain_text = partial(
        explanation.explain,
        target=machine,
        builds=builds,
        project=project,
        env=env_option,
        owners=owners,
        flags=format_flags(target, "gpu", "driver", "glibc", "target"),
    )
    if not isinstance(log, Path):
        return explain_text(log)
    try:
        with log.open("rb") as stream:
            return explain_text(stream, log=str(log) if log.is_file() else "")
    except OSError as error:
        remedy = "Check the path. To give the error's text itself, pipe it in."
        problem = f"cannot read this file: {error.strerror}"
        raise InputError(problem, where=str(log), remedy=remedy) from error


def _gather_known(
    named: NamedTarget, name: str | None
) -> tuple[Target | NamedTarget, Sequence[Build], str, "Owners | None"]:
    """The target, what is installed, and the --env for fixes. Only --env reads this machine."""
    if name is None:
        stated = replace(survey(named).target, glibc=named.glibc) if named.files else named
        return stated, (), "", None
    from gpufix.doctor.checks.judgement import select_used
    from gpufix.doctor.subjects import choose_examined_environment
    from gpufix.environment.inventory import Inventory
    from gpufix.environment.layout import make_target_of
    from gpufix.imports.owners import Owners

    env, _ = choose_examined_environment(name, named)
    target = make_target_of(env, survey(named).target)
    found = Inventory(env, os.environ)
    return target, tuple(select_used(found.builds)), env.option, Owners(found.dists.values())
