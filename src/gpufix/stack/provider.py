"""Puts a choice of builds to resolvelib. It knows no package and no rule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, Resolver

from gpufix.catalog.builds import Build

if TYPE_CHECKING:
    from resolvelib.providers import Preference

_MAX_ROUNDS = 1_000_000


class Pick(Struct, frozen=True, cache_hash=True):
    """A candidate. One with extras stands beside the plain one of the same build."""

    build: Build
    extras: frozenset[str] = frozenset()


class Need(Struct, frozen=True):
    """A requirement: some build of `name` that `admits` accepts."""

    name: str
    admits: Callable[[Build], bool]
    extras: frozenset[str] = frozenset()
    specifier: str = ""
    """For messages only."""


class Member(Struct, frozen=True):
    """The requirement that `pick` goes with all the other members; also its own candidate."""

    pick: Pick


Key = tuple[str, frozenset[str]]
_WHOLE: Key = ("", frozenset())


class Provider(AbstractProvider[Need | Member, Pick | Member, Key]):
    def __init__(
        self,
        *,
        builds: Callable[[str], Iterable[Build]],
        needs: Callable[[Pick], Iterable[Need]],
        order: Callable[[str], int],
        accept: Callable[[tuple[Pick, ...]], bool] | None = None,
        is_viable: Callable[[Build], bool] | None = None,
    ) -> None:
        """`builds` lists a package's builds, best first, and `order` says which to decide first.

        `accept` is asked each time that a pick joins the earlier ones, with that pick last.
        `is_viable` is asked last of a build, which is passed over if it says no. Without it, the
        tests of a build run in the order of their needs, so that a caller can watch which fails.
        """
        self._builds = builds
        self._needs = needs
        self._order = order
        self._accept = accept
        self._is_viable = is_viable

    def solve(self, needs: Iterable[Need]) -> list[Pick] | None:
        try:
            result = Resolver(self, BaseReporter()).resolve(needs, max_rounds=_MAX_ROUNDS)
        except ResolutionImpossible:
            return None
        return [pick for pick in result.mapping.values() if isinstance(pick, Pick)]

    def identify(self, requirement_or_candidate: Need | Member | Pick) -> Key:
        item = requirement_or_candidate
        if isinstance(item, Member):
            return _WHOLE
        return (item.name if isinstance(item, Need) else item.build.name), item.extras

    def get_preference(self, identifier: Key, *args: Any, **kwargs: Any) -> "Preference":
        name, extras = identifier
        return (identifier == _WHOLE, name and self._order(name), name, not extras, sorted(extras))

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Need | Member]],
        incompatibilities: Mapping[Key, Iterator[Pick | Member]],
    ) -> Callable[[], Iterator[Pick]] | list[Member]:
        asked = list(requirements[identifier])
        if members := [item for item in asked if isinstance(item, Member)]:
            picks = tuple(member.pick for member in members)
            return members[-1:] if self._accept and self._accept(picks) else []
        name, extras = identifier
        needs = [need for need in asked if isinstance(need, Need)]
        if self._is_viable:  # A version rules out most, and is the quickest test.
            needs.sort(key=lambda need: not need.specifier)
        tests = [need.admits for need in needs]
        tests += [self._is_viable] if self._is_viable else []
        refused = {pick.build for pick in incompatibilities[identifier] if isinstance(pick, Pick)}

        def list_picks() -> Iterator[Pick]:
            builds: Iterable[Build] = filterfalse(refused.__contains__, self._builds(name))
            for test in tests:
                builds = filter(test, builds)
            return (Pick(build, extras) for build in builds)

        return list_picks

    def is_satisfied_by(self, requirement: Need | Member, candidate: Pick | Member) -> bool:
        if isinstance(requirement, Need) and isinstance(candidate, Pick):
            return requirement.admits(candidate.build)
        return True

    def get_dependencies(self, candidate: Pick | Member) -> Iterator[Need | Member]:
        if isinstance(candidate, Member):
            return
        if candidate.extras:
            yield Need(candidate.build.name, candidate.build.__eq__)
        yield from self._needs(candidate)
        if self._accept:
            yield Member(candidate)
