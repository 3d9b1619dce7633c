"""Compiles the patterns of wordings, and only those that a text has the words for.

Compiling all of them would take longer than the rest of a run.
"""

import re
from collections.abc import Iterable, Mapping

_TERM = re.compile(r"<(\w+)>")
_FEW_WORDS = r" (?:\w+ ){0,4}"
_MANY_WORDS = r" (?:\w+ ){0,24}"
_NOT_LITERAL = re.compile(r"\\[wd]|\[[^]]*\]|\w[?*]")
_INNERMOST_GROUP = re.compile(r"\(\?(<?[:=!])([^()]*)\)([?*{]?)")
_LITERAL = re.compile(r"[a-z#]+")
_ABSENT = "#"
"""Stands for a part of a pattern that cannot match. No text has it."""


class Vocabulary:
    def __init__(self, terms: Mapping[str, str], texts: Iterable[str]) -> None:
        self._terms, self._text = terms, "".join(texts)
        self._possible = {name: self._may_match(term) for name, term in terms.items()}

    def compiled(self, patterns: Iterable[str]) -> re.Pattern[str]:
        """One pattern that matches in the texts wherever one of `patterns` does."""
        possible = [p for p in patterns if self._may_match(_TERM.sub(self._of_term, p))]
        either = _TERM.sub(lambda term: f"(?:{self._terms[term[1]]})", "|".join(possible))
        whole = f" (?:{either or _ABSENT}) "
        return re.compile(whole.replace(" ~ ", _FEW_WORDS).replace(" ... ", _MANY_WORDS))

    def _may_match(self, pattern: str) -> bool:
        pattern, groups = _NOT_LITERAL.sub(" ", pattern), 1
        while groups:
            pattern, groups = _INNERMOST_GROUP.subn(self._of_group, pattern)
        return self._has_one_of(pattern)

    def _of_term(self, term: re.Match[str]) -> str:
        return "(?:)" if self._possible[term[1]] else f"(?:{_ABSENT})"

    def _of_group(self, group: re.Match[str]) -> str:
        kind, alternatives, repetition = group.groups()
        needed = kind == ":" and not repetition
        return _ABSENT if needed and not self._has_one_of(alternatives) else " "

    def _has_one_of(self, alternatives: str) -> bool:
        has = self._text.__contains__
        return any(all(map(has, _LITERAL.findall(one))) for one in alternatives.split("|"))
