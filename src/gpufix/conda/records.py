"""A conda package, and its record as conda's tools print it and conda-meta stores it."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.conda import names
from gpufix.catalog.packages import name_for_conda
from gpufix.catalog.sources import channel_of
from gpufix.conda.specs import spec_name, version_and_build
from gpufix.conda.versions import meets
from gpufix.system.redaction import without_credentials
from gpufix.versions import normalised


class CondaPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    build: str
    url: str
    sha256: str
    md5: str
    size: int | None = None
    depends: tuple[str, ...] = ()


class Record(Struct, frozen=True, kw_only=True):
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
            url=without_credentials(self.url or ""),
            sha256=self.sha256 or "",
            md5=self.md5 or "",
            size=self.size or None,
            depends=tuple(sorted(self.depends or ())),
        )


def stem(package: CondaPackage) -> str:
    """Such as "numpy-1.26.4-py312_0": the name of its archive and of its conda-meta file."""
    return f"{package.name}-{package.version}-{package.build}"


def location(package: CondaPackage) -> tuple[str, str, str]:
    """The channel's URL, the subdir and the file name; empty where its URL does not tell."""
    channel, subdir, filename = ["", "", *package.url.rsplit("/", 2)][-3:]
    return channel, subdir, filename


def same_file(one: CondaPackage, other: CondaPackage) -> bool:
    """Whether two records are of one archive, from whichever mirror."""
    hashes = ((one.sha256, other.sha256), (one.md5, other.md5))
    return stem(one) == stem(other) and all(a == b for a, b in hashes if a and b)


def dependency_names(package: CondaPackage) -> set[str]:
    return set(map(spec_name, package.depends))


def in_link_order(packages: Iterable[CondaPackage]) -> list[CondaPackage]:
    """Each after its dependencies. In the cycle of Python and pip, Python comes first."""
    waiting = {package.name: package for package in packages}
    ordered = []

    def place(name: str) -> None:
        if package := waiting.pop(name, None):
            for dependency in sorted(dependency_names(package)):
                if (name, dependency) != ("python", "pip"):
                    place(dependency)
            ordered.append(package)

    for name in ["python", *sorted(waiting)]:
        place(name)
    return ordered


def exact_spec(package: CondaPackage) -> str:
    return f"{package.name}={package.version}={package.build}"


def admits(spec: str, package: CondaPackage) -> bool | None:
    """Whether the version and build of `package` match `spec`; None as for `version_and_build`."""
    if not (limits := version_and_build(spec)):
        return None
    versions, build = limits
    if build and not fnmatchcase(package.build, build):
        return False
    options = (option.split(",") for option in versions.split("|"))
    return any(all(meets(package.version, term) for term in terms) for terms in options)


def distribution_of(package: CondaPackage) -> str | None:
    """The distribution that it installs, such as "torch" for pytorch. None if it has none."""
    if "python" not in dependency_names(package) or package.name in names().not_distributions:
        return None
    return normalised(names().distributions.get(package.name) or name_for_conda(package.name))


def match_conda_builds(package: CondaPackage, known: Sequence[Build]) -> list[Build]:
    """The builds of `known` that match `package`. Those of its own channel are preferred."""
    channel = location(package)[0]
    matching = [
        build
        for build in known
        if (conda := build.conda) and conda.name == package.name
        if fnmatchcase(package.build, conda.build or "*")
        if build.version == package.version
        or (conda.series and package.version.startswith(f"{build.version}."))
    ]
    of_channel = [b for b in matching if channel.endswith(f"/{channel_of(b.source)}")]
    return of_channel or matching
