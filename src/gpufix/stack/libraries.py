"""Finds the library packages (cuDNN, cuBLAS, cudatoolkit...) for a set of chosen frameworks.

These are what the builds declare, and what their binaries need without declaring it.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from itertools import combinations

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import list_dependencies
from gpufix.findings import Finding
from gpufix.fit import find_unmet_needs, label, report_missing_library
from gpufix.stack.pool import Pool, is_stable, meets
from gpufix.stack.provider import Need, Pick, Provider
from gpufix.stack.request import StackRequest
from gpufix.target import Target
from gpufix.versions import admits, find_exact_version, overlap, version


class LibraryNeed(Struct, frozen=True):
    """What one build, or the project if `by` is None, wants of a library package."""

    name: str
    by: Build | None = None
    specifier: str = ""
    extras: frozenset[str] = frozenset()
    library: str = ""
    """A soname or DLL that it has to hold."""

    def met_by(self, build: Build) -> bool:
        if not is_stable(build) and not (self.specifier and find_exact_version(self.specifier)):
            return False
        if self.library:
            return self.library in build.provides
        return meets(build, self.specifier, conda=bool(self.by and self.by.conda))


@cache
def _list_declared(pick: Pick, target: Target) -> list[LibraryNeed]:
    needs = list_dependencies(pick.build, target, pick.extras)
    return [
        LibraryNeed(n.name, pick.build, n.specifier, n.extras) for n in needs if is_library(n.name)
    ]


class LibrarySearch:
    """Searches for the libraries of `picks`."""

    def __init__(self, pool: Pool, request: StackRequest, picks: Sequence[Pick]) -> None:
        self._pool = pool
        self._request = request
        self._picks = picks
        self._users = list(dict.fromkeys(pick.build for pick in picks))
        self._builds: dict[str, list[Build]] = {}
        self._asked: dict[str, dict[LibraryNeed, None]] = {}
        self._suits = cache(self._is_suitable)
        self._objection = cache(self._find_objection)

    def needed(self, also: Sequence[LibraryNeed] = ()) -> list[Pick] | Finding:
        """The libraries that make the picks whole, or why there are none."""
        if group := self._find_contradiction():
            return self._explain(group)
        asked = [*(a for pick in self._picks for a in self._declared(pick)), *also]
        conda_first = any(build.conda for build in self._users)
        first = self._supply(asked, conda_first)
        if isinstance(first, Finding):
            second = self._supply(asked, not conda_first)
            return first if isinstance(second, Finding) else second
        return first

    def with_listed(self) -> list[Pick] | Finding:
        """The needed libraries, and those that the project lists as far as they fit beside them."""
        found = self.needed()
        kept: list[LibraryNeed] = []
        for name, wish in self._request.libraries.items():
            for specifier in dict.fromkeys([wish.specifier, ""]):
                if isinstance(found, Finding) or any(p.build.name == name for p in found):
                    break
                listed = LibraryNeed(name, specifier=specifier, extras=wish.extras)
                if not isinstance(trial := self.needed([*kept, listed]), Finding):
                    found = trial
                    kept.append(listed)
        return found

    def explain_lack(self, user: Build, library: str) -> Finding | None:
        found = self._supplier(user, library, (), conda_first=False)
        return found if isinstance(found, Finding) else None

    def _find_contradiction(self) -> list[LibraryNeed]:
        """What the picks ask of one library, if no version is all of it. This takes no search."""
        groups: dict[str, list[LibraryNeed]] = {}
        for pick in (pick for pick in self._picks if not self._pool.is_kept(pick.build)):
            for asked in _list_declared(pick, self._pool.target):
                group = groups.setdefault(asked.name, [])
                group.append(asked)
                if not all(overlap(other.specifier, asked.specifier) for other in group):
                    return group
        return []

    def _supply(self, declared: Sequence[LibraryNeed], conda_first: bool) -> list[Pick] | Finding:
        asked = list(declared)
        while not isinstance(found := self._solve(asked), Finding):
            libraries = list(dict.fromkeys(pick.build for pick in found))
            unmet = self._unmet([*self._users, *libraries])
            if not unmet:
                clashes = (self._pool.clash(a, b) for a, b in combinations(libraries, 2))
                return next(filter(None, clashes), None) or found
            for user, names in unmet.items():
                for name in names:
                    supplier = self._supplier(user, name, libraries, conda_first)
                    if isinstance(supplier, Finding):
                        return supplier
                    asked.append(supplier)
        return found

    def _unmet(self, builds: Sequence[Build]) -> dict[Build, list[str]]:
        """An installed build may go on using a system CUDA; a new one gets its own libraries."""
        unmet = find_unmet_needs(builds)
        anywhere = find_unmet_needs(builds, self._pool.settings.reachable) if unmet else {}
        return {
            build: anywhere[build] if self._pool.is_kept(build) else names
            for build, names in unmet.items()
            if build in anywhere or not self._pool.is_kept(build)
        }

    def _supplier(
        self, user: Build, library: str, present: Sequence[Build], conda_first: bool
    ) -> LibraryNeed | Finding:
        """The package to take `library` from: one that is there already, or the first that fits."""
        there = {build.name for build in present}
        providers = self._pool.catalog.list_providers(library, self._pool.target.platform)
        options = [
            (name not in there, bool(build.conda) != conda_first, name)
            for name in providers
            if (build := self._first(LibraryNeed(name, user, library=library)))
        ]
        if options:
            return LibraryNeed(min(options)[2], user, library=library)
        holders = (b for name in providers for b in self._candidates(name) if library in b.provides)
        return self._because(next(holders, None), report_missing_library(user, [library]))

    def _solve(self, asked: Sequence[LibraryNeed]) -> list[Pick] | Finding:
        self._asked = {}
        provider = Provider(
            builds=self._candidates,
            needs=lambda pick: map(self._need, self._declared(pick)),
            order=self._freedom,
        )
        found = provider.solve([self._need(one) for one in asked])
        return self._failure() if found is None else found

    def _need(self, asked: LibraryNeed) -> Need:
        self._asked.setdefault(asked.name, {})[asked] = None
        return Need(asked.name, partial(self._suits, asked), asked.extras)

    def _is_suitable(self, asked: LibraryNeed, build: Build) -> bool:
        return asked.met_by(build) and not self._objection(build)

    def _find_objection(self, build: Build) -> Finding | None:
        clashes = (self._pool.clash(user, build) for user in self._users)
        return self._pool.objection(build) or next(filter(None, clashes), None)

    def _first(self, asked: LibraryNeed) -> Build | None:
        return next((b for b in self._candidates(asked.name) if self._suits(asked, b)), None)

    def _freedom(self, name: str) -> int:
        """Exact pins are decided first, and narrow the rest."""
        return not any(a.specifier and find_exact_version(a.specifier) for a in self._asked[name])

    def _declared(self, pick: Pick) -> Iterator[LibraryNeed]:
        for asked in _list_declared(pick, self._pool.target):
            if self._pool.is_kept(pick.build):
                # A requirement that is broken today is not for a repair to mend.
                there = [b for b in self._pool.settings.kept if b.name == asked.name]
                if not there and pick.build.conda is None:
                    continue
                if there and not any(map(asked.met_by, there)):
                    asked = replace(asked, specifier="")
            if pick.build.conda or self._ensure_known(asked):
                yield asked

    def _ensure_known(self, asked: LibraryNeed) -> bool:
        """Whether a wheel's requirement can be judged. If not, it is left to the installer.

        A release that a wheel pins exists even if no index that was measured has it. It holds the
        same libraries as its neighbours, and is judged by NVIDIA's tables for want of its code.
        """
        builds = self._candidates(asked.name)
        if any(admits(asked.specifier, build.version) for build in builds):
            return True
        pinned = asked.specifier and find_exact_version(asked.specifier)
        wheels = [build for build in builds if not build.conda]
        if not pinned or not wheels or not asked.by:
            return False
        like = next((b for b in wheels if version(b.version) < version(pinned)), wheels[-1])
        pinned_build = replace(
            like,
            version=pinned,
            evidence="documented",
            cite=f"the metadata of {asked.by}",
            cuda=like.cuda and (asked.by.cuda or like.cuda),
            cudnn=like.cudnn and pinned,
            code=(),
            requires=(),
            pythons=(),
            glibc="",
            yanked=False,
        )
        if self._pool.allows(pinned_build):  # It is left out once the index is seen to lack it.
            builds.append(pinned_build)
        return True

    def _candidates(self, name: str) -> list[Build]:
        """The offered builds: the project's pin first, then kept ones, then the newest."""
        if name not in self._builds:
            wish = self._request.libraries.get(name)
            kept = {build.key for build in self._pool.settings.kept}
            sources = {build.source for build in self._users}
            self._builds[name] = sorted(
                self._pool.list_newest_first(name),
                key=lambda b: (
                    bool(wish and not admits(wish.specifier, b.version)),
                    bool(kept) and b.key not in kept,
                    bool(b.conda) != bool(wish and wish.conda),
                    b.source not in sources,
                ),
            )
        return self._builds[name]

    def _failure(self) -> Finding:
        """Why the last solve failed: the first package of which no build suits all who ask."""
        groups = [list(group) for group in self._asked.values()]
        return self._explain(next(filter(self._is_stuck, groups), groups[-1]))

    def _explain(self, group: Sequence[LibraryNeed]) -> Finding:
        name = group[0].name
        wants = dict.fromkeys(
            f"{label(a.by) if a.by else 'the project'} needs {a.library or name + a.specifier}"
            for a in group
        )
        conflict = Finding(
            cause="package-mismatch",
            summary=f"No {name} fits: {'; '.join(list(wants)[:4])}.",
            fix="Use releases that agree on it.",
            packages=tuple(dict.fromkeys([*(a.by.name for a in group if a.by), name])),
        )
        wanted = (b for b in self._candidates(name) if all(a.met_by(b) for a in group))
        return self._because(next(wanted, None), conflict)

    def _is_stuck(self, group: Sequence[LibraryNeed]) -> bool:
        builds = self._candidates(group[0].name)
        return not any(all(self._suits(asked, build) for asked in group) for build in builds)

    def _because(self, build: Build | None, finding: Finding) -> Finding:
        """`finding`, traced to the fault of the `build` that would otherwise have served."""
        objection = build and self._objection(build)
        if not objection:
            return finding
        summary = f"{finding.summary} {objection.summary}"
        return replace(objection, summary=summary, packages=finding.packages)


