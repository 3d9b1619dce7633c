"""Turns a conda match spec into a project's entry, with its version as PEP 440 spells it."""

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import translate_conda_name
from gpufix.conda.specs import parse_spec
from gpufix.project.model import Entry, Origin
from gpufix.system.redaction import strip_credentials

_SUBDIR = re.compile(r"/(noarch|(linux|osx|win)-\w+)$")


def parse_conda_entry(text: str, origin: Origin) -> Entry:
    """Its requirement never allows more than `text` does, where PEP 440 can spell the version."""
    if not (spec := parse_spec(text)):
        shown = strip_credentials(" ".join(text.split()))[:200]
        remedy = "Write it as `numpy=1.26`. What only pip understands goes under `- pip:`."
        raise origin.make_error(f"not a conda package spec: {shown!r}", remedy)
    text, channel, conda_name, version, build = spec
    name = translate_conda_name(conda_name)
    alternatives = [_translate_version(one) for one in _list_alternatives(version)]
    requirement = None
    with suppress(InvalidRequirement):  # conda also has names such as _libgcc_mutex.
        requirement = Requirement(name)
        requirement.specifier = SpecifierSet(alternatives[-1])
    return Entry(
        text=text,
        installer="conda",
        origin=origin,
        name=canonicalize_name(name) if requirement else name,
        requirement=requirement,
        alternatives=tuple(alternatives) if len(alternatives) > 1 else (),
        channel=_SUBDIR.sub("", channel),
        build=build,
    )


def _list_alternatives(version: str) -> list[str]:
    """Without parentheses: "(1|2),<3" gives "1,<3" and "2,<3"."""
    if not (group := re.search(r"\(([^()]*)\)", version)):
        return re.sub(r"[()]", "", version).split("|")
    before, after = version[: group.start()], version[group.end() :]
    choices = (before + part + after for part in group[1].split("|"))
    return list(dict.fromkeys(one for choice in choices for one in _list_alternatives(choice)))


def _translate_version(version: str) -> str:
    return str(SpecifierSet(",".join(filter(None, map(_translate_clause, version.split(","))))))


def _translate_clause(clause: str) -> str:
    version = clause.lstrip("<>=!~")
    operator = clause.removesuffix(version)
    series = operator == "=" or version.endswith("*")
    version = version.rstrip(".*")
    operator = "==" if operator in ("", "=") else operator
    for ending in (".*", "") if series else ("",):
        with suppress(InvalidSpecifier):
            return str(Specifier(f"{operator}{version}{ending}"))
    return ""
