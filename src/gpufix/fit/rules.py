"""Applies the cited rules of `knowledge/rules/`."""

from collections.abc import Iterator, Mapping
from functools import cache

from gpufix.catalog.builds import Build
from gpufix.catalog.requirements import Dependency
from gpufix.catalog.rules import BuildMatch, Rule, find_rules, is_known_within
from gpufix.findings import Finding
from gpufix.fit.verdict import label
from gpufix.target import Target
from gpufix.versions import admits, overlap, split_requirement


def apply_build_rules(build: Build, target: Target) -> Iterator[Finding]:
    """The findings of the rules that depend on `build` and the machine alone."""
    for rule in _select_rules(build, target):
        if not rule.beside and not rule.hold:
            yield _make_finding(rule, build)


def apply_pair_rules(build: Build, other: Build, target: Target) -> Iterator[Finding]:
    """The findings of the rules that fire when `other` is installed with `build`."""
    for rule in _select_rules(build, target):
        if rule.beside:
            fires = _is_selected(rule.beside, other)
        elif rule.hold:
            held = _parse_hold(rule)
            fires = held.name == other.name and not admits(held.specifier, other.version)
        else:
            continue
        if fires:
            yield _make_finding(rule, build, other.name, f"beside {label(other)}")


def judge_pins(build: Build, others: Mapping[str, str], target: Target) -> Iterator[Finding]:
    """The findings of the rules that fire on the versions in `others`, such as {"numpy": ">=2"}."""
    for held, rule in list_rule_holds(build, target):
        if not overlap(held.specifier, others.get(held.name, "")):
            yield _make_finding(rule, build, held.name, f"beside {held.name}{others[held.name]}")


def list_rule_holds(build: Build, target: Target) -> list[tuple[Dependency, Rule]]:
    """The limits that `build` needs on other packages, such as numpy<2, each with its rule."""
    rules = _select_rules(build, target)
    return [(_parse_hold(rule), rule) for rule in rules if rule.hold and not rule.beside]


@cache
def _select_rules(build: Build, target: Target) -> tuple[Rule, ...]:
    of_build = (rule for rule in find_rules(build.name) if _is_selected(rule.build, build))
    return tuple(rule for rule in of_build if is_rule_for_target(rule, target))


def _is_selected(match: BuildMatch, build: Build) -> bool:
    return (
        build.name in match.packages
        and (not match.sources or build.source in match.sources)
        and is_known_within(match.versions, build.version)
        and is_known_within(match.cuda, build.cuda)
        and is_known_within(match.cudnn, build.cudnn)
    )


def is_rule_for_target(rule: Rule, target: Target) -> bool:
    """Whether `target` meets the rule's conditions on the machine."""
    gpus = [(gpu.compute_capability, gpu.driver or target.driver) for gpu in target.gpus]
    return (
        (not rule.platforms or target.platform in rule.platforms)
        and is_known_within(rule.python, target.python)
        and is_known_within(rule.glibc, target.glibc)
        and max(len(target.gpus), 1) >= rule.least_gpus
        and any(
            is_known_within(rule.capability, capability)
            and is_known_within(rule.driver, driver and driver.partition(".")[0])
            for capability, driver in gpus or [("", target.driver)]
        )
    )


@cache
def _parse_hold(rule: Rule) -> Dependency:
    return Dependency(*split_requirement(rule.hold))


def _make_finding(rule: Rule, build: Build, other: str = "", beside: str = "") -> Finding:
    return Finding(
        cause=rule.cause,
        severity=rule.severity,
        summary=f"{label(build)} {rule.summary}",
        evidence=tuple(filter(None, [beside, f"symptom: {rule.symptom}", f"source: {rule.cite}"])),
        fix=rule.fix,
        packages=tuple(filter(None, [build.name, other])),
        rule=rule.id,
    )
