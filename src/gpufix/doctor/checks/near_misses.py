"""Adds to a missing library the other release of it that is installed in its place."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.libraries import parse_library
from gpufix.findings import Finding
from gpufix.fit import unmet_needs


def with_near_misses(
    findings: Iterable[Finding], builds: Sequence[Build], reachable: Collection[str]
) -> Iterator[Finding]:
    unmet = {build.name: names for build, names in unmet_needs(builds, reachable).items()}
    for finding in findings:
        missing = unmet.get(finding.packages[0], ()) if finding.cause == "missing-library" else ()
        stems = {_stem(name) for name in missing}
        others = (
            f"{build} has {', '.join(held)} instead"
            for build in (builds if stems else ())
            if (held := [name for name in build.provides if _stem(name) in stems])
        )
        yield replace(finding, evidence=(*finding.evidence, *others))


def _stem(name: str) -> str:
    parsed = parse_library(name)
    return parsed.stem if parsed else name
