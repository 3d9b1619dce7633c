"""Findings: the causes that gpufix reports, in the shape of the JSON contract."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Cause = Literal[
    "gpu-arch-unsupported",
    "driver-too-old",
    "driver-broken",
    "cpu-only-build",
    "missing-library",
    "library-conflict",
    "package-mismatch",
    "known-bad-build",
    "toolchain-mismatch",
    "out-of-memory",
    "user-code",
]
Severity = Literal["error", "warning"]
Confidence = Literal["certain", "likely", "possible"]
Remedy = Literal["repair", "command", "advice"]
"""What cures a finding: `gpufix apply --repair`, the shell command in its fix, or a person."""


class Finding(Struct, frozen=True, kw_only=True):
    cause: Cause
    severity: Severity = "error"
    confidence: Confidence = "certain"
    summary: str
    evidence: tuple[str, ...] = ()
    fix: str = ""
    packages: tuple[str, ...] = ()
    """The packages that it is about, the one at fault first."""
    rule: str | None = None
    """The id of the cited rule that gave it."""
    remedy: Remedy = "advice"
    """For gpufix's own decisions. `--json` leaves it out."""


class Findings(Struct, frozen=True):
    """What an examination found, and what it could not tell."""

    findings: tuple[Finding, ...] = ()
    """Errors first, and among them the likeliest root cause."""
    unknown: tuple[str, ...] = ()
    """What could not be checked, a sentence each."""

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")


def errors_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Otherwise in the order given."""
    return tuple(sorted(findings, key=lambda finding: finding.severity != "error"))


class Change(Struct, frozen=True):
    """Something that differs from what the user wrote: a pin, a build, a name or the driver."""

    name: str
    before: str
    after: str
    reason: str

    def as_json(self) -> dict[str, str]:
        return {"name": self.name, "from": self.before, "to": self.after, "reason": self.reason}
