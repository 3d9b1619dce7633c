"""Merges the statements of all readers into one project.

Dependency files never overrule each other: if they conflict, the solver says so. Weaker evidence
may add to them or narrow them, but never contradict them. Beside `torch>=2`, a README's
`torch==2.1` holds. Its `torch==1.7` is left out, and reported.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.sources import locate
from gpufix.findings import Change
from gpufix.project.model import Entry, Project, Strength
from gpufix.project.statements import (
    ConstraintLine,
    LineEdit,
    Overrides,
    ProjectSetting,
    PythonLimit,
    SettingKind,
    Statement,
)
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.system.redaction import strip_credentials
from gpufix.versions import find_exact_version, intersect, overlap


def merge(statements: Iterable[Statement], folder: Path) -> Project:
    """Stronger statements go first. Those of one strength keep their order."""
    merged = _Merged()
    for statement in sorted(statements, key=lambda one: -one.origin.strength):
        match statement:
            case Entry():
                merged.add_entry(statement)
            case ConstraintLine():
                if merged.admit(statement.entry):
                    merged.constraints.append(statement.entry)
            case Overrides():
                merged.override(statement.entries)
            case PythonLimit():
                merged.limit_python(statement)
            case ProjectSetting(kind="index-url"):
                merged.set_index(statement)
            case ProjectSetting():
                merged.settings[statement.kind].append(statement.value)
            case LineEdit():
                merged.edits.append(statement)

    def list_values(kind: SettingKind) -> tuple[str, ...]:
        return tuple(dict.fromkeys(merged.settings[kind]))

    # Two files may include the same third one, so a line can come twice.
    return Project(
        entries=tuple(dict.fromkeys(merged.entries)),
        constraints=tuple(dict.fromkeys(merged.constraints)),
        index_url=merged.index.value if merged.index else None,
        extra_index_urls=list_values("extra-index-url"),
        find_links=list_values("find-links"),
        logins=list_values("login"),
        pip_options=list_values("pip-option"),
        channels=list_values("channel"),
        python=intersect(*(limit.specifier for limit in merged.pythons)),
        conda=bool(list_values("conda")),
        name=next(filter(None, list_values("name")), ""),
        folder=folder,
        files=tuple(map(Path, list_values("file"))),
        changes=tuple(dict.fromkeys(map(_make_change, merged.edits))),
    )


class _Merged:
    """The statements that hold so far."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.constraints: list[Entry] = []
        self.pythons: list[PythonLimit] = []
        self.index: ProjectSetting | None = None
        self.settings: dict[SettingKind, list[str]] = defaultdict(list)
        self.edits: list[LineEdit] = []

    def add_entry(self, entry: Entry) -> None:
        if self.admit(entry):
            self.entries.append(entry)
        elif entry.name and all(other.name != entry.name for other in self.entries):
            # Only a constraint overruled it, so the package is still needed.
            self.entries.append(replace(make_entry(entry.name, "", ""), origin=entry.origin))

    def admit(self, entry: Entry) -> bool:
        """Whether to keep `entry`. If an earlier one contradicts it, that is reported."""
        if entry.origin.strength == Strength.DECLARED or not entry.name:
            return True
        asked = [other for other in self.entries if other.name == entry.name]
        if any(_is_settled(entry, other) for other in asked):
            return False
        limits = [other for other in self.constraints if other.name == entry.name]
        elsewhere = (other for other in asked if not _has_same_source(entry, other))
        if rival := _find_rival(entry.specifier, [*asked, *limits]) or next(elsewhere, None):
            self._overrule(entry.name, entry.text, entry, rival)
        return rival is None

    def limit_python(self, limit: PythonLimit) -> None:
        weak = limit.origin.strength < Strength.DECLARED
        if weak and (rival := _find_rival(limit.specifier, self.pythons)):
            self._overrule("python", f"python{limit.specifier}", limit, rival)
        else:
            self.pythons.append(limit)

    def set_index(self, line: ProjectSetting) -> None:
        """The last one wins, as with pip, but a GPU index never displaces another index."""
        earlier = self.index
        if earlier is None:
            self.index = line
        elif earlier.value == line.value:
            pass
        elif locate(line.value):
            self.settings["extra-index-url"].append(line.value)
        elif line.origin.strength < Strength.DECLARED:
            self._overrule("--index-url", line.value, line, earlier)
        elif locate(earlier.value):
            self.index = line
            self.settings["extra-index-url"].append(earlier.value)
        else:
            self.index = line
            self._report("--index-url", earlier.value, line.value, "the last index line wins", line)

    def override(self, overrides: Sequence[Entry]) -> None:
        self.constraints += [replace(entry, overrides=True) for entry in overrides]
        names, listed = {e.name for e in overrides}, {e.name for e in self.entries}
        for entry in (entry for entry in self.entries if entry.name in names):
            instead = [other.text for other in overrides if other.name == entry.name]
            if entry.name and entry.text not in instead:
                self._report(entry.name, entry.text, instead[0], "the project overrides it", entry)
        self.entries = [entry for entry in self.entries if entry.name not in names]
        self.entries += [entry for entry in overrides if entry.name in listed]

    def _overrule(self, name: str, text: str, loser: Statement, winner: Statement) -> None:
        self._report(name, text, "", f"{winner.origin} overrules it", loser)

    def _report(self, name: str, before: str, after: str, reason: str, line: Statement) -> None:
        self.edits.append(LineEdit(name, before, after, reason, line.origin))


def _find_rival(specifier: str, held: Sequence[Entry | PythonLimit]) -> Statement | None:
    """The first of `held` that, with those before it, leaves no version within `specifier`."""
    for one in held:
        if not overlap(specifier, one.specifier):
            return one
        specifier = intersect(specifier, one.specifier)
    return None


def _is_settled(weak: Entry, strong: Entry) -> bool:
    """Whether `weak` adds nothing: `torch` beside any torch, or `torch>=2` beside `torch==2.1`."""
    if _get_url(weak):
        return weak.text == strong.text
    if weak.specifier in ("", strong.specifier):
        return True
    return bool(find_exact_version(strong.specifier)) and overlap(weak.specifier, strong.specifier)


def _has_same_source(weak: Entry, strong: Entry) -> bool:
    """A line for pip cannot narrow one for conda, and nothing narrows a URL."""
    return weak.installer == strong.installer and not _get_url(weak) and not _get_url(strong)


def _get_url(entry: Entry) -> str | None:
    return entry.requirement.url if entry.requirement else None


def _make_change(edit: LineEdit) -> Change:
    name, before, after = map(strip_credentials, (edit.name, edit.before, edit.after))
    return Change(name, before, after, f"{edit.reason} ({edit.origin})", "spelling")
