"""Dependency groups that include each other.

https://packaging.python.org/en/latest/specifications/dependency-groups/ asks that a fault in a
group stops only those who use it.
"""

from collections.abc import Iterable, Iterator

from gpufix.errors import InputError
from gpufix.project.readers.declarations import Line, Parts
from gpufix.project.readers.requirements import INCLUDE_DEPTH
from gpufix.project.syntax.tables import Origins


def flattened(groups: Parts, includes: Iterable[tuple[str, str]], origins: Origins) -> Parts:
    """Each group with the lines of those that it includes. `includes` has pairs of their names."""
    included: dict[str, list[str]] = {}
    for name, other in includes:
        included.setdefault(name, []).append(other)

    def faulty(name: str, problem: str) -> Line:
        where, remedy = origins.of(name), "Correct the include that names it."
        return Line(
            "", where, fault=InputError(f"the group {name} {problem}", where=where, remedy=remedy)
        )

    def lines(name: str, chain: tuple[str, ...], seen: set[str]) -> Iterator[Line]:
        if name in chain or len(chain) > INCLUDE_DEPTH:
            yield faulty(name, "includes itself, or is nested too deep")
        elif name not in groups and name not in included:
            yield faulty(name, "does not exist")
        elif name not in seen:
            seen.add(name)
            for other in included.get(name, ()):
                yield from lines(other, (*chain, name), seen)
            yield from groups.get(name, ())

    return {name: list(lines(name, (), set())) for name in {**groups, **included}}
