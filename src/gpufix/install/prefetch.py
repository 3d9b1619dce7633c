"""Fills the caches with all that a plan needs, by rehearsing it in a folder that is thrown away.

Only an install shows what a source package's build downloads, and it leaves the built wheel in the
cache too.
"""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from gpufix.conda.prefixes import start_prefix
from gpufix.conda.tools import find_conda
from gpufix.environment.model import Environment
from gpufix.install.execution import can_stage, made_at
from gpufix.install.stage import stage
from gpufix.install.venvs import create_venv, seeding
from gpufix.paths import large_scratch
from gpufix.plan.installation import Installation
from gpufix.plan.model import Plan
from gpufix.system.variables import variables_set


def prefetch(work: Installation, anew: Callable[[], Plan]) -> None:
    """`anew` gives the plan for a new environment, which stands in for one that cannot serve."""
    plan, env = work.plan, work.destination.env
    if plan.conda_in:
        find_conda(work.indexes).fetch(plan.conda_in)
    if not plan.pip_in and work.destination.kind == "conda":
        return
    with large_scratch() as folder:
        if not (env and can_stage(plan, env)):
            env = _stand_in(folder / "env", replace(work, plan=anew()) if env else work)
        stage(work, env, folder / "staged")


def _stand_in(prefix: Path, work: Installation) -> Environment:
    if work.destination.kind != "conda":
        create_venv(prefix, work)
        with seeding(env := made_at(prefix), work, prefix):
            return env
    conda = find_conda(work.indexes)
    if work.destination.env:
        conda.fetch(work.plan.conda_in)
    start_prefix(prefix)
    with variables_set({"CONDA_REGISTER_ENVS": "false"}):
        conda.install(prefix, work.plan.conda_in)
    return made_at(prefix)
