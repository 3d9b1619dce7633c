"""Tells the library packages that something uses from those that merely lie there."""

from collections.abc import Collection, Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import requirement_texts
from gpufix.fit import family
from gpufix.versions import agree


def in_use(builds: Sequence[Build], loaded: Collection[str] = ()) -> list[Build]:
    """All but the libraries that nothing requires or needs, and that are not among `loaded`."""
    idle = {b.name: b for b in builds if is_library(b.name) and b.name not in loaded}
    used = [build for build in builds if build.name not in idle]
    for user in used:  # The list grows as it is walked.
        # A conda package of that name does not meet a wheel's requirement, nor the reverse.
        required = [
            build
            for name in requirement_texts(user)
            if (build := idle.get(name)) and bool(build.conda) == bool(user.conda)
        ]
        used += [idle.pop(build.name) for build in required]
        for library in user.needs if family(user).kind != "carrier" or user.cuda else ():
            if not any(library in build.provides for build in used):
                providers = [build for build in idle.values() if library in build.provides]
                providers.sort(key=lambda build: not agree(build.cuda or "0", user.cuda or "0", 1))
                used += [idle.pop(build.name) for build in providers[:1]]
    return [build for build in builds if build.name not in idle]
