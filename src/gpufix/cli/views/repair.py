"""Shows what `apply --repair` plans and did."""

from collections import defaultdict
from collections.abc import Sequence

from gpufix.cli.views import apply, text
from gpufix.commands.repair.result import ImportOutcome, RepairResult
from gpufix.environment.model import Environment
from gpufix.imports.model import Import
from gpufix.repair.cure import Cure
from gpufix.repair.imports.model import ImportCure, TrialOutcome
from gpufix.system.wording import name_first
from gpufix.versions import version

_NEXT_SYNC = {"uv": "`uv sync` or `uv run`", "poetry": "`poetry install`"}
_MOST_NAMED = 4
_OUTCOMES: dict[TrialOutcome, str] = {
    "next-fault": "another error follows",
    "same-fault": "the same error",
    "breaks": "another import breaks",
    "conflict": "other packages rule it out",
    "unfit": "it is not known to fit the GPU and the stack",
    "unavailable": "it cannot be installed",
}


def make_json(env: Environment, result: RepairResult) -> dict[str, object]:
    cure = result.cure
    proposal = cure.resolution.changes if cure and _is_refusal(cure) else ()
    imports = result.imports
    return {
        "status": result.status,
        "file": None,
        "environment": text.summarise_environment(env) | {"new": False},
        "target": result.target,
        "faults": result.faults,
        "changes": result.plan.steps,
        "edits": result.plan.edits,
        "download_bytes": result.plan.download_bytes,
        "commands": [str(command) for command in result.commands],
        "breaks": list(cure.breaks) if cure else [],
        "pyproject": cure.lasting if cure else None,
        "proposal": [change.as_json() for change in proposal],
        "notes": [*cure.resolution.notes, *filter(None, [cure.other_way])] if cure else (),
        "imports": {
            "checked": list(map(str, imports.checked)),
            "repaired": list(map(str, imports.repaired)),
            "failing": list(map(str, imports.failing)),
            "tried": imports.cure.tried,
        },
        "findings": result.findings,
        "unknown": result.unknown,
    }


def format_review(result: RepairResult) -> list[str]:
    """The faults, the plan, and then the warnings, which so stand right above the question."""
    if result.status != "planned":
        return []
    cure, waiting = result.cure, result.imports.waiting
    notes = [cure.other_way] if cure and cure.other_way else []
    if waiting:
        notes.append(f"If {_name(waiting)} still fails after this change, a second plan follows.")
    notes += [
        f"warning: {name} was compiled for {host}, and has to be compiled or installed "
        "again after this change."
        for name, host in (cure.breaks.items() if cure else ())
    ]
    return text.join_blocks(
        text.format_findings(result.faults, fix=False),
        apply.format_steps(result.plan.steps),
        apply.format_summary(result.plan),
        apply.format_edits(result.plan),
        text.format_paragraphs(notes, ""),
    )


def format_closing(env: Environment, result: RepairResult, *, undoable: bool) -> list[str]:
    cure = result.cure
    hints = _format_proposal(cure) if cure and _is_refusal(cure) else []
    undo = [apply.format_undo(env)] if undoable and result.status == "applied" else []
    saved = apply.format_saved(result.plan) if result.status == "applied" else []
    return text.join_blocks(
        *map(text.format_briefly, result.findings),
        _format_tried(result.imports.cure),
        text.format_paragraphs([*hints, *result.unknown]),
        _format_project_lines(cure) if cure and result.status != "declined" else [],
        apply.format_commands(result.commands, result.plan),
        [*text.format_paragraph(_format_verdict(result), ""), *saved, *undo],
    )


def _is_refusal(cure: Cure) -> bool:
    return cure.resolution.status == "impossible"


def _name(imports: Sequence[Import]) -> str:
    return name_first(list(dict.fromkeys(map(str, imports))), _MOST_NAMED)


def _format_tried(cure: ImportCure) -> list[str]:
    """A line for each package and outcome, if an import is left. --json has each trial."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for one in cure.tried if cure.left else ():
        if one.outcome in _OUTCOMES and all(one.package != p.name for p in cure.packages):
            groups[one.package, _OUTCOMES[one.outcome]][one.version] = one.detail
    lines = []
    for (package, outcome), details in groups.items():
        found = sorted(filter(None, details), key=version)
        few = len(found) <= _MOST_NAMED
        span = ", ".join(found) if few else f"{found[0]} to {found[-1]} ({len(found)} releases)"
        lines.append(f"{package} {span}".strip() + f": {outcome}")
    lines += ["The search ran out of trials, so there may be a cure."] * cure.is_cut_short
    return ["  Tried:", *text.format_paragraphs(lines, "    ")] if lines else []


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
    imports = result.imports
    if result.status == "refused":
        return "No install that gpufix knows cures this, so nothing was changed."
    if result.status == "unchanged" and result.errors:
        if imports.failing or not result.target.gpus:
            return "Nothing was changed. Take the step under Fix."
        return "No install cures this, so nothing was changed. Take the step under Fix."
    if result.status == "unchanged":
        return f"Nothing to repair: doctor finds no error{_count_working(imports)}."
    if result.status != "applied":
        return "Nothing was changed."
    repaired = _format_repaired(imports.repaired)
    if result.errors:
        return f"{repaired or 'The packages are changed.'} What is left needs the step under Fix."
    return repaired or f"Done: doctor finds no error now{_count_working(imports)}."


def _format_repaired(repaired: Sequence[Import]) -> str:
    plain = [one for one in repaired if not one.need]
    calls = [f"{one.describe_need()} now" for one in repaired if one.need]
    parts = [f"importing {_name(plain)} works now"] * bool(plain) + calls
    unchecked = " The call itself was not run." * bool(calls)
    return f"Repaired: {', and '.join(parts)}.{unchecked}" if repaired else ""


def _count_working(imports: ImportOutcome) -> str:
    working = [one for one in imports.checked if one not in imports.failing]
    return f", and importing {_name(working)} works" if working else ""
