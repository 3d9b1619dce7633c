"""What pyproject.toml, setup.py, Pipfile and locks share: main dependencies, extras, groups."""

import logging
import re
from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import is_library, packages
from gpufix.errors import InputError
from gpufix.project.model import Entry, Origin, Selection
from gpufix.project.readers import requirements
from gpufix.project.readers.parts import choose_parts
from gpufix.project.readers.requirements import parse_entry
from gpufix.project.renames import rename_for_pip
from gpufix.project.statements import LineEdit, ProjectSetting, ReaderContext, Statement, read_file
from gpufix.project.syntax.markers import evaluate_extras, join_markers, name_group_as_extra

log = logging.getLogger(__name__)


class Line(Struct, frozen=True):
    """A requirement as the file declares it, or a source such as `torch = {index = "cu118"}`."""

    text: str
    origin: Origin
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
class Declarations:
    """The dependencies of one file, before its extras and groups are chosen."""

    path: Path
    name: str = ""
    main: list[Line] = field(default_factory=list)
    extras: Parts = field(default_factory=dict)
    groups: Parts = field(default_factory=dict)
    default_groups: list[str] = field(default_factory=list)
    conflicts: list[list[str]] = field(default_factory=list)
    """Names of extras or groups that exclude each other."""
    sources: Parts = field(default_factory=dict)
    """Where packages come from, by name. A source's `text` is only a specifier, such as ">=2"."""


def read_declared(
    declared: Declarations, context: ReaderContext
) -> Generator[Statement, None, set[str]]:
    """The main dependencies and the chosen parts. Returns those parts, as markers name them."""
    file = Origin(str(declared.path))
    yield from (ProjectSetting("extra", name, file) for name in declared.extras)
    yield from (ProjectSetting("group", name, file) for name in declared.groups)
    extras, groups = (_choose(declared, kind, context.selection) for kind in ("extra", "group"))
    lines = [*declared.main, *(line for name in groups for line in declared.groups[name])]
    lines += [line for name in extras for line in declared.extras[name]]
    active = {*extras, *map(name_group_as_extra, groups)}
    for one in list(_expand_own_extras(lines, declared, active, context)):
        yield from read_line(one, declared, active, context) if isinstance(one, Line) else [one]
    return active


def read_line(
    line: Line, declared: Declarations, active: Collection[str], context: ReaderContext
) -> Iterator[Statement]:
    """`line` once for each of its sources, and as it is for the platforms that have no source."""
    entry, edits = _parse(line, declared, context)
    yield from edits
    everywhere = False
    for source in declared.sources.get(entry.name or "", ()):
        marker = _evaluate_extras(source.marker, active, source.origin)
        if marker is not None and entry.requirement and not entry.requirement.url:
            wanted = Requirement(str(entry.requirement))
            wanted.specifier &= source.text
            whole = join_markers(line.marker, marker)
            sourced = replace(source, text=str(wanted), marker=whole, origin=line.origin)
            parsed, _ = _parse(sourced, declared, context)
            yield from _complete(parsed, sourced, declared, active, context)
            everywhere = everywhere or not marker
    if not everywhere:
        yield from _complete(entry, line, declared, active, context)


def read_listed(
    paths: Iterable[Path], context: ReaderContext
) -> Generator[Statement, None, list[Line]]:
    """Returns the requirements of the files that `install_requires = file: base.txt` names.

    All else that they say, such as an index line, is yielded.
    """
    lines = []
    for path in paths:
        text, record = read_file(path)
        for one in (record, *requirements.read(path, text, context)):
            if isinstance(one, Entry):
                lines.append(Line(one.text.removeprefix("-e "), one.origin))
            else:
                yield one
    return lines


def _parse(
    line: Line, declared: Declarations, context: ReaderContext
) -> tuple[Entry, list[LineEdit]]:
    editable = line.editable and not line.place  # Then the text is the place.
    start = declared.path.parent
    return parse_entry(line.text.strip(), line.origin, start, context, editable=editable)


