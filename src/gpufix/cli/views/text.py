"""Lays out text for the terminal."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Sequence

from gpufix.findings import Finding
from gpufix.fit import gpu_label
from gpufix.target import Target

_WIDEST = 100


def paragraph(text: str, indent: str = "  ") -> list[str]:
    return textwrap.wrap(
        text,
        min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST),
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ((cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return ["  " + "  ".join(filter(None, cells)).rstrip() for cells in padded]


def finding_lines(finding: Finding, *, fix: bool = True) -> list[str]:
    doubt = "" if finding.confidence == "certain" else f", {finding.confidence}"
    lines = paragraph(f"{finding.severity} ({finding.cause}{doubt}): {finding.summary}")
    lines += [line for item in finding.evidence for line in paragraph(f"- {item}", "    ")]
    # A fix is often a command, and is left on one line so that it can be copied.
    return [*lines, f"    Fix: {finding.fix}"] if fix and finding.fix else lines


def describe_target(target: Target) -> str:
    counts = Counter(map(gpu_label, target.gpus))
    parts = [name if count == 1 else f"{count} x {name}" for name, count in counts.items()]
    parts += [f"driver {target.driver}"] if target.driver else []
    parts += [f"Python {target.python}"] if target.python else []
    return ", ".join([*parts, target.platform])


def target_lines(target: Target, as_applied: bool) -> list[str]:
    note = ["No GPU is present or named, so this is the target that was applied."]
    return [f"Target: {describe_target(target)}", *(note if as_applied else [])]
