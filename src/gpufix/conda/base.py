"""The interface of a conda tool, and the steps that conda, mamba and py-rattler share."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import cache, cached_property
from itertools import product
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.sources import is_conda
from gpufix.conda.history import copy_records, record_revision
from gpufix.conda.logins import forget_indexes, locate_copy, read_conda_settings, restore_urls
from gpufix.conda.prefixes import is_prefix, read_pins
from gpufix.conda.records import (
    CondaPackage,
    format_exact_spec,
    get_stem,
    is_same_archive,
    list_cache_folders,
    matches_spec,
    read_installed,
    sort_for_linking,
    split_location,
)
from gpufix.conda.specs import get_spec_name, split_spec
from gpufix.conflicts import LockConflict
from gpufix.errors import InputError, OutsideError
from gpufix.indexes.addresses import strip_login
from gpufix.indexes.client import Indexes, LoginRefused
from gpufix.indexes.logins import Logins, holds_token
from gpufix.system.files import has_files_in_memory
from gpufix.system.progress import track
from gpufix.system.redaction import escape_logins, strip_credentials
from gpufix.system.variables import add_braces, expand_variables, set_variables
from gpufix.system.wording import format_count
from gpufix.target import Target

log = logging.getLogger(__name__)

REMEDY = "Install micromamba, mamba 2 or conda (https://conda-forge.org/download/)"
_SOLVE_LIMIT = "GPUFIX_SOLVE_SECONDS"


class SolveRequest(Struct, frozen=True):
    """What a tool is asked to solve. Its specs and addresses may hold tokens: never show them."""

    specs: list[str]
    addresses: dict[str, str]
    """By channel."""
    target: Target
    exclude_newer: datetime | None = None


class Conda(ABC):
    name: str
    solves_by_date = False
    """Whether `solve` honours `exclude_newer`."""
    priority_variable = "CONDA_CHANNEL_PRIORITY"

    def __init__(self, indexes: Indexes) -> None:
        self.indexes = indexes

    @abstractmethod
    def list_channels(self) -> tuple[str, ...]:
        """The channels of the user's settings."""

    @abstractmethod
    def list_package_caches(self) -> list[Path]:
        """The folders in which it may keep unpacked packages; none if it does not tell."""

    @cached_property
    def has_strict_priority(self) -> bool:
        """Whether the user's settings have `channel_priority: strict`."""
        return False

    def allow_flexible_priority(self) -> AbstractContextManager[None]:
        """In this block, a later channel may supply a package that an earlier one has too."""
        return set_variables({self.priority_variable: "flexible"})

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
        request = SolveRequest(*self._locate(specs, channels), target, exclude_newer)
        with self._forget_tokens(request):
            solved = self._solve(request)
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
        present = [package for package in read_installed(prefix) if package.name not in without]
        fixed = [format_exact_spec(package) for package in present if package.name == "python"]
        request = SolveRequest(*self._locate(specs, channels), target)
        with copy_records(prefix, without, pins=fixed) as copy, self._forget_tokens(request):
            try:
                solved = self._solve_within(copy, request)
            except LockConflict:
                if not self.has_strict_priority:
                    raise
                with self.allow_flexible_priority():  # gpufix chose this order, not the user.
                    solved = self._solve_within(copy, request)
        kept = {get_stem(package): package for package in present}
        after = (kept.get(get_stem(package), package) for package in solved)
        return sorted(after, key=lambda package: package.name)

    def _locate(
        self, specs: Sequence[str], channels: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        """`specs` with each channel at its address, and the addresses of `channels`."""
        located = []
        for spec in specs:
            channel = split_spec(spec)[0]
            address = self.get_address(channel) if channel else ""
            located.append(address + spec.removeprefix(channel))
        return located, {channel: self.get_address(channel) for channel in channels}

    def fetch(self, packages: Sequence[CondaPackage]) -> None:
        """Download `packages` into the tool's cache and check their hashes. No environment
        changes, and what the cache already has is not downloaded again."""
        if packages:
            log.info(
                "Downloading %s with %s", format_count(len(packages), "conda package"), self.name
            )
            try:
                with self._track(packages):
                    for package in filter(self._needs_copy, packages):
                        self.copy(package)
                    self._fetch(list(map(self._prepare_for_tool, sort_for_linking(packages))))
            except LoginRefused as error:
                named = (p.url for p in packages if split_location(p)[2] in error.files)
                logins = self.indexes.logins if self.indexes.logins.unset else self.logins
                advice = logins.advise(next(named, packages[0].url))
                raise OutsideError(error.message, remedy=advice) from error

    def _track(self, packages: Sequence[CondaPackage]) -> AbstractContextManager[None]:
        caches = cache(self.list_package_caches)  # Asking the tool takes time: only a bar does.
        sized = [package for package in packages if package.size]
        total = sum(package.size or 0 for package in sized)
        return track(
            "conda packages", total, lambda: sum(self._measure(p, caches()) for p in sized)
        )

    def _measure(self, package: CondaPackage, caches: Sequence[Path]) -> int:
        """The bytes that have come. The tools are silent, so this watches the archive grow."""
        folders, name = list_cache_folders(package, caches), split_location(package)[2]
        archives = (folder / file for folder in folders for file in (name, f"{name}.partial"))
        for path in (locate_copy(package), *archives):
            with suppress(OSError):
                return path.stat().st_size
        is_unpacked = any(os.access(folder / get_stem(package), os.F_OK) for folder in folders)
        return (package.size or 0) if is_unpacked else 0

    def copy(self, package: CondaPackage) -> Path:
        """gpufix's own copy of the archive. Once there is one, the tool installs from it."""
        if not (copy := locate_copy(package)).is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            self.indexes.download(self.get_download_url(package), copy, package.sha256 or None)
        return copy

    def install(
        self,
        prefix: Path,
        packages: Sequence[CondaPackage],
        *,
        remove: Collection[str] = (),
    ) -> None:
        """Put exactly these fetched `packages` in `prefix`, which is created if need be, and take
        out those named in `remove`. Nothing is solved or downloaded, and all else stays.

        A failure can leave the prefix half changed: rolling back is the caller's job.
        """
        prefix = prefix.absolute()
        incoming, outgoing = self.list_changes(prefix, packages, remove=remove)
        if incoming or outgoing:
            log.info(
                "Installing %s with %s", format_count(len(incoming), "conda package"), self.name
            )
            with record_revision(prefix):
                self._change(prefix, list(map(self._prepare_for_tool, incoming)), outgoing)
                restore_urls(prefix, filter(self._needs_copy, incoming))

    def list_changes(
        self, prefix: Path, packages: Sequence[CondaPackage], *, remove: Collection[str] = ()
    ) -> tuple[list[CondaPackage], list[CondaPackage]]:
        """The packages that `install` would link and unlink. Raises the same errors as it."""
        before = read_installed(prefix)
        if (
            not is_prefix(prefix)
            and prefix.exists()
            and (prefix.is_file() or any(prefix.iterdir()))
        ):
            problem = f"{prefix} exists and is not a conda environment"
            raise InputError(problem, remedy="Give --env a conda environment or a new folder.")
        present = {package.name: package for package in before}
        moves = _find_python_series(packages) not in (None, _find_python_series(before))
        incoming = sort_for_linking(
            package
            for package in packages
            if package.name not in present
            or not is_same_archive(package, present[package.name])
            # A noarch package lives in the site-packages of the Python that it was linked for.
            or (moves and split_location(package)[1] == "noarch")
        )
        _refuse_broken_pins(prefix, incoming)
        leaving = {package.name for package in incoming}
        leaving |= set(remove) - {package.name for package in packages}
        outgoing = [package for package in before if package.name in leaving]
        self._check_removable(prefix, outgoing)
        return incoming, outgoing

    @cached_property
    def logins(self) -> Logins:
        """The logins in the mirrors, the project, and the user's conda settings."""
        mirrors = [url for source, url in self.indexes.mirrors.items() if is_conda(source)]
        return Logins([*mirrors, *self.indexes.logins.urls, *read_conda_settings()])

    def get_address(self, channel: str) -> str:
        """The mirror of `channel`, or the channel as it is. It may hold credentials."""
        address = escape_logins(self.indexes.get_channel_url(channel) or channel)
        address = expand_variables(add_braces(address)).rstrip("/")
        if "://" not in address:
            return address
        if "***" in address:  # As a tool has printed it from its settings.
            address = strip_credentials(address)
        self.logins.add([address])
        return self.logins.with_token(strip_login(address))

    def get_download_url(self, package: CondaPackage) -> str:
        """Its URL with the credentials of its channel, which no lock stores."""
        return self.logins.with_login(self.logins.with_token(package.url))

    def _needs_copy(self, package: CondaPackage) -> bool:
        if locate_copy(package).is_file() or self.logins.has_token(package.url):
            return True
        return not has_files_in_memory() and bool(self.logins.find_login(package.url))

    def _prepare_for_tool(self, package: CondaPackage) -> CondaPackage:
        if self._needs_copy(package):
            return replace(package, url=locate_copy(package).as_uri())
        self.logins.add([package.url])
        return replace(package, url=strip_login(package.url))

    @contextmanager
    def _forget_tokens(self, request: SolveRequest) -> Iterator[None]:
        """After the block, the tool's cache has nothing of a channel with a token."""
        try:
            yield
        finally:
            # A channel's name can stand for a URL of the settings.
            known = map(strip_login, [*request.addresses.values(), *self.logins.urls])
            if secret := [url.rstrip("/") for url in known if holds_token(url)]:
                forget_indexes(self._list_index_caches(), secret)

    @abstractmethod
    def _list_index_caches(self) -> list[Path]:
        """The folders in which it keeps the channels' lists of packages."""

    @abstractmethod
    def _solve(self, request: SolveRequest) -> list[CondaPackage]: ...

    @abstractmethod
    def _solve_within(self, prefix: Path, request: SolveRequest) -> list[CondaPackage]: ...

    @abstractmethod
    def _fetch(self, packages: list[CondaPackage]) -> None: ...

    @abstractmethod
    def _change(
        self, prefix: Path, incoming: list[CondaPackage], outgoing: list[CondaPackage]
    ) -> None: ...

    def _check_removable(self, prefix: Path, outgoing: list[CondaPackage]) -> None:  # noqa: B027
        """Raise if this tool would leave files of `outgoing` behind."""


def get_solve_limit() -> int:
    """How long one solve may take. Only a solve is cut short: it changes nothing."""
    chosen = os.environ.get(_SOLVE_LIMIT, "").strip() or "300"
    if not chosen.isdecimal():
        raise InputError(f"{_SOLVE_LIMIT} is {chosen!r}", remedy="Set it to a number of seconds.")
    return int(chosen)


def make_timeout_error(tool: str) -> OutsideError:
    return OutsideError(
        f"{tool} gave no answer within {get_solve_limit()} s",
        remedy=f"List only the packages that the project imports, or raise {_SOLVE_LIMIT}.",
    )


def _find_python_series(packages: Iterable[CondaPackage]) -> list[str] | None:
    return next((p.version.split(".")[:2] for p in packages if p.name == "python"), None)


def _refuse_broken_pins(prefix: Path, incoming: Sequence[CondaPackage]) -> None:
    """A pin that a package is not known to meet counts as broken."""
    broken = [
        f"{package.name} {package.version} ({package.build}) against `{pin}`"
        for package, pin in product(incoming, read_pins(prefix))
        if get_spec_name(pin) == package.name and not matches_spec(pin, package)
    ]
    if broken:
        raise InputError(
            f"this change goes against the environment's pins: {'; '.join(broken)}",
            where=str(prefix / "conda-meta" / "pinned"),
            remedy="Change or delete those lines, or give --env a new environment.",
        )
