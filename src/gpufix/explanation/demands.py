"""Finds where a message itself says which package it needs, and in which versions."""

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from gpufix.catalog.symptoms import load_explain_tables
from gpufix.versions import normalise_name

_DEMANDING = (
    r"(?i)requir|need|install|up[gd]|removed|dropped|missing|support|must|depends|newer|older"
)


class Demand(Struct, frozen=True):
    name: str
    specifier: str
    """Empty if the package is absent, or too old by an unknown amount."""
    line: str
    asker: str = ""
    upgrades: bool = False
    extra: str = ""


def list_demands(
    lines: Sequence[str], patterns: dict[str, str], name_package: Callable[[str], str]
) -> Iterator[Demand]:
    """In the order of the `patterns`. `name_package` gives nothing for a word that is none."""
    terms = load_explain_tables().terms
    telling = [_join_numbers(line) for line in lines if re.search(_DEMANDING, line)]
    for pattern, form in patterns.items() if telling else ():
        whole = re.sub(r"@(\w+)", lambda term: terms[term[1]], pattern)
        for line in telling:
            for found in re.finditer(f"(?i)(?={whole})", line):
                parts = found.groupdict("")
                bound = re.sub(r"\s", "", parts.get("bound", "").replace(" and ", ",")).rstrip(".,")
                if name := name_package(normalise_name(parts["name"])):
                    specifier = "" if form == "upgrade" else form.format(bound)
                    asker, extra = parts.get("asker", ""), parts.get("extra", "")
                    yield Demand(name, specifier, line, asker, form == "upgrade", extra)


def _join_numbers(line: str) -> str:
    """Some packages print a version as a list or a tuple, such as ">=[1, 2, 0]"."""
    return re.sub(r"(?<=[<>=])[\[(](\d+(?:, \d+)+)[\])]", lambda m: m[1].replace(", ", "."), line)
