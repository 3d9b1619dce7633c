"""Follows a script's imports through the project's own modules, as Python would find them."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import takewhile
from posixpath import basename, commonpath, dirname, join

from msgspec import Struct, field
from msgspec.structs import replace

from gpufix.catalog.code import find_need, load_code_table
from gpufix.imports.model import Import
from gpufix.project.model import Origin, Strength
from gpufix.repository.model import AbsentModule, Need, Script
from gpufix.repository.source import Mention, Source, When, read_source
from gpufix.repository.tree import Tree, find_project_folder, list_folders_above
from gpufix.system.textfiles import read_text_or_empty

_MOST_HOMES = 50
_MAKES_A_PROJECT = ("setup.py", "pyproject.toml")
_QUOTED_MODULE = re.compile(r"""\bname\s*=\s*["']([\w.-]+)["']|Extension\(\s*["']([\w.]+)["']""")


class _Links(Struct):
    """What one file leads to at one time: when it is imported, started or called."""

    files: list[str] = field(default_factory=list)
    outside: dict[Import, Origin] = field(default_factory=dict)
    needs: list[Need] = field(default_factory=list)
    absent: list[AbsentModule] = field(default_factory=list)
    subprojects: list[str] = field(default_factory=list)
    roots: dict[str, Origin] = field(default_factory=dict)


