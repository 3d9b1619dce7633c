"""Searches for the frameworks, extensions and carriers of a stack.

resolvelib answers whether a stack exists within given lists of builds. `best` asks it again with
shorter lists until no preference can improve, since its first answer favours the first package
in every respect: that package's source would outweigh the next one's version.

resolvelib retries every later choice before an earlier one, so a late failure is costly. Hence
narrow packages are decided first, and each pick at once narrows all that are still open.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.catalog.requirements import group_requirements, list_dependencies, list_extras
from gpufix.findings import Finding
from gpufix.stack.libraries import LibraryChecks
from gpufix.stack.partners import Partners
from gpufix.stack.pool import Pool
from gpufix.stack.preferences import Criterion, Preferences, Ranking, get_precedence, list_criteria
from gpufix.stack.provider import Need, Pick, Provider
from gpufix.stack.request import StackRequest
from gpufix.stack.spellings import list_cuda_extras, list_gpu_extras

Domains = Mapping[str, Sequence[Build]]
_NARROW = 8
"""No more builds than one release has."""
_KINDS = ("framework", "extension", "carrier")
_OBJECTIONS_KEPT = 200


class StackSearch:
    def __init__(
        self,
        pool: Pool,
        request: StackRequest,
        rank: Ranking | None = None,
        supply: LibraryChecks | None = None,
    ) -> None:
        """Searches on one pool may share `supply`, and with it what each has learnt."""
        self._pool = pool
        self._request = request
        self._rank = rank or Preferences(pool, request).rank
        self._supply = supply or LibraryChecks(pool, request)
        self._domains: dict[str, list[Build]] = {}
        self._examined: set[str] = set()
        self._lacks: dict[Build, Finding] = {}
        self._objections: dict[Finding, None] = {}

    def domain(self, name: str) -> list[Build]:
        """The builds of `name` that fit the target and the pins, best first."""
        if name not in self._domains:
            fitting = self._list_fitting(name)
            self._domains[name] = sorted(fitting, key=lambda b: (self._rank(b), b.key))
        return self._domains[name]

    def _list_fitting(self, name: str) -> Iterator[Build]:
        pins = self._request.pins
        offered = self._pool.offered(name, pins.get(name, ""))
        wish = self._request.roots.get(name)
        if wish and any(b.cuda and b.local == wish.local for b in offered if b.local):
            offered = [build for build in offered if build.cuda]
        return (build for build in offered if not self._pool.fault(build, pins))

    def feasible(self, limits: Domains | None = None) -> list[Pick] | None:
        """Some stack, less its libraries, with builds from `limits` where that names a package."""
        pinned_first = sorted(self._request.roots, key=lambda name: name not in self._request.pins)
        if not all(self._domains.get(n) or any(self._list_fitting(n)) for n in pinned_first):
            return None
        return self._solve(limits or {}, self._certain, self._required, prunes=True)

    def objections(self) -> list[Finding]:
        """Why there is no stack: what refused each combination, the most wanted ones first."""

        def watched(pick: Pick) -> Iterator[Need]:
            for need in self._required(pick):
                if not any(map(need.admits, self.domain(need.name))):
                    self._unless(self._pool.unmet(pick.build, need, self._request.pins))
                yield need

        self._objections.clear()
        self._solve({}, [name for name in self._certain if self.domain(name)], watched)
        return list(self._objections)

    def best(self) -> list[Pick] | None:
        """The stack that is best by each criterion in turn."""
        picks = self.feasible()
        if not picks:
            return picks
        limits: dict[str, Sequence[Build]] = {}
        for name, criterion in list_criteria([pick.build for pick in picks], self._rank):
            picks = self._improved(picks, name, criterion, limits)
        return sorted(picks, key=lambda pick: get_precedence(pick.build.name))

    def _improved(
        self, picks: list[Pick], name: str, criterion: Criterion, limits: dict[str, Sequence[Build]]
    ) -> list[Pick]:
        """`picks` with `name` as good by `criterion` as can be, which `limits` then holds."""
        builds = limits.get(name, self.domain(name))
        while len(builds) > 1 and name in (stack := {p.build.name: p.build for p in picks}):
            values = {build: criterion(build, stack) for build in builds}
            value = values[stack[name]]
            better = [build for build in builds if values[build] < value]
            trial = self.feasible({**limits, name: better}) if better else None
            if trial is None or all(pick.build.name != name for pick in trial):
                limits[name] = [build for build in builds if values[build] == value]
                break
            picks = trial
        return picks

    def _solve(
        self,
        limits: Domains,
        names: Sequence[str],
        required: Callable[[Pick], Iterator[Need]],
        *,
        prunes: bool = False,
    ) -> list[Pick] | None:
        roots = self._request.roots

        def builds(name: str) -> Sequence[Build]:
            return limits[name] if name in limits else self.domain(name)

        def urgency(name: str) -> tuple[object, ...]:
            package = packages()[name]
            # The extras of a carrier decide which further packages there are.
            opens = package.kind == "carrier" and name in roots and bool(roots[name].extras)
            wide = len(builds(name)) > _NARROW and not opens
            return wide, _KINDS.index(package.kind), get_precedence(name)

        order = {name: turn for turn, name in enumerate(sorted(names, key=urgency), 1)}

        def needs(pick: Pick) -> Iterator[Need]:
            yield from required(pick)
            turn = order.get(pick.build.name, 0)
            for name in list(order)[turn:]:
                yield Need(name, partial(self._go_together, pick.build))

        partners = Partners({name: builds(name) for name in order}, self._go_together)
        provider = Provider(
            is_viable=partners.has_all if prunes else None,
            builds=lambda name: partners.skip_ruled_out(builds(name)),
            needs=needs,
            order=lambda n: order.get(n, 0),
            accept=self._accept,
        )
        wanted = [self._need(name, "", wish.extras) for name, wish in roots.items()]
        return provider.solve([*wanted, *map(self._need, names)])

    @cached_property
    def _bundlers(self) -> set[str]:
        return {name for name in self._certain if any(b.provides for b in self.domain(name))}

    @cached_property
    def _certain(self) -> list[str]:
        """The roots, and what every build of one requires. Naming these early prunes early."""
        certain = list(self._request.roots)
        for name in certain:
            wish = self._request.roots.get(name)
            extras = wish.extras if wish else frozenset()
            common = None
            for build in filter(self._need(name, "", extras).admits, self.domain(name)):
                required = self._brought(Pick(build, extras), among=common)
                if not (common := required - set(certain)):
                    break
            certain += sorted(common or ())
        return certain

    def _brought(self, pick: Pick, among: set[str] | None) -> set[str]:
        names = {need.name for need in self._required(pick)}
        return names if among is None else names & among

    def _need(
        self,
        name: str,
        specifier: str = "",
        extras: frozenset[str] = frozenset(),
        conda: bool = False,
    ) -> Need:
        real: frozenset[str] = frozenset()
        if extras and packages()[name].kind == "carrier":
            # A release from before the extra existed would ignore it, and bring no GPU support.
            releases = self._pool.known(name, self._request.pins.get(name, ""))
            real = extras & {extra for build in releases for extra in list_gpu_extras(build)}
            real |= extras & list_cuda_extras(name)
        meeting = self._pool.select_meeting(name, specifier, conda)
        if real:
            meeting = frozenset(b for b in meeting if b.conda or real <= list_extras(b))
        return Need(name, meeting.__contains__, extras, specifier)

    def _required(self, pick: Pick) -> Iterator[Need]:
        """One carrier's need of another is left to the installer, unless an extra states it."""
        build, known = pick.build, packages()
        kinds = _KINDS if pick.extras else _KINDS[:2]
        names = group_requirements(build).keys() & known.keys()
        if wanted := {name for name in names if known[name].kind in kinds} - {build.name}:
            for need in list_dependencies(build, self._pool.target, pick.extras, frozenset(wanted)):
                yield self._need(need.name, need.specifier, need.extras, bool(build.conda))
        if host := known[build.name].extends:
            yield self._need(host)

    def _go_together(self, a: Build, b: Build) -> bool:
        fault = self._pool.clash(a, b) or self._supply.known_fault(a, b)
        fault = fault or self._lacks.get(a) or self._lacks.get(b)
        return fault is None or self._unless(fault)

    def _accept(self, picks: tuple[Pick, ...]) -> bool:
        *earlier, last = picks
        if not all(self._go_together(pick.build, last.build) for pick in earlier):
            return False
        # A package that is still open may bundle the libraries that these lack.
        complete = self._bundlers <= {pick.build.name for pick in picks}
        fault = self._supply.fault(picks, self._bundlers) if complete else None
        if fault and len(fault.packages) == 1:
            self._note_lacks(fault.packages[0])
        return self._unless(fault)

    def _note_lacks(self, name: str) -> None:
        """Rule out each build of `name` that would fail in the same way with every partner."""
        if name not in self._examined and name in self._certain:
            self._examined.add(name)
            others = (b for met in list(self._domains) for b in self.domain(met))
            bundled = {library for build in others for library in build.provides}
            lacks = {build: self._supply.find_lack(build, bundled) for build in self.domain(name)}
            self._lacks |= {build: lack for build, lack in lacks.items() if lack}

    def _unless(self, objection: Finding | None) -> bool:
        if objection and len(self._objections) < _OBJECTIONS_KEPT:
            self._objections[objection] = None
        return objection is None


def find_smallest_conflict(
    names: Sequence[str], feasible: Callable[[frozenset[str]], bool]
) -> frozenset[str]:
    """Some of `names` that cannot hold together, of which none can be left out."""
    core = frozenset(names)
    for name in reversed(names):
        if not feasible(core - {name}):
            core -= {name}
    return core
