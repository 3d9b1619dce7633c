"""What a repository's pages say to install: in commands, in cog.yaml and in sentences."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from gpufix.catalog.code import load_code_table
from gpufix.catalog.conda import load_conda_names
from gpufix.catalog.providers import load_providers
from gpufix.errors import InputError
from gpufix.lockfiles.direct import is_direct
from gpufix.project.model import Entry, Origin
from gpufix.project.renames import rename_for_pip
from gpufix.project.syntax.conda_specs import parse_conda_entry
from gpufix.project.syntax.install_commands import (
    FILE_OPTIONS,
    INDEX_OPTIONS,
    INSTALL,
    parse_install,
)
from gpufix.project.syntax.pip_specs import modernise, parse_pip_entry
from gpufix.repository.pages import Command, Page, PageKind, Pages

_FOR_ANOTHER_DEVICE = re.compile(r"rocm|xpu|[/+]cpu|cpuonly|metal\b|\bnpu\b|directml|\[tpu")
_REPOSITORY = re.compile(r"([\w.-]+ ?@ ?)?git\+https://[^@\s$]+(@[\w./-]+)?(#\S*)?")
_LINK = re.compile(r"https://[\w.]+/[\w-]+/[\w-]+")
_ITSELF = re.compile(r"\./?(?:\[(.*)\])?")
_IMAGE = re.compile(r"(?i)FROM\s+\S*?\b(pytorch|tensorflow|python):v?([123]\.\d+)")
_COG_LINE = re.compile(r"""\s*(?:- *["']?([\w.-]+[=<>][^"'\s]+)|python_version: *["']?([\d.]+))""")
_ABOUT_VERSIONS = re.compile(
    r"(?i)\b(test|requir|depend|prerequisit|develop|environment|install|runs|based on|we use)"
)
_VERSION = (
    r"[\s`*:(]*(?:\]\([^)\s]*\)[\s`*:(]*)?(?:version\s*)?(?:(?P<sign>[>≥=<~]=?)\s*)?v?"
    r"(?P<version>\d+\.\d+)(?P<patch>\.\d+)?"
    r"(?P<more>\+(?!\w)|[\s`*(]*(?:or|and) (?:la|hi|ab|ne|gr))?"
)


class Suggestion(Struct, frozen=True):
    entry: Entry
    """For pip, with no local tag: the stack chooses the build."""
    kind: PageKind
    is_foreign: bool = False
    """It is for conda or for another index. On the default index the name may be another's."""
    only_limits: bool = False
    """It gives a version, and does not ask for the package."""
    is_link: bool = False
    """The page only links to its repository. Any command for it counts more."""
    is_in_extra: bool = False
    """It is in an extra of the project that a page installs."""


class Suggestions(Struct):
    packages: list[Suggestion] = field(default_factory=list)
    files: list[tuple[Path, Origin]] = field(default_factory=list)
    """The dependency files that a page says to install."""
    extras: dict[str, bool] = field(default_factory=dict)
    """Those in `pip install -e .[train]`, each with whether that command names another index."""
    installs_itself: bool = False
    """The README has `pip install .`, with or without -e."""
    python: tuple[str, Origin] | None = None
    programs: dict[str, Origin] = field(default_factory=dict)


def read_suggestions(pages: Pages, folder: Path) -> Suggestions:
    """Commands come before sentences, and a README before a Dockerfile."""
    found = Suggestions()
    for command in pages.commands:
        if command.page.kind != PageKind.SCRIPT:
            _read_command(command, folder, found)
    for page in pages.all:
        for number, name, specifier in _list_versions(page):
            _note(name + specifier, page, number, found, only_limits=True)
        for number, url in _list_linked(page):
            _note(f"git+{url}", page, number, found, is_link=True)
    found.packages.sort(key=lambda one: one.kind)
    return found


def _read_command(command: Command, folder: Path, found: Suggestions) -> None:
    if not (install := parse_install(command.words)):
        return
    page, line, programs = command.page, command.line, load_code_table().programs
    # The word after -e is never a package's name.
    edited = (p for p in install.list_values("--editable") if p.startswith(".") or "://" in p)
    names, is_conda = (*install.names, *edited), install.installer == "conda"
    for name in programs.keys() & {name.partition("=")[0] for name in names}:
        if install.installer != "pip":
            found.programs.setdefault(name, page.locate(line))
    if install.installer == "system" or _FOR_ANOTHER_DEVICE.search(" ".join(command.words)):
        return
    for file in install.list_values(*FILE_OPTIONS) if page.kind <= PageKind.INSTALLER else ():
        found.files += ((path, page.locate(line)) for path in _find_file(file, folder))
    is_foreign = is_conda or bool(install.list_values(*INDEX_OPTIONS))
    for word in names:
        if itself := _ITSELF.fullmatch(word):
            for extra in re.findall(r"[\w.-]+", itself[1] or ""):
                found.extras[extra] = is_foreign and found.extras.get(extra, True)
            found.installs_itself |= page.kind == PageKind.README
        else:
            text = _translate_conda(word) if is_conda else word
            _note(text, page, line, found, is_foreign=is_foreign)


