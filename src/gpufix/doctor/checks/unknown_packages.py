"""Finds the packages that gpufix has no data on, and judges the CUDA libraries they bring."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.ordinary import find_bystander_by_name, has_cuda_sign, has_data
from gpufix.catalog.packages import is_library
from gpufix.conda.records import list_dependency_names
from gpufix.doctor.coverage import has_cuda_in_record, list_unchecked
from gpufix.environment.inventory import Inventory
from gpufix.environment.package import InstalledPackage
from gpufix.environment.record import scan_sizes
from gpufix.findings import Finding, Severity
from gpufix.fit import judge_build
from gpufix.system.graphs import collect_reachable
from gpufix.target import Target
from gpufix.versions import read_name

_FIX = "Use a release of it, or of the package that brings it, for a CUDA that fits this machine."
_KERNEL_FILES = (b".cu,", b".cubin,", b".ptx,", b".fatbin,")
"""As they end the first column of a RECORD."""


def judge_alone(builds: Iterable[Build], target: Target, severity: Severity) -> list[Finding]:
    """One finding for each cause, since the libraries of one CUDA all fail alike."""
    by_cause: dict[str, Finding] = {}
    for build in sorted(builds, key=lambda build: build.name):
        for finding in judge_build(build, target).errors:
            first = by_cause.setdefault(finding.cause, finding)
            names = tuple(dict.fromkeys((*first.packages, build.name)))
            by_cause[finding.cause] = replace(first, packages=names)
    return [replace(f, severity=severity, confidence="likely", fix=_FIX) for f in by_cause.values()]


def infer_builds_from_names(names: Iterable[str], target: Target) -> Iterator[Build]:
    """A build for each package whose name tells its CUDA, as "cudf-cu13" does."""
    for name in names:
        if (known := find_bystander_by_name(name, "", "pip")) and known[1]:
            yield Build(
                name=name,
                version="",
                source="",
                platform=target.platform,
                evidence="documented",
                cuda=known[1],
            )


def judge_unchecked(
    names: Collection[str], used: Collection[Build], found: Inventory, target: Target
) -> list[Finding]:
    """Warnings on the CUDA in the packages' names, and on the unused libraries they require."""
    dists = (copy.distribution for copy in found.copies if copy.name in names)
    lines = (line for dist in dists if dist for line in dist.requires)
    wanted = set(map(read_name, lines))
    theirs = [b for b in found.builds if is_library(b.name) and b.name in wanted and b not in used]
    return judge_alone([*theirs, *infer_builds_from_names(names, target)], target, "warning")


def list_unchecked_installed(found: Inventory, *, judged: bool) -> tuple[str, ...]:
    """The names of those installed. Beside a judged stack, only those that may use CUDA."""
    seen = {package.name for package in (*found.gpu.linked, *found.gpu.unreadable)}
    others = found.other_versions.keys() - seen - _collect_pythons_needs(found)
    copies = (copy for copy in found.copies if copy.name in others and not has_data(copy.name))
    suspects = (copy for copy in copies if not judged or _has_cuda_signs(copy))
    return list_unchecked(((c.name, "conda" if c.conda else "pip") for c in suspects), judged)


def _collect_pythons_needs(found: Inventory) -> set[str]:
    """The conda packages that Python itself brings, such as libsqlite."""

    def list_needs(name: str) -> Iterable[str]:
        return list_dependency_names(found.conda[name]) if name in found.conda else ()

    return collect_reachable(["python"], list_needs)


def _has_cuda_signs(copy: InstalledPackage) -> bool:
    if copy.conda:
        return has_cuda_in_record(copy.conda)
    if copy.distribution and scan_sizes(copy.distribution.path, *_KERNEL_FILES):
        return True
    return has_cuda_sign(copy.name)
