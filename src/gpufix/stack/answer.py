"""Turns the picks of a search into the answer: its libraries, reasons, holds and changes."""

from collections.abc import Iterator, Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import dead_extras
from gpufix.findings import Change, Finding, Hold
from gpufix.fit import family, holds_for, judge, judge_pair, label
from gpufix.stack import reasons
from gpufix.stack.libraries import Libraries
from gpufix.stack.model import Choice, Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.provider import Pick
from gpufix.stack.request import Request
from gpufix.target import Target
from gpufix.versions import admits, overlap, version


def resolved(picks: Sequence[Pick], pool: Pool, request: Request) -> Resolution:
    libraries = Libraries(pool, request, picks).with_listed()
    if isinstance(libraries, Finding):  # The search has seen them fit.
        raise AssertionError(libraries.summary)
    everything = [*picks, *sorted(libraries, key=lambda pick: pick.build.name)]
    builds = list(dict.fromkeys(pick.build for pick in everything))
    extras = {b: {e for pick in everything if pick.build == b for e in pick.extras} for b in builds}
    dead = {build: extras[build] & dead_extras(build) for build in builds}
    stack = tuple(
        Choice(
            build,
            reasons.why_chosen(build, builds, pool, request),
            tuple(sorted(extras[build] - dead[build])),
        )
        for build in builds
        if not _left_to_installer(build, extras[build], request)
        or _installer_would_break(build, builds, pool, request)
    )
    dropped = (
        Change(
            b.name,
            f"{b.name}[{extra}]",
            b.name,
            "this extra names packages that are gone",
            "spelling",
        )
        for b in builds
        for extra in sorted(dead[b])
    )
    # A carrier's rules are about its wheels, and in a conda setting conda may install it instead.
    holding = [choice.build for choice in stack] if pool.settings.conda else builds
    return Resolution(
        status="resolved",
        target=pool.target,
        stack=stack,
        holds=tuple(dict.fromkeys(_holds(holding, pool.target, request))),
        changes=(*request.changes, *reasons.swaps(builds, pool, request), *dropped),
        findings=judge(
            builds, pool.target, request.pins, reachable=pool.settings.reachable
        ).findings,
        notes=(*reasons.passed_over(builds, pool, request), *request.unjudged),
    )


def _left_to_installer(build: Build, extras: set[str], request: Request) -> bool:
    """Whether uv may choose its release, as for `accelerate` once torch is chosen.

    It stays in the stack if an extra brings the GPU builds (`jax[cuda12]`), or if its pin moves.
    """
    moved = not admits(request.pins.get(build.name, ""), build.version)
    return family(build).kind == "carrier" and not (build.cuda or extras or moved)


def _installer_would_break(
    carrier: Build, stack: Sequence[Build], pool: Pool, request: Request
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


def _holds(builds: Sequence[Build], target: Target, request: Request) -> Iterator[Hold]:
    for build in builds:
        for held, rule in holds_for(build, target):
            pin = request.pins.get(held.name, "")
            if held.name not in packages() and overlap(held.specifier, pin):
                reason = f"{label(build)} {rule.summary}"
                conda, essential = bool(build.conda), rule.severity == "error"
                yield Hold(held.name, held.specifier, reason, conda, essential, build.name)
