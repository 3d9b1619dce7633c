"""Reads `.python-version`, from which pyenv and uv take a project's Python."""

import re

from gpufix.project.draft import Draft
from gpufix.versions import overlap

# As in 3.10, 3.10.13, cpython@3.12 and 3.9.7/envs/name. Other lines name no Python from 3.6 on.
_VERSION = re.compile(r"(?im)^\s*(?:c?python[@-]?)?(3\.(?:[6-9]|[1-9]\d))(?!\d)")


def read(draft: Draft) -> None:
    """Narrow the project's Python to the series in its folder's file, if the project allows it."""
    path = draft.folder / ".python-version"
    if path.is_file() and (found := _VERSION.search(draft.text_of(path))):
        series = f"=={found[1]}.*"
        if all(overlap(limit, series) for limit in draft.pythons):
            draft.limit_python(series, str(path))
