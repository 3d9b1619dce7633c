"""py-rattler, for a machine with no conda tool. It reads no .condarc and no pins."""

import asyncio
import tempfile
from collections.abc import Coroutine, Sequence
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import rattler
from msgspec.structs import replace
from rattler import exceptions
from rattler.install import InstallerReporter
from rattler.networking import middleware

from gpufix.conda.base import (
    REMEDY,
    Conda,
    SolveRequest,
    get_solve_limit,
    make_timeout_error,
)
from gpufix.conda.logins import make_login_headers
from gpufix.conda.messages import (
    CondaFailure,
    explain_action,
    explain_solve,
    is_timeout,
    make_unreachable_error,
)
from gpufix.conda.prefixes import read_pins
from gpufix.conda.records import (
    CondaPackage,
    PackageRecord,
    get_stem,
    list_record_files,
    locate_record,
    read_prefix_record,
    split_location,
)
from gpufix.conda.specs import get_spec_name
from gpufix.conda.virtual_packages import list_virtual_packages
from gpufix.errors import InputError, OutsideError
from gpufix.paths import get_cache_dir
from gpufix.system.redaction import strip_credentials

T = TypeVar("T")

# `defaults` is a name from conda's own settings. These channels hold the same packages.
_ALIASES = {"defaults": ("main", "r")}
_REPODATA_SECONDS = 600  # For a whole request, so a package of unknown size cannot have one.


class _Downloads(InstallerReporter):
    """rattler unpacks as it downloads, so there is no archive to watch. It reports here."""

    def __init__(self) -> None:
        self.received: dict[str, int] = {}
        """The bytes so far, by the package's name."""
        self._names: dict[int, str] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self.received[self._names[download_idx]] = progress


class Rattler(Conda):
    name = "py-rattler"
    solves_by_date = True

    def list_channels(self) -> tuple[str, ...]:
        return ()

    def list_package_caches(self) -> list[Path]:
        return [_locate_store()]

    @cached_property
    def _downloads(self) -> _Downloads:
        return _Downloads()  # type: ignore[abstract]  # The other callbacks do nothing.

    def _measure(self, package: CondaPackage, caches: Sequence[Path]) -> int:
        return max(super()._measure(package, caches), self._downloads.received.get(package.name, 0))

    def _list_index_caches(self) -> list[Path]:
        return [get_cache_dir() / "rattler" / "repodata"]

    def make_gateway(self) -> rattler.Gateway:
        """Give it addresses without their passwords, as it writes them in its cache."""
        offline = rattler.SourceConfig(cache_action="force-cache-only")
        return rattler.Gateway(
            get_cache_dir() / "rattler" / "repodata",
            default_config=offline if self.indexes.offline else None,
            client=self._make_client(_REPODATA_SECONDS),
        )

    def _make_client(self, timeout: int | None = None) -> rattler.Client:
        """rattler's default one, with the channels' passwords."""
        steps = [
            middleware.RetryMiddleware(),
            middleware.AuthenticationMiddleware(),
            middleware.AddHeadersMiddleware(partial(make_login_headers, self.logins)),
            middleware.OciMiddleware(),
            middleware.GCSMiddleware(),
            middleware.S3Middleware(),
        ]
        return rattler.Client(steps, timeout=timeout)  # type: ignore[arg-type]

    def _solve(
        self, request: SolveRequest, present: Sequence[rattler.PrefixRecord] = ()
    ) -> list[CondaPackage]:
        addresses, target = request.addresses, request.target
        solving = rattler.solve(
            [name for url in addresses.values() for name in _ALIASES.get(url, [url])],
            [_parse_match_spec(spec) for spec in request.specs],
            gateway=self.make_gateway(),
            locked_packages=present,
            platforms=[target.platform, "noarch"],
            virtual_packages=make_virtual_packages(list_virtual_packages(target)),
            channel_priority=rattler.ChannelPriority.Flexible,
            timeout=timedelta(seconds=get_solve_limit(), microseconds=1),  # To it, 0 is no limit.
            exclude_newer=request.exclude_newer,
            timestamp_policy="allow-missing",
        )
        try:
            records = run_request(solving, addresses)
        except exceptions.SolverError as error:
            if is_timeout(str(error)):
                raise make_timeout_error(self.name) from error
            failure = CondaFailure(strip_credentials(str(error)).strip(), unsolvable=True)
            raise explain_solve(self.name, failure, addresses) from error
        return [msgspec.json.decode(r.to_json(), type=PackageRecord).package() for r in records]

    def _solve_within(self, prefix: Path, request: SolveRequest) -> list[CondaPackage]:
        present = list(map(rattler.PrefixRecord.from_path, list_record_files(prefix)))
        names = [record.name.normalized for record in present]
        pins = [pin for pin in read_pins(prefix) if get_spec_name(pin) in names]
        return self._solve(replace(request, specs=[*request.specs, *pins, *names]), present)

    def _fetch(self, packages: list[CondaPackage]) -> None:
        _locate_store().mkdir(parents=True, exist_ok=True)
        cached = asyncio.run(rattler.PackageCache(_locate_store()).index())
        records = list(map(_make_bare_record, packages))
        missing = [record for record in records if not cached.contains_record(record)]
        if missing and self.indexes.offline:
            raise OutsideError(f"{missing[0].file_name} is not in the cache, and gpufix is offline")
        # rattler fills its cache only while it links, so it links into a folder that is thrown
        # away. A noarch package needs a Python on record there, if not one with files.
        with tempfile.TemporaryDirectory(dir=_locate_store().parent) as scratch:
            has_python = any(record.name.normalized == "python" for record in missing)
            present = [] if has_python else [_record_a_python(Path(scratch))]
            self._link([*present, *missing], present, Path(scratch), "download")

    def _check_removable(self, prefix: Path, outgoing: list[CondaPackage]) -> None:
        # rattler unlinks the paths of paths_data, where conda lists a noarch package's files as
        # they are in the archive and not as they are in the prefix.
        for package in outgoing:
            record = read_prefix_record(locate_record(prefix, package))
            if not {entry.path for entry in record.paths}.issuperset(record.files):
                raise OutsideError(
                    f"py-rattler cannot safely replace {package.name}, which conda put in {prefix}",
                    remedy=f"{REMEDY}, or give --env a new environment.",
                )

    def _change(
        self, prefix: Path, incoming: list[CondaPackage], outgoing: list[CondaPackage]
    ) -> None:
        leaving = {locate_record(prefix, package) for package in outgoing}
        present = {path: rattler.PrefixRecord.from_path(path) for path in list_record_files(prefix)}
        staying = [record for path, record in present.items() if path not in leaving]
        wanted = [*staying, *map(_make_record, incoming)]
        self._link(wanted, list(present.values()), prefix, "install")

    def _link(
        self,
        wanted: list[rattler.RepoDataRecord],
        present: list[rattler.PrefixRecord],
        prefix: Path,
        doing: Literal["download", "install"],
    ) -> None:
        """Turn `present` into `wanted`: whatever is not wanted is removed."""
        linking = rattler.install(
            wanted,
            prefix,
            cache_dir=_locate_store(),
            installed_packages=present,
            client=self._make_client(),
            execute_link_scripts=doing == "install",
            show_progress=False,
            reporter=self._downloads if doing == "download" else None,
        )
        try:
            asyncio.run(linking)
        except (OSError, exceptions.InstallerError, exceptions.IoError) as error:
            raise explain_action(self.name, doing, strip_credentials(str(error))) from error