def _complete(
    entry: Entry,
    line: Line,
    declared: Declarations,
    active: Collection[str],
    context: ReaderContext,
) -> Iterator[Statement]:
    """`entry` with the marker, place and index of `line`; nothing if its extra is not chosen."""
    if wanted := entry.requirement:
        own = str(wanted.marker or "")
        marker = _evaluate_extras(join_markers(own, line.marker), active, line.origin)
        if marker is None:
            return
        if line.place or marker != own:
            text = _format_requirement(wanted, line) + (f" ; {marker}" if marker else "")
            start = declared.path.parent
            entry, _ = parse_entry(text, line.origin, start, context, editable=line.editable)
            if not entry.name:
                text = f"{_format_requirement(wanted, replace(line, editable=False))} ; {marker}"
                named, _ = parse_entry(text.removesuffix(" ; "), line.origin, start, context)
                entry = replace(entry, name=named.name, requirement=named.requirement)
    yield from rename_for_pip(replace(entry, index=line.index, alternatives=line.alternatives))


def _format_requirement(wanted: Requirement, line: Line) -> str:
    extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
    place = line.place or wanted.url
    if place and "://" not in place and not Path(place).is_absolute():
        place = place if place.startswith((".", "file:")) else f"./{place}"
    if line.editable:
        return f"{place}{extras}"
    return wanted.name + extras + (f" @ {place}" if place else str(wanted.specifier))


def _evaluate_extras(marker: str, active: Collection[str], origin: Origin) -> str | None:
    try:
        return evaluate_extras(marker, active)
    except (ValueError, RecursionError):
        remedy = "Write it as in PEP 508, such as sys_platform == 'linux'."
        raise InputError(
            f"not a marker: {marker[:200]!r}", where=str(origin), remedy=remedy
        ) from None


def _expand_own_extras(
    lines: list[Line], declared: Declarations, active: set[str], context: ReaderContext
) -> Iterator[Line | LineEdit]:
    """A line such as `myproject[gpu]` becomes the lines of that extra, which joins `active`."""
    waiting, seen = list(dict.fromkeys(lines)), {(name, "") for name in active}
    for line in waiting:
        if line.fault:
            raise line.fault
        if not declared.name or _get_name(line) != canonicalize_name(declared.name):
            yield line
        elif wanted := _parse(line, declared, context)[0].requirement:
            own = str(wanted.marker or "")
            for extra in sorted(map(canonicalize_name, wanted.extras)):
                if extra not in declared.extras:
                    yield LineEdit(
                        wanted.name, line.text, "", f"it has no extra {extra}", line.origin
                    )
                elif (extra, own) not in seen:
                    seen.add((extra, own))
                    active.add(extra)
                    marker = join_markers(line.marker, own)
                    waiting += [
                        replace(x, marker=join_markers(x.marker, marker))
                        for x in declared.extras[extra]
                    ]


def _get_name(line: Line) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.text.strip())[0])


def _choose(declared: Declarations, kind: str, selection: Selection) -> list[str]:
    parts = declared.extras if kind == "extra" else declared.groups
    defaults = declared.default_groups if kind == "group" else []
    rivals = {name for names in declared.conflicts for name in names}
    chosen = choose_parts(kind, parts, selection, defaults, rivals)
    for names in declared.conflicts:
        if len(clash := [name for name in names if name in chosen]) > 1:
            problem = f"the {kind}s {' and '.join(clash)} exclude each other"
            raise InputError(problem, where=str(declared.path), remedy="Choose one of them.")
    if left := [name for name in parts if name not in chosen]:
        taken = {
            *map(_get_name, declared.main),
            *(_get_name(x) for name in chosen for x in parts[name]),
        }
        shown = (name + _describe_gpu_packages(parts[name], besides=taken) for name in left)
        log.info("Left out, unless --%s names them: %s.", kind, ", ".join(shown))
    return chosen


def _describe_gpu_packages(lines: list[Line], besides: Collection[str]) -> str:
    """Such as " (has jax)". Some projects list their GPU packages only in an extra."""
    names = (name for name in dict.fromkeys(map(_get_name, lines)) if name not in besides)
    known = [name for name in names if name in packages() and not is_library(name)]
    return f" (has {known[0]})" if known else ""
