"""`gpufix matrix`: a project's verdict on every common GPU generation and driver branch."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.catalog.builds import Build
from gpufix.catalog.cuda import load_capabilities
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.catalog.targets import load_matrix_machines
from gpufix.doctor.files import judge_prediction, list_curable_by_resolve, predict_from_lock
from gpufix.doctor.plain_install import Prediction, predict_install
from gpufix.doctor.report import Report
from gpufix.findings import Finding
from gpufix.fit import family, judge_machine, label
from gpufix.indexes.client import Indexes
from gpufix.project.model import Entry, Project
from gpufix.stack.decision import KnownStack, StackFinder
from gpufix.stack.request import StackSettings, list_pythons
from gpufix.target import Target

CellVerdict = Literal["works", "resolve", "relax", "nothing", "fails", "unknown", "no-such-machine"]


class MatrixCell(Struct, frozen=True, kw_only=True):
    driver: str
    verdict: CellVerdict
    findings: tuple[Finding, ...] = ()
    """The faults of what pip or conda would install without gpufix."""
    unknown: tuple[str, ...] = ()
    rest_fits: bool = False
    """The verdict is unknown only because of the packages that gpufix has no data on."""
    better: tuple[str, ...] = ()
    """The frameworks of a stack that would work."""


class MatrixRow(Struct, frozen=True, kw_only=True):
    generation: str
    compute_capability: str
    example: str
    cells: tuple[MatrixCell, ...]


class Matrix(Struct, frozen=True, kw_only=True):
    platform: str
    python: str | None
    installer: Literal["pip", "conda", "lock"]
    installed: tuple[str, ...]
    """The builds that the installer would take, without the libraries."""
    not_checked: tuple[str, ...]
    """The packages that gpufix has no data on."""
    drivers: tuple[str, ...]
    rows: tuple[MatrixRow, ...]


def make_matrix(
    project: Project, base: Target, sources: tuple[str, ...] | None, indexes: Indexes
) -> Matrix:
    """`base` has the platform, and may have a Python and a glibc."""
    catalog = Catalog()
    settings = StackSettings(sources=sources, conda=project.conda)
    lock = (
        predict_from_lock(project.files[0], base, catalog, indexes)
        if len(project.files) == 1
        else None
    )
    if lock:
        found, plain = lock
    else:
        plain = replace(base, python=base.python or list_pythons(project, base, catalog, None)[0])
        found = predict_install(project, plain, catalog)
    judge = _Judge(
        installed=found,
        locked=bool(lock),
        used=list_curable_by_resolve(found),
        python=base.python,
        ways={
            "resolve": StackFinder(project, settings, catalog),
            "relax": StackFinder(_unpin_project(project), settings, catalog),
        },
    )
    rows = []
    for gpu, drivers in load_matrix_machines():
        cells = judge.cells(replace(plain, gpus=(gpu,)), drivers)
        rows.append(
            MatrixRow(
                generation=load_capabilities()[gpu.compute_capability].generation,
                compute_capability=gpu.compute_capability,
                example=gpu.name,
                cells=tuple(cells)[::-1],
            )
        )
    return Matrix(
        platform=base.platform,
        python=plain.python,
        installer="lock" if lock else "conda" if project.conda else "pip",
        installed=tuple(label(b) for b in found.builds if family(b).kind != "library"),
        not_checked=found.not_checked,
        drivers=drivers,
        rows=tuple(rows),
    )


class _Judge(Struct, frozen=True, kw_only=True):
    installed: Prediction
    locked: bool
    used: frozenset[str]
    """The packages that `resolve` would decide."""
    python: str | None
    """The Python that gpufix's own answers must have, if the user named one."""
    ways: dict[CellVerdict, StackFinder]
    """What to try where the plain install fails, the smallest change first."""

    def cells(self, plain: Target, drivers: tuple[str, ...]) -> Iterator[MatrixCell]:
        """Newest driver first: if no stack fits driver 550, none is searched for with 535."""
        ways = dict(self.ways)
        for driver in reversed(drivers):
            target = replace(plain, driver=driver)
            if impossible := tuple(judge_machine(target)):
                yield MatrixCell(driver=driver, verdict="no-such-machine", findings=impossible)
                continue
            report = judge_prediction(self.installed, target, locked=self.locked)
            verdict: CellVerdict = "works" if report.healthy else "unknown"
            stack = None
            if any(found.packages[0] not in self.used for found in report.errors if found.packages):
                verdict = "fails"
            elif report.errors:
                verdict, stack = _find_way_out(replace(target, python=self.python), ways)
            yield _make_cell(driver, verdict, report, stack.builds if stack else ())


def _find_way_out(
    target: Target, ways: dict[CellVerdict, StackFinder]
) -> tuple[CellVerdict, KnownStack | None]:
    for verdict, stacks in list(ways.items()):
        if stack := stacks.for_target(target):
            return verdict, stack
        del ways[verdict]
    return "nothing", None


def _make_cell(
    driver: str, verdict: CellVerdict, report: Report, better: tuple[Build, ...]
) -> MatrixCell:
    return MatrixCell(
        driver=driver,
        verdict=verdict,
        findings=report.findings,
        unknown=report.unknown,
        rest_fits=verdict == "unknown"
        and bool(report.stack and report.not_checked)
        and len(report.unknown) == 1,
        better=tuple(label(build) for build in better if family(build).kind == "framework"),
    )


def _unpin_project(project: Project) -> Project:
    """Only the project's GPU packages, without pins: the most that `--relax` could allow."""
    entries = (_unpin_entry(entry) for entry in project.entries if entry.name in packages())
    return replace(project, entries=tuple(entries), constraints=(), python="")


def _unpin_entry(entry: Entry) -> Entry:
    if entry.requirement is None:
        return entry
    free = Requirement(str(entry.name))
    free.extras, free.marker = entry.requirement.extras, entry.requirement.marker
    return replace(entry, text=str(free), requirement=free, build="")
