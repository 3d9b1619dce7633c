"""Turns a repository's scripts and pages into statements, beside those of its dependency file."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.code import load_code_table
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.providers import is_standard
from gpufix.imports.model import Import
from gpufix.project.model import Entry, Origin, Strength
from gpufix.project.statements import ConstraintLine, PythonLimit, Statement
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.repository.model import Need, Script
from gpufix.repository.pages import PageKind
from gpufix.repository.suggestions import Suggestion
from gpufix.repository.supply import Suppliers, choose_supplier, find_listed, is_known


def list_evidence(
    scripts: Sequence[Script], suggestions: Sequence[Suggestion], declared: Sequence[Entry]
) -> Iterator[Statement]:
    """What the code asserts comes first, since of two weak statements the first one holds."""
    main = [script for script in scripts if script.is_main and not script.faults]
    needs = {(n.package, n.versions): n for script in reversed(main) for n in script.needs}
    yield from (one for need in reversed(needs.values()) for one in _state_need(need))
    chosen = _choose_packages(scripts, suggestions, declared)
    yield from chosen
    stated = {entry.name for entry in chosen if entry.specifier}
    # An image is often older than the dependency file beside it.
    last = PageKind.INSTALLER if declared else PageKind.IMAGE
    for entry in (one.entry for one in suggestions if one.kind <= last and one.entry.specifier):
        if entry.name and entry.name not in stated and not is_library(entry.name):
            stated.add(entry.name)
            yield _make_limit(entry.name, entry.specifier, entry.origin)


def _make_limit(name: str, versions: str, origin: Origin) -> ConstraintLine:
    return ConstraintLine(replace(make_entry(name, versions, ""), origin=origin))


def list_needed_packages(need: Need) -> list[str]:
    """Those that supply the module which `need` names, the usual one first."""
    usual = find_listed(Import(need.package))
    others = (name for name, family in packages().items() if need.package in family.modules)
    return list(dict.fromkeys(filter(None, [usual, *others])))


def _state_need(need: Need) -> Iterator[Statement]:
    origin = replace(need.origin, strength=Strength.SUGGESTED)
    if need.package == "python":
        if not need.is_for_unsupported_python:
            yield PythonLimit(need.versions, origin)
    else:
        yield from (_make_limit(name, need.versions, origin) for name in list_needed_packages(need))


def _choose_packages(
    scripts: Sequence[Script], suggestions: Sequence[Suggestion], declared: Sequence[Entry]
) -> list[Entry]:
    chosen: list[Entry] = []
    settled: set[str] = set()
    met: set[Import] = set()

    def list_lacking(imports: dict[Import, Origin]) -> list[tuple[Import, Entry]]:
        """The imports that nothing supplies so far, each with a package that would."""
        if not imports:
            return []
        present, found = Suppliers([*declared, *chosen]), dict[str, tuple[Import, Entry]]()
        for wanted, origin in imports.items():
            key = find_listed(wanted) or wanted.top
            if not (key in settled or key in found or is_standard(wanted.top)):
                entry = (
                    None if present.find(wanted) else choose_supplier(wanted, origin, suggestions)
                )
                found |= {key: (wanted, entry)} if entry else {}
                settled.update([] if entry else [key])
        return list(found.values())

    for script in (script for script in scripts if not script.faults):
        lacking = [entry for _, entry in list_lacking(script.imports)]
        # A script that is not a main one gets no second framework, and nothing to compile.
        is_modest = script.file.count("/") <= 1 and not any(map(_is_costly, lacking))
        chosen += lacking if script.is_main or is_modest else ()
    for script in (script for script in scripts if script.is_main):
        for imports in script.deferred:  # Such as the model that a factory function imports.
            fresh = {one: origin for one, origin in imports.items() if one not in met}
            lacking = [entry for _, entry in list_lacking(fresh)]
            if not any(map(_is_costly, lacking)):
                chosen += lacking
                met.update(fresh)
        named = (entry for _, entry in list_lacking(script.later))
        chosen += (entry for entry in named if _is_documented(entry, suggestions))
    if _has_unknown_import(scripts, [*declared, *chosen]):
        offered = (one.entry for one in suggestions if one.is_in_extra and not one.is_foreign)
        unknown = (e for e in offered if not (is_known(e.name or "") or _is_costly(e)))
        chosen += (entry for entry in unknown if entry not in chosen)
    if not declared:  # Then the README's commands are the list. The stack brings its libraries.
        names = {entry.name for entry in chosen}
        for entry in (one.entry for one in suggestions if _is_documented(one.entry, [one])):
            name = entry.name or ""
            if name not in names and is_known(name) and not is_library(name):
                chosen.append(entry)
            names.add(name)
    needed = Suppliers(chosen)
    vital = {
        needed.find(wanted) for script in scripts if script.is_main for wanted in script.imports
    }
    return [
        entry if entry in vital or _is_costly(entry) else _make_optional(entry)
        for entry in dict.fromkeys(chosen)
    ]


def _has_unknown_import(scripts: Sequence[Script], entries: Sequence[Entry]) -> bool:
    """Then a package in an extra may supply it under another name, as with st_keyup."""
    present = Suppliers(entries)
    wanted = (one for script in scripts if script.is_main for one in script.imports)
    return any(not (is_standard(one.top) or present.find(one)) for one in wanted)


def _make_optional(entry: Entry) -> Entry:
    return replace(entry, origin=replace(entry.origin, is_optional=True))


def _is_documented(entry: Entry, suggestions: Sequence[Suggestion]) -> bool:
    """Whether a page asks for it, and it is cheap enough to install on that word alone."""
    asked = (one for one in suggestions if one.kind <= PageKind.GUIDE and not one.only_limits)
    return any(one.entry == entry for one in asked) and not _is_costly(entry)


def _is_costly(entry: Entry) -> bool:
    """A framework, or what has to be built from source."""
    name = entry.name or ""
    frameworks = (family for family in packages().values() if family.kind == "framework")
    is_framework = any(name in (family.name, *family.modules) for family in frameworks)
    is_source = name in load_code_table().slow_builds.split() or "://" in entry.text
    return is_framework or is_source or (name in packages() and packages()[name].sdist)
