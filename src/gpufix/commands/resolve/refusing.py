"""The answers of a `resolve` that locks nothing."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpufix.findings import Change, Finding
from gpufix.fit import family
from gpufix.lockfiles.model import LockConflict
from gpufix.stack.model import Resolution

_MOST_REASONS = 5
"""An export can move a hundred pins, and the proposal gives the reason for each."""


def declined(
    strict: Resolution, tried: Resolution, moved: Sequence[Change], conflict: LockConflict | None
) -> Resolution:
    """The answer without `--relax`.

    `strict` is the resolver's with every pin kept, and `tried` is what `--relax` would answer.
    `moved` are its changes to ordinary pins, and `conflict` is what started them.
    """
    if strict.status != "impossible":
        strict = Resolution(status="impossible", target=strict.target)
    if tried.status == "impossible":
        findings = tuple(dict.fromkeys((*strict.findings, *tried.findings)))
        # The resolver's proposal is the one that did not lock. A newer driver is still a way out.
        changes = tuple(change for change in strict.changes if change.name == "driver")
        return replace(strict, findings=findings, changes=changes) if strict.findings else tried
    reasons = strict.findings or tuple(
        Finding(
            cause="package-mismatch",
            summary=f"The pin {change.name} {change.before} cannot stay: {change.reason}.",
            evidence=(_one_line(conflict),) if conflict and not place else (),
            packages=(change.name,),
        )
        for place, change in enumerate(moved[:_MOST_REASONS])
    )
    return replace(strict, changes=tried.changes, findings=reasons)


def _one_line(conflict: LockConflict) -> str:
    return " ".join(conflict.message.replace("cause:", "").split())


def rejected(resolution: Resolution, errors: Sequence[Finding]) -> Resolution:
    """The answer where the only lock that was found holds packages that do not fit."""
    return Resolution(status="impossible", target=resolution.target, findings=tuple(errors))


def conflicting(resolution: Resolution, conflict: LockConflict) -> Resolution:
    main = [str(c.build) for c in resolution.stack if family(c.build).kind != "library"]
    beside = f" The GPU stack would be {', '.join(main)}." if main else ""
    finding = Finding(
        cause="package-mismatch",
        summary=f"The project's requirements cannot all be met.{beside}",
        evidence=(_one_line(conflict),),
        fix=conflict.remedy or "Loosen the pins that are named here.",
    )
    return Resolution(status="impossible", target=resolution.target, findings=(finding,))
