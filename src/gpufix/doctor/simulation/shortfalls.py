"""Names the library package that would cure a fault of the loader's, for a repair to install."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import specifier_on
from gpufix.conda.meta import find_file_owner
from gpufix.doctor.simulation.present import LibraryOwners
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.target import Target


class Shortfall(Struct, frozen=True, kw_only=True):
    """A library package that is absent, or too old, for an import of `framework`."""

    library: str
    framework: str
    user: str = ""
    """The package that requires it, or whose file misses symbols in it."""
    conda: str = ""
    """Its name there, if conda installed it."""


def too_old(
    file: Path,
    framework: InstalledPackage,
    user: InstalledPackage | None,
    libraries: LibraryOwners,
    env: Environment,
) -> Shortfall | None:
    """For the library package that holds `file`, if one does."""
    owner = libraries.owner(file)
    if owner and owner.build and is_library(owner.name):
        name, conda = owner.name, owner.build.conda.name if owner.build.conda else ""
    elif not owner and (holder := find_file_owner(env.prefix, file)):
        name = conda = holder
    else:
        return None
    by = user.name if user else ""
    return Shortfall(library=name, framework=framework.name, user=by, conda=conda)


def uninstalled(
    library: str, framework: InstalledPackage, libraries: LibraryOwners, target: Target
) -> Iterator[Shortfall]:
    """The absent packages that hold `library`, and that `framework` or a library requires."""
    users = (framework, *(package for package in libraries.installed if is_library(package.name)))
    for name in Catalog().providers(library, target.platform):
        for user in users if not libraries.named(name) else ():
            build = user.build
            if build and not build.conda and specifier_on(build, name, target) is not None:
                yield Shortfall(library=name, framework=framework.name, user=user.name)
