"""`gpufix explain`: gathers what is known beside a log, and has the log explained."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpufix import explanation
from gpufix.errors import InputError
from gpufix.explanation import Explanation
from gpufix.explanation.known import known_of
from gpufix.explanation.passages import Source
from gpufix.machine.flags import TargetWords, Words, as_flags, parse_named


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
        from gpufix.project.files import named_project

        project = named_project(files, recipe, extra, group)
    known = known_of(parse_named(**target), env)
    explain_text = partial(
        explanation.explain,
        target=known.target,
        builds=known.builds,
        project=project,
        env=known.env,
        flags=as_flags(target, "gpu", "driver", "glibc", "target"),
    )
    if not isinstance(log, Path):
        return explain_text(log)
    try:
        with log.open("rb") as stream:
            return explain_text(stream)
    except OSError as error:
        remedy = "Check the path. To give the error's text itself, pipe it in."
        problem = f"cannot read this file: {error.strerror}"
        raise InputError(problem, where=str(log), remedy=remedy) from error
