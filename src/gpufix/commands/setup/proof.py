"""Runs what the scripts import from outside the project, and looks for the cure of what fails."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from posixpath import dirname

from msgspec.structs import replace

from gpufix.commands.resolve.request import ResolveRequest
from gpufix.commands.setup.searched import read_incurable, remember_incurable
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.imports.check import ImportCheck
from gpufix.imports.model import Import, ImportFailure
from gpufix.project.model import Origin
from gpufix.repair.imports.model import ImportCure
from gpufix.repair.imports.search import find_cure
from gpufix.repair.imports.trials import Fault, identify
from gpufix.repository.closure import Code
from gpufix.repository.model import Script

log = logging.getLogger(__name__)

_MOST_SPARE_FILES = 500
_MOST_MINOR_FAULTS = 5


class Proof:
    """The main scripts' imports are *vital*. The rest are *minor*: no GPU build moves for them."""

    inventory: Inventory

    def __init__(self, request: ResolveRequest, scripts: Sequence[Script], code: Code) -> None:
        self._request, self._asks_again = request, request.arguments.upgrade
        main = [script for script in scripts if script.is_main]
        self._vital = _join(map(list_required, main))
        rest = [*map(list_required, scripts), *(script.later for script in main)]
        minor = _join([*rest, *map(code.list_outside, _list_spare(main, code))])
        self.origins = _join([self._vital, minor])
        """Where each import stands in the code."""
        self.failures: dict[Import, ImportFailure] = {}
        self._searched: set[Fault] = set()

    def run(self, env: Environment) -> None:
        self.inventory = Inventory(env, target=replace(self._request.target, python=env.python))
        self._check = ImportCheck(self.inventory, barred=self._request.home)
        log.info("Checking the imports and names that the code uses (%d)", len(self.origins))
        self.failures = {failure.wanted: failure for failure in self._check.run(self.origins)}

    def list_outdating(self) -> list[Origin]:
        """Where a main script itself asks for a name that a package of the stack lacks."""
        stack = {build.name for build in self.inventory.builds}
        own = (f for f in self.failures.values() if f.wanted in self._vital and not f.asker)
        return [self.origins[f.wanted] for f in own if f.supplier in stack and f.missing]

    def list_cures(self, pins: Mapping[str, str]) -> Iterator[ImportCure]:
        """For the last run's failures, the vital ones first. No fault is searched twice, and
        without --upgrade no minor one that an earlier run has searched."""
        fresh = [f for f in self.failures.values() if f.is_about_packages]
        fresh = [f for f in fresh if identify(f) not in self._searched]
        if vital := [failure for failure in fresh if failure.wanted in self._vital]:
            yield self._search(vital, pins, may_move_stack=True)
        stack = {build.name for build in self.inventory.builds}
        minor = [f for f in fresh if f not in vital and _is_worth_a_search(f, stack)]
        minor.sort(key=lambda failure: bool(failure.wanted.need))
        settled = set() if self._asks_again else read_incurable(self.inventory, pins)
        faults = [fault for fault in dict.fromkeys(map(identify, minor)) if fault not in settled]
        minor = [failure for failure in minor if identify(failure) in faults[:_MOST_MINOR_FAULTS]]
        if minor and not self._request.indexes.offline:
            yield self._search(minor, pins, may_move_stack=False)
        # The caller has taken no cure, so the environment stays as it is.
        left = {identify(f) for f in self.failures.values() if f.wanted not in self._vital}
        if (incurable := left & (settled | self._searched)) != settled:
            remember_incurable(self.inventory, pins, incurable)

    def _search(
        self, failures: Sequence[ImportFailure], pins: Mapping[str, str], *, may_move_stack: bool
    ) -> ImportCure:
        request, target = self._request, self.inventory.target
        self._searched.update(map(identify, failures))
        guarded = self._vital if may_move_stack else self.origins
        working = (one for one in guarded if one not in self.failures)
        return find_cure(
            self._check,
            [*(failure.wanted for failure in failures), *working],
            target=target if may_move_stack else replace(target, gpus=(), driver=None),
            indexes=request.indexes,
            pins=pins,
            sources=request.settings.sources,
            failures=failures,
            is_thrifty=not may_move_stack,
        )

    def list_minor_failures(self, scripts: Iterable[Script]) -> list[ImportFailure]:
        """Those in installed packages, for a fault that stops no script at its start."""
        required = _join(map(list_required, scripts))
        told = {f.fault for one, f in self.failures.items() if one in self._vital}
        rest = (f for one, f in self.failures.items() if one not in required)
        return [f for f in rest if f.fault not in told and not _is_absent(f)]


def list_required(script: Script) -> dict[Import, Origin]:
    installed = (one for one in script.absent if one.is_installed)
    return script.imports | {Import(one.module): one.origin for one in installed}


def _list_spare(main: Sequence[Script], code: Code) -> list[str]:
    """The modules beside those that the main scripts use. A setting may load them by name."""
    used = {file for script in main for file in script.modules}
    tops = {file.partition("/")[0] for file in used if dirname(file)}
    inside = (file for file in code.tree.code if file.partition("/")[0] in tops)
    return [file for file in inside if file not in used and "test" not in file][:_MOST_SPARE_FILES]


def _is_absent(failure: ImportFailure) -> bool:
    """Whether the code itself imports a package that is not installed."""
    return failure.kind == "missing-module" and not (failure.asker or failure.supplier)


def _is_worth_a_search(failure: ImportFailure, stack: set[str]) -> bool:
    is_in_stack = not failure.asker and (failure.supplier in stack or not failure.supplier)
    return not (_is_absent(failure) or is_in_stack or failure.kind in ("hang", "crash"))


def _join(tables: Iterable[Mapping[Import, Origin]]) -> dict[Import, Origin]:
    joined: dict[Import, Origin] = {}
    for table in tables:
        joined |= {one: origin for one, origin in table.items() if one not in joined}
    return joined
