"""The seal of a written file: the hash of its own text, which shows whether anyone edited it."""

import hashlib
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpufix.errors import InputError
from gpufix.paths import get_cache_dir
from gpufix.system.redaction import make_printable
from gpufix.system.textfiles import read_text, remember, write_atomically

BLANK = "unsealed".ljust(64, "-")
"""Stands in the header until the text is complete."""

_SEAL = re.compile(r'\bseal"? *[=:] *"([0-9a-f]{64})"')
_MOST_SHOWN, _WIDEST = 20, 160
_MOST_HASHED = 200 * 2**20
"""Bytes, in the search for added lines."""


def write_sealed(path: Path, text: str) -> None:
    """Write `text` with its seal in place of BLANK. A copy in the cache shows later edits."""
    seal = _hash(text)
    text = text.replace(BLANK, seal)
    write_atomically(path, text)
    remember(_locate_copy(seal), text)


def find_seal(text: str) -> str:
    return found[1] if (found := _SEAL.search(text)) else ""


def is_untouched(text: str) -> bool:
    """`text` is from `read_text`. White space at the end of a line or of the file is no edit."""
    seal = find_seal(text)
    return bool(seal) and (
        _hash(text.replace(seal, BLANK)) == seal or _matches_seal(_split_lines(text), seal)
    )


def check_unedited(path: Path, remedy: str) -> None:
    """Raise an InputError that shows the edit, if the sealed file at `path` has one."""
    if is_untouched(text := read_text(path)):
        return
    edit = [make_printable(line)[:_WIDEST] for line in _describe_edit(text)]
    if len(edit) > _MOST_SHOWN:
        edit[_MOST_SHOWN:] = [f"and {len(edit) - _MOST_SHOWN} more lines"]
    shown = edit or ["The original is not on this machine. Version control can show the edit."]
    problem = "it was edited after gpufix wrote it, so it was left alone:"
    raise InputError("\n  ".join([problem, *shown]), where=str(path), remedy=remedy)


def _describe_edit(text: str) -> list[str]:
    """Such as ["line 9: - alpha==1.0", "line 9: + alpha==2.0"]; empty if it cannot be known."""
    from difflib import SequenceMatcher

    now = _split_lines(text)
    before = _recover_original(now, seal) if (seal := find_seal(text)) else None
    edit = []
    for kind, old, old_end, new, new_end in SequenceMatcher(None, before or now, now).get_opcodes():
        if before and kind != "equal":
            edit += [f"line {new + 1}: - {line}" for line in before[old:old_end]]
            edit += [f"line {n + 1}: + {now[n]}" for n in range(new, new_end)]
    return edit


def _recover_original(lines: list[str], seal: str) -> list[str] | None:
    """The lines as written: from the cache, or by removing each block until the seal fits."""
    with suppress(InputError):
        if _matches_seal(kept := _split_lines(read_text(_locate_copy(seal))), seal):
            return kept
    shorter = (
        lines[:start] + lines[start + size :]
        for size in range(1, _MOST_SHOWN)
        for start in range(len(lines) - size, -1, -1)
    )
    tried = islice(shorter, _MOST_HASHED // sum(map(len, lines)))
    return next((guess for guess in tried if _matches_seal(guess, seal)), None)


def _split_lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _matches_seal(lines: list[str], seal: str) -> bool:
    text = "\n".join(lines).replace(seal, BLANK)
    # A lock of no packages ends with an empty line.
    return any(_hash(text + end) == seal for end in ("\n", "\n\n"))


def _locate_copy(seal: str) -> Path:
    return get_cache_dir() / "written" / seal


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
