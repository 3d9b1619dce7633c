"""The sentences on why each build was chosen, and on why a request cannot be met."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.requirements import find_specifier, group_requirements, list_extras
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.findings import Change, Finding
from gpufix.fit import can_run_on_python, family, is_run_through_ptx, label
from gpufix.project.model import Entry
from gpufix.stack.pool import Pool, is_stable
from gpufix.stack.preferences import Preferences, get_precedence
from gpufix.stack.provider import Pick
from gpufix.stack.request import StackRequest
from gpufix.stack.search import StackSearch, find_smallest_conflict
from gpufix.stack.spellings import list_cuda_extras
from gpufix.versions import admits, find_exact_version, intersect, overlap, version

_MOST_REASONS = 4
_MOST_ALIKE = 2

AS_PINNED = "pinned, and this build fits"


def explain_choice(build: Build, stack: Sequence[Build], pool: Pool, request: StackRequest) -> str:
    if family(build).kind == "library":
        return _explain_library(build, stack, request)
    pin = request.pins.get(build.name, "")
    if not admits(pin, build.version):
        reason = f"the release nearest to {build.name}{pin} that fits"
    elif (pool.settings.repair or not (pin and find_exact_version(pin))) and any(
        build.key == kept.key for kept in pool.settings.kept
    ):
        reason = "already there, and it fits"
    elif pin and find_exact_version(pin):
        reason = AS_PINNED
    elif build in Preferences(pool, request).named(build.name):
        reason = "the newest release of the build that the project names"
    elif day := pool.settings.exclude_newer:
        reason = f"the newest release that fits, as of {day[:10]}"
    else:
        reason = "the newest release that fits"
    if build.name not in request.roots:
        reason = f"needed by {_join_names(_list_requirers(build, stack))}; {reason}"
    return reason + (", through PTX" if is_run_through_ptx(build, pool.target) else "")


def _explain_library(build: Build, stack: Sequence[Build], request: StackRequest) -> str:
    requirers = _list_requirers(build, stack)
    reasons = [f"required by {_join_names(requirers)}"] if requirers else []
    for user in stack:
        shared = [name for name in user.needs if name in build.provides]
        if shared and user not in requirers and family(user).kind != "library":
            reasons.append(f"{user.name} needs {shared[0]} and does not declare it")
    listed = "listed by the project" if build.name in request.libraries else "needed by a library"
    return "; ".join(reasons) or listed


def _list_requirers(build: Build, stack: Sequence[Build]) -> list[Build]:
    return [
        other
        for other in stack
        if build.name in group_requirements(other) or family(other).extends == build.name
    ]


def _join_names(builds: Iterable[Build]) -> str:
    return ", ".join(build.name for build in builds)


def explain_passed_over(stack: Sequence[Build], pool: Pool, request: StackRequest) -> Iterator[str]:
    """For each package, what is wrong with the build that pip would have taken."""
    python = pool.target.python or ""
    for build in stack:
        host = family(build).extends
        follows = host and (host in request.roots or build.name not in request.roots)
        if family(build).kind == "library" or follows:
            continue
        pin = request.pins.get(build.name, "")
        pinned = (other for other in _list_requirers(build, stack) if other.name in request.pins)
        asked = (find_specifier(other, build.name, pool.target) for other in pinned)
        plain = [
            other
            for other in pool.known(build.name, intersect(pin, *filter(None, asked)))
            if other.source == DEFAULT_SOURCE
            and is_stable(other)
            and can_run_on_python(other, python)
        ]
        usual = max(plain, key=lambda other: version(other.version), default=build)
        peers = () if host else stack  # The host follows an extension that is named without it.
        if usual.key != build.key and (fault := _find_fault(usual, peers, pool, request)):
            stays = admits(pin, build.version) and usual.version == build.version and pin
            same = f" {build.name} {build.version} for CUDA {build.cuda} fits, so your pin stays."
            yield fault.summary + (same if stays else "")
        elif (
            version(usual.version) > version(build.version)
            and (wish := request.roots.get(build.name))
            and (gone := (wish.extras & list_extras(build)) - list_extras(usual))
        ):
            yield f"{usual}, the newest, no longer has the extra {min(gone)}."


def _find_fault(
    build: Build, stack: Sequence[Build], pool: Pool, request: StackRequest
) -> Finding | None:
    """Why `build` cannot take the place of its namesake in `stack`. A package that requires it, or
    that it requires, would move along with it."""
    tied = {build.name, *group_requirements(build)}
    tied |= {other.name for other in _list_requirers(build, stack)}
    tied.discard(family(build).extends)
    peers = (other for other in stack if other.name not in tied and family(other).kind != "library")
    clashes = (pool.clash(build, other) for other in peers)
    return pool.fault(build, request.pins) or next(filter(None, clashes), None)


def list_swaps(stack: Sequence[Build], pool: Pool, request: StackRequest) -> Iterator[Change]:
    """Where the stack has another build than the one that the project names."""
    preferences = Preferences(pool, request)
    chosen = {build.name: build for build in stack}
    for name, wish in request.roots.items():
        build = chosen[name]
        named = preferences.named(name)
        rival = min((b for b in named if b.version == build.version), key=str, default=None)
        if build in named or not admits(wish.specifier, build.version):
            continue
        if rival or wish.local or wish.build:
            tagged = f"{build.version}+{wish.local or wish.build}"
            before = _describe_build(rival) if rival else tagged
            reason = _explain_swap(rival, stack, pool, request)
            yield Change(name, before, _describe_build(build), reason, "build")
    for name, wish in request.libraries.items():
        pin = wish.specifier and (find_exact_version(wish.specifier) or wish.specifier)
        if name not in chosen:
            yield Change(name, pin or "any", "removed", "this stack does not use it")
        elif not admits(wish.specifier, chosen[name].version):
            yield Change(name, pin, chosen[name].version, "it follows the stack")


def _explain_swap(
    rival: Build | None, stack: Sequence[Build], pool: Pool, request: StackRequest
) -> str:
    if rival is None:
        return "gpufix knows no such CUDA build"
    if not pool.settings.allows(rival.source):
        return f"{rival.source} is not among the sources"
    fault = _find_fault(rival, stack, pool, request)
    return fault.summary if fault else "it does not go with the rest of the stack"


def _describe_build(build: Build) -> str:
    """Its version and source. Those alone do not tell conda's builds apart."""
    runtime = f" for CUDA {build.cuda}" if build.conda else ""
    return label(build).removeprefix(f"{build.name} ") + runtime


