"""Gives documented builds the day of their release, which `--exclude-newer` goes by.

The sources' own upload times will not do: the PyTorch index has stamped some files later than
their release, and the makers' pages have no times.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import read_builds
from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.paths import shipped
from gpufix.versions import admits

Days = Mapping[str, Mapping[str, date]]
"""For each package and version, the day of its release."""


def add_dates(builds: Sequence[Build], stated: Days) -> list[Build]:
    """Date each build as `stated`, or else like the same release on the default index.

    A wheel that was built for a torch is no older than that torch: torch-scatter 2.1.2 is from
    2023, and its wheel for torch 2.8 from 2025. Where neither is known, the date stays empty.
    """
    twins = cache(_measured_days)

    def own_day(build: Build) -> str:
        day = stated.get(build.name, {}).get(build.version)
        return day.isoformat() if day else twins(build.name).get(build.version, "")

    frameworks = [b for b in builds if packages()[b.name].kind == "framework" and own_day(b)]

    @cache
    def first_day(host: str, specifier: str) -> str:
        hosts = (b for b in frameworks if b.name == host and admits(specifier, b.version))
        return min(map(own_day, hosts), default="")

    def day(build: Build) -> str:
        if build.conda and build.conda.series:
            # "cudatoolkit 10.0" stands for many files, and one was there for its first user.
            return min((own_day(b) for b in frameworks if b.cuda == build.cuda), default="")
        host = packages()[build.name].extends
        asked = (r for r in map(Requirement, build.requires if host else ()) if r.name == host)
        days = [own_day(build), *(first_day(host, str(r.specifier)) for r in asked)]
        return max(days) if all(days) else ""

    return [replace(build, released=day(build)) for build in builds]


def _measured_days(name: str) -> dict[str, str]:
    """The first upload of each measured release, on any platform."""
    paths = (shipped("knowledge") / "builds" / name).glob(f"*.{DEFAULT_SOURCE}.jsonl")
    uploads = {(b.released, b.version) for path in paths for b in read_builds(path) if b.released}
    return {version: day for day, version in sorted(uploads, reverse=True)}
