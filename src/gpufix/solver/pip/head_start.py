"""Lets uv work while the stack's files are looked up, which takes about as long.

uv needs only the requirements of the stack, and the knowledge base has those of a measured build.
An answer that rests on them counts only if the files then turn out to say the same.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpufix.catalog.builds import Build
from gpufix.catalog.requirements import list_extras, parse_extras
from gpufix.conflicts import LockConflict
from gpufix.errors import GpufixError
from gpufix.solver.pip.stack_files import PinnedFile, Stub
from gpufix.target import Target
from gpufix.versions import admits, parse_requirement

T = TypeVar("T")

_UNRECORDED = frozenset({"build", "dev", "doc", "docs", "test", "testing", "tests", "tutorials"})
"""Common extras that the knowledge base leaves out. To ask for one fails the early run."""


def solve_with_head_start(
    builds: Sequence[Build],
    target: Target,
    pin: Callable[[], list[PinnedFile]],
    solve: Callable[[Sequence[Stub]], T],
) -> tuple[list[PinnedFile], T | None]:
    """The files of `builds`, and the solution for them; None if that has to be sought again."""

    def confirmed() -> tuple[list[PinnedFile], bool]:
        pinned = pin()
        pairs = zip(builds, pinned, strict=True)
        return pinned, all(_says_the_same(build, found.stub, target) for build, found in pairs)

    with ThreadPoolExecutor(1) as pool:
        looking_up = pool.submit(confirmed)
        try:
            solution = solve([_make_recorded_stub(build) for build in builds])
        except GpufixError as error:
            if looking_up.result()[1] and not isinstance(error, LockConflict):
                raise
            solution = None
        pinned, same = looking_up.result()
    return pinned, solution if same else None


def _make_recorded_stub(build: Build) -> Stub:
    unrecorded = sorted(_UNRECORDED - list_extras(build))
    traps = (f'{build.name}<0; extra == "{extra}"' for extra in unrecorded)
    extras = (*sorted(list_extras(build)), *unrecorded)
    return Stub(build.name, build.full_version, (*build.requires, *traps), extras)


def _says_the_same(build: Build, file: Stub, target: Target) -> bool:
    unrecorded = _UNRECORDED - list_extras(build)
    lines = (line for line in file.requires if not parse_extras(line) & unrecorded)
    python = target.get_marker_variables()["python_full_version"]
    try:
        same = set(map(parse_requirement, lines)) == set(map(parse_requirement, build.requires))
        return same and admits(file.requires_python, python)
    except ValueError:
        return False
