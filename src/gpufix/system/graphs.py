"""Follows links between names, such as those from a package to what it requires."""

from collections.abc import Callable, Iterable


def collect_reachable(start: Iterable[str], follow: Callable[[str], Iterable[str]]) -> set[str]:
    """`start`, and all that `follow` leads to from there in any number of steps."""
    reached, new = set[str](), set(start)
    while new:
        reached |= new
        new = {other for name in new for other in follow(name)} - reached
    return reached
