"""The shifts that take away one fault, each tried beside the environment."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.rules import UnstatedLimit
from gpufix.environment.requirements import (
    add_stand_ins,
    is_met,
    parse_requirements,
    select_applicable,
    strip_local_tags,
)
from gpufix.imports.model import ImportFailure
from gpufix.imports.providers import Provider, find_provider
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.repair.imports.bisection import Grade, find_nearest
from gpufix.repair.imports.grading import FaultGrader, Probe, Workshop, map_versions
from gpufix.repair.imports.releases import add_days
from gpufix.repair.imports.suspects import (
    Suspect,
    is_own_mistake,
    list_candidates,
    list_further_suspects,
    list_stops,
    list_suspects,
)
from gpufix.repair.imports.trials import Fault
from gpufix.solver.constraints import Shift
from gpufix.solver.loop import Attempt
from gpufix.solver.pip.releases import ListedRelease
from gpufix.versions import admits, intersect, version

_DAYS_OF_GRACE = 7
_DAYS_BACK = 365
_MOST_DAYS = 3
_MOST_SERIES = 16


class Option(Struct, frozen=True):
    shifts: tuple[Shift, ...]
    grade: Grade
    size: int
    """How many installed packages it changes."""
    limit: UnstatedLimit | None = None


class FaultOptions:
    def __init__(
        self,
        shop: Workshop,
        before: Attempt,
        attempt: Attempt,
        failure: ImportFailure,
        earlier: Collection[Fault],
    ) -> None:
        """`attempt` has `failure`. What runs with `before` must go on running, and the faults
        `earlier`, which lay between the two, must not come back."""
        self._shop, self._releases, self._trials = shop, shop.releases, shop.trials
        self._before, self._attempt, self._failure = before, attempt, failure
        self._grader = FaultGrader(shop, attempt, failure, earlier)
        self._dists, self._versions = self._grader.dists, self._grader.versions
        self._searched: set[tuple[str, bool]] = set()

    def __iter__(self) -> Iterator[Option]:
        """The best first. One that changes a single package ends the search for its rivals."""
        for tier in (self._try_nearest(), self._try_further(), self._try_days(), self._try_stack()):
            rivals = []
            for option in filter(None, tier):
                if option.grade <= Grade.HELPS and option.size <= 1:
                    yield option
                else:
                    rivals.append(option)
            yield from sorted(rivals, key=lambda one: (one.grade > Grade.HELPS, one.size))

    def _try_nearest(self) -> Iterator[Option | None]:
        yield from self._meet_declared()
        if (provider := self._provider) and provider.name not in self._dists:
            yield self._add(provider)
        yield from self._search_each(list_suspects(self._blamed, self._dists, self._releases))

    def _try_further(self) -> Iterator[Option | None]:
        yield from self._search_each(
            list_further_suspects(self._blamed, self._dists, self._releases)
        )

    def _try_stack(self) -> Iterator[Option | None]:
        for suspect in list_suspects(self._blamed, self._dists, self._releases):
            if suspect.name in self._releases.stack:
                yield self._search(suspect)

    def _try_days(self) -> Iterator[Option | None]:
        """Take all that is involved back to the day of one package of the traceback."""
        named = [name for name in self._failure.packages if name in self._versions]
        required = (
            n.name for user in named for n in parse_requirements(self._dists[user].requires)
        )
        group = {*named, *required, self._blamed.supplier} & self._versions.keys()
        group -= self._releases.stack | self._releases.unmovable
        self._releases.fetch(sorted(group))
        own = {
            name: self._releases.find_day(name, self._versions[name]) for name in {*group, *named}
        }
        for day in sorted({own[name] for name in named} - {""}, reverse=True)[:_MOST_DAYS]:
            day = add_days(day, _DAYS_OF_GRACE)
            then = {n: self._releases.find_newest(n, day) for n in sorted(group) if own[n] > day}
            shifts = [self._shift_back(name, r) for name, r in then.items() if r]
            # A missing name stays missing if no package of the traceback moves.
            may_help = not self._failure.missing or then.keys() & {*named, self._blamed.supplier}
            yield self._make_option(shifts) if shifts[1:] and may_help else None

    def _shift_back(self, name: str, newest: ListedRelease) -> Shift:
        """With no floor, uv would keep other packages by taking a release of years before."""
        floor = self._releases.find_newest(name, add_days(newest.day, -_DAYS_BACK))
        return self._shift(name, f"{f'>={floor.version},' if floor else ''}<={newest.version}")

    def _meet_declared(self) -> Iterator[Option | None]:
        """What the packages of the traceback require and lack: the supplier, and then all of it."""
        inventory, versions = self._shop.inventory, add_stand_ins(self._versions)
        unmet: dict[str, str] = {}
        for user in filter(self._dists.__contains__, self._failure.packages):
            declared = parse_requirements(self._dists[user].requires)
            extras = inventory.requirements.find_extras(user)
            for need in select_applicable(declared, inventory.target, extras):
                if not (is_met(need, versions) or need.url or need.name in self._releases.stack):
                    text = strip_local_tags(need.specifier)
                    unmet[need.name] = intersect(unmet.get(need.name, ""), text)
        shifts = {name: self._shift_into(name, text) for name, text in unmet.items()}
        if (supplier := self._blamed.supplier) in shifts:
            yield self._make_option([shifts[supplier]])
        if shifts and not (self._provider and self._provider.name not in self._dists):
            yield self._make_option(list(shifts.values()))

    def _shift_into(self, name: str, specifier: str) -> Shift:
        return self._shift(name, self._releases.narrow(name, specifier, self._versions.get(name)))

    @cached_property
    def _provider(self) -> Provider | None:
        failure = self._failure
        if failure.kind != "missing-module" or not failure.missing:
            return None
        found = find_provider(
            failure.missing, self._attempt.indexes, self._dists.get(failure.asker)
        )
        return found if found and found.name else None

    @cached_property
    def _blamed(self) -> ImportFailure:
        """The failure. If a release has dropped a whole module, its package is the supplier."""
        supplier = self._provider.name if self._provider else self._failure.supplier
        asker = self._failure.asker
        if not (asker or supplier):  # A crash may leave no traceback.
            asker = self._trials.find_owner(self._attempt, self._failure.wanted.module)
        asker = asker if asker in self._versions else ""
        supplier = supplier if supplier in self._versions and supplier != asker else ""
        return replace(self._failure, asker=asker, supplier=supplier)

    def _add(self, provider: Provider) -> Option | None:
        """The newest release that has the module, and for which nothing installed has to move."""
        asker = self._blamed.asker
        day = self._releases.find_day(asker, self._versions[asker]) if asker else ""
        suspect = Suspect(provider.name, True, asker, day)
        found = list_candidates(suspect, "", self._releases)
        found = [release for release in found if admits(provider.specifier, str(release.version))]
        if not found:
            return None
        known = (n for n, release in enumerate(found) if str(release.version) == provider.version)
        stops = sorted({0, *known, *list_stops(suspect, found, False)[:3]})

        def grade(shifts: Sequence[Shift]) -> Grade:
            tried, last = self._attempt.add(shifts), found[stops[-1]].version
            is_newer = version(shifts[0].entry.specifier.removeprefix("==")) > last
            moves = not tried.lock or self._measure(tried)
            return Grade.TOO_NEAR if moves and is_newer else self._grader.grade(shifts)

        return self._bisect(suspect, found, stops, grade, is_supplier=True)

    def _search_each(self, suspects: Iterable[Suspect]) -> Iterator[Option | None]:
        return (self._search(one) for one in suspects if one.name not in self._releases.stack)

    def _search(self, suspect: Suspect) -> Option | None:
        name = suspect.name
        if (name, suspect.down) in self._searched or name not in self._versions:
            return None
        self._searched.add((name, suspect.down))
        found = list_candidates(suspect, self._versions[name], self._releases)
        if in_stack := name in self._releases.stack:
            # With no GPU, no stack is known to fit. The first refusal says so.
            near = found[: _MOST_SERIES if self._shop.machines.gpus else 1]
            found = [release for release in near if self._has_stack(name, release)]
        if not found:
            return None
        # A release can mend its own mistake by no longer using the name.
        is_supplier = name == self._blamed.supplier and not is_own_mistake(self._blamed)
        # A trial of the stack takes gigabytes, unless a list of files rules it out.
        is_costly = in_stack and not (is_supplier and self._grader.lacks_module())
        stops = list_stops(suspect, found, is_costly)
        return self._bisect(suspect, found, stops, self._grader.grade, is_supplier)

    def _bisect(
        self,
        suspect: Suspect,
        found: Sequence[ListedRelease],
        stops: Sequence[int],
        grade: Probe,
        is_supplier: bool,
    ) -> Option | None:
        """A quick probe finds where the whole import is worth running."""
        versions, start = [release.version for release in found], 0
        shifts = [[self._shift(suspect.name, f"=={release}")] for release in versions]
        own = self._versions.get(suspect.name)
        find = partial(find_nearest, installed=version(own) if own else None)
        trusts = is_supplier and len(self._searched) <= 1 and bool(suspect.day)
        probes = (
            self._grader.list_probes(suspect.name)
            if is_supplier
            else self._grader.list_use_probes(suspect)
        )
        quick = (partial(_grade_place, probe, shifts) for probe in probes)
        firsts = (find(versions, one, stops, trusts_first=trusts) for one in quick)
        first = next((place for place in firsts if place is not None), None)
        if first is None and probes and is_supplier:
            return None
        if first is not None:
            start, trusts, find = first, False, partial(find_nearest)
            stops = [0, *(stop - start for stop in stops if stop > start)]
            self._grader.run_ahead(shifts[start])
        whole = partial(_grade_place, grade, shifts[start:])
        place = find(versions[start:], whole, stops, trusts_first=trusts)
        return None if place is None else self._choose(suspect, found, start + place)

    def _has_stack(self, name: str, release: ListedRelease) -> bool:
        shift = self._shift(name, f"=={release.version}")
        if (stack := self._attempt.add([shift]).stack).status == "impossible":
            self._grader.note([shift], "unfit", "".join(f.summary for f in stack.findings[:1]))
        return stack.status != "impossible"

    def _choose(
        self, suspect: Suspect, found: Sequence[ListedRelease], place: int
    ) -> Option | None:
        name, chosen = suspect.name, found[place].version
        option = self._make_option([self._shift(name, f"=={chosen}")])
        if not (option and suspect.other in self._versions):
            return option
        nearer = [release.version for release in found[:place]]
        if name not in self._versions:  # Some were passed over only so that nothing has to move.
            nearer = [v for v in nearer if self._grader.was_tried([self._shift(name, f"=={v}")])]
        beyond = nearer[-1] if nearer else self._versions.get(name)
        bound = f"<{version(str(beyond)).public}" if beyond else ""
        other = version(self._versions[suspect.other]).public
        seen = [f"{suspect.other}=={other}", *([f"{name}=={beyond}"] if beyond else [])]
        limit = UnstatedLimit(
            packages=(suspect.other,),
            versions=f"=={other}",
            hold=name + (bound if suspect.down else f">={chosen}"),
            installs=name not in self._shop.inventory.dists or self._provider is not None,
            symptom=self._failure.headline,
            seen=tuple(seen),
            module=str(self._failure.wanted),
            python=self._shop.inventory.target.python or "",
        )
        return replace(option, limit=limit)

    def _make_option(self, shifts: Sequence[Shift]) -> Option | None:
        """None if they do not help. If they break another import, that is one more fault."""
        if (grade := self._grader.grade(shifts)) > Grade.MAY_HELP:
            return None
        tried = self._attempt.add(shifts)
        if grade == Grade.CURES and (breaks := self._trials.find_breaks(tried, self._before)):
            broken = self._trials.find_breaks(self._attempt, self._before)
            if new := [f for f in breaks if f.wanted not in {old.wanted for old in broken}]:
                self._grader.note(shifts, "breaks", f"{new[0].wanted}: {new[0].headline}")
                grade = Grade.MAY_HELP
        return Option(tuple(shifts), grade, self._measure(tried))

    def _measure(self, tried: Attempt) -> int:
        changed = map_versions(tried).items() - self._versions.items()
        return sum(name in self._versions for name, _ in changed)

    def _shift(self, name: str, specifier: str) -> Shift:
        wanted = self._failure.wanted
        reason = f"{wanted} does not import without it"
        reason = f"with it, {wanted.describe_need()}" if self._failure.is_refusal else reason
        return Shift(make_entry(name, specifier, "an import"), reason=reason)


def _grade_place(grade: Probe, shifts: Sequence[Sequence[Shift]], place: int) -> Grade:
    return grade(shifts[place])
