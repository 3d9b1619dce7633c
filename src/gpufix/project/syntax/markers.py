"""Combines environment markers, and evaluates their clauses on extras and groups."""

import re
from collections.abc import Collection, Iterator

from packaging.markers import Marker
from packaging.utils import canonicalize_name

_VALUE = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_TOKEN = re.compile(rf"[()]|\band\b|\bor\b|{_VALUE} (?:not in|\S+) {_VALUE}")
_ON_EXTRA = re.compile(r'extra (==|!=) "(.*)"|"(.*)" (==|!=) extra')
_IN_LOCK = re.compile(r'"(.*)" (in|not in) (extras|dependency_groups)')


def join_markers(*markers: str) -> str:
    """A marker that holds where all of `markers` do. An empty one holds everywhere."""
    parts = list(dict.fromkeys(filter(None, markers)))
    return " and ".join(f"({p})" if " or " in p and len(parts) > 1 else p for p in parts)


def name_group_as_extra(name: str) -> str:
    return f"group-{name}"


def evaluate_extras(marker: str, extras: Collection[str]) -> str | None:
    """What is left of `marker` once `extras` are chosen; None if it can no longer hold.

    With the extra "gpu", `extra == "gpu" and os_name == "nt"` gives `os_name == "nt"`.
    A group is among `extras` under the name that `name_group_as_extra` gives it.
    """
    if "extra" not in marker and "dependency_groups" not in marker:
        return marker
    return _evaluate_words(iter(_TOKEN.findall(str(Marker(marker)))), extras)


def _evaluate_words(words: Iterator[str], extras: Collection[str]) -> str | None:
    alternatives: list[list[str | None]] = [[]]
    for word in words:
        if word == ")":
            break
        if word == "or":
            alternatives.append([])
        elif word != "and":
            alternatives[-1].append(
                _evaluate_words(words, extras) if word == "(" else _evaluate_clause(word, extras)
            )
    possible = [join_markers(*filter(None, parts)) for parts in alternatives if None not in parts]
    if not possible:
        return None
    return " or ".join(dict.fromkeys(possible)) if all(possible) else ""


def _evaluate_clause(text: str, extras: Collection[str]) -> str | None:
    if member := _IN_LOCK.fullmatch(text):
        name = member[1] if member[3] == "extras" else name_group_as_extra(member[1])
        return "" if (canonicalize_name(name) in extras) == (member[2] == "in") else None
    if not (found := _ON_EXTRA.fullmatch(text)):
        return text
    chosen = canonicalize_name(found[2] or found[3] or "") in extras
    return "" if chosen == ("==" in (found[1], found[4])) else None
