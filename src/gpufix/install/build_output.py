"""Picks the telling lines from the output of a failed build, and keeps the rest in a file."""

import re

from gpufix.paths import cache_dir
from gpufix.system.textfiles import remember

_OF_A_COMPILER = re.compile(r"\S:(\d+:)* (fatal )?error\b|\): (fatal )?error\b|^\w+ fatal +:|^ld: ")
"""As gcc, nvcc, MSVC and the linker write them."""
_SHORT = 20
_FIRST_ERRORS = 6
_LAST_LINES = 6


def gist_of_build(name: str, output: str) -> str:
    """A compiler's errors come long before the end, which is setuptools' own traceback."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    if len(lines) <= _SHORT:
        return output
    errors = list(dict.fromkeys(filter(_OF_A_COMPILER.search, lines)))[:_FIRST_ERRORS]
    own = [line for line in lines if not line.startswith("hint:")][-_LAST_LINES:]
    log = cache_dir() / "builds" / f"{name}.log"
    remember(log, output + "\n")
    where = [f"All of its output is in {log}"] if log.is_file() else []
    return "\n".join([lines[0], *(f"  {line[:300]}" for line in errors or own), *where])
