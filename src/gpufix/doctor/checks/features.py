"""Keeps quiet about a broken feature that nothing installed can use."""

from collections.abc import Collection, Iterable

from gpufix.catalog.rules import rules
from gpufix.findings import Finding


def felt(findings: Iterable[Finding], present: Collection[str]) -> list[Finding]:
    """`findings`, less those of rules that matter only with a package that is not `present`."""
    idle = {r.id for r in rules() if r.felt_with and not any(n in present for n in r.felt_with)}
    return [finding for finding in findings if finding.rule not in idle]
