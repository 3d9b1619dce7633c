"""`gpufix detect`: this machine's GPUs and driver, and the Python to report with them."""

from msgspec import Struct

from gpufix.environment.discovery import find_environment
from gpufix.errors import InputError
from gpufix.machine.flags import TargetWords, parse_named
from gpufix.machine.host import get_running_python
from gpufix.machine.model import Machine
from gpufix.machine.survey import survey
from gpufix.machine.target_file import RUNNING_INTERPRETER


class Python(Struct, frozen=True):
    version: str
    origin: str

    @property
    def of_project(self) -> str | None:
        """The version, unless it is merely the one that gpufix runs on."""
        return None if self.origin == RUNNING_INTERPRETER else self.version


def detect(target: TargetWords) -> Machine:
    return survey(parse_named(**target))


def find_python(named: str | None, env: str | None) -> Python:
    """The one that a flag or file names, else that of the environment, else gpufix's own."""
    if named:
        return Python(named, "--python or --target")
    environment = find_environment(env)
    if environment is None and env is not None:
        raise InputError(
            f'There is no environment "{env}".',
            remedy="Give --env a folder, a conda name or an interpreter.",
        )
    if environment and environment.python:
        return Python(environment.python, str(environment.prefix))
    return Python(get_running_python(), RUNNING_INTERPRETER)
