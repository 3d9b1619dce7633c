"""Runs doctor before and after a change, to see whether the change itself broke something."""

import os
from collections.abc import Callable, Collection, Mapping

from gpufix.doctor.examination import diagnose
from gpufix.environment.model import Environment
from gpufix.errors import GpufixError
from gpufix.findings import Cause, Finding
from gpufix.target import Target

# With these variables alone, no fault comes from the user's shell or their own site-packages.
_NO_SHELL = {"PYTHONNOUSERSITE": "1"}

FaultKey = tuple[Cause, tuple[str, ...]]
"""A finding's cause and first package, which stay the same when versions change."""


def make_error_check(
    env: Environment | None, target: Target, accepted: Collection[FaultKey], resolve: str
) -> Callable[[Environment], None]:
    """Diagnose `env` now, and return a check that raises for errors that it does not yet have.

    `env` is None if it is still to be created. The user has seen `accepted` in the plan.
    `resolve` is the command to suggest.
    """
    known = {*accepted, *(_find_errors(env, target, os.environ) if env else ())}

    def check(changed: Environment) -> None:
        errors = _find_errors(changed, target, os.environ)
        new = {key: finding for key, finding in errors.items() if key not in known}
        own = _find_errors(changed, target, _NO_SHELL) if new else {}
        if summaries := [finding.summary for key, finding in new.items() if key in own]:
            raise GpufixError(
                f"the change would break the environment: {' '.join(summaries)}",
                remedy=f"Nothing was changed. `{resolve}` finds builds that go together; "
                "--no-check installs these regardless.",
            )

    return check


def _find_errors(
    env: Environment, target: Target, environ: Mapping[str, str]
) -> dict[FaultKey, Finding]:
    return {identify_fault(f): f for f in diagnose(env, target, environ=environ).errors}


def identify_fault(finding: Finding) -> FaultKey:
    return finding.cause, finding.packages[:1]
