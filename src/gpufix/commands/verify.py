"""`gpufix verify`, and the end of `apply`: runs operations on this machine's GPU."""

from msgspec.structs import replace

from gpufix.environment.model import Environment
from gpufix.machine.detection import detect
from gpufix.machine.libcuda import load_cuda
from gpufix.machine.survey import NamedTarget, survey
from gpufix.verification.model import Verification, make_unverified


def verify_environment(env: Environment, *, cpu: bool, limit: float) -> Verification:
    """`limit` is in seconds, for each import and operation."""
    from gpufix.verification.checks import verify

    machine = survey(NamedTarget())
    verification = verify(env, machine, cpu=cpu, limit=limit)
    if any(finding.remedy == "repair" for finding in verification.findings):
        from gpufix.repair.prognosis import check_fixes

        findings = check_fixes(verification.findings, env, machine)
        return replace(verification, findings=findings)
    return verification


def verify_applied(env: Environment) -> Verification | None:
    """Verifies `env` if this machine has a GPU, even if --gpu named another. Else None."""
    machine = detect()
    if not machine.target.gpus:
        return None
    if load_cuda() is None:
        return make_unverified(machine, "the driver's CUDA library cannot be loaded here.")
    from gpufix.verification.checks import verify

    return verify(env, machine)
