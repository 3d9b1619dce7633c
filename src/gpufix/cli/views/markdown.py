"""The --markdown report, to paste into a bug tracker.

All that comes from the user stands in fenced blocks, where no markup, link or mention works.
"""

import re
from collections.abc import Sequence

from gpufix.findings import Finding


def report(
    command: str, facts: Sequence[str], findings: Sequence[Finding], closing: Sequence[str]
) -> str:
    parts = [f"## gpufix {command}", _fenced(facts)]
    for place, finding in enumerate(findings, 1):
        lines = [finding.summary, *(f"- {item}" for item in finding.evidence)]
        lines += [f"Fix: {finding.fix}"] if finding.fix else []
        title = f"### {place}. `{finding.cause}` ({finding.severity}, {finding.confidence})"
        parts += [title, _fenced(lines)]
    return "\n\n".join(filter(None, [*parts, _fenced(closing)]))


def _fenced(lines: Sequence[str]) -> str:
    from gpufix.system.anonymity import anonymous

    text = "\n".join(map(anonymous, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}" if text else ""
