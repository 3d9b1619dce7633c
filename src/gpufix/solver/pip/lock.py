"""Locks the pip side of a project: the stack's wheels by gpufix, and all others by uv."""

import logging
import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpufix.catalog.source_packages import load_host
from gpufix.catalog.sources import DEFAULT_SOURCE, is_conda, locate
from gpufix.conflicts import LockConflict
from gpufix.findings import Hold
from gpufix.fit import family
from gpufix.indexes.client import Indexes
from gpufix.indexes.uv import get_lacking_extras
from gpufix.lockfiles.model import PipPackage
from gpufix.lockfiles.tags import rank_wheel
from gpufix.project.model import Entry, Project
from gpufix.solver.pip.availability import check_default_index
from gpufix.solver.pip.head_start import solve_with_head_start
from gpufix.solver.pip.own import lock_own
from gpufix.solver.pip.placeholders import take_real_wheels
from gpufix.solver.pip.stack_files import (
    PinnedFile,
    Stub,
    add_hash,
    find_best_wheel,
    list_release,
    pin_builds,
    pin_wheel,
)
from gpufix.solver.pip.uv_compile import UvCompile
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import (
    get_local_pin,
    list_gpu_indexes,
    list_index_lines,
    list_wheel_choices,
    map_replaced,
    select_ordinary,
)
from gpufix.stack.request import applies
from gpufix.target import Target

log = logging.getLogger(__name__)


def lock_pip(
    project: Project,
    resolution: Resolution,
    indexes: Indexes,
    supplied: Mapping[str, str],
    exclude_newer: str | None = None,
    sources: Collection[str] | None = None,
) -> tuple[PipPackage, ...]:
    """The pip side, by name. `supplied` has the versions of what conda installs."""
    target, choices = resolution.target, list_wheel_choices(resolution)
    named = {entry.name for entry in project.entries}

    def installs(hold: Hold) -> bool:
        # Left out, such a package would later be installed by hand, in a release that breaks.
        wanted = hold.essential and hold.name not in named
        return wanted and bool(indexes.list_files(DEFAULT_SOURCE, "", hold.name))

    rest = select_ordinary(project, resolution, installs)
    if not (choices or rest.entries or project.own):
        return ()
    log.info("Locking the pip packages with uv")
    builds = [choice.build for choice in choices]
    pin = partial(pin_builds, builds, target, indexes)
    tagged = _pin_from_gpu_indexes(rest, target, indexes, sources)

    def solve(stack: Sequence[Stub]) -> list[PipPackage]:
        stubs = [*stack, *(found.stub for found in tagged)]
        return _lock_around_stubs(rest, resolution, stubs, supplied, indexes, exclude_newer)

    # Where each Python has its own requirements, the recorded ones are seldom the target's.
    measured = all(b.evidence == "measured" and not family(b).floors_by_python for b in builds)
    if measured and not all(indexes.has_listed(b.source, b.index, b.name) for b in builds):
        pinned, ordinary = solve_with_head_start(builds, target, pin, solve)
    else:
        pinned, ordinary = pin(), None
    if ordinary is None:
        ordinary = solve([found.stub for found in pinned])
    ordinary = take_real_wheels(ordinary, target, indexes, sources)
    own_index = bool(project.index_url and not locate(project.index_url))
    locked = [*ordinary, *(found.package for found in (*pinned, *tagged))]
    own = lock_own(project, resolution, indexes)
    gone = project.left_out | {package.name for package in own}
    locked = [*(package for package in locked if package.name not in gone), *own]
    locked = [replace(package, by_name=package.by_name and not own_index) for package in locked]
    return tuple(sorted(locked, key=lambda package: package.name))


def _lock_around_stubs(
    rest: Project,
    resolution: Resolution,
    wheels: Sequence[Stub],
    supplied: Mapping[str, str],
    indexes: Indexes,
    exclude_newer: str | None,
) -> list[PipPackage]:
    """What `rest` and the decided `wheels` need, beyond what conda has `supplied`."""
    extras = {c.build.name: ",".join(c.extras) for c in list_wheel_choices(resolution)}
    of_conda = {build.name: build.version for build in resolution.builds if is_conda(build.source)}
    whole = of_conda | map_replaced(resolution)
    decided = {name: Stub(name, version) for name, version in {**whole, **supplied}.items()}
    decided |= {stub.name: stub for stub in wheels}
    framework = next((build for build in resolution.builds if build.name == load_host().name), None)
    with tempfile.TemporaryDirectory(prefix="gpufix-") as folder:
        scratch = Path(folder)
        compiler = UvCompile(rest, resolution.target, indexes, scratch, exclude_newer, framework)
        stubs = {name: stub.write(scratch) for name, stub in decided.items()}
        wanted = [f"{name}[{asked}] @ {stubs[name]}" for name, asked in extras.items()]
        plain = {n: v for n, v in supplied.items() if n not in whole and n not in extras}
        found = None
        # conda's fsspec meets `fsspec[http]` only with aiohttp, which conda knows nothing of.
        while (asked := sorted(get_lacking_extras(indexes) & plain.keys())) or found is None:
            stubs |= {n: _make_extras_stub(n, plain.pop(n), indexes).write(scratch) for n in asked}
            found = compiler.packages(wanted, [f"{name} @ {url}" for name, url in stubs.items()])
    with_hashes = {e.name: e for e in rest.entries if e.hashes and applies(e, resolution.target)}
    locked = [_apply_hashes(with_hashes.get(p.name), p) for p in found if p.name not in stubs]
    locked = _mark_default_index(locked, rest, indexes)
    return [_choose_files(package, resolution.target, indexes) for package in locked]