def _record_a_python(prefix: Path) -> rattler.PrefixRecord:
    record = rattler.PackageRecord("python", "3.0", rattler.BuildString("0"), 0, "noarch")
    archive = rattler.RepoDataRecord(record, "python-3.0-0.conda", "file:///none", "file:///")
    python = rattler.PrefixRecord(archive, rattler.PrefixPaths())
    (prefix / "conda-meta").mkdir()
    python.write_to_path(prefix / "conda-meta" / "python-3.0-0.json", False)
    return python


def _parse_match_spec(spec: str) -> rattler.MatchSpec:
    try:
        return rattler.MatchSpec(spec)
    except exceptions.InvalidMatchSpecError as error:
        problem = f"{strip_credentials(spec)!r} is not a conda spec: {error}"
        raise InputError(problem, remedy="Write it as name=version.") from error


def run_request(request: Coroutine[object, object, T], addresses: dict[str, str]) -> T:
    """The answer to a query or a solve. `addresses` has the URL of each channel that it asks."""
    try:
        return asyncio.run(request)
    except exceptions.GatewayError as error:
        raise make_unreachable_error(addresses, " ".join(str(error).split())) from error


def make_virtual_packages(versions: dict[str, str]) -> list[rattler.GenericVirtualPackage]:
    """`versions` is as `list_virtual_packages` gives them."""
    found = {n: ("1", v) if n == "archspec" else (v, "0") for n, v in versions.items()}
    if "linux" in found:
        found["unix"] = ("0", "0")
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(f"__{name}"), rattler.Version(v), rattler.BuildString(build)
        )
        for name, (v, build) in found.items()
    ]


def _locate_store() -> Path:
    return get_cache_dir() / "rattler" / "packages"


def _make_bare_record(package: CondaPackage) -> rattler.RepoDataRecord:
    channel, subdir, filename = split_location(package)
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString(package.build),
        build_number=0,
        subdir=subdir,
        sha256=bytes.fromhex(package.sha256) or None,
        md5=bytes.fromhex(package.md5) or None,
    )
    return rattler.RepoDataRecord(record, filename, package.url, channel)


def _make_record(package: CondaPackage) -> rattler.RepoDataRecord:
    """Its whole record: the index.json of the archive, with what the channel says of it."""
    channel, _, filename = split_location(package)
    record = rattler.PackageRecord.from_index_json(
        _locate_store() / get_stem(package) / "info" / "index.json",
        size=package.size,
        sha256=package.sha256 or None,
        md5=package.md5 or None,
    )
    if package.depends:
        record.depends = list(package.depends)
    return rattler.RepoDataRecord(record, filename, package.url, channel)
