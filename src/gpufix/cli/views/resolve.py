"""Shows what `resolve` decided."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from gpufix.catalog.sources import channel_of
from gpufix.cli import output
from gpufix.cli.views.text import describe_target, finding_lines, paragraph, table
from gpufix.commands.resolve.main import ResolveResult
from gpufix.doctor.coverage import describe_unchecked
from gpufix.findings import Change
from gpufix.fit import family
from gpufix.output.header import header_for
from gpufix.stack.model import Choice, Resolution, Share


def as_json(result: ResolveResult) -> dict[str, object]:
    resolution = result.resolution
    return {
        "status": resolution.status,
        "target": resolution.target,
        "stack": header_for(resolution).stack,
        "changes": [change.as_json() for change in resolution.changes],
        "findings": resolution.findings,
        "files": [str(result.written)] if result.written else [],
        "holds": resolution.holds,
        "notes": resolution.notes,
        "unknown": resolution.unknown,
        "not_checked": result.not_checked,
        "unchanged": result.unchanged,
        "removed": result.removed,
        "keep_command": result.keep_command,
        "split": result.split,
        "pyproject": "\n".join(result.pyproject),
    }


def as_text(result: ResolveResult, flags: Sequence[str], *, dry_run: bool) -> str:
    """`flags` are the options that the suggested `apply` needs."""
    resolution = result.resolution
    impossible = resolution.status == "impossible"
    unchecked = () if impossible else describe_unchecked(result.not_checked)
    blocks = [
        [describe_target(resolution.target)],
        *(_impossible(resolution) if impossible else _fits(resolution)),
        *(paragraph(f"not checked against the GPU: {sentence}") for sentence in unchecked),
        _format_removed(result),
        *_format_advice(result.split, result.pyproject),
    ]
    text = "".join("\n".join(block) + "\n\n" for block in blocks if block)
    return text[:-1] if impossible else text + _format_closing(result, flags, dry_run)


def _format_removed(result: ResolveResult) -> list[str]:
    if not result.removed:
        return []
    title = f"Removed from {result.written}" if result.written else "Would leave the lock"
    names = ", ".join("==".join(filter(None, [p.name, p.version])) for p in result.removed)
    lines = [f"{title} ({len(result.removed)}):", *paragraph(names)]
    if result.keep_command:
        lines += ["To keep them, name the earlier inputs too:", f"  {result.keep_command}"]
    return lines


def _format_advice(shares: Sequence[Share], lines: Sequence[str]) -> Iterator[list[str]]:
    """How to split a fleet, and the lines for a pyproject.toml."""
    if shares:
        yield ["No one stack serves them all. With your pins kept, split them like this:"]
    for share in shares:
        has = ", ".join(share.stack) or "the pins cannot work; this shows the smallest change"
        yield [*paragraph(f"{', '.join(share.members)}: {has}"), f"    {share.command}"]
    if lines:
        title = "To install this stack with the project's own tool, merge into pyproject.toml:"
        yield [title, "", *lines]


def _format_closing(result: ResolveResult, flags: Sequence[str], dry_run: bool) -> str:
    if not (written := result.written):
        why = "" if dry_run else " For a file, add -o pins.txt or -o env.yml."
        return f"Nothing was written.{why}"
    step = shlex.join(["gpufix", "apply", str(written), *flags])
    if result.stack_only and written.suffix.lower() == ".txt":
        step = shlex.join(["pip", "install", "-c", str(written), "PACKAGE"])
    if result.unchanged:
        return f"{written} is up to date; --upgrade looks for newer releases. Next: {step}"
    return f"Wrote {written}. Next: {step}"


def show_recipes(recipes: Mapping[str, str], as_json: bool) -> None:
    if as_json:
        output.show_json({"recipes": recipes})
    else:
        output.show("\n".join([*table(list(recipes.items())), "", "Use one with --recipe NAME."]))


def _fits(resolution: Resolution) -> list[list[str]]:
    holds = (f"{hold.name}{hold.specifier} is held: {hold.reason}" for hold in resolution.holds)
    stack = table([_row(choice) for choice in resolution.stack])
    reasons = [
        f"{choice.build.name}: {choice.reason}."
        for choice in resolution.stack
        if family(choice.build).kind != "library"
    ]
    return [
        _paragraphs(resolution.notes),
        stack or paragraph("The project names no GPU package that gpufix knows."),
        _paragraphs([*reasons, *holds]),
        _changes("Changed from what you wrote:", resolution.changes),
        *map(finding_lines, resolution.findings),
    ]


def _impossible(resolution: Resolution) -> list[list[str]]:
    outcome = "gpufix cannot tell what fits." if resolution.unknown else "This cannot work."
    proposal = _changes("The smallest change that works:", resolution.changes)
    acceptable = any(change.kind != "driver" for change in resolution.changes)
    return [
        [outcome],
        *(finding_lines(finding, fix=not proposal) for finding in resolution.findings),
        proposal,
        _paragraphs(resolution.notes),
        ["Nothing was written." + (" Add --relax to accept the change." if acceptable else "")],
    ]


def _row(choice: Choice) -> list[str]:
    build = choice.build
    runtimes = {"CUDA": build.cuda, "cuDNN": build.cudnn}
    built_with = ", ".join(f"{name} {value}" for name, value in runtimes.items() if value)
    source = build.source
    if build.conda:
        source = "conda" if build.conda.series else f"conda: {channel_of(build.source)}"
    return [
        build.conda.name if build.conda else build.name,
        build.full_version,
        "" if family(build).kind == "library" else built_with,
        source if build.local or not build.index else f"{source} ({build.index})",
    ]


def _paragraphs(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in paragraph(text)]


def _changes(title: str, changes: Sequence[Change]) -> list[str]:
    lines = _paragraphs([_change(change) for change in changes])
    return [title, *lines] if lines else []


def _change(change: Change) -> str:
    spelled_out = re.search(rf"(?<!\w){re.escape(change.name)}", f"{change.before} {change.after}")
    name = "" if spelled_out else f"{change.name} "
    reason = change.reason.rstrip(".")
    return f"{name}{change.before} -> {change.after or 'left out'}: {reason}."
