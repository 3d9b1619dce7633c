"""The resolver against a search that tries everything, on the knowledge that ships.

The slow search shares only the judgement and the ranking of single builds with the resolver.
"""

import os
from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import list_dependencies
from gpufix.fit import (
    LAST_RESORT,
    family,
    find_unmet_needs,
    judge,
    judge_build,
    judge_machine,
    judge_pair,
)
from gpufix.project.files import read_project
from gpufix.stack.pool import Pool
from gpufix.stack.preferences import Preferences, get_precedence, list_criteria
from gpufix.stack.request import StackSettings, make_request
from gpufix.versions import admits, find_exact_version, overlap
from support.stacks import SHIPPED, builds, resolve, target

DRIVERS = ["410", "418.87", "450.102.04", "470", "515", "525", "535", "550", "570", "580", "595"]
GPUS = ["3.5", "3.7", "5.2", "6.1", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"]
GPUS += ["7.0+12.0", "6.1+8.6"]
REQUESTS = [
    ["torch"],
    ["onnxruntime-gpu"],
    ["torch", "torchvision"],
    ["torch", "onnxruntime-gpu"],
    ["torch", "ctranslate2"],
    ["torch", "torchaudio", "onnxruntime-gpu"],
]


@st.composite
def cases(draw):
    platform = draw(st.sampled_from(["linux-64"] * 4 + ["win-64"] * 2 + ["linux-aarch64"]))
    gpus = draw(st.sampled_from(GPUS))
    working = [d for d in DRIVERS if not any(judge_machine(target(gpus, d, platform=platform)))]
    python = draw(st.sampled_from(["3.6", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13"]))
    on = target(gpus, draw(st.sampled_from(working)), python, platform)
    specs = []
    for name in draw(st.sampled_from(REQUESTS)):
        known = [b for b in SHIPPED.builds(name, platform) if python in (b.pythons or [python])]
        versions = sorted({b.version for b in known if not b.yanked})
        operator = draw(st.sampled_from(["", "==", "==", "<=", ">="])) if versions else ""
        specs.append(name + (operator and operator + draw(st.sampled_from(versions))))
    options = draw(st.sampled_from([{}, {"sources": ("pypi",)}, {"conda": True}]))
    return " ".join(specs), on, options


def get_along(a, b, on, last_resort):
    for finding in judge_pair(a, b, on):
        if finding.severity == "error" or (finding.rule == LAST_RESORT and not last_resort):
            return False
    ours, theirs = list_dependencies(a, on), list_dependencies(b, on)
    return all(overlap(x.specifier, y.specifier) for x in ours for y in theirs if x.name == y.name)


def meets(build, user, need):
    return admits(need.specifier, build.full_version) and (build.conda or not user.conda)


def can_complete(stack, wants, pool, last_resort):
    """Whether libraries can be added to `stack` until all of `wants` and all needs are met."""
    on = pool.target

    def with_library(build, extras):
        fits = judge_build(build, on).fits and all(
            get_along(build, other, on, last_resort) for other in stack
        )
        brought = [(build, need) for need in list_dependencies(build, on, extras)]
        return fits and can_complete([*stack, build], wants[1:] + brought, pool, last_resort)

    names = {build.name: build for build in stack}
    if wants:
        user, need = wants[0]
        if need.name in names:
            there = names[need.name]
            more = set(list_dependencies(there, on, need.extras)) - set(
                list_dependencies(there, on)
            )
            rest = wants[1:] + [(there, one) for one in sorted(more, key=str)]
            return meets(there, user, need) and can_complete(stack, rest, pool, last_resort)
        pinned = need.specifier and find_exact_version(need.specifier)
        options = pool.offered(need.name, unstable=bool(pinned)) if need.name in packages() else []
        options = [build for build in reversed(options) if meets(build, user, need)]
        if not options and not user.conda:
            return can_complete(stack, wants[1:], pool, last_resort)
        return any(with_library(build, need.extras) for build in options)
    unmet = [library for libraries in find_unmet_needs(stack).values() for library in libraries]
    holders = [
        [
            build
            for name in SHIPPED.list_providers(library, on.platform)
            for build in reversed(pool.offered(name))
            if name not in names
            and library in build.provides
            and judge_build(build, on).fits
            and all(get_along(build, other, on, last_resort) for other in stack)
        ]
        for library in unmet
    ]
    return not unmet or any(with_library(build, frozenset()) for build in min(holders, key=len))


def brute_force(specs, on, options):
    pool = Pool(SHIPPED, on, StackSettings(**options))
    request = make_request(read_project([], specs.split()), on)
    rank = Preferences(pool, request).rank
    lists = [
        [b for b in pool.offered(name, request.pins.get(name, "")) if judge_build(b, on).fits]
        for name in sorted(request.roots, key=get_precedence)
    ]

    def score(stack):
        named = {build.name: build for build in stack}
        return [criterion(named[name], named) for name, criterion in list_criteria(stack, rank)]

    for last_resort in (False, True):
        pairs = {
            (a, b)
            for first, second in combinations(lists, 2)
            for a, b in product(first, second)
            if get_along(a, b, on, last_resort)
        }
        stacks = [s for s in product(*lists) if pairs.issuperset(combinations(s, 2))]
        for stack in sorted(stacks, key=score):
            wants = [(build, need) for build in stack for need in list_dependencies(build, on)]
            if can_complete(list(stack), wants, pool, last_resort):
                return stack, score
    return None, score


@given(cases())
@settings(max_examples=int(os.environ.get("GPUFIX_EXAMPLES", 150)))
def test_each_answer_fits_and_none_is_better(case):
    specs, on, options = case
    answer = resolve(specs, on, **options)
    best, score = brute_force(specs, on, options)
    if answer.status == "impossible":
        assert best is None
        assert answer.findings
        answer = resolve(specs, on, relax=True, **options)
        assert (answer.status == "relaxed") == any(c.name != "driver" for c in answer.changes)
    else:
        main = [build for build in builds(answer).values() if family(build).kind != "library"]
        assert best is not None
        assert score(main) == score(best)
    if answer.stack:
        assert judge(list(builds(answer).values()), answer.target).fits
