"""Shows what `verify` found."""

from pathlib import PurePath

from msgspec.structs import asdict

from gpufix.cli.views.text import finding_lines, paragraph, spaced, table
from gpufix.verification.model import Run, Verification


def lines(verification: Verification) -> list[str]:
    blocks = [
        *map(_run, verification.runs),
        _libraries(verification),
        *map(finding_lines, verification.findings),
        [line for text in verification.unknown for line in paragraph(f"not verified: {text}")],
        [verification.summary],
    ]
    return spaced(*blocks)


def as_json(verification: Verification) -> dict[str, object]:
    return asdict(verification)


def _run(run: Run) -> list[str]:
    results: dict[tuple[str, str], list[str]] = {}
    for step in run.steps:
        if step.operation != "import" or step.failed:
            results.setdefault((step.module, step.result), []).append(step.operation)
    rows = [(module, result, ", ".join(names)) for (module, result), names in results.items()]
    return [f"{run.device}, importing {', '.join(run.imports)}", *table(rows)]


def _libraries(verification: Verification) -> list[str]:
    folders: dict[PurePath, list[str]] = {}
    for path in sorted({PurePath(path) for run in verification.runs for path in run.libraries}):
        folders.setdefault(path.parent, []).append(path.name)
    listed = [
        line
        for folder, names in folders.items()
        for line in (f"  {folder}", *paragraph(", ".join(names), "    "))
    ]
    return ["CUDA libraries that were loaded", *listed] if listed else []
