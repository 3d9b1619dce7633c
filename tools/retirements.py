"""Measures `knowledge/retirements/` from releases on PyPI. No code of theirs is run.

python tools/retirements.py [PACKAGE...]     # default: all of knowledge/interfaces.toml
"""

import ast
import re
import sys
import warnings
from bisect import bisect
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from releases import choose_archives, read_sources

from gpufix.catalog.interfaces import load_measured_packages
from gpufix.catalog.retirements import RETIRING
from gpufix.indexes.selection import choose_indexes

FOLDER = Path(__file__).resolve().parents[1] / "knowledge" / "retirements"
STRINGS = r"""((?:[rf]{0,2}(?:"(?:[^"\\\n]|\\.)+"|'(?:[^'\\\n]|\\.)+')[\s+\\]*)+)"""
RAISES = (
    re.compile(rf"raise [\w.]+(?:\(\s*{STRINGS})?"),
    re.compile(rf"(?:msg|message) = \(?\s*{STRINGS}\)?\s*raise "),
)
VARYING = r"\{[^{}]*\}|%(?:\(\w+\))?[sdr]|\n"
MAY_RETIRE = r"longer|more|deprecated|moved|renamed|replaced|older"
NO_RETIREMENT = (
    r"will be|[Bb]oth|cannot be passed|together|pip install|same time|no attribute|download"
)
ALIKE = 0.6
SHORTEST, LONGEST = 36, 110


class Raise(NamedTuple):
    place: str
    message: str
    retires: bool


def read_literal(strings):
    """The text of adjacent string literals, with {} for what an f-string fills in."""
    try:
        nodes = [ast.parse(f"({strings.rstrip().rstrip('+')})", mode="eval").body]
    except (SyntaxError, ValueError):
        return ""
    text = ""
    while nodes:
        match nodes.pop(0):
            case ast.BinOp(left, _, right):
                nodes[:0] = left, right
            case ast.JoinedStr(values):
                nodes[:0] = values
            case ast.Constant(str(value)):
                text += value
            case _:
                text += "{}"
    return text


def list_messages(source):
    """What each `raise` says, and where. Of a message that retires, its longest fixed part."""
    text = source.decode(errors="replace")
    starts, places, owner = [0], [""], ""
    for found in re.finditer(r"(?m)^( *)(?:def|class) (\w+)", text):
        owner = owner if found[1] else found[2]
        starts.append(found.start())
        places.append(f"{owner}.{found[2]}")
    for found in (found for pattern in RAISES for found in pattern.finditer(text)):
        place, strings = places[bisect(starts, found.start()) - 1], found[1] or ""
        literal = read_literal(strings) if re.search(MAY_RETIRE, strings) else ""
        parts = (" ".join(part.split()) for part in re.split(VARYING, literal))
        part = max((one for one in parts if re.search(RETIRING, one)), key=len, default="")
        if len(part) >= SHORTEST and not re.search(NO_RETIREMENT, literal):
            yield Raise(place, part[:LONGEST].partition("http")[0].strip(), retires=True)
        else:
            yield Raise(place, strings, retires=False)


def is_rewording(new, old):
    """A `raise` whose message cannot be read may have said the same."""
    if old.place != new.place:
        return False
    return not old.message or SequenceMatcher(None, old.message, new.message).ratio() > ALIKE


def measure(archives):
    """For each message that retires, the number of the first release that refuses the same thing.

    It is 0 where that is not known.
    """
    firsts, before, modules = {}, set(), {}
    for number, archive in enumerate(archives):
        modules = {
            one: modules[one] if one in modules else list(list_messages(one))
            for one in read_sources(archive)
        }
        now = {one for module in modules.values() for one in module}
        gone = before - now
        for new in now - firsts.keys():
            replaced = [old for old in gone if new.retires and is_rewording(new, old)]
            is_unclear = any(not old.message for old in replaced)
            firsts[new] = 0 if is_unclear else min(map(firsts.get, replaced), default=number)
        before = now
    latest_first = sorted(firsts, key=firsts.get, reverse=True)
    return {one.message: firsts[one] for one in latest_first if one.retires}


def format_file(package, releases, firsts):
    news = sorted((first, message) for message, first in firsts.items() if first)
    lines = (f"{releases[first - 1]}\t{message}\n" for first, message in news)
    return f"# Read from the releases of {package} on PyPI.\n{''.join(lines)}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    indexes = choose_indexes((), offline=False)
    for package in sys.argv[1:] or load_measured_packages():
        files = indexes.list_files("pypi", "", package)
        archives = choose_archives(files, load_measured_packages()[package])
        firsts = measure(indexes.session.get(one.url).content for one in archives.values())
        if any(firsts.values()):
            text = format_file(package, list(archives), firsts)
            (FOLDER / f"{package}.tsv").write_text(text, "utf-8")
        print(package, len(archives), "releases", flush=True)
