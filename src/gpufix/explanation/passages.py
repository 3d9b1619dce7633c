"""Turns a log of any size into passages of clean, short lines."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import BinaryIO

Source = str | Iterable[str] | BinaryIO

BLOCK = 2**17
LONGEST_LINE = 2000
_OVERLAP = 8
"""Lines that a passage shares with the one before, and that stay around an unusual line."""
_ROUTINE = 20
_MOST_CUES = 60
_MOST_SHAPES = 10_000
_DIGITS = b"0123456789abcdef"
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\xa0\u2502\uff1a", "''\"\" |:")
_ESCAPE = r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|\ufffd|\u2190)\[[\d;?]{0,24}[A-Za-z]"
_PREFIX = r"""(?x) \n(?:[ \t]{0,12}(?:
      \[(?:rank|default|1,)\ ?\d{1,5}\](?:<std(?:out|err)>)?:? | \d{1,5}:(?=\ )
    | \([\w. ]{0,40}pid=[^)\n]{1,60}\) | [\w.-]{1,40}[-_]\d{1,3}\ {1,20}\| | >(?=\ )
    | \[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[.,\d]{0,10}Z?\]?:?(?=\s)
)){1,4}"""


def read_passages(source: Source) -> Iterator[list[str]]:
    routine: set[bytes] = set()
    before: list[str] = []
    for block in _join_blocks(_read_pieces(source)):
        if text := _drop_routine(block, routine):
            lines = before + _clean_lines(text)
            yield lines
            before = lines[-_OVERLAP:]


def select_cued_lines(lines: Sequence[str], cues: Iterable[str], *, neighbours: int) -> list[str]:
    """The lines with one of the `cues`, and their neighbours. A frequent cue keeps two lines."""
    text = "\n".join(lines).encode(errors="replace").lower()
    offsets = sorted(offset for cue in cues for offset in _find_offsets(cue.encode(), text))
    kept: set[int] = set()
    index = 0
    for start, end in pairwise([0, *offsets]):
        index += text.count(b"\n", start, end)
        kept.update(range(max(index - neighbours, 0), min(index + neighbours + 1, len(lines))))
    return [lines[index] for index in sorted(kept)]


def _find_offsets(cue: bytes, text: bytes) -> list[int]:
    found = [-1]
    while (offset := text.find(cue, found[-1] + 1)) >= 0:
        found.append(offset)
        if len(found) > _MOST_CUES:
            return [found[1], text.rfind(cue)]
    return found[1:]


def _read_pieces(source: Source) -> Iterator[str]:
    if isinstance(source, io.RawIOBase | io.BufferedIOBase):
        yield from _decode(iter(partial(source.read, BLOCK), b""))
    elif isinstance(source, io.TextIOBase):
        yield from iter(partial(source.read, BLOCK), "")
    else:
        for line in [source] if isinstance(source, str) else source:
            text = str(line).removesuffix("\n") + "\n"
            yield from (text[start : start + BLOCK] for start in range(0, len(text), BLOCK))


def _decode(chunks: Iterator[bytes]) -> Iterator[str]:
    head, encoding = next(chunks, b""), "utf-8"
    if b"\0" in head:
        from charset_normalizer import from_bytes

        wide = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
        best = from_bytes(head[:4096], cp_isolation=wide, threshold=1).best()
        # A log of bytes may hold a few NULs too.
        encoding = best.encoding if best and head.count(0) > len(head) // 8 else encoding
    return codecs.iterdecode(chain([head], chunks), encoding, "replace")


def _join_blocks(pieces: Iterable[str]) -> Iterator[str]:
    """Text of about BLOCK characters, cut at the end of a line where one is near."""
    held: list[str] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= BLOCK:
            text = "".join(held)
            near = len(text) - LONGEST_LINE
            cut = max(text.rfind("\n", near), text.rfind("\r", near)) + 1 or len(text)
            yield text[:cut]
            held, size = [text[cut:]], len(text) - cut
    yield "".join(held)


def _drop_routine(block: str, routine: set[bytes]) -> str:
    """Drops lines like "step 120 loss 0.31", which earlier blocks often had with other numbers.

    Most of a long log is such lines, and this is far cheaper than searching them.
    """
    data = block.encode(errors="replace")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    shapes = data.translate(None, _DIGITS).split(b"\n")
    unusual = set(shapes) - routine
    if not unusual:
        return ""
    if len(unusual) > len(shapes) // 2:
        return data.decode()
    kept = {
        near
        for index, shape in enumerate(shapes)
        if shape in unusual
        for near in range(max(index - 2, 0), min(index + 3, len(shapes)))
    }
    if len(routine) < _MOST_SHAPES:
        counts = Counter(shapes)
        routine.update((s for s in unusual if counts[s] >= _ROUTINE and len(s) < 1000), [b""])
    lines = data.split(b"\n")
    return b"\n".join(lines[index] for index in sorted(kept)).decode()


def _clean_lines(text: str) -> list[str]:
    for mark in "\0\ufeff\u200b":
        text = text.replace(mark, "")
    if "[" in text:
        text = re.sub(_ESCAPE, "", text)
    if not text.isascii():
        text = text.translate(_PLAIN_MARKS)
    lines = list(filter(None, map(str.strip, re.sub(_PREFIX, "\n", f"\n{text}").split("\n"))))
    if max(map(len, lines), default=0) <= LONGEST_LINE:
        return lines
    return [
        line[start : start + LONGEST_LINE]
        for line in lines
        for start in range(0, len(line), LONGEST_LINE)
    ]