def _find_file(name: str, folder: Path) -> Iterator[Path]:
    """A page may name only a file of its own repository."""
    path = Path(os.path.normpath(folder / name))
    if os.path.isfile(path) and path.resolve().is_relative_to(folder.resolve()):  # noqa: PTH113
        yield path


def _translate_conda(word: str) -> str:
    """As pip would spell it. Empty if it is no spec."""
    with suppress(InputError):
        entry = parse_conda_entry(word, Origin(""))
        name, known = entry.name or "", load_conda_names()
        if entry.requirement and name not in (
            *known.not_distributions,
            *load_code_table().programs,
        ):
            return known.distributions.get(name, name) + str(entry.requirement.specifier)
    return ""


def _note(text: str, page: Page, line: int, found: Suggestions, **traits: bool) -> None:
    origin = page.locate(line)
    if python := re.fullmatch(r"python(?:==(\d\.\d+).*|[<>~!].*)?", text):
        found.python = found.python or ((python[1], origin) if python[1] else None)
        return
    if is_direct(text) and not _REPOSITORY.fullmatch(text):
        return
    if not is_direct(text):
        text = modernise(re.sub(r"\+[\w.${}]+|[=<>]+\S*\$.*", "", text))
    with suppress(InputError):
        entry = parse_pip_entry(text, origin, start=Path(), folder=Path(), editable=False)
        renamed = (one for one in rename_for_pip(entry) if isinstance(one, Entry))
        found.packages += (Suggestion(one, page.kind, **traits) for one in renamed)


def _list_linked(page: Page) -> Iterator[tuple[int, str]]:
    """Its links to the known homes of modules that no index has, as in "Install [Apex](...)"."""
    urls = {one.url.lower(): one.url for one in load_providers().repositories.values()}
    for number, line in enumerate(page.lines if page.kind <= PageKind.GUIDE else (), 1):
        yield from ((number, urls[url]) for url in _LINK.findall(line.lower()) if url in urls)


def _list_versions(page: Page) -> Iterator[tuple[int, str, str]]:
    """The line, package and specifier of each version that stands outside a command."""
    names = load_code_table().prose_names | {"python": "python"}
    named = re.compile(rf"(?i)(?<![\w/=-])(?P<name>{'|'.join(map(re.escape, names))}){_VERSION}")
    for number, line in enumerate(page.lines if page.kind <= PageKind.IMAGE else (), 1):
        if image := _IMAGE.match(line):
            yield number, names[image[1].lower()], f"=={image[2]}.*"
        elif page.file.lower().startswith("cog.") and (cog := _COG_LINE.match(line)):
            yield number, cog[1] or "python", f"=={cog[2]}" if cog[2] else ""
        elif page.kind <= PageKind.GUIDE and not INSTALL.search(line):
            for found in named.finditer(line):
                is_listed = not re.search(r"[A-Za-z]{3}", line[: found.start()]) and len(line) < 80
                if (is_listed and line[0] != "#") or _ABOUT_VERSIONS.search(line):
                    yield number, names[found["name"].lower()], _spell_version(found)


def _spell_version(found: re.Match[str]) -> str:
    sign, version, patch = found["sign"] or "", found["version"], found["patch"] or ""
    if sign.startswith("<"):
        return sign + version + patch
    if found["more"] or sign.startswith((">", "≥")):
        return f">={version}{patch}"
    return f"=={version}{patch or '.*'}"


def weaken(entries: Iterable[Entry], origin: Origin) -> Iterator[Suggestion]:
    """The lines of a dependency file that is not the project's main one, as suggestions."""
    for entry in entries:
        weak = replace(entry.origin, strength=origin.strength)
        if entry.installer == "pip" and not (is_direct(entry.text) and "git+" not in entry.text):
            yield Suggestion(replace(entry, origin=weak, hashes=()), PageKind.SIDE_FILE)