def explain_impossible(pool: Pool, request: StackRequest) -> list[Finding]:
    """The faults of packages that fit nowhere; failing those, of the fewest that disagree."""
    names = sorted(request.roots, key=get_precedence)
    search = StackSearch(pool, request)
    hopeless = (name for name in names if not search.domain(name))
    faults = [fault for name in hopeless for fault in _explain_no_build(name, pool, request)]
    if not faults:

        def among(chosen: frozenset[str]) -> StackSearch:
            return StackSearch(pool, replace(request, roots={n: request.roots[n] for n in chosen}))

        core = find_smallest_conflict(names, lambda chosen: among(chosen).feasible() is not None)
        objections = [*_explain_held_back(core, pool, request), *among(core).objections()]
        faults = _select_varied(objections or _explain_absent_extras(core, pool, request))
        faults = faults or [_explain_disagreement(core, request)]
    return [replace(finding, severity="error") for finding in faults]


def _explain_held_back(
    names: Iterable[str], pool: Pool, request: StackRequest
) -> Iterator[Finding]:
    """Which pin keeps a package from its newest release, as numpy==1.19 does TensorFlow.

    Without this, the reasons would be about old releases that the user never asked for.
    """
    for name in sorted(names, key=get_precedence):
        offered = pool.offered(name, request.pins.get(name, ""))
        fitting = (build for build in offered if not pool.objection(build))
        if newest := max(fitting, key=lambda build: version(build.version), default=None):
            yield from islice(pool.against_pins(newest, request.pins), 1)


def _explain_absent_extras(
    names: Iterable[str], pool: Pool, request: StackRequest
) -> Iterator[Finding]:
    for name in sorted(names, key=get_precedence):
        pin = request.pins.get(name, "")
        for extra in sorted(request.roots[name].extras & list_cuda_extras(name)):
            having = sorted(
                {b.version for b in pool.known(name) if extra in list_extras(b)}, key=version
            )
            if having and not any(admits(pin, release) for release in having):
                yield Finding(
                    cause="cpu-only-build",
                    summary=f"{name}{pin} has no extra [{extra}], so pip would install it for the "
                    "CPU only. gpufix found no other CUDA extra of it that fits this request.",
                    evidence=(f"{name} {having[0]} to {having[-1]} have that extra",),
                    packages=(name,),
                )


