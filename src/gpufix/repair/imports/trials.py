"""Runs imports with the packages of an attempt. No import is run twice with the same packages."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from gpufix.environment.distribution import Distribution
from gpufix.imports.check import ImportCheck
from gpufix.imports.model import Import, ImportFailure, Overlay
from gpufix.imports.selection import list_imports_of
from gpufix.lockfiles.model import PipPackage
from gpufix.repair.cure import find_broken_extensions
from gpufix.repair.imports.overlays import Overlays
from gpufix.solver.loop import Attempt, BudgetSpent
from gpufix.stack.model import Resolution
from gpufix.system.graphs import collect_reachable
from gpufix.system.wording import name_first

log = logging.getLogger(__name__)

MOST_RUNS = 150
"""How many times one search may start the environment's Python."""

_NAMED = 4

Fault = tuple[str, ...]
_CHANGING = re.compile(r"\S*[/\\]\S*|\d[\w.]*")


def identify(failure: ImportFailure) -> Fault:
    """As `failure.fault`, less the paths and versions that differ from one trial to the next."""
    # Only the words tell whether a refused version is too new or too old.
    supplier = "" if failure.kind == "version" else failure.supplier
    what = failure.missing or supplier or _CHANGING.sub("", failure.headline)
    return failure.kind if not failure.missing else "", failure.asker, what


class ImportTrials:
    def __init__(
        self, check: ImportCheck, overlays: Overlays, wanted: Sequence[Import], runs: int
    ) -> None:
        self._check, self._inventory, self._overlays = check, check.inventory, overlays
        self._wanted, self.runs_left = wanted, runs
        self._answers: dict[tuple[Overlay, Import], ImportFailure | None] = {}
        self._announced: set[tuple[PipPackage, ...]] = set()
        self.removed: dict[Resolution, frozenset[str]] = {}
        """For each stack that was locked, the libraries that nothing uses any more."""
        self._list_dependent = cache(self._list_dependent_imports)

    def remember_today(self, failures: Iterable[ImportFailure]) -> None:
        failed = {failure.wanted: failure for failure in failures}
        self._answers |= {(Overlay(), wanted): failed.get(wanted) for wanted in self._wanted}

    def run(self, attempt: Attempt, imports: Sequence[Import]) -> list[ImportFailure]:
        """`attempt` must lock. Raises Unavailable, or BudgetSpent."""
        if (packages := attempt.require_lock().pip) and packages not in self._announced:
            if not self.runs_left:  # Before anything is downloaded for it.
                raise BudgetSpent("gpufix has used up its trial imports")
            self._announced.add(packages)
            log.info("Trying %s", name_first([f"{p.name} {p.version}" for p in packages], _NAMED))
        overlay = self._make_overlay(attempt)
        if new := [wanted for wanted in imports if (overlay, wanted) not in self._answers]:
            if not self.runs_left:
                raise BudgetSpent("gpufix has used up its trial imports")
            self.runs_left -= 1
            failed = {failure.wanted: failure for failure in self._check.run(new, overlay)}
            self._answers |= {(overlay, wanted): failed.get(wanted) for wanted in new}
        return list(filter(None, (self._answers[overlay, wanted] for wanted in imports)))

    def list_guards(self, attempt: Attempt) -> list[Import]:
        """The imports that `attempt` could break."""
        changed = frozenset(package.name for package in attempt.require_lock().pip)
        return list(dict.fromkeys([*self._wanted, *self._list_dependent(changed)]))

    def find_breaks(self, attempt: Attempt, before: Attempt) -> list[ImportFailure]:
        """How the imports fail that run with `before`. A release may drop a module of its own."""
        failures = [
            failure
            for failure in self.run(attempt, self.list_guards(attempt))
            if failure.wanted in self._wanted or failure.asker or not failure.missing
        ]
        broken = {failure.wanted for failure in self.run(before, [f.wanted for f in failures])}
        return [failure for failure in failures if failure.wanted not in broken]

    def list_dists(self, attempt: Attempt) -> dict[str, Distribution]:
        return self._check.find_owners(self._make_overlay(attempt)).dists

    def find_owner(self, attempt: Attempt, module: str) -> str:
        return self._check.find_owners(self._make_overlay(attempt)).of_module(module)

    def _make_overlay(self, attempt: Attempt) -> Overlay:
        lock = attempt.require_lock()
        return self._overlays.make(lock.pip, attempt.stack.names, self.removed[attempt.stack])

    def _list_dependent_imports(self, changed: Collection[str]) -> list[Import]:
        """Those of the packages `changed`, and of all that need one of them, however indirectly."""
        inventory = self._inventory
        users: dict[str, list[str]] = defaultdict(list)
        for user, needs in inventory.requirements.declared.items():
            for need in needs:
                users[need.name].append(user)
        touched = {*changed, *find_broken_extensions(inventory, changed)}
        found = collect_reachable(touched, users.__getitem__)
        return list_imports_of(sorted(found & inventory.dists.keys()), inventory)
