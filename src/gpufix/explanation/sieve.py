"""Tells in one pass which of many strings a text can hold.

The text is cut into groups of four bytes. Wherever a string lies in it, the groups that fall wholly
inside the string are those of one of four cuts, so a string is absent if each cut lacks a group.
"""

from collections import defaultdict
from collections.abc import Mapping

_WIDTH = 4


class Sieve:
    def __init__(self, strings: Mapping[str, bytes]) -> None:
        self._too_short = {key for key, string in strings.items() if len(string) < 2 * _WIDTH - 1}
        self._cuts: dict[int, list[tuple[str, frozenset[int]]]] = defaultdict(list)
        self._known: set[int] = set()
        for key in strings.keys() - self._too_short:
            for shift in range(_WIDTH):
                groups = _groups(strings[key][shift:])
                self._cuts[groups[-1]].append((key, frozenset(groups)))
                self._known.update(groups)

    def possible_in(self, text: bytes) -> set[str]:
        """The keys of all the strings that are in `text`, and of a few that are not."""
        present = self._known.intersection(_groups(text))
        cuts = (cut for group in present for cut in self._cuts.get(group, ()))
        return self._too_short | {key for key, groups in cuts if groups <= present}


def _groups(text: bytes) -> memoryview:
    return memoryview(text)[: len(text) - len(text) % _WIDTH].cast("I")
