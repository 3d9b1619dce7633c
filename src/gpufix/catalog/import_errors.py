"""The kinds of error that stop an import, from `knowledge/import-errors.toml`."""

import re
from functools import cache
from typing import Literal

from gpufix.catalog.files import CatalogRecord, read_entries

FailureKind = Literal[
    "missing-module",
    "missing-name",
    "binary",
    "version",
    "system-library",
    "gpu",
    "display",
    "crash",
    "hang",
    "other",
]
"""
missing-module  no installed package has this module
missing-name    a package is installed, and its release lacks this module or name
binary          compiled or generated code was made for another release of a package, or needs a
                library of the GPU stack that is absent
version         a package has checked the version of another, and refuses it; or it is written
                for another Python
system-library  a shared library that the operating system should have is absent, or a compiled
                part of Python itself
gpu, display    the import needs one, and this machine has none
"""


class ImportErrorPattern(CatalogRecord, frozen=True, kw_only=True):
    kind: FailureKind
    pattern: str
    """A regular expression. Its groups may be `module`, `name` (what the module lacks), `file` (a
    file of the supplier), `package` (the supplier) and `symbol` (a class or function of the
    supplier's, which the failing code has imported). `member` is like `name` for a `symbol`, where
    an import cannot look it up. `library` is the file that did not load."""
    cues: tuple[str, ...] = ("",)
    """Each match has one of these, in any letter case. Most patterns then need no compiling."""
    supplier: str = ""
    """The package that fails to supply, where the text does not name its module."""
    example: str
    """A text that it matches, for the tests."""


def match_import_error(message: str) -> tuple[ImportErrorPattern, dict[str, str]] | None:
    """The first pattern that `message` matches, with its groups."""
    lower = message.lower()
    for error in load_import_errors():
        if any(cue in lower for cue in error.cues) and (found := re.search(error.pattern, message)):
            return error, found.groupdict("")
    return None


@cache
def load_import_errors() -> tuple[ImportErrorPattern, ...]:
    return read_entries("import-errors.toml", "error", ImportErrorPattern)
