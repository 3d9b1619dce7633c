"""Reads `.python-version`, from which pyenv and uv take a project's Python."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpufix.project.model import Origin, Strength
from gpufix.project.statements import PythonLimit, ReaderContext, Statement

# As in 3.10, 3.10.13, cpython@3.12 and 3.9.7/envs/name. Other lines name no Python from 3.6 on.
_VERSION = re.compile(r"(?im)^\s*(?:c?python[@-]?)?(3\.(?:[6-9]|[1-9]\d))(?!\d)")


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    """Only the series counts. It is a suggestion, which `requires-python` may overrule."""
    if found := _VERSION.search(text):
        origin = Origin(str(path), text.count("\n", 0, found.start(1)) + 1, Strength.SUGGESTED)
        yield PythonLimit(f"=={found[1]}.*", origin)
