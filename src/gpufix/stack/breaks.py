"""Warns where a change of pins crosses a release that broke code: `knowledge/api-breaks.toml`."""

from collections.abc import Iterable, Iterator

from gpufix.catalog.rules import load_api_breaks
from gpufix.findings import Change, Finding
from gpufix.versions import overlap


def find_crossed_breaks(changes: Iterable[Change]) -> Iterator[Finding]:
    """A warning for each break that the old pin kept out and the new one does not."""
    moves = {change.name: change for change in changes}
    for known in load_api_breaks() if moves else ():
        for move in (moves[name] for name in known.packages if name in moves):
            if _allows(move.before, f">={known.version}") is False and (
                _allows(move.after, f"<{known.version}") is False
            ):
                yield Finding(
                    cause="package-mismatch",
                    severity="warning",
                    confidence="possible",
                    summary=f"{move.name} {known.version} {known.summary}. "
                    f"Code written for {move.before} may break.",
                    evidence=(known.cite,),
                    fix=known.fix,
                    packages=(move.name,),
                )


def _allows(pin: str, releases: str) -> bool | None:
    """None for a side of a change that is no version or specifier, such as a build's name."""
    try:
        return overlap(f"=={pin}" if pin[:1].isdigit() else pin, releases)
    except ValueError:
        return None
