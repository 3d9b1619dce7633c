"""Which Pythons to try when the user names none."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.catalog.targets import load_pythons
from gpufix.errors import InputError
from gpufix.fit import can_run_on_python
from gpufix.project.model import Project
from gpufix.stack.request import make_request
from gpufix.target import Target
from gpufix.versions import admits, overlap, parse_numbers


def project_allows(project: Project, python: str) -> bool:
    return overlap(project.python, f"=={python}.*")


def list_pythons(
    project: Project, target: Target, catalog: Catalog, served: Sequence[str] | None
) -> list[str]:
    """The Pythons that the project allows and its pins have files for, best first; never empty.

    `served` lists those that its ordinary pins have wheels for, where that is known.
    """
    allowed = [python for python in load_pythons() if project_allows(project, python)]
    if not allowed:
        raise InputError(
            f"the project asks for Python {project.python}, which gpufix does not support",
            remedy="Name one from 3.6 on with --python.",
        )
    with_stack = [python for python in allowed if _has_files(project, target, catalog, python)]
    options = with_stack or allowed
    return [python for python in options if served is None or python in served] or options


def _has_files(project: Project, target: Target, catalog: Catalog, python: str) -> bool:
    request = make_request(project, replace(target, python=python))
    return all(
        any(
            admits(wish.specifier, build.version) and can_run_on_python(build, python)
            for build in catalog.builds(name, target.platform)
        )
        for name, wish in request.roots.items()
        if packages()[name].kind != "carrier" and not packages()[name].sdist
    )


def list_nearest_pythons(python: str) -> list[str]:
    """The other Pythons, nearest first, and of two as near the newer."""
    minor = parse_numbers(python)[1]
    others = (other for other in load_pythons() if other != python)
    return sorted(
        others, key=lambda other: (abs(parse_numbers(other)[1] - minor), -parse_numbers(other)[1])
    )
