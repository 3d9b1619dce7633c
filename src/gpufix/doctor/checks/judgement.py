"""Judges the builds that are in use, and adjusts the findings to what is really installed."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import group_requirements
from gpufix.catalog.rules import find_rules, load_rules
from gpufix.doctor.checks.toolchain import LIBDEVICE_RULE
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding
from gpufix.fit import Verdict, family, find_unmet_needs, judge
from gpufix.target import Target
from gpufix.versions import agree, split_requirement, version


def select_used(builds: Sequence[Build], loaded: Collection[str] = ()) -> list[Build]:
    """`builds`, less the library packages that no other build needs and no import loads."""
    idle = {b.name: b for b in builds if is_library(b.name) and b.name not in loaded}
    used = [build for build in builds if build.name not in idle]
    for user in used:  # The list grows as it is walked.
        # A conda package of that name does not meet a wheel's requirement, nor the reverse.
        required = [
            build
            for name in group_requirements(user)
            if (build := idle.get(name)) and bool(build.conda) == bool(user.conda)
        ]
        used += [idle.pop(build.name) for build in required]
        for library in user.needs if family(user).kind != "carrier" or user.cuda else ():
            if not any(library in build.provides for build in used):
                providers = [build for build in idle.values() if library in build.provides]
                providers.sort(key=lambda build: not agree(build.cuda or "0", user.cuda or "0", 1))
                used += [idle.pop(build.name) for build in providers[:1]]
    return [build for build in builds if build.name not in idle]


def judge_installed(
    builds: Sequence[Build], found: Inventory, target: Target, reachable: Collection[str]
) -> Verdict:
    # What is installed has a file for this Python, whichever files the knowledge base has seen.
    present = [replace(build, pythons=(), requires_python="") for build in builds]
    verdict = judge(present, target, dict(_list_held_versions(builds, found)), reachable=reachable)
    real = (finding for finding in verdict.findings if not _is_foreseen(finding))
    findings = select_relevant(real, {copy.name for copy in found.copies})
    return replace(verdict, findings=tuple(_add_near_misses(findings, found.builds, reachable)))


def select_unknowns(verdict: Verdict, target: Target) -> tuple[str, ...]:
    """With no GPU, doctor has its own sentence about the machine."""
    return verdict.unknown if target.gpus else verdict.unknown_of_builds


def _is_foreseen(finding: Finding) -> bool:
    """Whether it only predicts shared files or an absent libdevice. Other checks see those."""
    return finding.rule == LIBDEVICE_RULE if finding.rule else finding.cause == "library-conflict"


def _list_held_versions(builds: Sequence[Build], found: Inventory) -> Iterator[tuple[str, str]]:
    """The ordinary packages that the rules about `builds` name, with their versions."""
    holds = {rule.hold for build in builds for rule in find_rules(build.name) if rule.hold}
    for name in {split_requirement(hold)[0] for hold in holds} & found.other_versions.keys():
        try:
            yield name, f"=={version(found.other_versions[name]).public}"
        except ValueError:
            continue


def select_relevant(findings: Iterable[Finding], present: Collection[str]) -> list[Finding]:
    """Drop the findings of rules that matter only beside a package that is not `present`."""
    idle = {
        r.id for r in load_rules() if r.felt_with and not any(n in present for n in r.felt_with)
    }
    return [finding for finding in findings if finding.rule not in idle]


def _add_near_misses(
    findings: Iterable[Finding], builds: Sequence[Build], reachable: Collection[str]
) -> Iterator[Finding]:
    """To a missing library, add the release that is there: libcudnn.so.9 for libcudnn.so.8."""
    unmet = {build.name: names for build, names in find_unmet_needs(builds, reachable).items()}
    for finding in findings:
        missing = unmet.get(finding.packages[0], ()) if finding.cause == "missing-library" else ()
        stems = {_parse_stem(name) for name in missing}
        others = (
            f"{build} has {', '.join(held)} instead"
            for build in (builds if stems else ())
            if (held := [name for name in build.provides if _parse_stem(name) in stems])
        )
        yield replace(finding, evidence=(*finding.evidence, *others))


def _parse_stem(name: str) -> str:
    parsed = parse_library(name)
    return parsed.stem if parsed else name
