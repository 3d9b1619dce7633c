"""Shows what `setup` plans, and how each script has fared."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.cli.verbosity import is_verbose
from gpufix.cli.views import apply, resolve, text
from gpufix.commands.setup.result import EntryResult, SetupResult
from gpufix.findings import Finding
from gpufix.lockfiles.files import is_dockerfile
from gpufix.output.header import make_header
from gpufix.stack.model import Resolution
from gpufix.system.wording import format_count, name_first

_MOST_NAMED = 8
_MOST_WARNINGS = 3


def make_json(result: SetupResult) -> dict[str, object]:
    resolution, applied = result.resolution, result.installation
    evidence = [{"line": entry.text, "origin": str(entry.origin)} for entry in result.evidence]
    return {
        "status": result.status,
        "environment": str(result.destination.prefix) if result.destination else None,
        "files": [str(result.lock)] if result.is_installed else [],
        "entries": result.entries,
        "changes": [change.as_json() for change in resolution.changes],
        "findings": _list_findings(result),
        "target": resolution.target,
        "stack": make_header(resolution).stack,
        "notes": resolution.notes,
        "evidence": evidence,
        "builds": result.builds,
        "packages": applied.plan.steps if applied else (),
        "breaks": applied.breaks if applied else (),
    }


def _list_findings(result: SetupResult) -> list[Finding]:
    of_lock = result.installation.errors if result.installation else ()
    return list(dict.fromkeys([*of_lock, *result.findings, *result.resolution.findings]))


def format_review(result: SetupResult, *, in_full: bool) -> list[str]:
    """With `in_full`, every package is listed. Those that change or go always are."""
    applied, resolution = result.installation, result.resolution
    assert applied
    assert result.destination
    steps = tuple(step for step in applied.plan.steps if in_full or step.action != "add")
    rows = [[entry.text, str(entry.origin)] for entry in result.evidence]
    folders = ", ".join("the project itself" if one == "." else one for one in result.builds)
    main = [entry.file for entry in result.entries if entry.main]
    return [
        text.describe_target(resolution.target),
        apply.format_destination(result.destination, resolution.target),
        *text.join_blocks(
            _format_evidence(rows),
            *_format_stack(resolution),
            apply.format_steps(steps),
            _format_failing(result.entries),
            text.format_findings(result.findings),
            [
                *apply.format_summary(applied.plan, apply.list_tools(applied)),
                *([f"This runs the build scripts of {folders}."] if folders else []),
                *text.format_paragraph(
                    f"Then the imports of {_name_briefly(main)} are checked." * bool(main), ""
                ),
            ],
            apply.format_risks(applied),
        ),
    ]


def _format_stack(resolution: Resolution) -> list[list[str]]:
    """A fault that is only possible is left to -v, since the imports are checked next."""
    hidden = [f for f in resolution.findings if f.confidence == "possible" and not is_verbose()]
    shown = tuple(finding for finding in resolution.findings if finding not in hidden)
    count = format_count(len(hidden), "possible fault")
    more = [f"  and {count} (-v lists them)"] if hidden else []
    return [*resolve.format_stack(replace(resolution, findings=shown)), more]


def _format_evidence(rows: list[list[str]]) -> list[str]:
    title = "Taken from the code and its documents:"
    if is_verbose() or not rows:
        return [title, *text.format_table(rows)] if rows else []
    return text.format_paragraph(f"{title} {', '.join(f'{line} ({at})' for line, at in rows)}", "")


def format_closing(result: SetupResult, plan: SetupResult | None, *, undoable: bool) -> list[str]:
    """What `plan` has shown already is left out."""
    resolution, applied = result.resolution, result.installation
    if resolution.status == "impossible":
        blocks = resolve.format_impossible(resolution)
        return [text.describe_target(resolution.target), *text.join_blocks(*blocks)]
    assert applied
    assert result.destination
    if not result.is_installed:
        way = ["To go ahead and break them, add --allow-breaks."] if applied.breaks else []
        return text.join_blocks(
            text.format_findings(applied.errors), [*way, "Nothing was changed."]
        )
    old = plan.resolution.changes if plan else resolution.changes
    mended = [change for change in resolution.changes if change not in old]
    working = [entry.file for entry in result.entries if entry.works]
    images = [Path(result.lock)] if result.lock and is_dockerfile(Path(result.lock)) else []
    is_changed, env = applied.status == "applied", result.destination.env
    return text.join_blocks(
        resolve.format_changes("Changed so that it works:", mended),
        _format_later([f for f in result.findings if not (plan and f in plan.findings)]),
        text.format_paragraph(f"Works: {_name_briefly(working)}", "") if working else [],
        _format_paths(result.entries),
        _format_failing(result.entries),
        [
            _format_verdict(result),
            f"The lock is {result.lock}." if is_changed else "Nothing had to change.",
            *(f"To build the image: {resolve.format_build_command(file)}" for file in images),
            *apply.format_saved(applied.plan),
            f"To use it: {apply.format_activation(result.destination, resolution.target)}",
            *([apply.format_undo(env)] if env and undoable and is_changed else []),
        ],
    )


def _format_later(findings: Sequence[Finding]) -> list[str]:
    warnings = [finding for finding in findings if finding.severity != "error"]
    hidden = [] if is_verbose() else warnings[_MOST_WARNINGS:]
    more = [f"  and {len(hidden)} more warnings (-v lists them)"] if hidden else []
    return [*text.format_findings(finding for finding in findings if finding not in hidden), *more]


def _format_verdict(result: SetupResult) -> str:
    main = [entry for entry in result.entries if entry.main]
    if result.status == "working":
        return "Working: all that the main scripts import is there. No script itself was run."
    if all(entry.works is None for entry in main):
        return "Installed. No import was checked."
    if all(entry.works for entry in main):
        return "Incomplete: the imports run, but the error above is left."
    failing = sum(entry.works is False for entry in main)
    which = f"{failing} of the {len(main)} main scripts" if len(main) > 1 else "the main script"
    return f"Incomplete: {which} cannot work yet."


def _format_paths(entries: Sequence[EntryResult]) -> list[str]:
    fixes = dict.fromkeys(e.fix for e in entries if e.main and e.works and e.fix)
    files = ([e.file for e in entries if e.main and e.works and e.fix == fix] for fix in fixes)
    return [f"  {_name_briefly(names)}: {fix}" for fix, names in zip(fixes, files, strict=True)]


def _format_failing(entries: Sequence[EntryResult]) -> list[str]:
    """The scripts that fail for one reason stand together. Only -v explains those not main."""
    failing = sorted((e for e in entries if e.works is False), key=lambda entry: not entry.main)
    others = [entry.file for entry in failing if not (entry.main or is_verbose())]
    groups: dict[tuple[bool, str], list[EntryResult]] = defaultdict(list)
    for entry in (entry for entry in failing if entry.file not in others):
        groups[entry.main, entry.reason.partition(": ")[2] or entry.reason].append(entry)
    lines = []
    for first, *rest in groups.values():
        title = "Fails" if first.main else "Fails (not a main script)"
        files = [entry.file for entry in (first, *rest)]
        lines += text.format_paragraph(f"{title}: {_name_briefly(files)}", "")
        lines += text.format_paragraphs(first.reason.splitlines())
        lines += [f"    Fix: {first.fix}"] if first.fix else []
    if others:
        said = f"Not main scripts, and they fail (-v says why): {_name_briefly(others)}"
        lines += text.format_paragraph(said, "")
    return lines


def _name_briefly(files: Sequence[str]) -> str:
    return name_first(files, _MOST_NAMED)
