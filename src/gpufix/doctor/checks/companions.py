"""Finds GPU packages whose host or companion is absent, or of another release."""

import re
from collections.abc import Iterator, Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.imports import list_companions
from gpufix.catalog.requirements import find_specifier, list_dependencies, list_extras
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding
from gpufix.fit import family
from gpufix.target import Target
from gpufix.versions import admits, parse_numbers


def check_hosts(found: Inventory, target: Target) -> Iterator[Finding]:
    for build in found.builds:
        host = family(build).extends
        if host and _is_absent(host, found) and find_specifier(build, host, target) is not None:
            yield Finding(
                cause="package-mismatch",
                summary=f"{build.name} {build.version} needs {host}, which is not installed.",
                packages=(build.name, host),
            )


def check_companions(found: Inventory, target: Target) -> Iterator[Finding]:
    """Packages that must be of one release and are not, such as jaxlib and jax-cuda12-plugin."""
    wrong: dict[Build, list[tuple[str, str, str]]] = {}
    for build, other, wanted in find_mismatched_companions(found.builds, target):
        has = f"with {other.name} {other.version}"
        wrong.setdefault(build, []).append((other.name, wanted, has))
    for build, name, wanted in find_absent_companions(found.builds, target):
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


def find_mismatched_companions(
    builds: Sequence[Build], target: Target
) -> Iterator[tuple[Build, Build, str]]:
    """Each build with a companion of another release, and what it asks of that."""
    by_name = {build.name: build for build in builds}
    for build in builds:
        for other in filter(None, map(by_name.get, list_companions(build.name))):
            if not admits(wanted := find_companion_range(build, other.name, target), other.version):
                yield build, other, wanted


def find_absent_companions(
    builds: Sequence[Build], target: Target
) -> Iterator[tuple[Build, str, str]]:
    """Each build with a companion that it requires and `builds` lack, and what it asks of that."""
    names = {build.name for build in builds}
    for build in builds:
        for name in list_companions(build.name):
            if name not in names and (wanted := find_specifier(build, name, target)) is not None:
                yield build, name, wanted


def find_companion_range(build: Build, name: str, target: Target) -> str:
    """The releases of its companion `name` that `build` works with; "" if it does not say."""
    wanted = find_specifier(build, name, target)
    return _find_range_in_extras(build, name, target) if wanted is None else wanted


def _is_absent(name: str, found: Inventory) -> bool:
    """A package's folder counts though no installer recorded it, as with a source tree."""
    recorded = any(copy.name == name for copy in found.copies)
    return not recorded and not any((s.path / name / "__init__.py").exists() for s in found.sites)


def _find_range_in_extras(build: Build, name: str, target: Target) -> str:
    """The range of `name`'s releases that any extra of `build` asks for.

    No installer records which extra was used, so jax[cuda] and jax[minimum-jaxlib] both count.
    """
    needs = list_dependencies(build, target, list_extras(build), frozenset({name}))
    specifiers = ",".join(need.specifier for need in needs)
    named = sorted(re.findall(r"=(\d[\d.]*\d)", specifiers), key=parse_numbers)
    if len(set(named)) > 1:
        return f">={named[0]},<={named[-1]}"
    # If no extra names the plugin, the wheel is older than it, and only its own version fits.
    unnamed = f"=={build.version}" if list_extras(build) and not build.conda else ""
    return next((need.specifier for need in needs), unnamed)
