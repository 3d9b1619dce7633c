"""The import check: runs imports in a child process of the environment's own Python."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpufix.environment.distribution import Distribution, read_distributions
from gpufix.environment.inventory import Inventory
from gpufix.environment.scripts import Output, describe_exit, run_script
from gpufix.errors import OutsideError
from gpufix.imports.blame import blame, describe
from gpufix.imports.bytecode import get_bytecode_dir, trim_bytecode
from gpufix.imports.model import Import, ImportFailure, Outcome, Overlay
from gpufix.imports.owners import MODULE_FILE, Owners
from gpufix.imports.tracebacks import find_last_words, parse_dump
from gpufix.system.anonymity import mask_log

log = logging.getLogger(__name__)

SECONDS = 180
"""For one import. TensorFlow without bytecode can take a minute on a network disk."""

_PROBE = Path(__file__).with_name("probe.py")
_SECONDS_TO_DUMP = 2


class _Report(Struct, frozen=True):
    outcome: Outcome
    traceback: str


class ImportCheck:
    """It writes nothing into the environment. What it compiles is kept in gpufix's cache."""

    def __init__(
        self, inventory: Inventory, *, limit: float = SECONDS, barred: Path | None = None
    ) -> None:
        """No Python file in the folder `barred` is run, apart from those of the environment."""
        self._barred = str(barred.resolve()) if barred else ""
        self.inventory, self._limit, self._bytecode = inventory, limit, get_bytecode_dir()
        self.find_owners = cache(self._find_owners)

    def run(self, imports: Iterable[Import], overlay: Overlay | None = None) -> list[ImportFailure]:
        """The imports that fail. Each gets an answer, also after a crash or a hang of another."""
        waiting, failures = list(dict.fromkeys(imports)), list[ImportFailure]()
        trim_bytecode()
        while waiting:
            done, found = self._run_process(waiting, overlay or Overlay())
            waiting, failures = waiting[done:], failures + found
        return failures

    def _run_process(
        self, imports: Sequence[Import], overlay: Overlay
    ) -> tuple[int, list[ImportFailure]]:
        """How many of `imports` one process has answered, and those that failed."""
        output, reports, env = Output(), list[_Report](), self.inventory.env

        def take(line: str) -> None:
            reports.append(msgspec.json.decode(line, type=_Report))
            if reports[-1].outcome == "started":
                log.debug("Importing %s", imports[len(reports) // 2])
                output.take()

        request, limit = self._make_request(imports, overlay), self._limit + _SECONDS_TO_DUMP
        # numba would keep what it compiles beside the module.
        own = {"NUMBA_CACHE_DIR": str(self._bytecode / "numba")}
        status = run_script(env, _PROBE, request, own, limit=limit, output=output, on_report=take)
        if not reports:
            raise OutsideError(f"the Python of {env} does not start: {output.take()}")
        failures = [
            blame(wanted, mask_log(report.traceback), self.find_owners(overlay))
            for wanted, report in zip(imports, reports[1::2], strict=False)
            if report.outcome == "failed"
        ]
        done = len(reports) // 2
        # After a crash, an earlier import may be at fault. So this one gets a process of its own.
        if done == len(imports) or (done and status is not None):
            return done, failures
        text, owners = output.take(), self.find_owners(overlay)
        if status is None:
            headline = f"the import did not end in {self._limit:g} s"
            failure = describe(imports[done], "hang", headline, parse_dump(text), owners)
        else:
            headline = f"Python crashed: {describe_exit(status)}"
            headline += f", after: {words}" if (words := find_last_words(text)) else ""
            failure = describe(imports[done], "crash", headline, parse_dump(text), owners)
        return done + 1, [*failures, replace(failure, traceback=text)]

    def _make_request(self, imports: Sequence[Import], overlay: Overlay) -> dict[str, object]:
        gone = overlay.hidden | {dist.name for dist in _read_overlay(overlay)}
        replaced = [dist for dist in self._list_installed() if dist.name in gone] if gone else []
        return {
            "imports": imports,
            "limit": self._limit,
            "barred": self._barred,
            "bytecode": str(self._bytecode),
            "sites": [str(site.path) for site in self.inventory.sites],
            "folders": list(map(str, overlay.folders)),
            "hidden": [str(f) for dist in replaced for f in dist.find_module_files(MODULE_FILE)[1]],
        }

    def _find_owners(self, overlay: Overlay) -> Owners:
        staying = (dist for dist in self._list_installed() if dist.name not in overlay.hidden)
        return Owners([*_read_overlay(overlay), *staying])

    def _list_installed(self) -> list[Distribution]:
        imported = (copy.distribution for copy in self.inventory.imported.values())
        return [*filter(None, imported), *self.inventory.dists.values()]


def _read_overlay(overlay: Overlay) -> list[Distribution]:
    return [dist for folder in overlay.folders for dist in read_distributions(folder)]
