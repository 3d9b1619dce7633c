"""Finds GPU packages that an import takes from outside the environment."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.packages import is_library
from gpufix.doctor.fixes import OUTSIDE, describe_how_to_hide
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding, sort_errors_first


def add_shadows(found: Inventory, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Add a finding for packages from outside that hide the environment's own.

    The faults of those packages become its evidence, since the fix is to stop importing them.
    """
    shadows, rest = [], list(findings)
    for shadow in _find_shadows(found):
        # A torch in the user site usually has its CUDA libraries there too.
        place = next(p.site.place for p in found.gpu.packages if p.name == shadow.packages[0])
        intruders = {p.name for p in found.gpu.packages if p.site.place == place}
        effects = [f for f in rest if shadow.severity == "error" and intruders & set(f.packages)]
        rest = [finding for finding in rest if finding not in effects]
        said = (finding.summary for finding in effects if finding.severity == "error")
        shadows.append(replace(shadow, evidence=(*shadow.evidence, *said)))
    return sort_errors_first([*shadows, *rest])


def _find_shadows(found: Inventory) -> Iterator[Finding]:
    """One for each place whose packages hide other versions in the environment."""
    own = {c.name: c for c in reversed(found.copies) if c.site.place == "environment"}
    for place in OUTSIDE:
        hiding = [
            package
            for package in found.gpu.packages
            if package.site.place == place and package.name in own
            if own[package.name].version != package.version
        ]
        if not hiding:
            continue
        # For a system Python, the user site is how a user gets a newer release.
        meant = found.env.kind == "system" or all(is_library(p.name) for p in hiding)
        yield Finding(
            cause="library-conflict",
            severity="warning" if meant else "error",
            summary=f"{hiding[0]} from {'the ' * (place != 'PYTHONPATH')}{place} hides the "
            f"environment's {own[hiding[0].name]}.",
            evidence=tuple(f"{package} is imported from {package.site.path}" for package in hiding),
            fix=describe_how_to_hide(hiding[0], found.env),
            packages=tuple(package.name for package in hiding),
        )
