"""Chooses the imports that show whether an environment's packages work."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpufix.catalog.packages import is_library, packages, translate_conda_name
from gpufix.catalog.providers import list_listed_modules, load_providers
from gpufix.conda.history import read_requested
from gpufix.conda.records import list_dependency_names
from gpufix.environment.distribution import Distribution
from gpufix.environment.inventory import Inventory
from gpufix.errors import InputError
from gpufix.imports.model import Import
from gpufix.imports.owners import MODULE_FILE, Owners
from gpufix.imports.sources import parse_source
from gpufix.imports.statements import parse_imports
from gpufix.system.graphs import collect_reachable
from gpufix.system.textfiles import read_text_or_empty
from gpufix.versions import normalise_name

_INSTALLERS = frozenset({"pip", "setuptools", "wheel", "distribute", "uv", "conda", "gpufix"})
"""They come with an environment, and say nothing of what it is for."""
_STRAY = re.compile(
    r"_.*|(unit_?)?tests?(_.*)?|.*_tests?|testing|conftest|setup|noxfile|manage|main|build|dist"
    r"|(examples?|samples?|demos?|docs?|scripts?|tools|benchmarks?|bin|notebooks?|tutorials?)"
    r"|(site|user)customize",
    re.IGNORECASE,
)
"""Names that a wheel holds by mistake, or that are not meant to be imported."""
_ACTING_CALLS = frozenset({"main", "parse_args", "setup", "run", "cli", "exit", "input", "launch"})
_LAZY = re.compile(r"^def __getattr__|^\s*sys\.modules\[__name__\] =|\blazy\w*\.attach", re.M)
_MOST_NAMES = 4


def list_own_imports(inventory: Inventory) -> list[Import]:
    """The public modules of what the user installed on purpose."""
    own = set(list_own_packages(inventory)) - _list_awaiting_setting(inventory)
    return list_imports_of(sorted(own), inventory)


def _list_awaiting_setting(inventory: Inventory) -> set[str]:
    """The packages that import only once a program has chosen a back end, and their users."""
    present = inventory.dists.keys()
    waiting = {
        name
        for name, backends in load_providers().backends.items()
        if name in present and backends.default not in present and backends.others & present
        if not os.environ.get(backends.variable)
    }
    uses = _map_uses(inventory) if waiting else {}
    return {name for name in uses if waiting & _collect_used({name}, uses)}


def list_imports_of(names: Iterable[str], inventory: Inventory) -> list[Import]:
    """The public modules of these packages. One that is absent, or has none, is passed over."""
    dists, found = inventory.dists, list[Import]()
    for dist in filter(None, map(dists.get, map(normalise_name, names))):
        for module, file in _find_public_modules(dist).items():
            found += [Import(module), *_list_main_names(module, file, dist)]
    return list(dict.fromkeys(found))


def parse_named_imports(words: Iterable[str], inventory: Inventory) -> list[Import]:
    """What a user gave to --import: modules, dotted names, or the names of installed packages.

    "*" stands for the user's own packages. A pasted import statement is taken too.
    """
    found, owners = list[Import](), Owners(inventory.dists.values())
    for word in map(str.strip, words):
        own = list_imports_of([word], inventory)
        if word == "*":
            found += list_own_imports(inventory)
        # A package such as pillow has no module of its own name.
        elif own and (Import(word) in own or not owners.of_module(word)):
            found += own
        elif all(part.isidentifier() for part in word.split(".")):
            found.append(Import.parse(owners.expand_short_name(word)))
        elif stated := parse_imports(word):
            found += stated
        else:
            remedy = "Give one module to each --import, such as cv2 or scipy.linalg.tril."
            raise InputError(f"{word!r} is not a module's name", where="--import", remedy=remedy)
    return list(dict.fromkeys(found))


def list_own_packages(inventory: Inventory) -> list[str]:
    """Those that were asked for by name, those that nothing requires, and the frameworks."""
    dists, uses = inventory.dists, _map_uses(inventory)
    required = {name for used in uses.values() for name in used}
    own = {*inventory.local, *_list_requested(inventory), *(dists.keys() - required)}
    own |= {name for name in dists if name in packages()}
    # Packages can require each other in a circle, which nothing else requires.
    unreached = dists.keys() - _collect_used(own | (uses.keys() - required), uses)
    own |= {name for name in unreached if name in _collect_used(uses[name], uses)}
    return sorted(name for name in own & dists.keys() - _INSTALLERS if not is_library(name))


def _map_uses(inventory: Inventory) -> dict[str, set[str]]:
    """What each package requires, by pip's and by conda's records."""
    asked = inventory.requirements
    uses = {name: {need.name for need in asked.list_active(name)} for name in inventory.dists}
    names = _map_conda_names(inventory)
    for name, package in inventory.conda.items():
        needs = {names.get(other, other) for other in list_dependency_names(package)}
        uses.setdefault(names[name], set()).update(needs)
    return {name: used - {name} for name, used in uses.items()}


def _map_conda_names(inventory: Inventory) -> dict[str, str]:
    names = {name: translate_conda_name(name) for name in inventory.conda}
    return names | {owner: name for name, owner in inventory.owners.items() if owner}


def _collect_used(users: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    return collect_reachable(users, lambda user: uses.get(user, ()))


def _list_requested(inventory: Inventory) -> set[str]:
    names = _map_conda_names(inventory)
    asked = {names[name] for name in read_requested(inventory.env.prefix) if name in names}
    # uv writes REQUESTED for every package. So does pip, when it is given the output of a freeze.
    of_pip = [dist for dist in inventory.dists.values() if dist.installer == "pip"]
    marked = {dist.name for dist in of_pip if (dist.path / "REQUESTED").exists()}
    return asked | (marked if len(marked) < len(of_pip) else set())


def _find_public_modules(dist: Distribution) -> dict[str, Path]:
    """Those that are known or named for the package. If there is none, its largest."""
    owners = Owners([dist])
    root = dist.find_module_files(MODULE_FILE)[0] if dist.source_tree else dist.path.parent
    files = {
        top: _locate_source(root, top)
        for top in owners.list_top_modules(dist.name)
        if not any(map(_STRAY.fullmatch, top.split("."))) and not _is_plain_library(root, top)
    }
    known = list_listed_modules(dist.name)
    chosen = [top for top in files if normalise_name(top) == dist.name]
    chosen = chosen or [top for top in files if top in known][:1]
    if not chosen and files:
        sizes = {top: sum(f"{m}.".startswith(f"{top}.") for m in owners.modules) for top in files}
        chosen = [max(sizes, key=sizes.__getitem__)]
    return {top: files[top] for top in chosen if not _is_script(files[top])}


def _is_plain_library(root: Path, module: str) -> bool:
    """Such as lib/libkernels.so, which is there for the loader. Python cannot import it."""
    path = root.joinpath(*module.split("."))
    return path.name.startswith("lib") and path.with_suffix(".so").is_file()


def _locate_source(root: Path, module: str) -> Path:
    path = root.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _is_script(file: Path) -> bool:
    """Whether it starts its work as soon as it is imported, as by a bare `main()`."""
    text = "" if file.name == "__init__.py" else read_text_or_empty(file)
    body = parse_source(text).body if any(f"{name}(" in text for name in _ACTING_CALLS) else []
    values = (node.value for node in body if isinstance(node, ast.Expr | ast.Assign))
    called = (value.func for value in values if isinstance(value, ast.Call))
    names = {getattr(function, "attr", getattr(function, "id", "")) for function in called}
    return bool(names & _ACTING_CALLS)


def _list_main_names(module: str, file: Path, dist: Distribution) -> list[Import]:
    """A lazy module imports even if all inside it is broken. Its description shows what to try."""
    if not _LAZY.search(source := read_text_or_empty(file)):
        return []
    description = read_text_or_empty(dist.path / "METADATA")
    lines = re.findall(rf"(?m)^(?:>>>)?[ \t]*(from {re.escape(module)} import .*)", description)
    shown = dict.fromkeys(wanted for line in lines for wanted in parse_imports(line))
    # A description can be out of date.
    names = [one for one in shown if one.name and re.search(rf"\b{one.name}\b", source)]
    if not names and "attach_stub(" in source:  # lazy_loader takes its names from the stub.
        return _list_stub_name(module, file.with_suffix(".pyi"))
    return names[:_MOST_NAMES]


def _list_stub_name(module: str, stub: Path) -> list[Import]:
    """A name from the submodule that supplies most of those which the stub lists."""
    body = parse_source(read_text_or_empty(stub)).body
    lines = (node for node in body if isinstance(node, ast.ImportFrom) and node.level == 1)
    parts = {a.asname or a.name: line.module for line in lines if line.module for a in line.names}
    main = [part for part, _ in Counter(parts.values()).most_common(1)]
    return [Import(module, n) for n, part in parts.items() if part in main and n[0].isalpha()][:1]
