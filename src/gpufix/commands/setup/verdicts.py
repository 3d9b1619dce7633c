"""The result for each script, and the warnings beside them."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.code import is_hosted, load_code_table
from gpufix.catalog.providers import is_standard
from gpufix.commands.setup.obstacles import (
    FETCH_SUBMODULES,
    Obstacle,
    Obstacles,
    describe_absent,
    find_syntax_error,
    is_built,
)
from gpufix.commands.setup.proof import Proof, list_required
from gpufix.commands.setup.result import EntryResult
from gpufix.environment.model import Environment
from gpufix.findings import Finding
from gpufix.imports.findings import report_failures
from gpufix.imports.model import Import, ImportFailure
from gpufix.project.model import Origin
from gpufix.repository.model import Script
from gpufix.repository.reading import Repository
from gpufix.repository.supply import find_listed
from gpufix.repository.tree import find_project_folder
from gpufix.system.shell import format_command

_MOST_WARNINGS = 5


class Verdicts:
    """`unbuilt` has why a package, or the build in a folder of the project, has failed.
    `proposal` is the change of pins that would cure the main scripts, if one is known."""

    def __init__(
        self,
        repository: Repository,
        obstacles: Obstacles,
        proof: Proof,
        unbuilt: Mapping[str, Obstacle],
        proposal: str,
        own: Collection[str],
    ) -> None:
        self._own = own
        pages = repository.pages.all
        self._is_documented = any("PYTHONPATH" in line for page in pages for line in page.lines)
        self._repository, self._obstacles, self._proof = repository, obstacles, proof
        self._unbuilt, self._proposal, self._env = unbuilt, proposal, proof.inventory.env
        versions = {build.name: build.version for build in proof.inventory.builds}
        self._versions = versions | proof.inventory.versions | {"python": self._env.python or ""}

    def judge(self, script: Script) -> EntryResult:
        if found := next(filter(None, self._list_obstacles(script)), None):
            return _make_result(script, found)
        roots = (str(self._repository.folder / root) for root in self._list_roots(script))
        fix = f"Run it with PYTHONPATH={path}" if (path := os.pathsep.join(roots)) else ""
        return EntryResult(file=script.file, works=True, fix=fix, main=script.is_main)

    def _list_obstacles(self, script: Script) -> Iterator[Obstacle | None]:
        yield self._obstacles.find_certain(script)
        yield self._obstacles.find_unmet(script, self._versions)
        tree, compiles = self._repository.tree, Import("pyximport") in script.imports
        yield find_syntax_error(script, tree.folder, self._env)
        for module in script.absent:
            unbuilt = self._unbuilt.get(module.builder or ".")
            if module.is_installed and unbuilt and Import(module.module) in self._proof.failures:
                yield unbuilt
            elif not (
                module.is_installed or is_built(module, tree.folder, self._versions["python"])
            ) and not (compiles and f"{module.stem}.pyx" in tree.files):
                found = describe_absent(
                    module, self._repository.pages, tree, unbuilt.reason if unbuilt else ""
                )
                yield replace(found, fix=unbuilt.fix) if unbuilt else found
        for wanted, origin in list_required(script).items():
            if failure := self._proof.failures.get(wanted):
                found = self._describe(failure, script)
                yield replace(found, reason=f"{origin}: {found.reason}")
        for root, origin in self._list_roots(script).items():
            unbuilt = self._unbuilt.get(_find_project(root))
            if root and (unbuilt or not self._is_documented):
                reason = f"{origin} imports from {root}, which is not on the script's path."
                reason += f" {unbuilt.reason}" if unbuilt else ""
                yield Obstacle(reason, f"Run it with PYTHONPATH={tree.folder / root}")

    def _list_roots(self, script: Script) -> dict[str, Origin]:
        """The folders that it needs on its path, less those that are installed or set."""
        folder, given = self._repository.folder, os.environ.get("PYTHONPATH", "").split(os.pathsep)
        present = {Path(one).resolve() for one in given if one}
        installed = {dist.source_tree for dist in self._proof.inventory.dists.values()}

        def is_lacking(root: str) -> bool:
            project = _find_project(root)
            is_own = project in self._own or (folder / project).resolve() in installed
            return not (is_own or (folder / root).resolve() in present)

        return {root: origin for root, origin in script.roots.items() if is_lacking(root)}

    def _describe(self, failure: ImportFailure, script: Script) -> Obstacle:
        (finding,) = report_failures([failure], self._proof.inventory)
        reason, absent = finding.summary, ""
        if failure.kind == "missing-module":
            absent = find_listed(Import(failure.missing)) or failure.missing.replace("_", "-")
        else:
            reason += f" {finding.evidence[0]}"
        if unbuilt := self._unbuilt.get(absent):
            return replace(unbuilt, reason=f"{reason} {unbuilt.reason}")
        if absent and is_hosted(str(failure.wanted)):
            return Obstacle(reason, "It is written for a hosted service. Run it there.")
        if finding.cause == "user-code" and failure.kind == "missing-module":
            fix = f"gpufix knows no package with {failure.missing}. If you do, add it: "
            fix += f"gpufix add PACKAGE --env {self._env.option}"
            if self._repository.tree.empty and (self._repository.folder / ".gitmodules").is_file():
                fix = FETCH_SUBMODULES
            return Obstacle(reason, fix, finding.cause)
        if finding.remedy != "repair":
            return Obstacle(reason, finding.fix, finding.cause)
        if is_standard(failure.wanted.top):
            fix = "Change that line, or name a Python that has it with --python."
            return Obstacle(reason, fix, finding.cause)
        if script.is_main:
            return Obstacle(
                reason, self._proposal or "gpufix found no release that cures it.", finding.cause
            )
        words = ["gpufix", "setup", str(self._repository.folder), "--entry", script.file]
        command = format_command([*words, "--env", self._env.option], self._env.platform or "")
        return Obstacle(reason, f"To install for this script: {command}", finding.cause)

    def list_warnings(self) -> Iterator[Finding]:
        proof = self._proof
        minor = proof.list_minor_failures(self._repository.scripts)
        for failure in list({f.fault: f for f in reversed(minor)}.values())[::-1][:_MOST_WARNINGS]:
            (finding,) = report_failures([failure], proof.inventory)
            summary = (
                f"{proof.origins[failure.wanted]} will fail if it is reached. {finding.summary}"
            )
            fix = "" if finding.remedy == "repair" else finding.fix
            yield replace(finding, severity="warning", summary=summary, fix=fix, remedy="advice")
        for name, origin in self._repository.suggestions.programs.items():
            if not _has_program(load_code_table().programs[name], self._env):
                yield Finding(
                    cause="missing-library",
                    severity="warning",
                    confidence="likely",
                    summary=f"{origin} installs the program {name}, which this machine lacks.",
                    fix=f"On Debian or Ubuntu: sudo apt-get install {name}",
                )


def foresee(scripts: Sequence[Script], obstacles: Obstacles, why: str) -> tuple[EntryResult, ...]:
    """What is known without a check. `why` says why there was none."""
    return tuple(
        _make_result(script, found)
        if (found := obstacles.find_certain(script))
        else EntryResult(file=script.file, works=None, reason=why, main=script.is_main)
        for script in scripts
    )


def _make_result(script: Script, obstacle: Obstacle) -> EntryResult:
    reason = obstacle.reason + ("" if obstacle.at_start else " It would fail in that call.")
    return EntryResult(
        file=script.file, works=False, reason=reason, fix=obstacle.fix, main=script.is_main
    )


def _find_project(root: str) -> str:
    return find_project_folder(root) or "."


def _has_program(name: str, env: Environment) -> bool:
    return bool(shutil.which(name) or shutil.which(name, path=env.prefix / "bin"))
