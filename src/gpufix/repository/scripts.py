"""Which files of a repository are scripts, and which of those are its main ones."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from posixpath import basename, dirname, join, normpath

from gpufix.catalog.code import load_code_table
from gpufix.errors import InputError
from gpufix.project.names import find_package_name
from gpufix.repository.pages import Command, Page, PageKind, Pages
from gpufix.repository.tree import BUILD_FILES, Tree
from gpufix.system.textfiles import read_text_or_empty
from gpufix.system.typos import suggest_spelling

MOST_SCRIPTS = 200

_NO_SCRIPT = re.compile(
    r"(.*/)?(setup|conftest|conf|hubconf|noxfile|versioneer|__init__|\w+_test)\.py"
    r"|(.*/)?(tests?|unittests|docs?|third[_-]?party|build|vendor|submodules)/.*"
)
_STARTS = re.compile(r"(?m)^if +__name__ *==|^\w+ *= *\w+\.parse_args\(")
_ENTRY_POINT = re.compile(r"""(?m)(?:^|["'])\s*["']?[\w.-]+["']? *= *["']?([\w.]+):[\w.]+""")
_IMPORT = re.compile(
    r"""[\s">]*(?:import (?P<plain>\w[\w.]*)|from (?P<parent>\w[\w.]*) import (?P<names>[\w, ]+))"""
)
_IMPORTED = re.compile(r"(?m)^[ \t]*(?:from|import) +(\w+_\w+)")
_SCRIPT_FOLDERS = ("", "scripts", "src", "tools")
_DEEPEST = 2
_HUB_FILE = "hubconf.py"


def choose_scripts(
    tree: Tree, pages: Pages, named: Sequence[str], *, is_package: bool
) -> dict[str, bool]:
    """Each script, with whether it is a main one. The scripts `named` by the user stand alone."""
    if named:
        return dict.fromkeys((_find_named(name, tree) for name in named), True)
    candidates = [f for f in tree.code if f.count("/") <= _DEEPEST and not _NO_SCRIPT.fullmatch(f)]
    starting = [file for file in candidates if _starts_itself(file, tree)]
    main = _list_commands(tree, pages, candidates, starting)
    main += _list_shown_modules(tree, filter(_is_front_page, pages.all))
    inits = _list_packages(tree) if is_package else []
    # Where a package's __init__.py offers nothing, its users import the modules inside it.
    if not main and (empty := [file for file in inits if _offers_nothing(file, tree)]):
        main += _list_shown_modules(tree, pages.all)
        main = main or [module for file in empty for module in _list_inside(file, tree)]
    main += inits
    if not main and (likely := starting or candidates):
        main = [file for file in likely if file.count("/") == likely[0].count("/")]
    rest = [*starting, *(file for file in candidates if "/" not in file)]
    every = list(dict.fromkeys([*main, *rest]))[:MOST_SCRIPTS]
    return {file: file in main for file in every}


def _list_commands(
    tree: Tree, pages: Pages, candidates: Sequence[str], starting: Sequence[str]
) -> list[str]:
    """What the README or the package offers to run, and the files with a customary name."""
    customary = re.compile(load_code_table().main_scripts + r"\.py")
    helpers = _list_helpers(tree, [f for f in candidates if f.count("/") <= 1], starting)
    usual = [f for f in candidates if customary.fullmatch(basename(f)) and f not in helpers]
    found = [*_list_documented(tree, pages), *_list_entry_points(tree)]
    for folder in _SCRIPT_FOLDERS:
        if not (folder and found):
            found += (file for file in usual if dirname(file) == folder)
    return [file for file in found if basename(file) != "setup.py"]


def _starts_itself(file: str, tree: Tree) -> bool:
    return bool(_STARTS.search(read_text_or_empty(tree.folder / file)))


def _offers_nothing(file: str, tree: Tree) -> bool:
    return not re.search(r"(?m)^[^#\n]*\bimport ", read_text_or_empty(tree.folder / file))


def _list_inside(init: str, tree: Tree) -> list[str]:
    """The modules of a package. If it has only packages, those and their modules."""
    if modules := tree.list_beside(init):
        return [file for file in modules if not _NO_SCRIPT.fullmatch(file)]
    inner = (f for f in tree.code if dirname(dirname(f)) == dirname(init))
    return [f for f in inner if not _NO_SCRIPT.fullmatch(f.removesuffix("__init__.py"))]


def _list_helpers(tree: Tree, files: Sequence[str], scripts: Sequence[str]) -> set[str]:
    """Files such as run_engine.py, which another imports and which start nothing themselves."""
    texts = (read_text_or_empty(tree.folder / file) for file in files[:MOST_SCRIPTS])
    imported = {name for text in texts for name in _IMPORTED.findall(text)}
    return {file for file in files if basename(file)[:-3] in imported} - set(scripts)


def _find_named(name: str, tree: Tree) -> str:
    """`name` is a path from the repository or from the working folder, or a module."""
    paths = (tree.folder / name, Path(name))
    spellings = [Path(os.path.relpath(path, tree.folder)).as_posix() for path in paths]
    if file := next(filter(tree.code.__contains__, spellings), None) or _find_module(name, tree):
        return file
    remedy = f"{suggest_spelling(name, tree.code)}Name a Python file inside {tree.folder}."
    raise InputError(f"there is no script {name}", remedy=remedy)


def _list_documented(tree: Tree, pages: Pages) -> Iterator[str]:
    """Those that the README runs: itself, through a shell script, or through torch.hub."""
    own = [command for command in pages.commands if command.page.kind == PageKind.README]
    called = {normpath(word) for command in own for word in command.words if word.endswith(".sh")}
    for command in (*own, *(c for c in pages.commands if c.page.file in called)):
        first, *arguments = [*_list_named_files(command, tree)] or [""]
        yield from filter(None, [first])
        # A launcher is given the script to start. Another file may only hold settings.
        yield from (file for file in arguments if file and _starts_itself(file, tree))
    lines = (line for page in pages.all if page.kind == PageKind.README for line in page.lines)
    if _HUB_FILE in tree.files and any("hub.load(" in line for line in lines):
        yield _HUB_FILE


def _is_front_page(page: Page) -> bool:
    return page.kind == PageKind.README or (page.kind == PageKind.NOTEBOOK and "/" not in page.file)


def _list_shown_modules(tree: Tree, pages: Iterable[Page]) -> Iterator[str]:
    """The modules of its packages that the examples on these pages import."""
    for found in filter(None, (_IMPORT.match(line) for page in pages for line in page.lines)):
        module, names = found["plain"] or found["parent"], re.findall(r"\w+", found["names"] or "")
        for dotted in (module, *(f"{module}.{name}" for name in names)):
            top = _find_module(dotted.partition(".")[0], tree)
            if top and top.endswith(("__init__.py", "__main__.py")) and "." in dotted:
                yield from filter(None, [_find_module(dotted, tree)])


def _list_named_files(command: Command, tree: Tree) -> Iterator[str]:
    """The Python files in a command. One that the repository lacks is empty."""
    for before, word in zip(("", *command.words), command.words, strict=False):
        if before == "-m" and (file := _find_module(word, tree)):
            yield file
        elif word.endswith(".py"):
            yield _find_file(normpath(word), command.page, tree)


def _find_file(path: str, page: Page, tree: Tree) -> str:
    beside = normpath(join(dirname(page.file), path))
    if found := next(filter(tree.files.__contains__, (path, beside)), None):
        return found
    # The README has changed into its folder before.
    alike = [join(home, basename(path)) for home in tree.homes.get(basename(path)[:-3], [])]
    alike = [file for file in alike if file.endswith(f"/{path}") and file in tree.files]
    return alike[0] if len(alike) == 1 else ""


def _find_module(dotted: str, tree: Tree) -> str | None:
    for stem in (join(root, dotted.replace(".", "/")) for root in ("", "src")):
        if file := tree.find_module(f"{stem}/__main__") or tree.find_module(stem):
            return file
    return None


def _list_entry_points(tree: Tree) -> Iterator[str]:
    for name in filter(tree.files.__contains__, BUILD_FILES):
        for module in _ENTRY_POINT.findall(read_text_or_empty(tree.folder / name)):
            yield from filter(None, [_find_module(module, tree)])


def _list_packages(tree: Tree) -> list[str]:
    """A library's users import it. Of several folders, the one with its name counts."""
    tops = [f for f in tree.code if re.fullmatch(r"(src/)?\w+/__init__\.py", f)]
    tops = [file for file in tops if not _NO_SCRIPT.fullmatch(f"{dirname(file)}/_")]
    name = find_package_name(tree.folder).replace("-", "")
    own = [file for file in tops if basename(dirname(file)).replace("_", "").lower() == name]
    return own or (tops if len(tops) == 1 else [])
