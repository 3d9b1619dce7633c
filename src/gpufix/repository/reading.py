"""Reads a repository as a project: its dependency file, and what its code and pages add."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.code import is_hosted
from gpufix.errors import InputError, UnlistedDependencies
from gpufix.imports.model import Import
from gpufix.imports.providers import get_listed_provider
from gpufix.project.discovery import FOR_ANOTHER_USE, find_project_file, has_project_file
from gpufix.project.files import read_project, read_statements, silence_readers
from gpufix.project.merge import merge
from gpufix.project.model import Entry, Origin, Project, Selection, Strength
from gpufix.project.names import find_package_name
from gpufix.project.readers.script import START
from gpufix.project.statements import Statement
from gpufix.repository.closure import Code
from gpufix.repository.evidence import list_evidence
from gpufix.repository.model import Script
from gpufix.repository.pages import PageKind, Pages
from gpufix.repository.scripts import choose_scripts
from gpufix.repository.suggestions import Suggestion, Suggestions, read_suggestions, weaken
from gpufix.repository.supply import Suppliers, find_listed
from gpufix.repository.tree import BUILD_FILES, Tree
from gpufix.system.textfiles import read_text, read_text_or_empty

log = logging.getLogger("gpufix.project")

_SIDE_FILE = re.compile(r"(?i)(requirements/[^/]+|[^/]*requirements[^/]*)\.txt")
_FOR_ANOTHER_USE = re.compile(f"(?i){FOR_ANOTHER_USE}")
_PIP_FILE = "requirements.txt"
_CONDA_FILE = re.compile(r"environment\S*\.ya?ml|\benv (create|update)")
_MOST_SIDE_FILES = 20


class Repository:
    """Among `files`, `folder` itself stands for its dependency file, if it has one.
    `entries` are the scripts that the user has named."""

    def __init__(
        self,
        folder: Path,
        entries: Sequence[str] = (),
        files: Sequence[Path] = (),
        specs: Sequence[str] = (),
        fetch: Callable[[str], bytes] | None = None,
        selection: Selection | None = None,
    ) -> None:
        self.folder, self._entries, self._fetch = folder, entries, fetch
        self.tree = Tree(folder)
        self.pages = Pages(self.tree)
        self.suggestions: Suggestions = read_suggestions(self.pages, folder)
        self._statements, self._home = self._read_declared(files, specs, selection)
        self._declared = [one for one in self._statements if isinstance(one, Entry)]

    @cached_property
    def is_package(self) -> bool:
        """As for uv, a pyproject.toml makes it one only if it names a build system."""
        setup, pyproject = (
            read_text_or_empty(self.folder / n) for n in ("setup.py", "pyproject.toml")
        )
        has_table = re.search(r"(?m)^\[(project|tool\.poetry)\]", pyproject)
        is_built = "[build-system]" in pyproject or "src" in self.tree.code_folders
        return bool(re.search(r"\bsetup\(", setup) or (has_table and is_built))

    @cached_property
    def code(self) -> Code:
        suggested = (one.entry for one in self._suggested if not one.only_limits)
        named = Suppliers([*self._declared, *suggested])

        def is_package(module: str) -> bool:
            wanted = Import(module)
            return bool(get_listed_provider(module) or find_listed(wanted) or named.find(wanted))

        return Code(self.tree, is_package)

    @cached_property
    def scripts(self) -> list[Script]:
        """The main ones first. A file that one of those imports is no script of its own."""
        main = [
            self.code.follow(file, is_main=True)
            for file, is_main in self._chosen.items()
            if is_main
        ]
        local = [s for s in main if not any(is_hosted(str(one)) for one in s.imports)]
        main = local if local and not self._entries else main
        used = {file for script in main for file in script.modules}
        return [*main, *(self.code.follow(f, is_main=False) for f in self._chosen if f not in used)]

    def read_project(self) -> Project:
        evidence = list(list_evidence(self.scripts, self._suggested, self._declared))
        project = merge([*self._statements, *evidence], self._home)
        if not (project.entries or project.files or self.scripts):
            raise InputError(
                f"there is no dependency file and no Python code in {self.folder.absolute()}",
                remedy="Name packages, a file with --for FILE, or a recipe with --recipe NAME.",
            )
        return project

    def _read_declared(
        self, files: Sequence[Path], specs: Sequence[str], selection: Selection | None
    ) -> tuple[list[Statement], Path]:
        found = self._find_dependency_file() if self.folder in files else []
        others = [file for file in files if file != self.folder]
        try:
            return read_statements([*found, *others], specs, self._fetch, selection, self.folder)
        except UnlistedDependencies as error:
            if not (found and found[0].name in BUILD_FILES and set(self.tree.code) - {"setup.py"}):
                raise
            log.info("%s, so its imports decide.", str(error).rstrip("."))
            return read_statements(others, specs, self._fetch, selection, self.folder)

    def _find_dependency_file(self) -> list[Path]:
        """Where the folder has none, or several, the README chooses."""
        named = [
            path for path, _ in self.suggestions.files if not _FOR_ANOTHER_USE.search(path.name)
        ]
        is_for_pip = self._is_for_pip_alone(named)
        try:
            if not is_for_pip and has_project_file(self.folder):
                return [find_project_file(self.folder)]
        except InputError:
            if not named:
                raise
        for path, origin in self.suggestions.files:
            if path in named:
                log.info("Reading %s, as %s says.", path, origin)
                return [path]
        if is_for_pip:
            log.info("Reading %s, since the README installs with pip.", _PIP_FILE)
            return [self.folder / _PIP_FILE]
        return self._find_inline_metadata()

    def _is_for_pip_alone(self, named: Sequence[Path]) -> bool:
        """Then a conda file that no page speaks of is mostly one author's old export."""
        is_installed = self.suggestions.installs_itself or self.folder / _PIP_FILE in named[:1]
        if not (is_installed and _PIP_FILE in self.tree.files):
            return False
        if self.tree.files.isdisjoint(("environment.yml", "environment.yaml")):
            return False
        pages = (page for page in self.pages.all if page.kind <= PageKind.INSTALLER)
        return not any(_CONDA_FILE.search(line) for page in pages for line in page.lines)

    def _find_inline_metadata(self) -> list[Path]:
        """The main scripts that state their own dependencies."""
        paths = (self.folder / file for file, is_main in self._chosen.items() if is_main)
        return list(filter(_has_inline_metadata, paths))

    @cached_property
    def _chosen(self) -> dict[str, bool]:
        return choose_scripts(self.tree, self.pages, self._entries, is_package=self.is_package)

    @cached_property
    def _suggested(self) -> list[Suggestion]:
        """Less the project's own release, which its README tells others to install."""
        own = find_package_name(self.folder)
        place = f"/{self.folder.resolve().name.lower()}"
        return [
            one
            for one in sorted(
                [*self.suggestions.packages, *self._read_side_files()],
                key=lambda one: (one.is_link, one.kind),
            )
            if one.entry.name != own
            if not one.entry.text.lower().removesuffix(".git").endswith(place)
        ]

    def _read_side_files(self) -> Iterator[Suggestion]:
        """The other dependency files, and the extras that a page names."""
        read = {one.origin.file for one in self._statements}
        named = [path for path, _ in self.suggestions.files]
        beside = [self.folder / f for f in sorted(self.tree.files) if _SIDE_FILE.fullmatch(f)]
        builds = [self.folder / name for name in BUILD_FILES if name in self.tree.files]
        inline = self._find_inline_metadata()
        asked = [
            (path, "")
            for path in (*inline, *named, *self._list_local_files(), *builds, *beside)
            if str(path) not in read
        ]
        asked += [(path, extra) for path in builds for extra in self.suggestions.extras]
        for path, extra in list(dict.fromkeys(asked))[:_MOST_SIDE_FILES]:
            if not _FOR_ANOTHER_USE.search(f"{path.name} {extra}"):
                with suppress(InputError), silence_readers():
                    project = read_project([path], selection=Selection.parse([extra], []))
                    lines = (entry for entry in project.entries if entry not in self._declared)
                    found = weaken(lines, Origin(str(path), strength=Strength.SUGGESTED))
                    is_foreign = bool(project.index_addresses or self.suggestions.extras.get(extra))
                    for one in found:
                        yield replace(one, is_foreign=is_foreign, is_in_extra=bool(extra))

    def _list_local_files(self) -> Iterator[Path]:
        """A main script in a folder of its own may have its dependency file there."""
        tops = (file.partition("/")[0] for file, is_main in self._chosen.items() if is_main)
        for folder in (self.folder / top for top in dict.fromkeys(tops)):
            with suppress(InputError):
                if folder.is_dir() and has_project_file(folder):
                    yield find_project_file(folder)


def _has_inline_metadata(path: Path) -> bool:
    with suppress(InputError):
        return bool(re.search(START, read_text(path)))
    return False
