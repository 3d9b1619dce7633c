"""Says what the other sources offer, where one does not answer."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gpufix.catalog.sources import DEFAULT_SOURCE, wheel_sources
from gpufix.errors import SourceUnreachable
from gpufix.fit import family, label
from gpufix.stack.model import Resolution
from gpufix.stack.request import Settings


def add_offer(
    error: SourceUnreachable, settings: Settings, decide: Callable[[Settings], Resolution]
) -> None:
    """Add to the remedy what the sources other than the unreachable one offer."""
    usual = (*wheel_sources(), *(["conda-forge"] if settings.conda else []))
    others = tuple(s for s in settings.sources or usual if s != error.source)
    if others and error.source != DEFAULT_SOURCE:
        offer = _offer(decide(replace(settings, sources=others)), others)
        error.remedy = " ".join(filter(None, [error.remedy, offer]))


def _offer(resolution: Resolution, sources: Iterable[str]) -> str:
    builds = [choice.build for choice in resolution.stack]
    used = dict.fromkeys(build.source for build in builds if build.source) or sources
    flag = f"--source {','.join(used)}"
    if resolution.status != "impossible":
        main = ", ".join(label(build) for build in builds if family(build).kind != "library")
        return f"With {flag} you get {main}." if main else f"{flag} leaves it out."
    moves = [f"{c.name} {c.after}" for c in resolution.changes if c.kind != "driver"]
    if not moves:
        return "The other sources have nothing that fits."
    return f"The other sources cannot keep your pins; {flag} --relax gives {', '.join(moves)}."
