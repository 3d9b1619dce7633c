"""Which libraries an environment's compiled modules leave to the system."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpufix.environment.distribution import list_native_files
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.environment.preload import read_linked_libraries

_MODULE = re.compile(r".*\.(cpython-[\w-]+|abi3)\.so|(?!lib)\w+\.so")


def map_system_needs(env: Environment, versions: Mapping[str, str]) -> dict[str, set[str]]:
    """The sonames for each package that is installed in the version that `versions` gives."""
    dists = [d for d in Inventory(env).distributions if versions.get(d.name) == d.version]
    files = {dist.name: list_native_files(dist) for dist in dists}
    held = {file.name: file for own in files.values() for file in own}
    return {name: find_system_needs(own, held) for name, own in files.items()}


def find_system_needs(files: Iterable[Path], held: Mapping[str, Path]) -> set[str]:
    """The sonames that the modules among `files` lead to, less those of the files in `held`.

    A plug-in that nothing links does not count.
    """
    waiting, seen = [file for file in files if _MODULE.fullmatch(file.name)], set[str]()
    for file in waiting:  # The list grows as it is walked.
        fresh = set(read_linked_libraries(file)) - seen
        seen |= fresh
        waiting += (held[library] for library in fresh if library in held)
    return seen - held.keys()
