"""Rules that try another stack or Python for the sake of the ordinary packages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import is_library, packages
from gpufix.conflicts import LockConflict
from gpufix.findings import Change
from gpufix.fit import family
from gpufix.project.syntax.pip_specs import make_entry
from gpufix.solver.constraints import Follow, HoldStack, Move, NeedWheel, SkipSeries
from gpufix.solver.loop import Attempt, Rule, Step, Trial
from gpufix.solver.pins.changes import settle_pins
from gpufix.solver.pins.model import find_pins
from gpufix.solver.pip.releases import list_releases
from gpufix.solver.rules import named, pins, releases, screened
from gpufix.stack.model import Resolution
from gpufix.stack.request import make_request
from gpufix.versions import admits, parse_numbers

_MOST_SERIES = 3


def skip_series(attempt: Attempt) -> Iterator[Step]:
    """Once pins have to move, a GPU pin goes on to another series if nothing locks beside it.

    The one that moves anyway goes first. Its other names follow: tensorflow-gpu would fail as
    tensorflow did.
    """
    conflict, known, stack = attempt.result, attempt.constraints, attempt.stack
    skipped = {constraint.specifier for constraint in known.find(SkipSeries)}
    if not isinstance(conflict, LockConflict) or len(skipped) >= _MOST_SERIES:
        return
    written = make_request(known.project, stack.target).pins
    named = [build for build in stack.builds if build.name in conflict.packages]
    moving = [
        b for b in named if not all(admits(written.get(n, ""), b.version) for n in _list_names(b))
    ]
    pinned = [b for b in named if b.name in written and family(b).kind == "framework"]
    is_proposal = stack.status == "relaxed" or bool(known.find(Move))
    for build in moving[:1] or pinned[:1] * is_proposal:
        series = "!={}.{}.*".format(*parse_numbers(build.version), 0)
        limits = [SkipSeries(n, series, reason="nothing locks with it") for n in _list_names(build)]
        yield Step(limits, _make_trial(_is_proposal))


def _list_names(build: Build) -> list[str]:
    owns = family(build).owns
    return [n for n, p in packages().items() if n == build.name or (owns and p.owns == owns)]


def change_python(attempt: Attempt) -> Iterator[Step]:
    """Where the Python is gpufix's to pick, take one for which the lock need not compile."""
    if attempt.constraints.target.python or not (outdated := pins.find_outdated(attempt)):
        return
    before, reason = settle_pins(attempt), "it has no wheel for the Python that was tried"
    tried = {constraint.entry.name for constraint in attempt.constraints.find(NeedWheel)}
    entries = (make_entry(p.name, f"=={p.version}", reason) for p in outdated)

    def is_good(other: Resolution) -> bool:
        return other.target.python != before.target.python and _moves_no_more(other, before)

    wheels = [NeedWheel(entry, reason=reason) for entry in entries if entry.name not in tried]
    yield Step(wheels, _make_trial(is_good))


def hold_stack(attempt: Attempt) -> Iterator[Step]:
    """basicsr allows any torchvision, and imports only with 0.16 or older. No pin moves for it."""
    for breach in attempt.breaches:
        if breach.on_stack(attempt.stack):
            notes = {"reason": breach.note(mended=True), "if_declined": breach.note(mended=False)}
            hold = HoldStack(breach.hold.name, breach.hold.specifier, **notes)
            yield Step([hold], _make_trial(partial(_moves_no_more, old=settle_pins(attempt))))


def move_followers(attempt: Attempt) -> Iterator[Step]:
    """If numba has to move, so does a librosa that imports only with the old one.

    Where the project itself pins both sides of a limit, both stay.
    """
    found = attempt.breaches
    if not found or (proposal := settle_pins(attempt)).status != "relaxed":
        return
    written = find_pins(attempt.constraints.project, proposal)
    moved, followers = {change.name for change in proposal.changes}, {}
    for breach in found:
        pin, later, held = written.get(breach.package), breach.later_releases, breach.hold.name
        as_written = held in written and moved.isdisjoint((held, breach.package))
        if not pin or pin.conda_names or pin.name in packages() or as_written or not later:
            continue
        known = list_releases(pin.name, proposal.target, attempt.indexes)
        if any(r.usable and r.stable and admits(later, str(r.version)) for r in known):
            followers[pin.name] = Change(pin.name, pin.written, later, breach.hold.reason)
    yield Step([Follow(c, reason=c.reason) for c in followers.values()], _make_trial(_is_proposal))


def _make_trial(is_good: Callable[[Resolution], bool]) -> Trial:
    def locks_well(tried: Attempt) -> bool:
        return is_good(settle_pins(tried)) and not tried.errors

    return Trial(_ONE_STACK, is_good, locks_well)


def _is_proposal(resolution: Resolution) -> bool:
    return resolution.status == "relaxed"


def _moves_no_more(new: Resolution, old: Resolution) -> bool:
    moved = [{c.name for c in r.changes if not is_library(c.name)} for r in (new, old)]
    return new.status == "resolved" or (new.status == old.status and moved[0] <= moved[1])


_ONE_STACK: Sequence[Rule] = (
    *named.RULES,
    *screened.RULES,
    skip_series,
    change_python,
    pins.avoid_compiling,
)
RULES = (*_ONE_STACK, hold_stack, move_followers, releases.match_variants)
"""All the rules of `resolve`."""
