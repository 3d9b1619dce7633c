"""Which files of a repository are scripts, and which of those are its main ones."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from posixpath import basename, dirname, join, normpath

from gpufix.catalog.code import load_code_table
from gpufix.errors import InputError
from gpufix.project.names import find_package_name
from gpufix.repository.pages import Command, PageKind, Pages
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


def choose_scripts(
    tree: Tree, pages: Pages, named: Sequence[str], *, is_package: bool
) -> dict[str, bool]:
    """Each script, with whether it is a main one. The scripts `named` by the user stand alone."""
    if named:
        return dict.fromkeys((_find_named(name, tree) for name in named), True)
    candidates = [f for f in tree.code if f.count("/") <= _DEEPEST and not _NO_SCRIPT.fullmatch(f)]
    others = [f for f in candidates if _STARTS.search(read_text_or_empty(tree.folder / f))]
    customary = re.compile(load_code_table().main_scripts + r"\.py")
    helpers = _list_helpers(tree, [f for f in candidates if f.count("/") <= 1], others)
    main = [*_list_documented(tree, pages), *_list_entry_points(tree)]
    for folder in _SCRIPT_FOLDERS:
        if not (folder and main):
            main += (
                f
                for f in candidates
                if dirname(f) == folder and customary.fullmatch(basename(f)) and f not in helpers
            )
    main = [file for file in main if basename(file) != "setup.py"]
    main += _list_shown_modules(tree, pages)
    inits = _list_packages(tree) if is_package else []
    # Where a package's __init__.py offers nothing, its users import the modules beside it.
    empty = (file for file in inits if "import " not in read_text_or_empty(tree.folder / file))
    main += inits if main else [*inits, *(f for file in empty for f in tree.list_beside(file))]
    if not main and (likely := others or candidates):
        main = [file for file in likely if file.count("/") == likely[0].count("/")]
    rest = [*others, *(file for file in candidates if "/" not in file)]
    every = list(dict.fromkeys([*main, *rest]))[:MOST_SCRIPTS]
    return {file: file in main for file in every}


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
    """Those that the README runs, itself or through a shell script."""
    own = [command for command in pages.commands if command.page.kind == PageKind.README]
    called = {normpath(word) for command in own for word in command.words if word.endswith(".sh")}
    for command in (*own, *(c for c in pages.commands if c.page.file in called)):
        yield from filter(None, [_find_script(command, tree)])


def _list_shown_modules(tree: Tree, pages: Pages) -> Iterator[str]:
    """The modules of its packages that the README's examples, or its notebooks, import."""
    shown = (
        p
        for p in pages.all
        if p.kind == PageKind.README or (p.kind == PageKind.NOTEBOOK and "/" not in p.file)
    )
    for found in filter(None, (_IMPORT.match(line) for page in shown for line in page.lines)):
        module, names = found["plain"] or found["parent"], re.findall(r"\w+", found["names"] or "")
        for dotted in (module, *(f"{module}.{name}" for name in names)):
            top = _find_module(dotted.partition(".")[0], tree)
            if top and top.endswith(("__init__.py", "__main__.py")) and "." in dotted:
                yield from filter(None, [_find_module(dotted, tree)])


def _find_script(command: Command, tree: Tree) -> str | None:
    for before, word in zip(("", *command.words), command.words, strict=False):
        if before == "-m" and (file := _find_module(word, tree)):
            return file
        if word.endswith(".py"):
            path = normpath(word)
            beside = normpath(join(dirname(command.page.file), path))
            if found := next(filter(tree.files.__contains__, (path, beside)), None):
                return found
            # The README has changed into its folder before.
            homes = tree.homes.get(basename(path)[:-3], [])
            alike = [join(h, basename(path)) for h in homes]
            alike = [file for file in alike if file.endswith(f"/{path}") and file in tree.files]
            return alike[0] if len(alike) == 1 else None
    return None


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
