"""Why a script cannot work, as far as that is known without running any import."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.commands.resolve.request import ResolveRequest
from gpufix.environment.model import Environment
from gpufix.findings import Cause
from gpufix.project.model import Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.repository.evidence import list_needed_packages
from gpufix.repository.model import AbsentModule, Need, Script
from gpufix.repository.pages import PageKind, Pages
from gpufix.repository.tree import Tree
from gpufix.stack.decision import decide
from gpufix.system.tools import ToolFailed, run_tool
from gpufix.versions import admits

FETCH_SUBMODULES = "Fetch the submodules: git submodule update --init --recursive"

_COMPILE = "import sys; compile(open(sys.argv[1], 'rb').read(), sys.argv[1], 'exec')"
_PORT = "Change that line for a later release, or use an older GPU. The README may have a patch."


class Obstacle(Struct, frozen=True):
    reason: str
    fix: str = ""
    cause: Cause = "user-code"
    at_start: bool = True
    """If not, the script's imports may still run."""


class Obstacles:
    def __init__(self, request: ResolveRequest) -> None:
        self._request = request
        self._explain_misfit = cache(self._find_misfit)

    def can_start(self, script: Script) -> bool:
        return not ((found := self.find_certain(script)) and found.at_start)

    def find_certain(self, script: Script) -> Obstacle | None:
        """One that no choice of packages takes away."""
        if script.faults:
            return Obstacle(f"{script.faults[0]}.", "Port or correct that file.")
        for need in sorted(script.needs, key=lambda need: not need.at_start):
            if need.is_for_unsupported_python:
                return Obstacle(f"{_describe(need)}.", need.advice, at_start=need.at_start)
            if misfit := self._explain_misfit(need.package, need.versions):
                reason = f"{_describe(need)}, and no stack with that fits this machine. {misfit[1]}"
                return Obstacle(reason, need.advice or _PORT, misfit[0], need.at_start)
        return None

    def find_unmet(self, script: Script, versions: Mapping[str, str]) -> Obstacle | None:
        """`versions` has those of the environment, and "python"."""
        for need in script.needs:
            names = ["python"] if need.package == "python" else list_needed_packages(need)
            name = next(filter(versions.__contains__, names), "")
            if name and not admits(need.versions, versions[name].partition("+")[0]):
                reason = f"{_describe(need)}, but the environment has {name} {versions[name]}."
                apart = f"Give it its own environment: gpufix setup --entry {script.file} --env NEW"
                fix = need.advice or ("" if script.is_main else apart)
                return Obstacle(reason, fix, "package-mismatch", need.at_start)
        return None

    def _find_misfit(self, name: str, versions: str) -> tuple[Cause, str] | None:
        if name not in packages():
            return None
        request, project = self._request, Project(entries=(make_entry(name, versions, "the code"),))
        settings, target = (
            replace(request.settings, exclude_newer=""),
            replace(request.target, python=None),
        )
        found = decide(project, target, settings, Catalog())
        if found.status != "impossible" or found.unknown or not found.findings:
            return None
        return found.findings[0].cause, found.findings[0].summary


def is_built(module: AbsentModule, folder: Path, python: str) -> bool:
    """Whether its file is there now, and is one that this Python loads."""
    stem, tag = folder / module.stem, python.replace(".", "")
    endings = (
        ".py",
        "/__init__.py",
        ".so",
        ".abi3.so",
        ".pyd",
        f".cpython-{tag}*.so",
        f".cp{tag}*.pyd",
    )
    return any(any(stem.parent.glob(stem.name + ending)) for ending in endings)


def find_syntax_error(script: Script, folder: Path, env: Environment) -> Obstacle | None:
    """The environment's Python compiles the doubtful files. It runs none of them."""
    for file, why in script.unparsed:
        try:
            run_tool([str(env.interpreter), "-I", "-S", "-c", _COMPILE, folder / file])
        except ToolFailed:
            return Obstacle(f"{file}:{why} in Python {env.python}.", "Port or correct that file.")
    return None


def describe_absent(module: AbsentModule, pages: Pages, tree: Tree, failure: str) -> Obstacle:
    """`failure` is why its build failed, if it did."""
    reason = f"{module.origin} imports the project's own {module.module}, which is not there"
    if failure:
        return Obstacle(f"{reason}: {failure}", cause="toolchain-mismatch")
    if any(f"{module.stem}/".startswith(f"{folder}/") for folder in tree.empty):
        return Obstacle(f"{reason}.", FETCH_SUBMODULES)
    name = re.compile(rf"\b{re.escape(module.module.rpartition('.')[2])}\b")
    for page in (page for page in pages.all if page.kind <= PageKind.INSTALLER):
        for number in (n for n, line in enumerate(page.lines, 1) if name.search(line)):
            fix = f"{page.locate(number)} names it. See whether that step makes or downloads it."
            return Obstacle(f"{reason}.", fix)
    return Obstacle(f"{reason}.", "See whether the README has a step that makes or downloads it.")


def _describe(need: Need) -> str:
    return f"It needs {need.what or need.package + need.versions} ({need.origin} {need.sign})"
