"""Finds packages whose files are gone, were written over, or are recorded twice."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.doctor.fixes import make_conda_command, make_uv_command
from gpufix.environment.builds import read_native_or_none
from gpufix.environment.distribution import Distribution
from gpufix.environment.inventory import Inventory
from gpufix.environment.package import InstalledPackage
from gpufix.environment.record import NATIVE, scan_sizes
from gpufix.findings import Finding
from gpufix.fit import family
from gpufix.system.wording import shorten

_NOT_WHOLE = "is not whole: files that were installed with it are gone or cut"


def check_damage(found: Inventory, used: Collection[str]) -> Iterator[Finding]:
    """Only the packages named in `used` are checked: damage to an unused one does no harm."""
    examined = (*(p for p in found.gpu.packages if p.name in used), *found.gpu.unreadable)
    checked = (_check_two_installers(p, found) or _check_files(p, found) for p in examined)
    findings = list(filter(None, checked))
    # Where two packages share files, report only the one that was written over.
    told = [set(finding.packages) for finding in findings if finding.severity == "error"]
    return (f for f in findings if f.severity == "error" or set(f.packages) not in told)


def check_emptied_stand_ins(found: Inventory) -> Iterator[Finding]:
    """CPU packages that lost their files when the GPU package that shared them was uninstalled."""
    present = {package.name for package in (*found.gpu.packages, *found.gpu.unreadable)}
    served = {name for p in packages().values() if p.name in present for name in p.replaces}
    names = {name for p in packages().values() for name in p.replaces} - served - present
    for copy in found.copies:
        if copy.name in names and copy.distribution and copy.site.place == "environment":
            gone = _find_lost_modules(copy.distribution)
            if any(name.count("/") == 1 for name in gone):
                yield Finding(
                    cause="missing-library",
                    summary=f"{copy} {_NOT_WHOLE}.",
                    evidence=shorten([f"{name} is gone" for name in gone]),
                    fix=_describe_reinstall(copy.conda.name, found) if copy.conda else "",
                    packages=(copy.name,),
                    remedy="command" if copy.conda else "repair",
                )


def describe_altered_libraries(found: Inventory, used: Collection[str]) -> Iterator[str]:
    """A sentence on each wheel with a library of another size, which no package explains.

    It may have been stripped or patched. It may as well be another build, copied over it.
    """
    for package in found.gpu.packages:
        if package.name in used and package.distribution and not package.conda:
            resized = _find_changed_libraries(package.distribution)[1]
            if resized and package.build and package.build.source:  # Any other was measured.
                yield f"{min(resized)} is not the file that {package} installed."


def _describe_reinstall(name: str, found: Inventory) -> str:
    command = make_conda_command(found.env, "install", "--force-reinstall", name)
    return f"Install it again: {command}"


def _check_files(package: InstalledPackage, found: Inventory) -> Finding | None:
    gone, resized = _find_changed_files(package, found.env.prefix)
    rivals = [copy for copy in found.copies if _can_overwrite(copy, package)]
    writers = (c for c in rivals if resized and resized.keys() & _get_library_sizes(c).keys())
    evidence = [f"{name} is gone" for name in gone]
    evidence += [f"{name} has {now:,} bytes, not {was:,}" for name, (was, now) in resized.items()]
    if writer := next(writers, None):
        return Finding(
            cause="library-conflict",
            summary=f"{writer} has written over the files of {package}.",
            evidence=shorten(evidence),
            packages=tuple(dict.fromkeys((package.name, writer.name))),
        )
    # Stripping or patching a library changes its size and does no harm.
    broken = [name for name in resized if not read_native_or_none(package.site.path / name)]
    if gone or broken:
        vital = broken or any(NATIVE.search(n) or n.count("/") == 1 for n in gone)
        return Finding(
            cause="missing-library",
            severity="error" if vital else "warning",
            summary=f"{package} {_NOT_WHOLE}.",
            evidence=shorten(evidence),
            packages=(package.name,),
        )
    for rival in rivals:
        listed = _get_library_sizes(rival)
        if shared := [name for name in listed if package.site.path / name in package.files]:
            return Finding(
                cause="library-conflict",
                severity="warning",
                summary=f"{package} and {rival} share files. Those of {package.name} are in place, "
                f"but upgrading or removing {rival.name} would break it.",
                evidence=shorten([f"both list {name}" for name in shared]),
                packages=(package.name, rival.name),
            )
    return None


def _find_changed_files(
    package: InstalledPackage, prefix: Path
) -> tuple[list[str], dict[str, tuple[int, int]]]:
    """The files that are gone, and for each resized library its recorded and present size."""
    if package.conda:  # conda rewrites the prefix inside binaries, so their sizes tell nothing.
        lost = [file for file in package.files if not file.exists()]
        return [file.relative_to(prefix).as_posix() for file in lost], {}
    assert package.distribution
    gone, resized = _find_changed_libraries(package.distribution)
    return gone + _find_lost_modules(package.distribution), resized


def _find_changed_libraries(dist: Distribution) -> tuple[list[str], dict[str, tuple[int, int]]]:
    """The wheel's libraries that are gone, and for the resized ones the old and the new size."""
    site, gone, resized = dist.path.parent, [], {}
    for name, size in dist.library_sizes.items():
        try:
            now = (site / name).stat().st_size
        except OSError:
            gone.append(name)
        else:
            if size is not None and now != size:
                resized[name] = (size, now)
    return gone, resized


