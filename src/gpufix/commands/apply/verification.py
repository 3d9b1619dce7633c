"""Decides whether `apply` ends with a verification."""

from gpufix.environment.model import Environment
from gpufix.machine.detection import detect
from gpufix.machine.libcuda import load_cuda
from gpufix.verification.model import Verification, make_unverified


def verify_applied(env: Environment) -> Verification | None:
    """Verifies `env` if this machine has a GPU, even if --gpu named another. Else None."""
    machine = detect()
    if not machine.target.gpus:
        return None
    if load_cuda() is None:
        return make_unverified(machine, "the driver's CUDA library cannot be loaded here.")
    from gpufix.verification.checks import verify

    return verify(env, machine)
