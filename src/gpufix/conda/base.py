"""What gpufix asks of a conda tool, and the part of the answer that is the same for all."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cached_property
from pathlib import Path

from gpufix.conda.history import one_revision, records_of
from gpufix.conda.prefixes import broken_pins, installed, is_prefix
from gpufix.conda.records import in_link_order, location, same_file, stem
from gpufix.conda.specs import exact_spec, split_spec
from gpufix.errors import InputError, OutsideError, SourceUnreachable
from gpufix.indexes.client import Indexes
from gpufix.knowledge.sources import source_of_channel
from gpufix.locks.model import CondaPackage
from gpufix.redaction import without_credentials
from gpufix.target import Target
from gpufix.variables import variables_set

log = logging.getLogger(__name__)

_SOLVE_LIMIT = "GPUFIX_SOLVE_SECONDS"


class Conda(ABC):
    name: str
    solves_by_date = False
    """Whether `solve` honours `exclude_newer`."""
    priority_variable = "CONDA_CHANNEL_PRIORITY"

    def __init__(self, indexes: Indexes) -> None:
        self.indexes = indexes

    @abstractmethod
    def configured_channels(self) -> tuple[str, ...]:
        """The channels of the user's settings."""

    @abstractmethod
    def package_caches(self) -> list[Path]:
        """The folders in which it may keep unpacked packages; none if it does not tell."""

    @cached_property
    def has_strict_priority(self) -> bool:
        """Whether the user's settings have `channel_priority: strict`."""
        return False

    def flexible_priority(self) -> AbstractContextManager[None]:
        """In this block, a later channel may supply a package that an earlier one has too."""
        return variables_set({self.priority_variable: "flexible"})

    def solve(
        self,
        specs: Sequence[str],
        channels: Sequence[str],
        target: Target,
        *,
        exclude_newer: datetime | None = None,
    ) -> list[CondaPackage]:
        """The packages, by name, of a new environment that meets `specs` on `target`.

        Raises LockConflict, or SourceUnreachable for a channel that does not answer.
        """
        solved = self._solve(*self._located(specs, channels), target, exclude_newer)
        return sorted(solved, key=lambda package: package.name)

    def solve_within(
        self,
        prefix: Path,
        specs: Sequence[str],
        channels: Sequence[str],
        target: Target,
        *,
        without: Collection[str] = (),
    ) -> list[CondaPackage]:
        """What `prefix` would hold, by name, with `specs` met and the packages `without` gone.

        Other packages move only where they must, and Python never. What is installed need not be
        in `channels`. The tool sees a copy of conda-meta, so `prefix` is neither changed nor run.
        """
        present = [package for package in installed(prefix) if package.name not in without]
        fixed = [exact_spec(package) for package in present if package.name == "python"]
        with records_of(prefix, without=without, pins=fixed) as copy:
            solved = self._solve_within(copy, *self._located(specs, channels), target)
        kept = {stem(package): package for package in present}
        after = (kept.get(stem(package), package) for package in solved)
        return sorted(after, key=lambda package: package.name)

    def _located(
        self, specs: Sequence[str], channels: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        """`specs` with each channel at its address, and the addresses of `channels`."""
        located = []
        for spec in specs:
            channel = split_spec(spec)[0]
            located.append(self.address(channel) + spec.removeprefix(channel) if channel else spec)
        return located, {channel: self.address(channel) for channel in channels}

    def fetch(self, packages: Sequence[CondaPackage]) -> None:
        """Download `packages` into the tool's cache and check their hashes. No environment
        changes, and what the cache already has is not downloaded again."""
        if packages:
            log.info("Downloading %d conda packages with %s", len(packages), self.name)
            self._fetch(in_link_order(packages))

    def install(
        self,
        prefix: Path,
        packages: Sequence[CondaPackage],
        *,
        remove: Collection[str] = (),
        requested: Sequence[str] = (),
    ) -> None:
        """Put exactly these fetched `packages` in `prefix`, which is created if need be, and take
        out those named in `remove`. Nothing is solved or downloaded, and all else stays.

        `requested` are specs for conda's history, beside those that keep this change from being
        undone. A failure can leave the prefix half changed: rolling back is the caller's job.
        """
        prefix = prefix.absolute()
        before = installed(prefix)
        incoming, outgoing = self.changes(prefix, packages, remove=remove, before=before)
        if incoming or outgoing:
            log.info("Installing %d conda packages with %s", len(incoming), self.name)
            with one_revision(prefix, before, requested):
                self._change(prefix, incoming, outgoing)

    def changes(
        self,
        prefix: Path,
        packages: Sequence[CondaPackage],
        *,
        remove: Collection[str] = (),
        before: Sequence[CondaPackage] | None = None,
    ) -> tuple[list[CondaPackage], list[CondaPackage]]:
        """What `install` would link and unlink. Raises whatever would make it refuse."""
        before = installed(prefix) if before is None else before
        if (
            not is_prefix(prefix)
            and prefix.exists()
            and (prefix.is_file() or any(prefix.iterdir()))
        ):
            problem = f"{prefix} exists and is not a conda environment"
            raise InputError(problem, remedy="Give --env a conda environment or a new folder.")
        present = {package.name: package for package in before}
        moves = _python_series(packages) not in (None, _python_series(before))
        incoming = in_link_order(
            package
            for package in packages
            if package.name not in present
            or not same_file(package, present[package.name])
            # A noarch package lives in the site-packages of the Python that it was linked for.
            or (moves and location(package)[1] == "noarch")
        )
        _refuse_broken_pins(prefix, incoming)
        leaving = {package.name for package in incoming}
        leaving |= set(remove) - {package.name for package in packages}
        outgoing = [package for package in before if package.name in leaving]
        self._check_removable(prefix, outgoing)
        return incoming, outgoing

    def address(self, channel: str) -> str:
        """The mirror of `channel`, or the channel as it is. It may hold credentials."""
        return (self.indexes.channel_url(channel) or channel).rstrip("/")

    def download_url(self, package: CondaPackage) -> str:
        """Its URL with the credentials of the mirror that it is on, which no lock stores."""
        for mirror in self.indexes.mirrors.values():
            root = mirror.rstrip("/") + "/"
            if package.url.startswith(public := without_credentials(root)):
                return root + package.url.removeprefix(public)
        return package.url

    @abstractmethod
    def _solve(
        self,
        specs: list[str],
        addresses: dict[str, str],
        target: Target,
        exclude_newer: datetime | None,
    ) -> list[CondaPackage]: ...

    @abstractmethod
    def _solve_within(
        self, prefix: Path, specs: list[str], addresses: dict[str, str], target: Target
    ) -> list[CondaPackage]: ...

    @abstractmethod
    def _fetch(self, packages: list[CondaPackage]) -> None: ...

    @abstractmethod
    def _change(
        self, prefix: Path, incoming: list[CondaPackage], outgoing: list[CondaPackage]
    ) -> None: ...

    def _check_removable(self, prefix: Path, outgoing: list[CondaPackage]) -> None:  # noqa: B027
        """Raise if this tool would leave files of `outgoing` behind."""


def solve_seconds() -> int:
    """How long one solve may take. Only a solve is cut short: it changes nothing."""
    chosen = os.environ.get(_SOLVE_LIMIT, "").strip() or "300"
    if not chosen.isdecimal():
        raise InputError(f"{_SOLVE_LIMIT} is {chosen!r}", remedy="Set it to a number of seconds.")
    return int(chosen)


def too_slow(tool: str) -> OutsideError:
    return OutsideError(
        f"{tool} gave no answer within {solve_seconds()} s",
        remedy=f"List only the packages that the project imports, or raise {_SOLVE_LIMIT}.",
    )


def unreachable(addresses: dict[str, str], said: str) -> SourceUnreachable:
    """The error for the channel whose address comes up in what a tool `said`."""
    said = without_credentials(said).strip()

    def named(channel: str) -> bool:
        path = without_credentials(addresses[channel] + "/").rpartition("://")[2].rstrip("/")
        return any(f"/{path}{end}" in said for end in "/>")

    # `defaults` stands for several URLs, none of which holds its name.
    channel = next(filter(named, addresses), "defaults" if "defaults" in addresses else "")
    source = source_of_channel(without_credentials(channel or next(iter(addresses))))
    return SourceUnreachable(
        source,
        f"cannot reach the source {source}: {said.splitlines()[0]}",
        remedy=f"Check the network and your credentials, give --mirror {source}=URL, "
        "or leave it out with --source.",
    )


def _python_series(packages: Iterable[CondaPackage]) -> list[str] | None:
    return next((p.version.split(".")[:2] for p in packages if p.name == "python"), None)


def _refuse_broken_pins(prefix: Path, incoming: Sequence[CondaPackage]) -> None:
    if broken := broken_pins(prefix, incoming):
        pins = "; ".join(f"{p.name} {p.version} ({p.build}) against `{pin}`" for pin, p in broken)
        raise InputError(
            f"this change goes against the environment's pins: {pins}",
            where=str(prefix / "conda-meta" / "pinned"),
            remedy="Change or delete those lines, or give --env a new environment.",
        )