def _find_lost_modules(dist: Distribution) -> list[str]:
    """The `__init__.py` files that are gone, except empty ones and those of tests."""
    site = dist.path.parent
    return [
        name
        for name, size in scan_sizes(dist.path, b"/__init__.py,").items()
        if size and "/test" not in name and not os.access(f"{site}/{name}", os.F_OK)
    ]


def _can_overwrite(copy: InstalledPackage, package: InstalledPackage) -> bool:
    """Whether `copy` is another package beside it, of a name that may write the same files."""
    if copy.site != package.site or copy.distribution in (None, package.distribution):
        return False
    assert package.build
    stem = (family(package.build).owns or package.name).replace("_", "-").replace("/", "-")
    return stem in copy.name


def _get_library_sizes(copy: InstalledPackage) -> dict[str, int | None]:
    return copy.distribution.library_sizes if copy.distribution else {}


def _check_two_installers(package: InstalledPackage, found: Inventory) -> Finding | None:
    """pip has installed the package over conda's, and conda still has it on record."""
    assert package.build
    namesakes = (package.name, *family(package.build).replaces)
    twin = next((c for c in found.copies if c.conda and c.name in namesakes), None)
    if package.conda or not (twin and twin.conda) or twin.site != package.site:
        return None
    prefix, own = found.env.prefix, set(package.files)
    listed = twin.find_libraries(prefix)
    left = [f for f in listed if f not in own and f.is_relative_to(twin.site.path) and f.exists()]
    mixed = left or any(_find_changed_files(package, prefix))
    state = "their files are mixed" if mixed else "conda's next change to it will mix their files"
    assert package.distribution
    return Finding(
        cause="library-conflict",
        severity="error" if mixed else "warning",
        summary=f"pip and conda both own {package.name}, and {state}.",
        evidence=(
            f"pip: {package} in {package.distribution.path}",
            f"conda: {twin.conda.name} {twin.version} ({twin.conda.build})",
            *shorten([f"left over from conda's: {file}" for file in left]),
        ),
        packages=(package.name,),
    )


def check_duplicates(found: Inventory, repairable: Collection[str]) -> Iterator[Finding]:
    """Find packages with two .dist-info folders, as a killed installer leaves them.

    `repairable` names those that `apply --repair` can install again.
    """
    records: dict[str, list[Distribution]] = defaultdict(list)
    for copy in found.copies:
        dist = None if copy.conda else copy.distribution
        if dist and dist.path.suffix == ".dist-info" and copy.site.path == found.env.site_packages:
            records[copy.name].append(dist)
    for name, dists in records.items():
        if dists[1:]:
            finding = Finding(
                cause="package-mismatch",
                severity="warning",
                summary=f"{name} is installed as {' and as '.join(d.version for d in dists)}, "
                "in one folder, so its files may be a mix.",
                evidence=tuple(f"{dist.path} exists" for dist in dists),
                packages=(name,),
            )
            fix = "" if name in repairable else _describe_duplicate_fix(dists, found)
            yield replace(finding, fix=fix, remedy="command" if fix else "repair")


def _describe_duplicate_fix(dists: list[Distribution], found: Inventory) -> str:
    """uv takes out every record of a package, where pip takes out one."""
    last = max(dists, key=lambda dist: dist.path.lstat().st_mtime_ns)
    if not last.is_from_index:
        command = make_uv_command(found.env, "uninstall", last.name)
        return f"Remove it, before you install it again: {command}"
    words = ("install", "--reinstall", "--no-deps", f"{last.name}=={last.version}")
    return f"Install the later one again: {make_uv_command(found.env, *words)}"
