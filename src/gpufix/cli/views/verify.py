"""Shows what `verify` found."""

from pathlib import PurePath

from msgspec.structs import asdict

from gpufix.cli.views.text import format_finding, format_paragraph, format_table, join_blocks
from gpufix.verification.model import ProbeRun, Verification


def format_lines(verification: Verification) -> list[str]:
    blocks = [
        *map(_format_run, verification.runs),
        _format_libraries(verification),
        *map(format_finding, verification.findings),
        [
            line
            for text in verification.unknown
            for line in format_paragraph(f"not verified: {text}")
        ],
        [verification.summary],
    ]
    return join_blocks(*blocks)


def make_json(verification: Verification) -> dict[str, object]:
    return asdict(verification)


def _format_run(run: ProbeRun) -> list[str]:
    results: dict[tuple[str, str], list[str]] = {}
    for step in run.steps:
        if step.operation != "import" or step.failed:
            results.setdefault((step.module, step.result), []).append(step.operation)
    rows = [(module, result, ", ".join(names)) for (module, result), names in results.items()]
    return [f"{run.device}, importing {', '.join(run.imports)}", *format_table(rows)]


def _format_libraries(verification: Verification) -> list[str]:
    folders: dict[PurePath, list[str]] = {}
    for path in sorted({PurePath(path) for run in verification.runs for path in run.libraries}):
        folders.setdefault(path.parent, []).append(path.name)
    listed = [
        line
        for folder, names in folders.items()
        for line in (f"  {folder}", *format_paragraph(", ".join(names), "    "))
    ]
    return ["CUDA libraries that were loaded", *listed] if listed else []