class LibraryChecks:
    """Remembers which sets of picks have libraries, and which pairs are to blame where none do."""

    def __init__(self, pool: Pool, request: StackRequest) -> None:
        self._pool = pool
        self._request = request
        self._faults: dict[frozenset[Pick], Finding | None] = {}
        self._pairs: dict[tuple[Build, Build], Finding] = {}
        self._is_supplied = cache(self._has_supplier)

    def fault(self, picks: Sequence[Pick], bundlers: Collection[str]) -> Finding | None:
        """Why no libraries serve `picks`. `bundlers` are those that may bring their own."""
        target = self._pool.target
        users = [p for p in picks if p.build.cuda or (p.extras and _list_declared(p, target))]
        fault = self._fault(users)
        if fault:
            self._blame(users, bundlers)
        return fault

    def find_lack(self, build: Build, bundled: Collection[str]) -> Finding | None:
        """Why `build` fails beside any others: no package that fits has a library that it needs."""
        if self._pool.settings.repair:  # The system may supply it.
            return None
        for library in (name for name in build.needs if name not in bundled):
            if not self._is_supplied(library):
                search = LibrarySearch(self._pool, self._request, [Pick(build)])
                return search.explain_lack(build, library)
        return None

    def _has_supplier(self, library: str) -> bool:
        pool = self._pool
        names = pool.catalog.list_providers(library, pool.target.platform)
        offered = (build for name in names for build in pool.offered(name, unstable=True))
        return any(library in build.provides and not pool.objection(build) for build in offered)

    def known_fault(self, a: Build, b: Build) -> Finding | None:
        """Why `a` and `b` have no libraries together, if an earlier failure has shown that."""
        return self._pairs.get((a, b)) if self._pairs else None

    def _fault(self, picks: Sequence[Pick]) -> Finding | None:
        whole = frozenset(picks)
        if whole not in self._faults:
            found = LibrarySearch(self._pool, self._request, picks).needed()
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
