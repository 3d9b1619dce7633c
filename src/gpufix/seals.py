"""The seal of a written file: the hash of its own text, which shows whether anyone edited it."""

import hashlib
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpufix.errors import InputError
from gpufix.paths import cache_dir
from gpufix.system.redaction import printable
from gpufix.system.textfiles import read_text, remember, write_atomically

BLANK = "unsealed".ljust(64, "-")
"""Stands in the header until the text is complete."""

_SEAL = re.compile(r'\bseal"? *[=:] *"([0-9a-f]{64})"')
_MOST_SHOWN, _WIDEST = 20, 160
_MOST_HASHED = 200 * 2**20
"""Bytes, in the search for added lines."""


def write_sealed(path: Path, text: str) -> None:
    """Write `text` with its seal in place of BLANK. A copy in the cache shows later edits."""
    seal = _digest(text)
    text = text.replace(BLANK, seal)
    write_atomically(path, text)
    remember(_copy(seal), text)


def seal_in(text: str) -> str:
    return found[1] if (found := _SEAL.search(text)) else ""


def is_untouched(text: str) -> bool:
    """`text` is from `read_text`. White space at the end of a line or of the file is no edit."""
    seal = seal_in(text)
    return bool(seal) and (_digest(text.replace(seal, BLANK)) == seal or _fits(_lines(text), seal))


def check_unedited(path: Path, remedy: str) -> None:
    """Raise an InputError that shows the edit, if the sealed file at `path` has one."""
    if is_untouched(text := read_text(path)):
        return
    edit = [printable(line)[:_WIDEST] for line in _edit(text)]
    if len(edit) > _MOST_SHOWN:
        edit[_MOST_SHOWN:] = [f"and {len(edit) - _MOST_SHOWN} more lines"]
    shown = edit or ["The original is not on this machine. Version control can show the edit."]
    problem = "it was edited after gpufix wrote it, so it was left alone:"
    raise InputError("\n  ".join([problem, *shown]), where=str(path), remedy=remedy)


def _edit(text: str) -> list[str]:
    """Such as ["line 9: - alpha==1.0", "line 9: + alpha==2.0"]; empty if it cannot be known."""
    from difflib import SequenceMatcher

    now = _lines(text)
    before = _original(now, seal) if (seal := seal_in(text)) else None
    edit = []
    for kind, old, old_end, new, new_end in SequenceMatcher(None, before or now, now).get_opcodes():
        if before and kind != "equal":
            edit += [f"line {new + 1}: - {line}" for line in before[old:old_end]]
            edit += [f"line {n + 1}: + {now[n]}" for n in range(new, new_end)]
    return edit


def _original(lines: list[str], seal: str) -> list[str] | None:
    """The lines as written: from the cache, or by removing each block until the seal fits."""
    with suppress(InputError):
        if _fits(kept := _lines(read_text(_copy(seal))), seal):
            return kept
    shorter = (
        lines[:start] + lines[start + size :]
        for size in range(1, _MOST_SHOWN)
        for start in range(len(lines) - size, -1, -1)
    )
    tried = islice(shorter, _MOST_HASHED // sum(map(len, lines)))
    return next((guess for guess in tried if _fits(guess, seal)), None)


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _fits(lines: list[str], seal: str) -> bool:
    text = "\n".join(lines).replace(seal, BLANK)
    # A lock of no packages ends with an empty line.
    return any(_digest(text + end) == seal for end in ("\n", "\n\n"))


def _copy(seal: str) -> Path:
    return cache_dir() / "written" / seal


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
