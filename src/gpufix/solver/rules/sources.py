"""Rules for a source that differs from the knowledge base, or does not answer."""

from collections.abc import Iterator
from contextlib import suppress

from gpufix.catalog.sources import DEFAULT_SOURCE, load_wheel_sources
from gpufix.conflicts import BuildsUnavailable, MetadataDiffers, SecondCopy
from gpufix.errors import SourceUnreachable
from gpufix.fit import label
from gpufix.solver.constraints import Correct, Exclude, LeaveOut, TakeFromConda
from gpufix.solver.listings import find_listed_builds
from gpufix.solver.loop import Attempt, Step
from gpufix.solver.new_releases import learn_pinned
from gpufix.stack.request import make_request


def measure_pinned(attempt: Attempt) -> Iterator[Step]:
    """A pinned release that is newer than the knowledge base is measured, and then judged."""
    known = attempt.constraints
    # Before the first choice, since a refusal takes long to work out.
    if known.on_stack() not in attempt.solver.stacks or attempt.stack.unknown:
        project, settings = known.stack_project(), known.stack_settings()
        builds = learn_pinned(project, known.target, settings, attempt.catalog, attempt.indexes)
        yield Step([Correct(build, reason="it was measured") for build in builds])


def add_listed_builds(attempt: Attempt) -> Iterator[Step]:
    """An index may list a build that is not known, such as torch 2.13.0 in cu129."""
    known, stack, found = attempt.constraints, attempt.stack, []
    # If the answer needs a source that is down, locking it will say so.
    with suppress(SourceUnreachable):
        if known == known.on_stack():
            request = make_request(known.stack_project(), stack.target)
            found = find_listed_builds(stack, request, attempt.pool, attempt.indexes)
    yield Step([Correct(build, inferred=True, reason="its index lists it") for build in found])


def correct_metadata(attempt: Attempt) -> Iterator[Step]:
    """A wheel may pin another NCCL than its makers documented."""
    if isinstance(conflict := attempt.result, MetadataDiffers):
        yield Step([Correct(build, reason="its METADATA says so") for build in conflict.builds])


def exclude_unavailable(attempt: Attempt) -> Iterator[Step]:
    """A mirror may lack a build."""
    if isinstance(conflict := attempt.result, BuildsUnavailable):
        lacks = "has no file for this target."
        yield Step([Exclude(build, reason=f"{label(build)} {lacks}") for build in conflict.builds])


def leave_out_source(attempt: Attempt) -> Iterator[Step]:
    """Do without a source that nobody named and that is down, if the others keep the pins.

    An outage is no reason to move what is locked or installed.
    """
    error, settings = attempt.result, attempt.constraints.settings
    if not isinstance(error, SourceUnreachable) or settings.sources is not None:
        return
    needed = {DEFAULT_SOURCE, *(build.source for build in settings.kept)}
    if error.source in load_wheel_sources().keys() - needed:
        reason = f"This answer is from the other sources, since gpufix {error.message}. "
        reason += "Once that source answers, --upgrade chooses again."
        without = [LeaveOut(error.source, reason=reason)]
        if attempt.add(without).stack.status in ("resolved", attempt.stack.status):
            yield Step(without)


def take_from_conda(attempt: Attempt) -> Iterator[Step]:
    """conda's lightning requires conda's pytorch, so a wheel of torch would be a second copy."""
    if isinstance(conflict := attempt.result, SecondCopy):
        reason = f"{conflict.name} comes from conda, since other conda packages require it."
        from_conda = [TakeFromConda(conflict.name, reason=reason)]
        if attempt.add(from_conda).stack.status != "impossible":
            yield Step(from_conda)


BEFORE_LOCKING = (measure_pinned, add_listed_builds)
RULES = (correct_metadata, exclude_unavailable, leave_out_source, take_from_conda)
