"""The build of an installed package before its files are read: a name and a version."""

import re
from pathlib import Path

from gpufix.catalog.builds import Build
from gpufix.target import Platform
from gpufix.versions import version


def unmeasured(name: str, stated: str, platform: Platform, where: Path) -> Build:
    public, _, local = stated.lower().partition("+")
    try:
        version(f"{public}+{local or 0}")
    except ValueError:  # Old tools allowed any text. Its leading numbers still order it.
        numbers = re.match(r"\d+(\.\d+)*", public)
        public, local = numbers[0] if numbers else "0", ""
    return Build(
        name=name,
        version=public,
        local=local,
        source="",
        platform=platform,
        evidence="measured",
        cite=str(where),
    )
