"""Shows what `apply --repair` plans and did."""

from gpufix.cli.views import apply, text
from gpufix.commands.repair import RepairResult
from gpufix.environment.model import Environment
from gpufix.repair.cure import Cure

_NEXT_SYNC = {"uv": "`uv sync` or `uv run`", "poetry": "`poetry install`"}


def make_json(env: Environment, result: RepairResult) -> dict[str, object]:
    cure = result.cure
    proposal = cure.resolution.changes if cure and result.status == "refused" else ()
    return {
        "status": result.status,
        "file": None,
        "environment": text.summarise_environment(env) | {"new": False},
        "target": result.target,
        "faults": cure.faults if cure else (),
        "changes": result.plan.steps,
        "edits": result.plan.edits,
        "download_bytes": result.plan.download_bytes,
        "commands": [str(command) for command in result.commands],
        "breaks": list(cure.breaks) if cure else [],
        "pyproject": cure.lasting if cure else None,
        "proposal": [change.as_json() for change in proposal],
        "notes": [*cure.resolution.notes, *filter(None, [cure.other_way])] if cure else (),
        "findings": result.findings,
        "unknown": result.unknown,
    }


def format_review(result: RepairResult) -> list[str]:
    """The faults, the plan, and then the warnings, which so stand right above the question."""
    if not (cure := result.cure) or result.status != "planned":
        return []
    warnings = (
        f"warning: {name} was compiled for {host}, and has to be compiled or installed "
        "again after this change."
        for name, host in cure.breaks.items()
    )
    return text.join_blocks(
        [line for fault in cure.faults for line in text.format_finding(fault, fix=False)],
        apply.format_steps(result.plan.steps),
        apply.format_summary(result.plan),
        apply.format_edits(result.plan),
        text.format_paragraph(cure.other_way, "") if cure.other_way else [],
        text.format_paragraphs(warnings, ""),
    )


def format_closing(env: Environment, result: RepairResult, *, undoable: bool) -> list[str]:
    cure, refused = result.cure, result.status == "refused"
    hints = _format_proposal(cure) if cure and refused else []
    undo = [apply.format_undo(env)] if undoable and result.status == "applied" else []
    saved = apply.format_saved(result.plan) if result.status == "applied" else []
    return text.join_blocks(
        *map(text.format_finding, result.findings),
        text.format_paragraphs([*hints, *result.unknown]),
        _format_project_lines(cure) if cure and result.status != "declined" else [],
        apply.format_commands(result.commands, result.plan),
        [_format_verdict(result), *saved, *undo],
    )


def _format_proposal(cure: Cure) -> list[str]:
    changes = cure.resolution.changes
    moves = ", ".join(f"{change.name} {change.before} -> {change.after}" for change in changes)
    return [*([f"What would work: {moves}."] if moves else []), *cure.resolution.notes]


def _format_project_lines(cure: Cure) -> list[str]:
    if not (lasting := cure.lasting):
        return []
    words = (
        f"The next {_NEXT_SYNC[lasting.manager]} would take this repair back. To keep it, put this "
        f"in {lasting.file}, in place of what that says of these packages:"
    )
    return [*text.format_paragraph(words, ""), "", *lasting.lines]


def _format_verdict(result: RepairResult) -> str:
    if result.status == "refused":
        return "No install that gpufix knows cures this, so nothing was changed."
    if result.status == "unchanged" and result.errors:
        return "No install cures this, so nothing was changed. Take the step under Fix."
    if result.status == "unchanged":
        return "Nothing to repair: doctor finds no error in this environment."
    if result.status != "applied":
        return "Nothing was changed."
    if result.errors:
        return "The packages are changed. What is left needs the step under Fix."
    return "Done: doctor finds no error now."
