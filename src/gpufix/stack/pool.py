"""The builds that a search may choose from, with the verdict on each and each pair."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import find_specifier, group_requirements
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.findings import Finding
from gpufix.fit import (
    LAST_RESORT,
    can_run_on_python,
    family,
    judge_build,
    judge_pair,
    judge_pins,
    label,
    list_rule_holds,
)
from gpufix.stack.provider import Need
from gpufix.stack.request import StackSettings
from gpufix.target import Target
from gpufix.versions import admits, find_exact_version, overlap, parse_numbers, version


class Pool:
    """With `last_resort`, two CUDA or cuDNN majors may share a stack where nothing clashes."""

    def __init__(
        self,
        catalog: Catalog,
        target: Target,
        settings: StackSettings,
        *,
        last_resort: bool = False,
    ) -> None:
        self.catalog = catalog
        self.target = target
        self.settings = settings
        self._last_resort = last_resort
        self._known: dict[tuple[str, str], list[Build]] = {}
        self._offered: dict[tuple[str, str, bool], list[Build]] = {}
        self.objection = cache(self._find_objection)
        self.select_meeting = cache(self._select_meeting)
        self.list_newest_first = cache(self._list_newest_first)
        self._clashes: dict[tuple[Build, Build], Finding | None] = {}

    def known(self, name: str, specifier: str = "") -> list[Build]:
        """Every build within `specifier`, wherever it is from."""
        if (name, specifier) not in self._known:
            builds = self.catalog.builds(name, self.target.platform)
            self._known[name, specifier] = [b for b in builds if admits(specifier, b.full_version)]
        return self._known[name, specifier]

    def offered(self, name: str, specifier: str = "", *, unstable: bool = False) -> list[Build]:
        """The known builds that the settings allow. An exact pin gets unstable ones too."""
        unstable = unstable or (bool(specifier) and find_exact_version(specifier) is not None)
        if (key := (name, specifier, unstable)) not in self._offered:
            allowed = filter(self.allows, self.known(name, specifier))
            self._offered[key] = [b for b in allowed if unstable or is_stable(b) or self.is_kept(b)]
        return list(self._offered[key])

    def _select_meeting(self, name: str, specifier: str, conda: bool) -> frozenset[Build]:
        return frozenset(b for b in self.known(name, specifier) if meets(b, "", conda=conda))

    def _list_newest_first(self, name: str) -> list[Build]:
        builds = self.offered(name, unstable=True)
        return sorted(
            builds, key=lambda b: (version(b.version), version(b.cuda or "0")), reverse=True
        )

    def is_kept(self, build: Build) -> bool:
        """Whether it is installed, and stays a candidate whatever the sources."""
        return self.settings.repair and build in self.settings.kept

    def allows(self, build: Build) -> bool:
        """Whether the settings let it be chosen, whatever its fit."""
        settings = self.settings
        # Library wheels are ordinary dependencies of a wheel from any source.
        everywhere = build.source == DEFAULT_SOURCE and family(build).kind == "library"
        if not all(admits(s, build.full_version) for n, s in settings.limits if n == build.name):
            return False
        return self.is_kept(build) or (
            (everywhere or settings.allows(build.source))
            and (bool(build.conda) or build.name not in settings.conda_only)
            and not (settings.excluded and build.key in settings.excluded)
            and not (settings.exclude_newer and build.released > settings.exclude_newer)
        )

    def _find_objection(self, build: Build) -> Finding | None:
        """Why `build` cannot be in any stack for the target."""
        verdict = judge_build(build, self.target)
        if verdict.fits:
            return None
        return next(iter(verdict.errors), None) or Finding(
            cause="gpu-arch-unsupported",
            confidence="possible",
            summary=verdict.unknown[0],
            fix=f"Measure it: gpufix learn {build.name}=={build.version}",
            packages=(build.name,),
        )

    def fault(self, build: Build, pins: Mapping[str, str]) -> Finding | None:
        """Why `build` cannot be in any stack for the target and the project's pins."""
        return self.objection(build) or next(self.against_pins(build, pins), None)

    def exclude_unfit(self, name: str, stack: Sequence[Build] = ()) -> str:
        """A specifier against the known releases of which no build fits beside `stack`."""
        fitting = {
            build.version
            for build in self.offered(name)
            if not (self.objection(build) or any(self.clash(build, other) for other in stack))
        }
        unfit = sorted({build.version for build in self.known(name)} - fitting)
        # A library's name says its CUDA, so a release that is not known would not fit either.
        none = not fitting and is_library(name)
        return "<0" if none else ",".join(f"!={release}" for release in unfit)

    def unmet(self, build: Build, need: Need, pins: Mapping[str, str]) -> Finding:
        """Why no build that fits meets `need`, which `build` has."""
        pin = pins.get(need.name, "")
        offered = [other for other in self.offered(need.name, pin) if need.admits(other)]
        python = self.target.python or ""
        offered.sort(key=lambda other: (can_run_on_python(other, python), version(other.version)))
        if offered and (fault := self.fault(offered[-1], pins)):
            summary = f"{label(build)} requires {need.name}{need.specifier}, and {fault.summary}"
            return replace(fault, summary=summary)
        but = f"the project asks for {need.name}{pin}" if pin else "the sources in use have none"
        if not self.known(need.name):
            but = f"gpufix knows no build of it for {self.target.platform}"
        return _make_mismatch(build, need.name, need.specifier, but)

    def against_pins(self, build: Build, pins: Mapping[str, str]) -> Iterator[Finding]:
        """Where `build` cannot live with the project's pins. Each names the pinned package last."""
        yield from (f for f in judge_pins(build, pins, self.target) if f.severity == "error")
        declared = () if self.is_kept(build) else group_requirements(build).keys() & pins.keys()
        for name in sorted(declared):
            asked = find_specifier(build, name, self.target)
            if asked and not overlap(asked, pins[name]) and self._binds(build, name):
                yield _make_mismatch(build, name, asked, f"the project asks for {name}{pins[name]}")

    def _binds(self, build: Build, name: str) -> bool:
        """Whether what the measured wheel asks of `name` is asked on the target's Python too."""
        measured = re.search(r"-cp3(\d+)-", build.cite)
        if not (measured and self.target.python and name in family(build).floors_by_python):
            return True
        return parse_numbers(self.target.python)[1] >= int(measured[1])

    def clash(self, a: Build, b: Build) -> Finding | None:
        """Why `a` and `b` cannot be in one stack."""
        if (a, b) not in self._clashes:
            self._clashes[a, b] = self._clashes[b, a] = next(self._faults(a, b), None)
        return self._clashes[a, b]

    def _faults(self, a: Build, b: Build) -> Iterator[Finding]:
        if a.name == b.name:
            if a != b:
                yield _make_mismatch(a, a.name, "", f"so is {label(b)}")
            return
        for finding in judge_pair(a, b, self.target):
            mixes_cudas = finding.rule == LAST_RESORT and not self._last_resort
            if finding.severity == "error" or mixes_cudas:
                yield finding
        if self.is_kept(a) and self.is_kept(b):
            return
        for one, other in ((a, b), (b, a)):
            asked = find_specifier(one, other.name, self.target)
            if asked is not None and not meets(other, asked, conda=bool(one.conda)):
                yield _make_mismatch(one, other.name, asked, f"the stack has {label(other)}")
        for name in sorted(_list_limited(a, self.target) & _list_limited(b, self.target)):
            first, second = _get_limit(a, name, self.target), _get_limit(b, name, self.target)
            if not overlap(first, second):
                yield _make_mismatch(a, name, first, f"{label(b)} requires {name}{second}")


@cache
def _list_limited(build: Build, target: Target) -> set[str]:
    return {*group_requirements(build), *(held.name for held, _ in list_rule_holds(build, target))}


@cache
def _get_limit(build: Build, name: str, target: Target) -> str:
    holds = list_rule_holds(build, target)
    held = (h.specifier for h, rule in holds if h.name == name and rule.severity == "error")
    return ",".join(filter(None, [find_specifier(build, name, target), *held]))


def is_stable(build: Build) -> bool:
    return not build.yanked and not version(build.version).is_prerelease


def meets(build: Build, specifier: str, *, conda: bool) -> bool:
    """Whether `build` meets a requirement. One of a conda package takes a conda package."""
    is_within = not specifier or admits(specifier, build.full_version)
    return is_within and not (conda and build.conda is None)


def _make_mismatch(build: Build, name: str, asked: str, but: str) -> Finding:
    kind = "conda's " if build.conda else ""
    return Finding(
        cause="package-mismatch",
        summary=f"{label(build)} requires {kind}{name}{asked}, but {but}.",
        fix="Move one of the two to a release that agrees.",
        packages=(build.name, name),
    )