def _pin_from_gpu_indexes(
    project: Project, target: Target, indexes: Indexes, sources: Collection[str] | None
) -> list[PinnedFile]:
    """The ordinary entries whose local tag only one of the project's GPU indexes has.

    They are pinned as the stack is, so that uv is never given such an index.
    """
    found = {}
    allowed = [p for p in list_gpu_indexes(project) if sources is None or p[0] in sources]
    for entry in project.entries:
        if entry.name and (version := get_local_pin(entry)) and applies(entry, target):
            for source, named in allowed:
                index = named or version.local or ""
                files = list_release(indexes, entry.name, str(version), source, index)
                if wheel := find_best_wheel(files, target, index):
                    found[entry.name] = pin_wheel(entry.name, wheel, source, indexes)
                    break
    return list(found.values())


def _make_extras_stub(name: str, version: str, indexes: Indexes) -> Stub:
    """For a package of conda's, with what the extras of its wheel require."""
    wheels = (f for f in list_release(indexes, name, version) if f.filename.endswith(".whl"))
    if not (wheel := next(wheels, None)):
        log.info("No wheel of conda's %s %s says what its extras need", name, version)
        return Stub(name, version)
    stub = pin_wheel(name, wheel, DEFAULT_SOURCE, indexes).stub
    return replace(stub, version=version).only_extras()


def _apply_hashes(entry: Entry | None, package: PipPackage) -> PipPackage:
    """A line with `--hash` allows only those files."""
    if not entry or package.direct or not all(h.startswith("sha256:") for h in entry.hashes):
        return package
    allowed = {digest.removeprefix("sha256:").lower() for digest in entry.hashes}
    wheels = tuple(wheel for wheel in package.wheels if wheel.sha256 in allowed)
    sdist = package.sdist if package.sdist and package.sdist.sha256 in allowed else None
    if not (wheels or sdist):
        raise LockConflict(
            f"no file of {package.name} {package.version} for this target has one of these hashes",
            packages=[package.name],
            where=str(entry.origin),
            remedy="If they were made for another platform or Python, remove them.",
        )
    return replace(package, wheels=wheels, sdist=sdist)


def _mark_default_index(
    locked: list[PipPackage], project: Project, indexes: Indexes
) -> list[PipPackage]:
    """With a second index in play, only the default one can say which files are its own."""
    others = [url for _, url in list_index_lines(project) if not locate(url)]
    others += [entry.index for entry in project.entries if entry.index]
    if not others and "UV_EXTRA_INDEX_URL" not in indexes.make_uv_variables():
        return locked
    asked = [p for p in locked if p.by_name and "--no-index" not in project.pip_options]
    answers = zip(asked, check_default_index(asked, indexes), strict=True)
    named = {package.name for package, found in answers if found}
    return [replace(package, by_name=package.name in named) for package in locked]


def _choose_files(package: PipPackage, target: Target, indexes: Indexes) -> PipPackage:
    """Its wheels, best first, or else its sdist. The best file is hashed if its index did not."""
    if package.direct:
        return package
    if package.wheels:
        ranked = sorted(package.wheels, key=lambda w: (rank_wheel(w.filename, target), w.url))
        wheels = (add_hash(ranked[0], indexes), *(wheel for wheel in ranked[1:] if wheel.sha256))
        return replace(package, wheels=wheels, sdist=None)
    if package.sdist:
        return replace(package, sdist=add_hash(package.sdist, indexes))
    raise LockConflict(
        f"{package.name} {package.version} has no file for Python {target.python} with glibc "
        f"{target.glibc} on {target.platform}",
        packages=[package.name],
        remedy=f"Pin a release of {package.name} that has one.",
    )
