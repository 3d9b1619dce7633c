"""The versions that end a clash, where the rules, the known limits or measurements tell them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.import_errors import match_import_error
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.rules import Rule, load_limits, load_rules
from gpufix.explanation.calls import InterfaceChange, find_changes
from gpufix.explanation.clashes import Clash
from gpufix.explanation.presence import is_met
from gpufix.fit import family, judge_pair
from gpufix.fit.limits import find_broken_limits
from gpufix.target import Target
from gpufix.versions import admits, split_requirement, version

_ONE_QUOTE = str.maketrans('"`', "''")


class Bound(Struct, frozen=True):
    requirements: tuple[str, ...] = ()
    """Any one of them cures it. The first is the smaller change."""
    rule: Rule | None = None
    """A rule about two builds, whose fix says what to do."""
    usual_hold: str = ""
    """It cures the clash only if its package is the asker, which the text does not show."""
    change: InterfaceChange | None = None
    """The change of an interface that it comes from."""


def find_bound(clash: Clash, versions: Mapping[str, str]) -> Bound | None:
    """`versions` are those that the text or the environment gives."""
    if (demand := clash.demand) and demand.specifier:
        return Bound((demand.name + demand.extra + demand.specifier,))
    if ranked := sorted(_list_bounds(clash, versions), key=lambda entry: entry[0]):
        return ranked[0][1]
    shown = [clash.failure.supplier, *clash.failure.packages]
    if clash.call and (
        changes := find_changes(clash.call, clash.caller, shown, clash.named, versions)
    ):
        return Bound(tuple(one.package + one.specifier for one in changes), change=changes[0])
    if hidden := clash.find_hidden_failure(versions):
        own = (one for one in load_limits() if hidden in one.packages)
        holds = [one.hold for one in own if admits(one.versions, versions[hidden])]
        unmet = [hold for hold in holds if not is_met(hold, versions)]
        return Bound(tuple(unmet)) if unmet else None
    broken = find_broken_limits(versions) if clash.on_import and not demand else ()
    for package, limit in broken:
        held = split_requirement(limit.hold)[0]
        if held in versions and package in shown and clash.failure.supplier in ("", held):
            return Bound((limit.hold,))
    return None


def _list_bounds(clash: Clash, versions: Mapping[str, str]) -> Iterator[tuple[int, Bound]]:
    """Each with its rank. One about the very packages of the traceback comes first."""
    supplier, running = clash.failure.supplier, set(clash.failure.packages)
    rules = [rule for rule in load_rules() if not rule.capability and _shows(rule.symptom, clash)]
    known = [
        (one.packages, one.versions, one.hold)
        for one in load_limits()
        if _shows(one.symptom, clash)
    ]
    known += ((rule.build.packages, rule.build.versions, rule.hold) for rule in rules if rule.hold)
    for names, span, hold in known:
        if is_met(hold, versions):
            continue
        held, specifier, _ = split_requirement(hold)
        within = [name for name in names if not versions.get(name) or admits(span, versions[name])]
        past = re.search(r"<(\d[^,]*)", span)
        if supplier in within and past and held not in running:
            yield 1, Bound((f"{supplier}>={past[1]}",), usual_hold="" if running else hold)
        elif named := [
            n for n in within if n in (*running, supplier) or (held in running and n in versions)
        ]:
            yield 0, Bound((hold, *([f"{named[0]}>={past[1]}"] if past else [])))
        elif held == supplier or (clash.kind == "module" and specifier and held not in versions):
            yield 2, Bound((hold,))
    for rule in rules:
        if rule.beside and supplier in rule.beside.packages:
            yield 1, Bound(rule=rule)


def _shows(symptom: str, clash: Clash) -> bool:
    """Whether the clash has this message. All the messages of one kind of binary count alike."""
    if clash.kind == "binary" and (ours := match_import_error(symptom)):
        theirs = match_import_error(clash.message)
        return bool(theirs and theirs[0] == ours[0])
    parts = (re.sub(r"^\w+Error: ", "", part) for part in symptom.split("; "))
    return any(part.translate(_ONE_QUOTE) in clash.message.translate(_ONE_QUOTE) for part in parts)


def list_partners(
    name: str, hosts: Sequence[Build], target: Target
) -> tuple[Build, list[str]] | None:
    """The host of the extension `name`, and its releases that have a build for it, oldest first."""
    builds = Catalog().builds(name, target.platform)
    for host in hosts:
        own = (build for build in builds if family(build).extends == host.name and host.source)
        if fitting := {b.version for b in own if not any(judge_pair(b, host, target))}:
            return host, sorted(fitting, key=version)
    return None
