"""Expands the curated tables of `knowledge/documented/` into builds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import cache
from itertools import product
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from gpufix.catalog.builds import Build, Code
from gpufix.catalog.documented import BuildListing, DocumentedTable, Fact, ReleaseGroup, Traits
from gpufix.catalog.files import read_knowledge, read_knowledge_folder
from gpufix.catalog.libraries import list_part_stems, load_libraries, make_library_name
from gpufix.catalog.lookup import read_builds
from gpufix.catalog.packages import packages
from gpufix.catalog.rules import is_known_within
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.errors import InputError
from gpufix.paths import locate_shipped
from gpufix.target import Platform
from gpufix.versions import admits

_FOLDER = "documented"
_PACKAGE = re.compile(r"[^\[<>=~!;]+")
Days = Mapping[str, Mapping[str, date]]
"""For each package and version, the day of its release."""


class _Slot(NamedTuple):
    """One build of a listing, before the facts give it its traits."""

    listing: BuildListing
    release: str
    pythons: str
    name: str
    version: str
    platform: Platform
    cuda: str


def list_documented_builds() -> list[Build]:
    """Every build that the shipped tables list."""
    tables = read_knowledge_folder(_FOLDER, DocumentedTable)
    days = {name: days for table in tables for name, days in table.released.items()}
    return add_dates([build for table in tables for build in expand(table)], days)


def expand(table: DocumentedTable) -> list[Build]:
    base = DocumentedTable()
    if table.base:
        base = read_knowledge(f"{_FOLDER}/{table.base}", DocumentedTable)
    facts = base.fact + table.fact
    if unknown := {entry.cite for entry in (*table.listing, *table.fact)} - table.cites.keys():
        problem = f"No source is called {min(unknown)}."
        raise InputError(problem, where=_FOLDER, remedy="Add it to [cites].")
    return [
        _make_build(slot, _collect_traits(slot, facts), table.cites[listing.cite])
        for listing in table.listing
        for slot in _list_slots(listing, base.release + table.release)
    ]


def _list_slots(listing: BuildListing, groups: Sequence[ReleaseGroup]) -> Iterator[_Slot]:
    for group in groups:
        release = group.name or next(iter(group.of.values()))
        if is_known_within(listing.releases, release):
            variants = listing.variants.replace("{release}", release).split() or [""]
            listed = [
                (name, version)
                for name, versions in group.of.items()
                for version in versions.split()
                if _is_among(name, listing.packages) and is_known_within(listing.versions, version)
            ]
            for (name, version), platform, cuda in product(listed, listing.platforms, variants):
                yield _Slot(listing, release, group.pythons, name, version, platform, cuda)


def _is_selected(fact: Fact, slot: _Slot) -> bool:
    return (
        _is_among(slot.name, fact.packages)
        and _is_among(slot.platform, fact.platforms)
        and _is_among(slot.listing.source, fact.sources)
        and is_known_within(fact.releases, slot.release)
        and is_known_within(fact.cuda, slot.cuda)
        and is_known_within(fact.versions, slot.version)
    )


def _collect_traits(slot: _Slot, facts: Sequence[Fact]) -> Traits:
    values: dict[str, object] = {"pythons": slot.pythons}
    requires: dict[str, str] = {}
    stated: list[Fact | BuildListing] = [fact for fact in facts if _is_selected(fact, slot)]
    for fact in [*stated, slot.listing]:
        values |= fact.set
        for line in _check_traits(fact).requires:
            requires[_get_subject(_fill_placeholders(line, slot))] = line
    text = msgspec.json.encode(values | {"requires": list(requires.values())}).decode()
    return msgspec.json.decode(_fill_placeholders(text, slot), type=Traits)


def _get_subject(requirement: str) -> str:
    """What a later requirement must share to replace this one: the package and any extra marker."""
    marker = requirement.partition(";")[2]
    return f"{_PACKAGE.findall(requirement)[0]}{marker if 'extra' in marker else ''}"


def _check_traits(fact: Fact | BuildListing) -> Traits:
    try:
        return msgspec.convert(fact.set, Traits)
    except msgspec.ValidationError as error:
        where = f"knowledge/{_FOLDER}, the fact that sets {fact.set}"
        raise InputError(str(error), where=where, remedy="Correct this fact.") from error


def _fill_placeholders(text: str, slot: _Slot) -> str:
    series = slot.release.split(".")[:2]
    for placeholder, value in (
        ("{series}", ".".join(series)),
        ("{series_digits}", "".join(series)),
        ("{version}", slot.version),
        ("{release}", slot.release),
        ("{cuda}", slot.cuda),
        ("{digits}", slot.cuda.replace(".", "")),
        ("{major}", slot.cuda.partition(".")[0]),
    ):
        text = text.replace(placeholder, value)
    return text


def _make_build(slot: _Slot, traits: Traits, cite: str) -> Build:
    archs = tuple(f"sm_{arch}" if arch[0].isdigit() else arch for arch in traits.archs.split())
    return Build(
        name=slot.name,
        version=slot.version,
        local=traits.local,
        source=slot.listing.source,
        index=traits.index,
        platform=slot.platform,
        evidence="documented",
        cite=cite,
        yanked=traits.yanked,
        pythons=tuple(traits.pythons.split()),
        requires_python=traits.requires_python,
        glibc=traits.glibc,
        tags=_make_tags(traits),
        conda=traits.conda,
        cuda=slot.cuda or None,
        cudnn=traits.cudnn or None,
        abi=traits.abi,
        code=(Code(library="kernels", archs=archs),) if archs else (),
        carries=traits.carries,
        needs=_list_file_names(traits.needs, slot, traits),
        provides=_list_file_names(traits.provides, slot, traits),
        requires=traits.requires,
    )


def _make_tags(traits: Traits) -> tuple[str, ...]:
    if not traits.platform_tag:
        return ()
    pythons = traits.pythons.split()
    starts = [traits.python_tag] if traits.python_tag else map(_make_cpython_tag, pythons)
    return tuple(f"{start}-{traits.platform_tag}" for start in starts)


def _make_cpython_tag(python: str) -> str:
    """The Python and ABI tags. The ABI lost its "m" flag in 3.8 (bpo-36707)."""
    tag = "cp" + python.replace(".", "")
    return f"{tag}-{tag}m" if Version(python) < Version("3.8") else f"{tag}-{tag}"


def _list_file_names(names: str, slot: _Slot, traits: Traits) -> tuple[str, ...]:
    """The files that the stems `names` stand for. A library that this CUDA lacks has none."""
    stems = []
    for name in names.split():
        stem = name.removesuffix("-parts")
        if stem not in load_libraries():
            remedy = "Correct the name, or add it to knowledge/libraries.toml."
            raise InputError(f"No library is called {name}.", where=_FOLDER, remedy=remedy)
        stems += [stem] if stem == name else list_part_stems(stem, traits.cudnn)
    files = (make_library_name(s, slot.platform, slot.cuda or "0", traits.cudnn) for s in stems)
    return tuple(sorted(filter(None, files)))


def _is_among(value: str, chosen: Sequence[str]) -> bool:
    return not chosen or value in chosen


def add_dates(builds: Sequence[Build], stated: Days) -> list[Build]:
    """Gives each build its release day, for `--exclude-newer`: as `stated`, or as on PyPI.

    The PyTorch index has stamped some files later than their release, so its times are not used. A
    wheel that was built for a torch is no older than that torch: torch-scatter 2.1.2 is from 2023,
    and its wheel for torch 2.8 from 2025. Where neither day is known, the date stays empty.
    """
    twins = cache(_read_measured_days)

    def own_day(build: Build) -> str:
        day = stated.get(build.name, {}).get(build.version)
        return day.isoformat() if day else twins(build.name).get(build.version, "")

    frameworks = [b for b in builds if packages()[b.name].kind == "framework" and own_day(b)]

    @cache
    def first_day(host: str, specifier: str) -> str:
        hosts = (b for b in frameworks if b.name == host and admits(specifier, b.version))
        return min(map(own_day, hosts), default="")

    def day(build: Build) -> str:
        if build.conda and build.conda.series:
            # "cudatoolkit 10.0" stands for many files, and one was there for its first user.
            return min((own_day(b) for b in frameworks if b.cuda == build.cuda), default="")
        host = packages()[build.name].extends
        asked = (r for r in map(Requirement, build.requires if host else ()) if r.name == host)
        days = [own_day(build), *(first_day(host, str(r.specifier)) for r in asked)]
        return max(days) if all(days) else ""

    return [replace(build, released=day(build)) for build in builds]


def _read_measured_days(name: str) -> dict[str, str]:
    """The first upload of each measured release, on any platform."""
    paths = (locate_shipped("knowledge") / "builds" / name).glob(f"*.{DEFAULT_SOURCE}.jsonl")
    uploads = {(b.released, b.version) for path in paths for b in read_builds(path) if b.released}
    return {version: day for day, version in sorted(uploads, reverse=True)}
