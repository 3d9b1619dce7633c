"""Small pieces of English that many messages share."""

from collections.abc import Sequence


def name_first(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 7 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 package" or "2 packages"."""
    return f"{number} {noun if number == 1 else plural or f'{noun}s'}"


def shorten(lines: Sequence[str]) -> tuple[str, ...]:
    """The first three lines, and "and 9 more" for the rest."""
    return (*lines[:3], f"and {len(lines) - 3} more") if lines[3:] else tuple(lines)
