"""Renders what `apply --repair` plans and did."""

from gpufix.cli.views.plan import (
    command_lines,
    edit_lines,
    saved_lines,
    spaced,
    step_lines,
    summary_lines,
    undo_line,
)
from gpufix.cli.views.text import finding_lines, paragraph
from gpufix.commands.repair import Outcome
from gpufix.environment.model import Environment
from gpufix.repair.cure import Cure

_NEXT_SYNC = {"uv": "`uv sync` or `uv run`", "poetry": "`poetry install`"}


def as_json(env: Environment, outcome: Outcome) -> dict[str, object]:
    cure = outcome.cure
    proposal = cure.resolution.changes if cure and outcome.status == "refused" else ()
    return {
        "status": outcome.status,
        "file": None,
        "environment": {
            "prefix": str(env.prefix),
            "kind": env.kind,
            "python": env.python,
            "new": False,
        },
        "target": outcome.target,
        "faults": cure.faults if cure else (),
        "changes": outcome.plan.steps,
        "edits": outcome.plan.edits,
        "download_bytes": outcome.plan.download_bytes,
        "commands": [str(command) for command in outcome.commands],
        "breaks": list(cure.breaks) if cure else [],
        "pyproject": cure.lasting if cure else None,
        "proposal": [change.as_json() for change in proposal],
        "notes": [*cure.resolution.notes, *filter(None, [cure.other_way])] if cure else (),
        "findings": outcome.findings,
        "unknown": outcome.unknown,
    }


def review_lines(outcome: Outcome) -> list[str]:
    """Why, then what, then the side effects, where they are seen last."""
    if not (cure := outcome.cure) or outcome.status != "planned":
        return []
    return spaced(
        [line for fault in cure.faults for line in finding_lines(fault, fix=False)],
        step_lines(cure.plan.steps),
        summary_lines(cure.plan),
        edit_lines(cure.plan),
        paragraph(cure.other_way, "") if cure.other_way else [],
        [
            line
            for name, host in cure.breaks.items()
            for line in paragraph(
                f"warning: {name} was compiled for {host}, and has to be compiled or installed "
                "again after this change.",
                "",
            )
        ],
    )


def closing_lines(env: Environment, outcome: Outcome, *, undoable: bool) -> list[str]:
    cure, refused = outcome.cure, outcome.status == "refused"
    hints = _way_out(cure) if cure and refused else []
    undo = [undo_line(env)] if undoable and outcome.status == "applied" else []
    saved = saved_lines(outcome.plan) if outcome.status == "applied" else []
    return spaced(
        *map(finding_lines, outcome.findings),
        [line for sentence in (*hints, *outcome.unknown) for line in paragraph(sentence)],
        _lasting(cure) if cure and outcome.status != "declined" else [],
        command_lines(outcome.commands, outcome.plan),
        [_verdict(outcome), *saved, *undo],
    )


def _way_out(cure: Cure) -> list[str]:
    changes = cure.resolution.changes
    moves = ", ".join(f"{change.name} {change.before} -> {change.after}" for change in changes)
    return [*([f"What would work: {moves}."] if moves else []), *cure.resolution.notes]


def _lasting(cure: Cure) -> list[str]:
    if not (lasting := cure.lasting):
        return []
    words = (
        f"The next {_NEXT_SYNC[lasting.manager]} would take this repair back. To keep it, put this "
        f"in {lasting.file}, in place of what that says of these packages:"
    )
    return [*paragraph(words, ""), "", *lasting.lines]


def _verdict(outcome: Outcome) -> str:
    if outcome.status == "refused":
        return "No install that gpufix knows cures this, so nothing was changed."
    if outcome.status == "unchanged" and outcome.errors:
        return "No install cures this, so nothing was changed. Take the step under Fix."
    if outcome.status == "unchanged":
        return "Nothing to repair: doctor finds no error in this environment."
    if outcome.status != "applied":
        return "Nothing was changed."
    if outcome.errors:
        return "The packages are changed. What is left needs the step under Fix."
    return "Done: doctor finds no error now."
