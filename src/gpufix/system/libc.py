"""Asks which C library this process runs on, and what its loader has loaded."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from gpufix.system.textfiles import read_or_empty


def get_c_library() -> str:
    """Such as "glibc 2.28"; empty with another library, and on other systems."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            return os.confstr("CS_GNU_LIBC_VERSION") or ""
    return ""


def read_own_mappings() -> bytes:
    """A line for each part of this process's memory; that of a file ends in its real path.

    Empty on other systems.
    """
    return read_or_empty(Path("/proc/self/maps"))
