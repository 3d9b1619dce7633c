"""What conda-lock.yml and environment.yml share: their YAML, and how they name a wheel."""

import sys

import yaml

from gpufix.errors import InputError
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.lockfiles.tags import wheel_rank
from gpufix.target import Target


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)  # Lists are indented, as conda writes them.

    def ignore_aliases(self, data: object) -> bool:
        return True


def to_yaml(document: dict[str, object]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)


def best_file(package: PipPackage, target: Target) -> Download:
    """The one file that `target` would install: its best wheel, or else the source archive."""
    ranks = ((wheel_rank(wheel.filename, target), wheel) for wheel in package.wheels)
    fitting = [(rank, wheel.filename, wheel) for rank, wheel in ranks if rank is not None]
    file = min(fitting, key=lambda found: found[:2])[2] if fitting else package.sdist
    if file is None or not file.url:
        problem = f"no file of {package.name} {package.version} is known for {target.platform}"
        raise InputError(problem, remedy="Run `gpufix resolve` again, with the network.")
    return file
