"""Reports the limits that packages need and do not declare, which `resolve` keeps to."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpufix.catalog.rules import UnstatedLimit
from gpufix.environment.inventory import Inventory
from gpufix.environment.metadata_facts import list_imported_versions
from gpufix.environment.record import scan_sizes
from gpufix.findings import Finding
from gpufix.fit.limits import find_broken_limits
from gpufix.system.shell import format_command, quote_word
from gpufix.system.textfiles import read_or_empty
from gpufix.versions import split_requirement

_IMPORTED = re.compile(r"(?:cannot import name|No module named) '(?:\w+\.)*(\w+)'")
_USUAL_PYTHON = "3.10"
"""A limit names another Python only if its symptom needs that."""


def check_limits(found: Inventory, repair: str, add: str) -> Iterator[Finding]:
    """One finding for each limit, however many packages need it. `repair` and `add` are
    the commands that the fixes name."""
    versions = list_imported_versions(found)
    by_hold: dict[str, list[tuple[str, UnstatedLimit]]] = {}
    for package, limit in find_broken_limits(versions):
        if not _is_patched_away(limit, found):
            by_hold.setdefault(limit.hold, []).append((package, limit))
    for hold, broken in by_hold.items():
        fatal = [pair for pair in broken if _is_fatal(*pair, found)]
        package, limit = (fatal or broken)[0]
        name = split_requirement(hold)[0]
        state = f"{name} {versions[name]} is" if name in versions else f"{name} is not"
        modules = dict.fromkeys(m for _, one in broken if not one.then for m in list_modules(one))
        flags = format_command(word for module in modules for word in ("--import", module))
        cure = f"{repair} {flags}" if modules else f"{add} {quote_word(hold)}"
        yield Finding(
            cause="package-mismatch",
            severity="error" if fatal else "warning",
            confidence="likely",
            summary=f"{package} {versions[package]} works only with {hold}{limit.origin}, "
            f"and {state} installed.",
            evidence=(
                *(_describe_symptom(one) for _, one in dict.fromkeys([*fatal, *broken])),
                *([f"source: {limit.cite}"] if limit.cite else []),
            ),
            fix=cure if fatal else f"If you meet that: {cure}",
            packages=tuple(dict.fromkeys((package, name, *(user for user, _ in broken)))),
        )


def list_modules(limit: UnstatedLimit) -> list[str]:
    """`limit.module` is the rest of an import statement, such as "a.b, a.c as d"."""
    return [words[0] for part in limit.module.split(",") if (words := part.split())]


def _describe_symptom(limit: UnstatedLimit) -> str:
    modules = ", ".join(list_modules(limit))
    return f"{'some uses of' if limit.then else 'imports of'} {modules} fail with: {limit.symptom}"


def _is_fatal(package: str, limit: UnstatedLimit, found: Inventory) -> bool:
    """Whether the package as a whole fails to import, and not only a part that may go unused."""
    whole = not limit.then and any("." not in module for module in list_modules(limit))
    # An absent package matters only on some Pythons, such as setuptools for its distutils.
    usual = limit.python in (found.env.python, _USUAL_PYTHON)
    return whole and (usual or not limit.installs) and not _is_edited(package, found)


def _is_patched_away(limit: UnstatedLimit, found: Inventory) -> bool:
    """Whether no source names what the symptom fails to import. People often edit that line."""
    if limit.then or not (named := _IMPORTED.search(limit.symptom)):
        return False
    tops = {module.partition(".")[0] for module in list_modules(limit)}
    sources = [
        Path(folder, name)
        for site in found.sites
        for top in tops
        for folder, _, names in os.walk(site.path / top)
        for name in names
        if name.endswith(".py")
    ]
    word = named[1].encode()
    return bool(sources) and not any(word in read_or_empty(file) for file in sources)


def _is_edited(package: str, found: Inventory) -> bool:
    """Whether its sources may differ from the release, of which alone the limit is known."""
    copy = found.imported.get(package)
    if not (copy and (dist := copy.distribution)) or copy.conda:
        return False
    if dist.direct_url and not dist.direct_url.archive_info:
        return True
    files = ((copy.site.path / n, size) for n, size in scan_sizes(dist.path, b".py,").items())
    return any(size and path.is_file() and path.stat().st_size != size for path, size in files)
