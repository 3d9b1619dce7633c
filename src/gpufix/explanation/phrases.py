"""Finds phrases in a log, through wrapped lines, in time linear in its length.

White space is taken out of both, and a phrase is found part by part with plain string searches:
nothing is compiled, and nothing backtracks.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import accumulate

from msgspec import Struct

from gpufix.system.anonymity import mask_log

_GAPS = {"*": 32, "...": 300}
_GAP = re.compile(r"(\*|\.\.\.)")
_QUOTE = 300
_LOWER = bytes(range(256)).lower()
# Quotes and the frames of tables and tracebacks vary with what printed or pasted them.
_IGNORED = b" \t\x0b\x0c'\"`|\\"
_WIDTH = 4


class Sieve:
    """Tells in one pass which of many strings a text may hold. Long logs are read 6 times faster.

    The text is cut into groups of four bytes. A string can start at four offsets within a group,
    and each offset gives it a set of whole groups. It is absent if the text has none of these sets.
    """

    def __init__(self, strings: Mapping[str, bytes]) -> None:
        self._too_short = {key for key, string in strings.items() if len(string) < 2 * _WIDTH - 1}
        self._cuts: dict[int, list[tuple[str, frozenset[int]]]] = defaultdict(list)
        self._known: set[int] = set()
        for key in strings.keys() - self._too_short:
            for shift in range(_WIDTH):
                groups = _cut_groups(strings[key][shift:])
                self._cuts[groups[-1]].append((key, frozenset(groups)))
                self._known.update(groups)

    def possible_in(self, text: bytes) -> set[str]:
        """The keys of all the strings that are in `text`, and of a few that are not."""
        present = self._known.intersection(_cut_groups(text))
        cuts = (cut for group in present for cut in self._cuts.get(group, ()))
        return self._too_short | {key for key, groups in cuts if groups <= present}


class Sighting(Struct, frozen=True, order=True):
    position: int
    line: str
    more_lines: int = 0
    """How many further lines the phrase runs over."""

    def overlaps(self, other: "Sighting") -> bool:
        return -other.more_lines <= other.position - self.position <= self.more_lines


class _Passage:
    """Lines as one text without white space."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._squashed = _squash("\n".join(lines))
        self.lines, self.text = lines, self._squashed.replace(b"\n", b"")

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._squashed.split(b"\n")))]

    def find_line(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1


class PhraseFinder:
    """The first sighting of each phrase in the passages that it is given."""

    def __init__(self, phrases: Iterable[str], hiding: Iterable[str] = ()) -> None:
        """Nothing else is sought in a line that has one of the `hiding` phrases."""
        self._hiding = tuple(hiding)
        self.found: dict[str, Sighting] = {}
        self._starts = _squash_starts([*phrases, *self._hiding])
        self._passed = 0

    def read(self, lines: Sequence[str]) -> None:
        passage = _Passage(lines)
        # For a single passage, making the sieve costs more than it saves.
        possible = self._sieve.possible_in(passage.text) if self._passed else self._select(passage)
        rest = bytearray(passage.text)
        for phrase in filter(possible.__contains__, self._hiding):
            for start, end in _find_spans(phrase, passage):
                self._note(phrase, start, end, passage)
                end = passage.starts[passage.find_line(end - 1) + 1]
                rest[start:end] = bytes(end - start)
        passage.text = bytes(rest)
        for phrase in possible - self.found.keys():
            if span := next(_find_spans(phrase, passage), None):
                self._note(phrase, *span, passage)
        self._passed += len(lines)

    def select_unmatched(self, lines: Sequence[str]) -> list[str]:
        """The `lines` in which none of the phrases starts."""
        passage = _Passage(lines)
        spans = (span for phrase in self._select(passage) for span in _find_spans(phrase, passage))
        taken = {passage.find_line(start) for start, _ in spans}
        return [line for index, line in enumerate(lines) if index not in taken]

    def _select(self, passage: _Passage) -> set[str]:
        return {phrase for phrase, start in self._starts.items() if start in passage.text}

    @cached_property
    def _sieve(self) -> Sieve:
        literals = {p: [part for _, part in _split_phrase(p)] for p in self._starts}
        return Sieve({phrase: max(parts, key=len) for phrase, parts in literals.items()})

    def _note(self, phrase: str, start: int, end: int, passage: _Passage) -> None:
        if phrase not in self.found:
            first, last = passage.find_line(start), passage.find_line(end - 1)
            text = " ".join(passage.lines[first : last + 1])
            quote = quote_line(text, start - passage.starts[first])
            self.found[phrase] = Sighting(self._passed + first, quote, last - first)


def has_phrase(phrases: Iterable[str], text: str) -> bool:
    sightings = PhraseFinder(phrases)
    sightings.read(text.splitlines())
    return bool(sightings.found)


def _squash(text: str) -> bytes:
    return text.encode(errors="replace").translate(_LOWER, _IGNORED)


def _squash_starts(phrases: Sequence[str]) -> dict[str, bytes]:
    """Each phrase's first literal part. There are thousands, so all are squashed at once."""
    starts = (phrase.partition("*")[0].partition("...")[0].strip("^$") for phrase in phrases)
    return dict(zip(phrases, _squash("\n".join(starts)).split(b"\n"), strict=False))


@cache
def _split_phrase(phrase: str) -> list[tuple[int, bytes]]:
    """Its literal parts, each with the longest gap that may come before it."""
    pieces = _GAP.split(phrase.strip("^$"))
    gaps = [0, *(_GAPS[gap] for gap in pieces[1::2])]
    return list(zip(gaps, map(_squash, pieces[::2]), strict=True))


def _find_spans(phrase: str, passage: _Passage) -> Iterator[tuple[int, int]]:
    def at_edge(offset: int) -> bool:
        return passage.starts[passage.find_line(offset)] == offset

    text, parts = passage.text, _split_phrase(phrase)
    if len(parts) > 1 and not all(part in text for _, part in reversed(parts)):
        return
    start = -1
    while (start := text.find(parts[0][1], start + 1)) >= 0:
        end = start
        for gap, part in parts:
            at = text.find(part, end, end + gap + len(part))
            if at < 0:
                break
            end = at + len(part)
        else:
            if (phrase[0] != "^" or at_edge(start)) and (phrase[-1] != "$" or at_edge(end)):
                yield start, end


def quote_line(line: str, offset: int) -> str:
    """`line`, secrets masked. A long one is cut to the words near `offset` (spaces not counted)."""
    words = line.split()
    if len(line) <= _QUOTE:
        return mask_log(" ".join(words))
    # Whole words only: half a path or URL would escape redaction.
    ends = list(accumulate(len(_squash(word)) for word in words))
    first, last = bisect_right(ends, offset - 60), bisect_right(ends, offset + _QUOTE - 100) + 1
    wider = " ".join(words[max(first - 8, 0) : last + 8])  # What marks a secret stands beside it.
    shown = words[first:last] if (masked := mask_log(wider)) == wider else [masked]
    return " ".join(["..."] * (first > 0) + shown + ["..."] * (last < len(words)))


def _cut_groups(text: bytes) -> memoryview:
    return memoryview(text)[: len(text) - len(text) % _WIDTH].cast("I")
