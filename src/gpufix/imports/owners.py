"""Which installed package a module or a file belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from gpufix.catalog.providers import load_providers
from gpufix.environment.distribution import Distribution
from gpufix.environment.record import read_rows

MODULE_FILE = re.compile(r"\.(?:py|so|pyd)$")
INSTALLED = re.compile(r".*(?:site|dist)-packages[/\\]+(?:[^/\\]+\.egg[/\\])?(.+)", re.IGNORECASE)
"""A file of an installed package, on any machine."""


class Owners:
    """`dists` are in import order: the first of a name counts."""

    def __init__(self, dists: Iterable[Distribution]) -> None:
        self.dists: dict[str, Distribution] = {}
        for dist in dists:
            self.dists.setdefault(dist.name, dist)
        self._roots: set[str] = set()

    def of_module(self, dotted: str) -> str:
        """The package of this module, or of the nearest one above it. Empty if there is none.

        "google.protobuf.x" is protobuf's. A shared folder such as "google" is nobody's.
        """
        while dotted and dotted not in self.modules:
            dotted = dotted.rpartition(".")[0]
        return self.modules[dotted][0] if dotted else ""

    def expand_short_name(self, dotted: str) -> str:
        """np.float is numpy.float, unless a package has a module named np."""
        top = dotted.partition(".")[0]
        full = top if self.of_module(dotted) else load_providers().short_names.get(top, top)
        return full + dotted.removeprefix(top)

    def of_file(self, file: str) -> str:
        modules, file = self.modules, os.path.normpath(file)
        for root in sorted(self._roots, key=len, reverse=True):
            if file.startswith(root) and (dotted := name_module(file[len(root) :])) in modules:
                return modules[dotted][0]
        return ""

    def find_here(self, file: str) -> str:
        """The same file of the same package in this environment. A log may come from another."""
        inside = INSTALLED.match(file)
        owner = self.of_module(name_module(inside[1])) if inside else ""
        if not (inside and owner):
            return file
        return str(self.dists[owner].path.parent / inside[1].replace("\\", "/"))

    def list_top_modules(self, name: str) -> list[str]:
        """The outermost modules of a package, such as ["cv2"] or ["google.protobuf"]."""
        own = {dotted for dotted, owners in self.modules.items() if name in owners}
        return sorted(dotted for dotted in own if not own & set(_list_parents(dotted)))

    @cached_property
    def modules(self) -> dict[str, list[str]]:
        """The packages of each module. Only those that overwrite each other share one."""
        found: dict[str, list[str]] = defaultdict(list)
        for dist in self.dists.values():
            root, files = _list_module_files(dist)
            self._roots.add(f"{root}{os.sep}")
            for dotted in filter(None, map(name_module, files)):
                found[dotted].append(dist.name)
        return dict(found)


def name_module(path: str) -> str:
    """ "a/b/__init__.py" is "a.b", and "a/c.abi3.so" is "a.c". Empty if no import can reach it."""
    *folders, file = re.split(r"[/\\]", path)
    stem = file.partition(".")[0]
    parts = folders if stem == "__init__" else [*folders, stem]
    return ".".join(parts) if all(map(str.isidentifier, parts)) else ""


def _list_module_files(dist: Distribution) -> tuple[Path, list[str]]:
    if dist.source_tree is None and (rows := read_rows(dist.path)):  # The quick and usual case.
        return dist.path.parent, [row.path for row in rows if MODULE_FILE.search(row.path)]
    root, files = dist.find_module_files(MODULE_FILE)
    return root, [str(path.relative_to(root)) for path in files]


def _list_parents(dotted: str) -> list[str]:
    return [dotted[:at] for at, letter in enumerate(dotted) if letter == "."]
