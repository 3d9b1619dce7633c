"""Finds GPU packages whose host or companion is absent, or of another release."""

import re
from collections.abc import Iterator, Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.imports import companions_of
from gpufix.catalog.requirements import extras_of, required_by, specifier_on
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding
from gpufix.fit import family
from gpufix.target import Target
from gpufix.versions import admits, numbers


def hostless_extensions(found: Inventory, target: Target) -> Iterator[Finding]:
    for build in found.builds:
        host = family(build).extends
        if host and _is_absent(host, found) and specifier_on(build, host, target) is not None:
            yield Finding(
                cause="package-mismatch",
                summary=f"{build.name} {build.version} needs {host}, which is not installed.",
                packages=(build.name, host),
            )


def companion_findings(found: Inventory, target: Target) -> Iterator[Finding]:
    """Packages that must be of one release and are not, such as jaxlib and jax-cuda12-plugin."""
    wrong: dict[Build, list[tuple[str, str, str]]] = {}
    for build, other, wanted in out_of_step(found.builds, target):
        has = f"with {other.name} {other.version}"
        wrong.setdefault(build, []).append((other.name, wanted, has))
    for build, name, wanted in absent_companions(found.builds, target):
        if _is_absent(name, found):
            wrong.setdefault(build, []).append((name, wanted, f"without {name}"))
    for build, faults in wrong.items():
        names, _, states = zip(*faults, strict=True)
        yield Finding(
            cause="package-mismatch",
            summary=f"{build.name} {build.version} does not work {' or '.join(states)}.",
            evidence=tuple(f"it requires {name}{wanted}" for name, wanted, _ in faults),
            packages=(build.name, *names),
        )


def out_of_step(builds: Sequence[Build], target: Target) -> Iterator[tuple[Build, Build, str]]:
    """Each build with a companion of another release, and what it asks of that."""
    by_name = {build.name: build for build in builds}
    for build in builds:
        for other in filter(None, map(by_name.get, companions_of(build.name))):
            if not admits(wanted := asked_of(build, other.name, target), other.version):
                yield build, other, wanted


def absent_companions(builds: Sequence[Build], target: Target) -> Iterator[tuple[Build, str, str]]:
    """Each build with a companion that it requires and `builds` lack, and what it asks of that."""
    names = {build.name for build in builds}
    for build in builds:
        for name in companions_of(build.name):
            if name not in names and (wanted := specifier_on(build, name, target)) is not None:
                yield build, name, wanted


def asked_of(build: Build, name: str, target: Target) -> str:
    """The releases of its companion `name` that `build` works with; "" if it does not say."""
    wanted = specifier_on(build, name, target)
    return _span_of_extras(build, name, target) if wanted is None else wanted


def _is_absent(name: str, found: Inventory) -> bool:
    """A package's folder counts though no installer recorded it, as with a source tree."""
    recorded = any(copy.name == name for copy in found.copies)
    return not recorded and not any((s.path / name / "__init__.py").exists() for s in found.sites)


def _span_of_extras(build: Build, name: str, target: Target) -> str:
    """The range of `name`'s releases that any extra of `build` asks for.

    No installer records which extra was used, so jax[cuda] and jax[minimum-jaxlib] both count.
    """
    needs = required_by(build, target, extras_of(build), frozenset({name}))
    named = sorted(re.findall(r"=(\d[\d.]*\d)", ",".join(n.specifier for n in needs)), key=numbers)
    if len(set(named)) > 1:
        return f">={named[0]},<={named[-1]}"
    # If no extra names the plugin, the wheel is older than it, and only its own version fits.
    unnamed = f"=={build.version}" if extras_of(build) and not build.conda else ""
    return next((need.specifier for need in needs), unnamed)
