"""`gpufix verify`: runs operations in an environment, on this machine's GPU."""

from msgspec.structs import replace

from gpufix.environment.model import Environment
from gpufix.machine.survey import NamedTarget, survey
from gpufix.verification.checks import verify
from gpufix.verification.model import Verification


def verify_environment(env: Environment, *, cpu: bool, limit: float) -> Verification:
    """`limit` is in seconds, for each import and operation."""
    machine = survey(NamedTarget())
    verification = verify(env, machine, cpu=cpu, limit=limit)
    if any(finding.remedy == "repair" for finding in verification.findings):
        from gpufix.repair.prognosis import check_fixes

        findings = check_fixes(verification.findings, env, machine)
        return replace(verification, findings=findings)
    return verification