class Code:
    """`is_package` says whether a module's name is known as that of a package from an index."""

    def __init__(self, tree: Tree, is_package: Callable[[str], bool]) -> None:
        self.tree, self._is_package = tree, cache(is_package)
        self.read: Callable[[str], Source] = cache(lambda file: read_source(tree.folder / file))
        self._link = cache(self._find_links)

    def follow(self, file: str, *, is_main: bool) -> Script:
        start = self._choose_start(file)
        first = [file, *self._list_parents(file, start)]
        begun = self._link(file, start)[When.STARTED]
        needed = self._walk([*first, *begun.files], start, When.IMPORTED)
        every = self._walk(needed, start, When.MAYBE)
        links = [begun, *(self._link(one, start)[When.IMPORTED] for one in needed)]
        calls = [self._link(one, start)[When.CALLED] for one in needed]
        distant = [part for one in every for part in self._link(one, start)[: When.MAYBE]]
        patched = {name for one in every for name in self.read(one).patched}

        def gather(parts: list[_Links]) -> dict[Import, Origin]:
            """In the order of the code, each with its first place."""
            found: dict[Import, Origin] = {}
            for one, origin in (pair for part in parts for pair in part.outside.items()):
                if str(one) not in patched:
                    found.setdefault(one, origin)
            return found

        imports, moves_path = gather(links), any(self.read(one).moves_path for one in needed)
        needs = [need for part in links for need in part.needs]
        needs += (replace(need, at_start=False) for part in calls for need in part.needs)
        faults = ((one, fault) for one in needed if (fault := self.read(one).fault))
        return Script(
            file=file,
            is_main=is_main,
            imports=imports,
            later={one: at for one, at in gather(distant).items() if one not in imports},
            deferred=tuple(
                self._link(one, start)[When.IMPORTED].outside
                for one in (every[len(needed) :] if is_main else ())
            ),
            needs=tuple({(n.package, n.versions): n for n in reversed(needs)}.values()),
            absent=tuple({one.module: one for part in links for one in part.absent}.values()),
            faults=tuple(f"{self._locate(one, line)} {why}" for one, (line, why) in faults),
            modules=frozenset(every),
            roots={} if moves_path else {r: at for part in links for r, at in part.roots.items()},
            unparsed=tuple((one, why) for one in needed if (why := self.read(one).doubt)),
            subprojects=tuple(dict.fromkeys(one for part in links for one in part.subprojects)),
        )

    def list_outside(self, file: str) -> dict[Import, Origin]:
        """What this one file takes from outside the project when it is imported."""
        return self._link(file, self._choose_start(file))[When.IMPORTED].outside

    def _choose_start(self, file: str) -> str:
        """The first folder on its path. A file with relative imports is run with `-m`."""
        start = dirname(file)
        if basename(file).startswith("__") or any(m.dots for m in self.read(file).mentions):
            start = dirname(start)
            while start and f"{start}/__init__.py" in self.tree.files:
                start = dirname(start)
        return start

    def _list_parents(self, file: str, start: str) -> Iterator[str]:
        inside = takewhile(lambda folder: folder != start, list_folders_above(file))
        return filter(self.tree.files.__contains__, (f"{one}/__init__.py" for one in inside))

    def _walk(self, files: list[str], start: str, last: When) -> list[str]:
        found, seen = list(dict.fromkeys(files)), set(files)
        for file in found:
            for part in self._link(file, start)[: last + 1]:
                found += (new for new in dict.fromkeys(part.files) if new not in seen)
                seen.update(part.files)
        return found

    def _find_links(self, file: str, start: str) -> list[_Links]:
        source, links = self.read(file), [_Links() for _ in When]
        for mention in source.mentions:
            origin, part = self._locate(file, mention.line), links[mention.when]
            root = self._find_root(mention, file, start)
            if root is None:
                self._note_outside(mention, origin, part)
            elif not mention.is_use:
                self._note_own(mention, root, origin, part)
                if not mention.dots and root != start:
                    part.roots.setdefault(root, origin)
        if source.loads_folder and basename(file) == "__init__.py":
            links[When.IMPORTED].files += self.tree.list_beside(file)
        for demand in source.demands:
            origin = self._locate(file, demand.line)
            links[When.IMPORTED].needs.append(
                Need(demand.module, demand.versions, origin, demand.sign)
            )
        return links

    def _find_root(self, mention: Mention, file: str, start: str) -> str | None:
        """The folder from which the module is found. None if it is not the project's own."""
        if mention.dots:
            root = file
            for _ in range(mention.dots):
                root = dirname(root)
            return root
        top = mention.module.partition(".")[0]
        if not (homes := self.tree.homes.get(top)):
            return start if join(start, top) in self.tree.compiled else None
        stem = mention.module.replace(".", "/")
        if join(start, f"{top}.py") != file and self.tree.find_module(join(start, top)):
            return start
        is_builtin = top in sys.stdlib_module_names
        is_foreign = is_builtin or self._is_package(top)
        usual = [start, *([] if is_builtin else ["", "src"])]
        if self.read(file).moves_path or not is_foreign:  # Then it may be anywhere.
            above = list(list_folders_above(file))
            usual += [
                *above,
                *sorted(homes[:_MOST_HOMES], key=lambda h: -len(commonpath([h, file]))),
            ]
        places = [home for home in dict.fromkeys(usual) if self._can_hold(home, top, file)]
        whole = [home for home in places if self.tree.find_module(join(home, stem)) is not None]
        if not is_foreign:
            return next(iter(whole or places), None)
        # An installed package wins over a folder that has no __init__.py.
        inner = f"{stem}/{mention.name.partition('.')[0]}"
        return next(
            (
                home
                for home in whole
                if home in (start, "", "src") or not self._is_inside_package(home)
                if any(self.tree.find_module(join(home, one)) for one in (top, stem, inner))
            ),
            None,
        )

    def _can_hold(self, home: str, top: str, file: str) -> bool:
        """A folder with a setup.py and no __init__.py is a project, and its package lies inside."""
        found, folder = self.tree.find_module(join(home, top)), join(home, top)
        # A file that imports its own name means another, unless it opens a top-level package.
        is_itself = found == file and not (file.endswith("/__init__.py") and home in ("", "src"))
        return (
            found is not None and not is_itself and bool(found or not self._find_subproject(folder))
        )

    def _is_inside_package(self, folder: str) -> bool:
        return f"{folder}/__init__.py" in self.tree.files

    def _note_own(self, mention: Mention, root: str, origin: Origin, links: _Links) -> None:
        subproject = None if mention.dots else self._find_subproject(root)
        links.subprojects += filter(None, [subproject])
        stem, found = root, self.tree.find_module(root) if mention.dots else ""
        for part in filter(None, mention.module.split(".")):
            if found and not found.endswith("__init__.py") and stem != root:
                return  # A plain module may offer others under its name, as six does.
            stem = join(stem, part)
            if (found := self.tree.find_module(stem)) is None:
                whole = join(root, mention.module.replace(".", "/"))
                links.absent.append(self._describe_absent(whole, origin))
                return
            links.files += filter(None, [found])
        if not mention.name:
            return
        inner = join(stem, mention.name)
        if (file := self.tree.find_module(inner)) is not None:
            links.files += filter(None, [file])
        elif inner in self.tree.compiled or not (
            found and self.read(found).may_define(mention.name)
        ):
            links.absent.append(self._describe_absent(inner, origin))

    def _describe_absent(self, stem: str, origin: Origin) -> AbsentModule:
        builder = dirname(stem)
        while builder and join(builder, "setup.py") not in self.tree.files:
            builder = dirname(builder)
        if not builder or self._is_inside_package(builder):
            return AbsentModule(stem.replace("/", "."), stem, origin, builder or None)
        module = stem.removeprefix(f"{builder}/").removeprefix("src/").replace("/", ".")
        return AbsentModule(module, stem, origin, builder, is_installed=True)

    def _find_subproject(self, root: str) -> str | None:
        folder = find_project_folder(root)
        has_build = any(join(folder, name) in self.tree.files for name in _MAKES_A_PROJECT)
        return folder if has_build and not self._is_inside_package(folder) else None

    def _note_outside(self, mention: Mention, origin: Origin, links: _Links) -> None:
        wanted = Import(mention.module, mention.name, mention.is_use, guarded=mention.guarded)
        if mention.keyword:
            wanted = replace(wanted, need="keyword", needed=mention.keyword)
        if wanted.top in ("__future__", "__main__"):
            return
        if (builder := self._builders.get(wanted.top)) and not self._is_package(wanted.top):
            if not mention.is_use:
                links.absent.append(AbsentModule(wanted.module, "", origin, builder, True))
                links.subprojects.append(builder)
            return
        links.outside.setdefault(wanted, origin)
        for module, other in load_code_table().also_imports.items():
            if f"{wanted}.".startswith(f"{module}."):
                links.outside.setdefault(Import(other), origin)
        if need := find_need(str(wanted)):
            sign = f"uses {wanted}"
            links.needs.append(
                Need(need.package, need.versions, origin, sign, need.what, need.advice)
            )

    @cached_property
    def _builders(self) -> dict[str, str]:
        """The modules and packages that a setup.py names, each with the folder of that file."""
        found: dict[str, str] = {}
        for file in (file for file in self.tree.code if basename(file) == "setup.py"):
            for names in _QUOTED_MODULE.findall(read_text_or_empty(self.tree.folder / file)):
                name = "".join(names).replace("-", "_")
                found |= dict.fromkeys([name, name.partition(".")[0]], dirname(file))
        return found

    def _locate(self, file: str, line: int) -> Origin:
        return Origin(str(self.tree.folder / file), line, Strength.INFERRED)
