"""A project that declares its dependencies in parts: the main ones, extras and groups."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import is_library, packages
from gpufix.errors import InputError
from gpufix.project.draft import Draft
from gpufix.project.model import Entry
from gpufix.project.readers.parts import chosen_parts
from gpufix.project.readers.requirements import parsed_entry
from gpufix.project.renames import installable
from gpufix.project.syntax.markers import both, given_extras, group_as_extra

log = logging.getLogger(__name__)


class Line(Struct, frozen=True):
    """A requirement, or where a requirement of that name is to come from."""

    text: str
    origin: str
    marker: str = ""
    index: str = ""
    place: str = ""
    """A URL or path."""
    editable: bool = False
    alternatives: tuple[str, ...] = ()
    """As in `Entry`."""
    fault: InputError | None = None
    """What is wrong here. It is raised only if the line's extra or group is chosen."""


Parts = dict[str, list[Line]]


@dataclass
class Declared:
    path: Path
    name: str = ""
    main: list[Line] = field(default_factory=list)
    extras: Parts = field(default_factory=dict)
    groups: Parts = field(default_factory=dict)
    default_groups: list[str] = field(default_factory=list)
    conflicts: list[list[str]] = field(default_factory=list)
    """Names of extras or groups that exclude each other."""
    sources: Parts = field(default_factory=dict)
    """By package. The text of one is a further specifier."""


def add_declared(declared: Declared, draft: Draft) -> set[str]:
    """Add its main dependencies and the chosen parts. Returns those parts, as markers name them."""
    extras, groups = _chosen(declared, "extra", draft), _chosen(declared, "group", draft)
    lines = [*declared.main, *(line for name in groups for line in declared.groups[name])]
    lines += [line for name in extras for line in declared.extras[name]]
    active = {*extras, *map(group_as_extra, groups)}
    for line in list(_expanded(lines, declared, active, draft)):
        draft.entries += entries_of(line, declared, active, draft)
    return active


def entries_of(
    line: Line, declared: Declared, active: Collection[str], draft: Draft
) -> Iterator[Entry]:
    """`line` once for each of its sources, and as it is for the platforms that they leave."""
    entry = _parsed(line, declared, draft)
    everywhere = False
    for source in declared.sources.get(entry.name or "", ()):
        marker = _settled(source.marker, active, source.origin)
        if marker is not None and entry.requirement and not entry.requirement.url:
            wanted = Requirement(str(entry.requirement))
            wanted.specifier &= source.text
            sourced = replace(source, text=str(wanted), marker=both(line.marker, marker))
            yield from _entry(replace(sourced, origin=line.origin), declared, active, draft)
            everywhere = everywhere or not marker
    if not everywhere:
        yield from _entry(line, declared, active, draft, entry)


def _parsed(line: Line, declared: Declared, draft: Draft) -> Entry:
    editable = line.editable and not line.place  # Then the text is the place.
    start = declared.path.parent
    return parsed_entry(line.text.strip(), line.origin, start, draft, editable=editable)


def _entry(
    line: Line,
    declared: Declared,
    active: Collection[str],
    draft: Draft,
    entry: Entry | None = None,
) -> Iterator[Entry]:
    entry = entry or _parsed(line, declared, draft)
    if wanted := entry.requirement:
        own = str(wanted.marker or "")
        marker = _settled(both(own, line.marker), active, line.origin)
        if marker is None:
            return
        if line.place or marker != own:
            text = _spelled(wanted, line) + (f" ; {marker}" if marker else "")
            start = declared.path.parent
            entry = parsed_entry(text, line.origin, start, draft, editable=line.editable)
            if not entry.name:
                text = f"{_spelled(wanted, replace(line, editable=False))} ; {marker}"
                named = parsed_entry(text.removesuffix(" ; "), line.origin, start, draft)
                entry = replace(entry, name=named.name, requirement=named.requirement)
    entry = replace(entry, index=line.index, alternatives=line.alternatives)
    if kept := installable(entry, draft):
        yield kept


def _spelled(wanted: Requirement, line: Line) -> str:
    extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
    place = line.place or wanted.url
    if place and "://" not in place and not Path(place).is_absolute():
        place = place if place.startswith((".", "file:")) else f"./{place}"
    if line.editable:
        return f"{place}{extras}"
    return wanted.name + extras + (f" @ {place}" if place else str(wanted.specifier))


def _settled(marker: str, active: Collection[str], origin: str) -> str | None:
    try:
        return given_extras(marker, active)
    except (ValueError, RecursionError):
        remedy = "Write it as in PEP 508, such as sys_platform == 'linux'."
        raise InputError(f"not a marker: {marker[:200]!r}", where=origin, remedy=remedy) from None


def _expanded(
    lines: list[Line], declared: Declared, active: set[str], draft: Draft
) -> Iterator[Line]:
    """`lines`, with those of the extras that the project asks of itself, which join `active`."""
    waiting, seen = list(dict.fromkeys(lines)), {(name, "") for name in active}
    for line in waiting:
        if line.fault:
            raise line.fault
        if not declared.name or _name(line) != canonicalize_name(declared.name):
            yield line
        elif wanted := _parsed(line, declared, draft).requirement:
            own = str(wanted.marker or "")
            for extra in sorted(map(canonicalize_name, wanted.extras)):
                if extra not in declared.extras:
                    draft.report(
                        wanted.name, line.text, "", f"it has no extra {extra}", line.origin
                    )
                elif (extra, own) not in seen:
                    seen.add((extra, own))
                    active.add(extra)
                    marker = both(line.marker, own)
                    waiting += [
                        replace(x, marker=both(x.marker, marker)) for x in declared.extras[extra]
                    ]


def _name(line: Line) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.text.strip())[0])


def _chosen(declared: Declared, kind: str, draft: Draft) -> list[str]:
    parts = declared.extras if kind == "extra" else declared.groups
    draft.offered[kind] = {*draft.offered.get(kind, ()), *parts}
    defaults = declared.default_groups if kind == "group" else []
    rivals = {name for names in declared.conflicts for name in names}
    chosen = chosen_parts(kind, parts, draft.selection, defaults, rivals)
    for names in declared.conflicts:
        if len(clash := [name for name in names if name in chosen]) > 1:
            problem = f"the {kind}s {' and '.join(clash)} exclude each other"
            raise InputError(problem, where=str(declared.path), remedy="Choose one of them.")
    if left := [name for name in parts if name not in chosen]:
        taken = {*map(_name, declared.main), *(_name(x) for name in chosen for x in parts[name])}
        shown = (name + _gpu_packages(parts[name], besides=taken) for name in left)
        log.info("Left out, unless --%s names them: %s.", kind, ", ".join(shown))
    return chosen


def _gpu_packages(lines: list[Line], besides: Collection[str]) -> str:
    """Such as " (has jax)": a project's GPU packages may all be in an extra."""
    names = (name for name in dict.fromkeys(map(_name, lines)) if name not in besides)
    known = [name for name in names if name in packages() and not is_library(name)]
    return f" (has {known[0]})" if known else ""