def _explain_no_build(name: str, pool: Pool, request: StackRequest) -> list[Finding]:
    pin = request.pins.get(name, "")
    builds = pool.offered(name, pin)
    if not builds:
        return [_explain_not_offered(name, pin, pool)]
    python = pool.target.python or ""
    builds = [build for build in builds if can_run_on_python(build, python)] or builds
    builds.sort(key=lambda b: (version(b.version), b.source == DEFAULT_SOURCE), reverse=True)
    faults = {build: fault for build in builds if (fault := pool.fault(build, request.pins))}
    newest = _select_varied(f for build, f in faults.items() if build.version == builds[0].version)
    # Older releases mostly repeat the newest one's fault.
    others = {f.cause: f for f in reversed(faults.values())}
    found = [*newest, *(f for c, f in others.items() if all(c != f.cause for f in newest))]
    if found and builds[-1].version != builds[0].version:
        rest = f"No other release of {name}{pin} fits either, back to {builds[-1].version}."
        found[0] = replace(found[0], summary=f"{found[0].summary} {rest}")
    return found


def explain_other_python(
    faults: Sequence[Finding], pool: Pool, other: Pool, picks: Sequence[Pick]
) -> Finding:
    """One finding that names the Python, in place of `faults` on releases nobody asked for."""
    main = list(dict.fromkeys(p.build for p in picks if family(p.build).kind == "framework"))
    there = f"For Python {other.target.python} there is {', '.join(map(label, main))}."
    return Finding(
        cause=faults[0].cause,
        summary=f"The project needs {_join_names(main)}, and nothing for Python "
        f"{pool.target.python} fits this target. {there}",
        packages=tuple(build.name for build in main),
    )


def explain_cpu_only(entry: Entry) -> Finding:
    return Finding(
        cause="cpu-only-build",
        summary=f"{entry.text} runs on the CPU only, and none of its CUDA extras fits this target "
        "with the pins and the sources in use.",
        evidence=(f"{entry.origin}; to stay on the CPU, write {entry.name}[cpu]",),
        packages=(entry.name or "",),
    )


def _explain_not_offered(name: str, pin: str, pool: Pool) -> Finding:
    if not overlap(pin, pin):
        summary = f"The project contradicts itself: no version satisfies {name}{pin}."
        fix = f"Keep one requirement on {name}."
        return Finding(cause="package-mismatch", summary=summary, fix=fix, packages=(name,))
    elsewhere = sorted({build.source for build in pool.known(name, pin)})
    if not elsewhere:
        return Finding(
            cause="package-mismatch",
            confidence="possible",
            summary=f"{name}{pin} for {pool.target.platform} is unknown to gpufix, "
            "which cannot tell whether it fits.",
            fix=f"If it exists, measure it: gpufix learn '{name}{pin}'",
            packages=(name,),
        )
    return Finding(
        cause="package-mismatch",
        summary=f"No build of {name}{pin} is available from the sources in use.",
        evidence=(f"known on: {', '.join(elsewhere)}",),
        fix="Allow another source, or another release.",
        packages=(name,),
    )


def _select_varied(findings: Iterable[Finding]) -> list[Finding]:
    """The first few, with every cause that occurs among them."""
    alike: dict[object, list[Finding]] = {}
    for finding in dict.fromkeys(findings):
        alike.setdefault((finding.cause, finding.packages), []).append(finding)
    distinct = [finding for group in alike.values() for finding in group[:_MOST_ALIKE]]
    first_of_cause = {finding.cause: finding for finding in reversed(distinct)}.values()
    shown = {*first_of_cause}
    shown.update([f for f in distinct if f not in shown][: max(0, _MOST_REASONS - len(shown))])
    return [finding for finding in distinct if finding in shown]


def _explain_disagreement(names: frozenset[str], request: StackRequest) -> Finding:
    wishes = " and ".join(str(request.roots[name]) for name in sorted(names, key=get_precedence))
    return Finding(
        cause="package-mismatch",
        summary=f"No builds that fit this target meet all the requirements of {wishes}.",
        packages=tuple(sorted(names)),
    )
