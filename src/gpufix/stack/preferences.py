"""Ranks the builds of a package. Lower is better, and an earlier place outweighs all later ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.requirements import find_specifier, group_requirements
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.fit import family, is_run_through_ptx, judge_build
from gpufix.stack.pool import Pool
from gpufix.stack.request import Place, StackRequest
from gpufix.versions import agree, overlap, parse_numbers, version

Rank = tuple[int, ...]
Ranking = Callable[[Build], Rank]
Criterion = Callable[[Build, Mapping[str, Build]], int]
"""Values a build, given the rest of the stack."""

_SOURCE_PLACES = 6
"""The last places of a rank, which choose between sources of one release."""


def get_precedence(name: str) -> tuple[int, str]:
    return packages()[name].rank, name


def list_criteria(stack: Sequence[Build], rank: Ranking) -> Iterator[tuple[str, Criterion]]:
    """What to settle for which package, in order.

    Each place of the rank is settled for all packages before the next. An extension's source comes
    last, since its host's exact CUDA matters more for it.
    """
    names = sorted({build.name for build in stack}, key=get_precedence)
    extensions = [name for name in names if packages()[name].extends]
    hosts = [name for name in names if name not in extensions]

    def at(place: int) -> Criterion:
        return lambda build, _: rank(build)[place]

    places = list(map(at, range(len(rank(stack[0])))))
    release, source = places[:-_SOURCE_PLACES], places[-_SOURCE_PLACES:]
    yield from ((name, criterion) for criterion in release for name in names)
    yield from ((name, criterion) for criterion in source for name in hosts)
    yield from ((name, criterion) for criterion in (_leaves_host, *source) for name in extensions)


def _leaves_host(build: Build, stack: Mapping[str, Build]) -> int:
    host = stack[family(build).extends]
    return bool(build.cuda and host.cuda and not agree(build.cuda, host.cuda, 2))


class Preferences:
    def __init__(self, pool: Pool, request: StackRequest) -> None:
        self._pool = pool
        self._request = request
        self.rank: Ranking = cache(self._rank)
        self.named = cache(self._named)
        self._named_cudas = cache(self._cudas_named)
        self._ages = cache(self._version_ages)
        self._library_cudas = cache(self._cudas_of_library)

    def _rank(self, build: Build) -> Rank:
        settings, target = self._pool.settings, self._pool.target
        kept = [other for other in settings.kept if other.name == build.name]
        major, minor = (*parse_numbers(build.cuda or "0"), 0)[:2]
        strays = self._strays(build)
        return (
            # A project that comes to name another CUDA moves its lock.
            0 if settings.repair else strays,
            all(other.key != build.key for other in kept),
            all(other.version != build.version for other in kept),
            strays,
            is_run_through_ptx(build, target),
            self._ages(build.name)[build.version],
            len(judge_build(build, target).findings),
            build not in self.named(build.name),
            self._place(build),
            not (settings.conda and build.conda),
            build.source != DEFAULT_SOURCE and not (settings.conda and build.conda),
            -(major * 100 + minor),
            build.evidence != "measured",
        )

    def _version_ages(self, name: str) -> dict[str, int]:
        """How many releases are newer than each."""
        versions = {build.version for build in self._pool.known(name)}
        ages = {v: age for age, v in enumerate(sorted(set(map(version, versions)), reverse=True))}
        return {text: ages[version(text)] for text in versions}

    def _named(self, name: str) -> frozenset[Build]:
        """The builds that a local tag, a build string, an address or an index line points to."""
        wish = self._request.roots.get(name)
        builds = self._pool.known(name)
        if wish and wish.local:
            return frozenset(b for b in builds if wish.local in (b.local, b.index))
        if wish and wish.build:
            globs = ((b, b.conda.build) for b in builds if b.conda and b.conda.build)
            return frozenset(b for b, glob in globs if _is_same_variant(wish.build, glob))
        indexes = {place for place in self._places(name) if place[1]}
        return frozenset(b for b in builds if (b.source, b.index) in indexes)

    def _cudas_named(self, name: str) -> set[str]:
        return {build.cuda for build in self.named(name) if build.cuda}

    def _strays(self, build: Build) -> int:
        """How many of the project's ways to name a CUDA `build` goes against."""
        if not build.cuda:
            return 0
        # An extension follows the CUDA that is named for its host.
        subject = build.name if self.named(build.name) else family(build).extends or build.name
        named = self._named_cudas(subject)
        # A feed of onnxruntime stands for a major; a local tag or a build string for a minor.
        places = 2 if any(other.local or other.conda for other in self.named(subject)) else 1
        strays = int(bool(named) and not any(agree(build.cuda, c, places) for c in named))
        strays += sum(not agree(build.cuda, c, n) for c in self._request.cudas for n in (1, 2))
        for name, wish in self._request.libraries.items():
            asked = find_specifier(build, name, self._pool.target)
            if asked is not None:
                strays += not overlap(asked, wish.specifier)
            elif cudas := self._library_cudas(name):
                # A pin on conda's toolkit names a minor too, for builds that bring their own.
                toolkit = wish.conda and packages()[name].measuring.cuda_in_version
                own = build.carries or any(map(is_library, group_requirements(build)))
                for places in (1, 2) if toolkit and own else (1,):
                    strays += not any(agree(build.cuda, cuda, places) for cuda in cudas)
        return strays

    def _cudas_of_library(self, name: str) -> set[str]:
        builds = self._pool.known(name, self._request.libraries[name].specifier)
        return {build.cuda for build in builds if build.cuda}

    def _places(self, name: str) -> tuple[Place, ...]:
        wish = self._request.roots.get(name)
        return wish.places if wish else self._request.places

    def _place(self, build: Build) -> int:
        """Where the source of `build` comes among those that the project uses."""
        places = self._places(build.name)
        matches = (
            position
            for position, (source, index) in enumerate(places)
            if source == build.source and index in ("", build.index)
        )
        return next(matches, len(places))


def _is_same_variant(written: str, glob: str) -> bool:
    """Whether a build string or glob that the user wrote selects what `glob` does."""
    return fnmatchcase(written, glob) or fnmatchcase(glob, written)
