"""Remembers which sets of picks have libraries, and which pairs are to blame where none do."""

from collections.abc import Collection, Sequence

from gpufix.catalog.builds import Build
from gpufix.findings import Finding
from gpufix.stack.libraries import Libraries
from gpufix.stack.pool import Pool
from gpufix.stack.provider import Pick
from gpufix.stack.request import Request


class Supply:
    def __init__(self, pool: Pool, request: Request) -> None:
        self._pool = pool
        self._request = request
        self._faults: dict[frozenset[Pick], Finding | None] = {}
        self._pairs: dict[tuple[Build, Build], Finding] = {}

    def fault(self, picks: Sequence[Pick], bundlers: Collection[str]) -> Finding | None:
        """Why no libraries serve `picks`. `bundlers` are those that may bring their own."""
        users = [pick for pick in picks if pick.build.cuda or pick.extras]
        fault = self._fault(users)
        if fault:
            self._blame(users, bundlers)
        return fault

    def known_fault(self, a: Build, b: Build) -> Finding | None:
        """Why `a` and `b` have no libraries together, if an earlier failure has shown that."""
        return self._pairs.get((a, b)) if self._pairs else None

    def _fault(self, picks: Sequence[Pick]) -> Finding | None:
        whole = frozenset(picks)
        if whole not in self._faults:
            found = Libraries(self._pool, self._request, picks).needed()
            self._faults[whole] = found if isinstance(found, Finding) else None
        return self._faults[whole]

    def _blame(self, picks: Sequence[Pick], bundlers: Collection[str]) -> None:
        *earlier, last = picks
        for other in earlier:
            names = {other.build.name, last.build.name}
            if len(names) == 2 and names.issuperset(bundlers):
                pair = [pick for pick in picks if pick.build.name in names]
                if fault := self._fault(pair):
                    self._pairs[other.build, last.build] = fault
                    self._pairs[last.build, other.build] = fault
