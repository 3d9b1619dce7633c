"""One installed copy of a package, from whichever installer."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.conda.records import CondaPackage
from gpufix.environment.distribution import Distribution
from gpufix.environment.record import NATIVE
from gpufix.environment.sites import Site


class InstalledPackage(Struct, frozen=True, kw_only=True, eq=False):
    """pip's has a `distribution`. conda's has `conda`, and both if it is a Python package."""

    name: str
    """As the catalog has it: "torch" for conda's "pytorch"."""
    version: str
    """With its local tag."""
    site: Site
    distribution: Distribution | None = None
    conda: CondaPackage | None = None
    conda_files: Sequence[str] = ()
    """What conda installed, relative to the prefix."""
    build: Build | None = None
    """Set for a GPU package. One that was measured here has a source only if that was recorded."""
    files: Sequence[Path] = ()
    """The compiled files of a GPU package. Of any other, those that are linked to one."""

    def find_libraries(self, prefix: Path) -> list[Path]:
        """Its shared libraries and extension modules."""
        if self.conda:
            return [prefix / name for name in filter(NATIVE.search, self.conda_files)]
        return self.distribution.find_libraries() if self.distribution else []

    def __str__(self) -> str:
        return f"{self.name} {self.version}"
