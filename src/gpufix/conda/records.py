"""A conda package, and the one reader of conda-meta, which has a JSON record for each."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.conda import load_conda_names
from gpufix.catalog.packages import translate_conda_name
from gpufix.catalog.sources import get_source_channel
from gpufix.conda.specs import get_spec_name, meets, parse_limits
from gpufix.errors import InputError
from gpufix.system.redaction import strip_credentials
from gpufix.versions import normalise_name


class CondaPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    build: str
    url: str
    sha256: str
    md5: str
    size: int | None = None
    depends: tuple[str, ...] = ()


class PackageRecord(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    build: str
    url: str | None = None
    sha256: str | None = None
    md5: str | None = None
    size: int | None = None
    depends: tuple[str, ...] | None = None

    def package(self) -> CondaPackage:
        return CondaPackage(
            name=self.name,
            version=self.version,
            build=self.build,
            url=strip_credentials(self.url or ""),
            sha256=self.sha256 or "",
            md5=self.md5 or "",
            size=self.size or None,
            depends=tuple(sorted(self.depends or ())),
        )


class CondaPath(Struct, frozen=True, rename={"path": "_path"}):
    path: str
    size_in_bytes: int | None = None
    sha256: str | None = None
    sha256_in_prefix: str | None = None
    prefix_placeholder: str | None = None

    @property
    def installed_sha256(self) -> str | None:
        """Some tools record a second hash only for a file in which they replaced the prefix."""
        return self.sha256_in_prefix or (None if self.prefix_placeholder else self.sha256)


class CondaPaths(Struct, frozen=True):
    paths: tuple[CondaPath, ...] = ()


class PrefixRecord(PackageRecord, frozen=True, kw_only=True):
    """A package's record with the files that it installed, relative to the prefix."""

    files: tuple[str, ...] = ()
    paths_data: CondaPaths | None = None

    @property
    def paths(self) -> tuple[CondaPath, ...]:
        return self.paths_data.paths if self.paths_data else ()


def get_stem(package: CondaPackage) -> str:
    """Such as "numpy-1.26.4-py312_0": the name of its archive and of its conda-meta file."""
    return f"{package.name}-{package.version}-{package.build}"


def split_location(package: CondaPackage) -> tuple[str, str, str]:
    """The channel's URL, the subdir and the file name; empty where its URL does not tell."""
    channel, subdir, filename = ["", "", *package.url.rsplit("/", 2)][-3:]
    return channel, subdir, filename


def is_same_archive(one: CondaPackage, other: CondaPackage) -> bool:
    """Whether two records are of one archive, from whichever mirror."""
    hashes = ((one.sha256, other.sha256), (one.md5, other.md5))
    return get_stem(one) == get_stem(other) and all(a == b for a, b in hashes if a and b)


def list_dependency_names(package: CondaPackage) -> set[str]:
    return set(map(get_spec_name, package.depends))


def sort_for_linking(packages: Iterable[CondaPackage]) -> list[CondaPackage]:
    """Each after its dependencies. In the cycle of Python and pip, Python comes first."""
    waiting = {package.name: package for package in packages}
    ordered = []

    def place(name: str) -> None:
        if package := waiting.pop(name, None):
            for dependency in sorted(list_dependency_names(package)):
                if (name, dependency) != ("python", "pip"):
                    place(dependency)
            ordered.append(package)

    for name in ["python", *sorted(waiting)]:
        place(name)
    return ordered


def format_exact_spec(package: CondaPackage) -> str:
    return f"{package.name}={package.version}={package.build}"


def format_explicit_line(package: CondaPackage) -> str:
    """For an @EXPLICIT file. Before 2024, conda reads only an MD5 there."""
    return f"{package.url}#{package.md5 or package.sha256}".rstrip("#")


def matches_spec(spec: str, package: CondaPackage) -> bool | None:
    """Whether the version and build of `package` match `spec`; None as for `parse_limits`."""
    if not (limits := parse_limits(spec)):
        return None
    versions, build = limits
    if build and not fnmatchcase(package.build, build):
        return False
    options = (option.split(",") for option in versions.split("|"))
    return any(all(meets(package.version, term) for term in terms) for terms in options)


def find_distribution_name(package: CondaPackage) -> str | None:
    """The distribution that it installs, such as "torch" for pytorch. None if it has none."""
    names, name = load_conda_names(), package.name
    if "python" not in list_dependency_names(package) or name in names.not_distributions:
        return None
    return normalise_name(names.distributions.get(name) or translate_conda_name(name))


def match_conda_builds(package: CondaPackage, known: Sequence[Build]) -> list[Build]:
    """The builds of `known` that match `package`. Those of its own channel are preferred."""
    channel = split_location(package)[0]
    matching = [
        build
        for build in known
        if (conda := build.conda) and conda.name == package.name
        if fnmatchcase(package.build, conda.build or "*")
        if build.version == package.version
        or (conda.series and package.version.startswith(f"{build.version}."))
    ]
    of_channel = [b for b in matching if channel.endswith(f"/{get_source_channel(b.source)}")]
    return of_channel or matching


def locate_record(prefix: Path, package: CondaPackage) -> Path:
    return prefix / "conda-meta" / f"{get_stem(package)}.json"


def list_record_files(prefix: Path) -> list[Path]:
    return list(prefix.glob("conda-meta/*.json"))


def read_prefix_record(path: Path) -> PrefixRecord:
    try:
        return msgspec.json.decode(path.read_bytes(), type=PrefixRecord)
    except (OSError, msgspec.DecodeError) as error:
        remedy = "Delete this file and install its package again with conda."
        problem = f"cannot read this record: {error}"
        raise InputError(problem, where=str(path), remedy=remedy) from error


def read_prefix_records(prefix: Path) -> list[PrefixRecord]:
    """Sorted by name. A venv, or a folder that does not exist, has none."""
    records = map(read_prefix_record, list_record_files(prefix))
    return sorted(records, key=lambda record: (record.name, record.version, record.build))


def find_file_owner(prefix: Path, file: Path) -> str | None:
    """The name of the conda package that installed `file`, which may be a link."""
    place, root = file.parent.resolve() / file.name, prefix.resolve()
    if not place.is_relative_to(root):
        return None
    name = place.relative_to(root).as_posix()
    return next((r.name for r in read_prefix_records(prefix) if name in r.files), None)


def read_installed(prefix: Path) -> list[CondaPackage]:
    """The conda packages of `prefix`, by name; none if it does not exist."""
    return [record.package() for record in read_prefix_records(prefix)]


def list_cache_folders(package: CondaPackage, caches: Iterable[Path]) -> list[Path]:
    """Where in a tool's `caches` the archive and the unpacked package may be."""
    url, folders = urlsplit(package.url), []
    below = Path(url.path.lstrip("/")).parent
    for cache in caches:
        # Recent releases of mamba file a package under its scheme, host, channel and subdir.
        folders += [cache, *(host / below for host in (cache / url.scheme).glob("*"))]
    return folders
