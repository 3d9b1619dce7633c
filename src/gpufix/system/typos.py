"""Guesses what a mistyped word was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest_spelling(word: str, known: Iterable[str]) -> str:
    """A question that ends in a space, to put before a remedy; empty if nothing is near."""
    bare, typed = {name.lstrip("-"): name for name in known}, word.lstrip("-").lower()
    near = get_close_matches(typed, bare, n=1)
    near = near or [name for name in bare if typed and name.startswith(typed)]
    return f"Did you mean {bare[near[0]]}? " if near else ""


def find_near_match(word: str, known: Iterable[str]) -> str | None:
    """The one of `known` that `word` differs from by about a letter."""
    return next((name for name in get_close_matches(word, known, 1, 0.8) if name != word), None)
