"""Tells whether activating an environment would change a variable that doctor has read."""

from collections.abc import Mapping
from pathlib import Path

from gpufix.environment.distribution import text_of
from gpufix.environment.model import Environment


def script_that_sets(variable: str, env: Environment, environ: Mapping[str, str]) -> Path | None:
    """The activation script that mentions `variable`. None if `env` is active already."""
    prefix = env.prefix
    active = filter(None, map(environ.get, ("CONDA_PREFIX", "VIRTUAL_ENV")))
    if any(Path(path).resolve() == prefix.resolve() for path in active):
        return None
    of_conda = (*prefix.glob("etc/conda/activate.d/*.sh"), prefix / "conda-meta/state")
    return next((s for s in (*of_conda, prefix / "bin/activate") if variable in text_of(s)), None)
