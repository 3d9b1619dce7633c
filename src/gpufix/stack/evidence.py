"""Lets weak lines give way: those from a README or from the code, which no dependency file has."""

from collections.abc import Callable, Collection, Iterator

from msgspec.structs import replace

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.findings import Change
from gpufix.project.model import Entry, Project
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.stack.decision import StackFinder, decide
from gpufix.stack.model import Resolution
from gpufix.stack.request import StackSettings
from gpufix.target import Target

_ANY = "any release"
_ABSENT = "the sources in use have no build of it for this machine"
_UNFIT = "no such build fits this machine and the other packages"


def decide_weakly(
    project: Project, target: Target, settings: StackSettings, *, relax: bool
) -> Resolution:
    """As `decide`, where no weak pin stands in the way."""
    project, changes = loosen_for_stack(project, target, settings)
    return add_changes(decide(project, target, settings, Catalog(), relax=relax), changes)


def loosen_for_stack(
    project: Project, target: Target, settings: StackSettings
) -> tuple[Project, list[Change]]:
    """Without the weak lines on GPU packages that no stack keeps. It asks no index."""
    # A weak pin is no reason to turn a pip project into a conda one.
    plain = replace(settings, exclude_newer="", wheels_only=not settings.conda)

    def fits(tried: Project) -> bool:
        return bool(StackFinder(tried, plain, Catalog()).search(target))

    lines = [entry for entry in list_weak(project) if entry.name in packages()]
    declared = {entry.name for entry in project.entries if not entry.origin.is_weak}
    extensions = [e for e in lines if packages()[e.name or ""].extends and e.name not in declared]
    if not (extensions or any(entry.specifier for entry in lines)) or fits(project):
        return project, []
    # An extension that no source has is no reason to lift the pins of the others.
    absent = [e for e in extensions if not fits(Project(entries=(_lift_pin(e),)))]
    changes = [Change(e.name or "", e.text, "", f"{_ABSENT} ({e.origin})") for e in absent]
    project = replace(project, entries=tuple(e for e in project.entries if e not in absent))
    pinned = [entry for entry in lines if entry.specifier and entry not in absent]
    if not pinned or (absent and fits(project)):
        return project, changes
    # A carrier's pin, such as one on timm, is seldom in the way.
    built = [entry for entry in pinned if packages()[entry.name or ""].runs_on_gpu]
    loose = loosen(project, built, _UNFIT)
    if built != pinned and not fits(loose[0]):
        loosest = loosen(project, pinned, _UNFIT)
        loose = loosest if fits(loosest[0]) else loose
    return loose[0], changes + loose[1]


def list_weak(project: Project) -> list[Entry]:
    return [entry for entry in (*project.entries, *project.constraints) if entry.origin.is_weak]


def loosen(project: Project, lines: Collection[Entry], why: str) -> tuple[Project, list[Change]]:
    """A pin among `lines` is lifted, and a line that has none is left out."""
    changes = [
        Change(e.name or e.text, e.text, _ANY if e.specifier else "", f"{why} ({e.origin})")
        for e in lines
    ]
    return _lift(project, lines.__contains__), changes


def follow_changes(project: Project, resolution: Resolution) -> Project:
    """`project` without the weak pins and lines that have given way for `resolution`."""
    became = {(change.name, change.before): change.after for change in resolution.changes}

    def find_outcome(entry: Entry) -> str | None:
        """None if it stays, and empty if it is left out."""
        return became.get((entry.name or entry.text, entry.text)) if entry.origin.is_weak else None

    project = _lift(project, lambda entry: bool(find_outcome(entry)))
    entries, constraints = (
        tuple(entry for entry in lines if find_outcome(entry) != "")
        for lines in (project.entries, project.constraints)
    )
    return replace(project, entries=entries, constraints=constraints)


def add_changes(resolution: Resolution, changes: Collection[Change]) -> Resolution:
    """Those of weak lines are no part of a proposal."""
    if resolution.status == "impossible":
        return resolution
    return replace(resolution, changes=(*resolution.changes, *changes))


def list_moved(resolution: Resolution, project: Project) -> set[str]:
    """The packages whose pins it moves, or proposes to move."""
    moves = resolution.changes if resolution.status == "impossible" else resolution.moves
    moves = tuple(change for change in moves if change not in project.changes)
    return {c.name for c in moves if c.kind in ("pin", "python") and not is_library(c.name)}


def _lift(project: Project, is_lifted: Callable[[Entry], bool]) -> Project:
    def keep(entries: Collection[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if not is_lifted(entry):
                yield entry
            elif entry.specifier and entry.name:
                yield _lift_pin(entry)

    constraints = tuple(entry for entry in project.constraints if not is_lifted(entry))
    return replace(project, entries=tuple(keep(project.entries)), constraints=constraints)


def _lift_pin(entry: Entry) -> Entry:
    return replace(make_entry(entry.name or "", "", ""), origin=entry.origin)
