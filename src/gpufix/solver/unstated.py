"""Keeps a lock within the limits of `knowledge/unstated.toml`.

An old release often allows any later one of a dependency, and then fails to import with today's.
"""

from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read
from gpufix.catalog.packages import packages
from gpufix.conda.names import distribution_of
from gpufix.conda.specs import pep440
from gpufix.lockfiles.model import Lock, LockConflict
from gpufix.stack.model import Hold, Resolution
from gpufix.versions import admits, requirement_parts, specifier


class Limit(Record, frozen=True, kw_only=True):
    packages: tuple[str, ...]
    versions: str
    hold: str
    """The requirement that those releases lack."""
    installs: bool = False
    """It is added to a lock that does not have it."""
    symptom: str
    seen: tuple[str, ...]
    """Requirements with which importing `module` gives the symptom."""
    module: str
    then: str = ""
    """A statement to run after the import, where only use gives the symptom."""
    python: str = "3.10"
    cite: str = ""


class _File(Record, frozen=True, kw_only=True):
    limit: tuple[Limit, ...]


@cache
def limits() -> tuple[Limit, ...]:
    return read("unstated.toml", _File).limit


class Breach(Struct, frozen=True):
    """A limit that a lock does not keep to."""

    package: str
    limit: Limit
    hold: Hold

    @property
    def later_releases(self) -> str:
        """The releases of `package` that came after the fault; empty if it has no end."""
        ends = (clause for clause in specifier(self.limit.versions) if clause.operator[0] == "<")
        return ",".join((">=" if end.operator == "<" else ">") + end.version for end in ends)

    def on_stack(self, resolution: Resolution) -> bool:
        """It is mended by deciding the stack again. Most carriers are left to the installer."""
        package = packages().get(self.hold.name)
        decided = any(choice.build.name == self.hold.name for choice in resolution.stack)
        return decided or bool(package and package.kind != "carrier")

    def note(self, *, mended: bool) -> str:
        if mended:
            return f"{self.hold.reason}, so the lock keeps to that."
        return (
            f"{self.hold.reason}, which the GPU or the project's other requirements rule out. "
            f"It may fail with: {self.limit.symptom}"
        )


def within_unstated_limits(resolution: Resolution, lock: Callable[[Resolution], Lock]) -> Lock:
    """A project's own pin outranks a limit. Either way, the lock's notes tell."""
    locked, mended = lock(resolution), dict[Breach, bool]()

    def mend(group: Sequence[Breach]) -> None:
        """One more lock mostly does for all. If not, halving finds those that cannot be kept."""
        nonlocal locked, resolution
        held = replace(resolution, holds=(*resolution.holds, *(breach.hold for breach in group)))
        try:
            locked, resolution = lock(held), held
        except LockConflict:
            if half := len(group) // 2:
                mend(group[:half])
                mend(group[half:])
            else:
                mended[group[0]] = False
        else:
            mended.update(dict.fromkeys(group, True))

    while new := [b for b in breaches(locked) if b not in mended and not b.on_stack(resolution)]:
        mend(new)
    left = set(breaches(locked))
    # One note does for a limit that is kept, however many packages need it.
    kept = {b.limit.hold: b.note(mended=True) for b in mended if mended[b] and b not in left}
    broken = (b.note(mended=False) for b in mended if b in left)
    return replace(locked, notes=(*locked.notes, *broken, *kept.values()))


def breaches(lock: Lock) -> list[Breach]:
    versions = {distribution_of(package): package.version for package in lock.conda}
    versions |= {package.name: package.version for package in lock.pip}
    versions = {name: version for name, version in versions.items() if pep440(version)}
    supplied = {old for p in packages().values() if p.name in versions for old in p.replaces}
    found = []
    for limit in limits():
        name, allowed, _ = requirement_parts(limit.hold)
        absent = limit.installs and name not in supplied
        if admits(allowed, versions[name]) if name in versions else not absent:
            continue
        for package in limit.packages:
            if package in versions and admits(limit.versions, versions[package]):
                reason = f"{package} {versions[package]} works only with {limit.hold}"
                hold = Hold(name, allowed, reason, essential=limit.installs)
                found.append(Breach(package, limit, hold))
    return found
