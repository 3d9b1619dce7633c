"""Measures a wheel that holds a library for each CUDA and loads the one for its host's."""

import re
from posixpath import basename

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.measurement.archs import sorted_archs
from gpufix.measurement.contents import with_contents
from gpufix.measurement.wheels import Wheel


def builds_per_cuda(build: Build, wheel: Wheel) -> list[Build]:
    """A build for each CUDA, oldest first. Empty if the wheel is not of that kind."""
    pattern = packages()[build.name].measuring.per_cuda
    files: dict[tuple[int, int], list[str]] = {}
    for member in sorted(wheel.members) if pattern else ():
        if found := re.fullmatch(pattern, basename(member)):
            files.setdefault((int(found[1]), int(found[2])), []).append(member)
    if files and wheel.filename.endswith("-any.whl") and build.platform != "linux-64":
        return [build]  # It installs anywhere, but its libraries are for x86 Linux alone.
    return [
        replace(_of_alternatives(build, wheel, members), cuda=f"{major}.{minor}")
        for (major, minor), members in sorted(files.items())
    ]


def _of_alternatives(build: Build, wheel: Wheel, members: list[str]) -> Build:
    """It loads whichever of `members` serves the GPU, so their code adds up."""
    each = [with_contents(build, wheel.only(member)) for member in members]
    codes = [code for one in each for code in one.code]
    archs = sorted_archs({arch for code in codes for arch in code.archs})
    return replace(each[0], code=tuple(replace(code, archs=archs) for code in codes[:1]))
