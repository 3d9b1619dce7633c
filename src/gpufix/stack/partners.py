"""Finds the builds that no stack can hold, since some package has no build to go with them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import filterfalse

from gpufix.catalog.builds import Build


class Partners:
    """`domains` has the builds of each package that every stack must hold."""

    def __init__(
        self, domains: Mapping[str, Sequence[Build]], go_together: Callable[[Build, Build], bool]
    ) -> None:
        self._domains = domains
        self._go_together = go_together
        self._viable: set[Build] = set()
        self._ruled_out: set[Build] = set()

    def has_all(self, build: Build) -> bool:
        """Whether each other package has a partner for it that is not yet ruled out itself."""
        if build not in self._viable and build not in self._ruled_out:
            others = (builds for name, builds in self._domains.items() if name != build.name)
            goes = partial(self._go_together, build)
            is_viable = all(any(map(goes, self.skip_ruled_out(builds))) for builds in others)
            (self._viable if is_viable else self._ruled_out).add(build)
        return build in self._viable

    def skip_ruled_out(self, builds: Iterable[Build]) -> Iterator[Build]:
        return filterfalse(self._ruled_out.__contains__, builds)
