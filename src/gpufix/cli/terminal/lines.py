"""Breaks long sentences between words for a terminal, and keeps each command on one line."""

import re
import textwrap

_SENTENCE = re.compile(r"[A-Z][a-z]|A |error: |warning: | +Fix: ")
_OWN = r"gpufix (?:detect|resolve|apply|undo|doctor|verify|explain|matrix|learn)\b"
_OTHER = r"(?:pip|python[\d.]*|uv|conda|mamba|micromamba|export|unset|sudo|docker) |[A-Z_]+="
_QUOTED = r"""`[^`]*`|(?<!\w)"[^"]*"|(?<!\w)'[^']*'"""
_WORD = re.compile(rf"(?:{_OWN}|(?<=: )(?:{_OTHER})|\S*/\S*\w(?= -)).*|(?:{_QUOTED}|\S)+")
"""What is not to be broken: a command takes the rest of its line. Another program's name starts
one only after a colon, since prose has such words too."""
_FIX = re.compile(r"(?<=: )[^A-Z].*|" + _WORD.pattern)
"""In a fix, whatever follows a colon and is no sentence may be a command."""
_GLUE = "\0"


def wrapped(line: str, width: int) -> str:
    """Tables, commands and all else that does not start as a sentence are left as they are."""
    if len(line) <= width or not _SENTENCE.match(line):
        return line
    indent = line[: len(line) - len(line.lstrip())]
    words = (_FIX if indent else _WORD).findall(line)
    text = textwrap.fill(
        " ".join(word.replace(" ", _GLUE) for word in words),
        width,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return text.replace(_GLUE, " ")
