"""Renders what `apply` plans and did."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpufix.cli.views.text import finding_lines, paragraph, table
from gpufix.commands.apply.main import Outcome
from gpufix.commands.apply.request import Applicable
from gpufix.commands.common.recovery import listed
from gpufix.environment.model import Environment
from gpufix.plan.model import Break, Plan
from gpufix.system.shell import Command, command_line
from gpufix.transactions.record import Step

_SIGNS = {"add": "+", "change": "~", "remove": "-"}


def as_json(job: Applicable, outcome: Outcome) -> dict[str, object]:
    destination = job.destination
    return {
        "status": outcome.status,
        "file": str(job.file),
        "environment": {
            "prefix": str(destination.prefix),
            "kind": destination.kind,
            "python": job.target.python,
            "new": destination.env is None,
        },
        "changes": outcome.plan.steps,
        "edits": outcome.plan.edits,
        "breaks": outcome.breaks,
        "leftovers": outcome.leftovers,
        "download_bytes": outcome.plan.download_bytes,
        "downloads_python": outcome.downloads_python,
        "findings": outcome.verdict.findings,
        "unknown": outcome.verdict.unknown,
        "remedy": outcome.remedy,
        "commands": [str(command) for command in outcome.commands],
    }


def environment_line(job: Applicable) -> str:
    destination = job.destination
    kind = "conda environment" if destination.kind == "conda" else "venv"
    new = f"{destination.prefix} (a new {kind}, Python {job.target.python})"
    return f"Environment: {destination.env or new}"


def review_lines(outcome: Outcome) -> list[str]:
    """The plan, then what speaks against it, where it is seen last."""
    plan, verdict = outcome.plan, outcome.verdict
    return spaced(
        step_lines(plan.steps),
        [line for finding in verdict.findings for line in finding_lines(finding)],
        [line for sentence in verdict.unknown for line in paragraph(sentence)],
        summary_lines(plan, outcome.downloads_python) if outcome.status == "planned" else [],
        edit_lines(plan),
        _break_lines("Left from an earlier lock, and no longer satisfied:", outcome.leftovers),
        _break_lines("This would break packages that stay:", outcome.breaks),
    )


def edit_lines(plan: Plan) -> list[str]:
    if not plan.edits:
        return []
    return [
        "These files have been edited since they were installed, and would be replaced or removed:",
        *listed([f"{edit.path} ({edit.package})" for edit in plan.edits]).splitlines(),
        f"They will be saved in {_edits_folder(plan)}",
    ]


def saved_lines(plan: Plan) -> list[str]:
    count = f"{len(plan.edits)} edited file{'s' * (len(plan.edits) > 1)}"
    return [f"Saved {count} in {_edits_folder(plan)}"] if plan.edits else []


def _edits_folder(plan: Plan) -> str:
    return os.path.commonpath([Path(edit.saved_as).parent for edit in plan.edits])


def _break_lines(heading: str, breaks: Sequence[Break]) -> list[str]:
    lines = [
        f"  {each.name} {each.version} needs {each.requirement}, "
        + (f"and would have {each.would_have}" if each.would_have else "which would be removed")
        for each in breaks
    ]
    return [heading, *lines] if lines else []


def closing_lines(job: Applicable, outcome: Outcome, *, undoable: bool) -> list[str]:
    if outcome.status == "refused" and outcome.breaks:
        names = ", ".join(dict.fromkeys(each.name for each in outcome.breaks))
        advice = (
            f"Nothing was changed. For versions that go together, add {names} to the project's "
            "requirements, and resolve again if this file is a lock. To go ahead and break them:"
        )
        return [*paragraph(advice, ""), f"  {outcome.remedy}"]
    if outcome.status == "refused":
        return [
            f"{job.file} would not work here, so nothing was changed. For builds that fit:",
            f"  {outcome.remedy}",
        ]
    if outcome.status == "unchanged":
        return [f"Nothing to change: the environment already matches {job.file}."]
    if outcome.status == "downloaded":
        return ["The packages are in the cache, and no environment was changed. To install them:"]
    if outcome.status != "applied":
        by_hand = command_lines(outcome.commands, outcome.plan)
        return [*by_hand, *([""] if by_hand else []), "Nothing was changed."]
    done = f"Done: the environment matches {job.file}."
    if (env := job.destination.env) is None:
        return [done, f"To use it: {_activation(job)}"]
    return [done, *saved_lines(outcome.plan), *([undo_line(env)] if undoable else [])]


def command_lines(commands: tuple[Command, ...], plan: Plan) -> list[str]:
    hook = " or the import hook" if plan.hooked else ""
    lines = [f"  {line}" for command in commands for line in command.lines()]
    return [f"The same with pip or conda, without undo{hook}:", *lines] if lines else []


def undo_line(env: Environment) -> str:
    command = command_line(["gpufix", "undo", "--env", env.option], env.platform or "")
    return f"To take it back, until the next apply: {command}"


def spaced(*blocks: list[str]) -> list[str]:
    """An empty line before each block that is not empty."""
    return [line for block in blocks if block for line in ("", *block)]


def _size(size: int) -> str:
    units = (("GB", 10**9), ("MB", 10**6))
    unit, scale = next(((u, s) for u, s in units if size >= s), ("kB", 10**3))
    return f"{max(size / scale, 0.1):.1f} {unit}"


def step_lines(steps: tuple[Step, ...]) -> list[str]:
    return table([_row(step) for step in steps]) if steps else []


def _row(step: Step) -> list[str]:
    versions = " -> ".join(dict.fromkeys(filter(None, [step.before, step.after])))
    size = _size(step.size) if step.size else ""
    return [f"{_SIGNS[step.action]} {step.name}", versions, step.installer, size, step.reason]


def summary_lines(plan: Plan, downloads_python: bool = False) -> list[str]:
    counts = Counter[str](step.action for step in plan.steps)
    actions = ", ".join(f"{counts[action]} to {action}" for action in _SIGNS if counts[action])
    parts = [_size(plan.download_bytes)] if plan.download_bytes else []
    if plan.unsized:
        parts.append(f"{plan.unsized} package{'s' * (plan.unsized > 1)} of unknown size")
    parts += ["Python itself"] if downloads_python else []
    lines = [f"Packages: {actions}."] if actions else []
    lines += [f"To download, unless cached: {' and '.join(parts)}."] if parts else []
    if served := " and ".join(plan.hooked):
        lines.append(f"An import hook will let {served} find the environment's CUDA libraries.")
    if plan.mends_libraries:
        lines.append("No package changes, only the import hook that finds the CUDA libraries.")
    return lines


def _activation(job: Applicable) -> str:
    destination = job.destination
    if destination.kind == "conda":
        return f"conda activate {shlex.quote(str(destination.prefix))} (or micromamba activate)"
    if job.target.platform == "win-64":
        return str(destination.prefix / "Scripts" / "activate")
    return f"source {shlex.quote(str(destination.prefix / 'bin' / 'activate'))}"
