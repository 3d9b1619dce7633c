"""Turns the picks of a search into the answer: its libraries, reasons, holds and changes."""

from collections.abc import Iterator, Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import list_dead_extras
from gpufix.findings import Change, Finding, Hold
from gpufix.fit import family, judge, judge_pair, label, list_rule_holds
from gpufix.stack import reasons
from gpufix.stack.libraries import LibrarySearch
from gpufix.stack.model import Choice, Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.provider import Pick
from gpufix.stack.request import StackRequest
from gpufix.target import Target
from gpufix.versions import admits, overlap, version


def make_resolution(picks: Sequence[Pick], pool: Pool, request: StackRequest) -> Resolution:
    libraries = LibrarySearch(pool, request, picks).with_listed()
    if isinstance(libraries, Finding):  # The search has seen them fit.
        raise AssertionError(libraries.summary)
    everything = [*picks, *sorted(libraries, key=lambda pick: pick.build.name)]
    builds = list(dict.fromkeys(pick.build for pick in everything))
    extras = {b: {e for pick in everything if pick.build == b for e in pick.extras} for b in builds}
    dead = {build: extras[build] & list_dead_extras(build) for build in builds}
    stack = tuple(
        Choice(
            build,
            reasons.explain_choice(build, builds, pool, request),
            tuple(sorted(extras[build] - dead[build])),
        )
        for build in builds
        if not _is_left_to_installer(build, extras[build], request)
        or _installer_would_break(build, builds, pool, request)
    )
    gone = "this extra names packages that are gone"
    dropped = (
        Change(build.name, f"{build.name}[{extra}]", build.name, gone, "spelling")
        for build in builds
        for extra in sorted(dead[build])
    )
    verdict = judge(builds, pool.target, request.pins, reachable=pool.settings.reachable)
    # A carrier's rules are about its wheels, and in a conda setting conda may install it instead.
    holding = [choice.build for choice in stack] if pool.settings.conda else builds
    return Resolution(
        status="resolved",
        target=pool.target,
        stack=stack,
        holds=tuple(dict.fromkeys(_list_holds(holding, pool.target, request))),
        changes=(*request.changes, *reasons.list_swaps(builds, pool, request), *dropped),
        findings=verdict.findings,
        notes=(*reasons.explain_passed_over(builds, pool, request), *request.unjudged),
    )


def _is_left_to_installer(build: Build, extras: set[str], request: StackRequest) -> bool:
    """Whether uv may choose its release, as for `accelerate` once torch is chosen.

    It stays in the stack if an extra brings the GPU builds (`jax[cuda12]`), or if its pin moves.
    """
    moved = not admits(request.pins.get(build.name, ""), build.version)
    return family(build).kind == "carrier" and not (build.cuda or extras or moved)


def _installer_would_break(
    carrier: Build, stack: Sequence[Build], pool: Pool, request: StackRequest
) -> bool:
    """Whether it has to be pinned, since a newer release would be taken and break a cited rule.

    torchtext 0.18 declares torch>=2.3, and imports with no torch after 2.3.
    """
    pin, target = request.pins.get(carrier.name, ""), pool.target
    return carrier.name in pool.settings.pinned or any(
        finding.rule and finding.severity == "error"
        for newer in pool.offered(carrier.name, pin)
        if version(newer.version) > version(carrier.version) and not pool.objection(newer)
        for other in stack
        for finding in judge_pair(newer, other, target)
    )


def _list_holds(builds: Sequence[Build], target: Target, request: StackRequest) -> Iterator[Hold]:
    for build in builds:
        for held, rule in list_rule_holds(build, target):
            pin = request.pins.get(held.name, "")
            if held.name not in packages() and overlap(held.specifier, pin):
                reason = f"{label(build)} {rule.summary}"
                conda, essential = bool(build.conda), rule.severity == "error"
                yield Hold(held.name, held.specifier, reason, conda, essential, build.name)
