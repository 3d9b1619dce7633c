"""Measures one release: its metadata here, and its binaries in `contents`."""

from email.parser import HeaderParser

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpufix.catalog.builds import Build
from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.measurement.contents import with_contents
from gpufix.measurement.per_cuda import builds_per_cuda
from gpufix.measurement.releases import Release, record_requirements
from gpufix.measurement.wheels import open_wheel


def measure(release: Release, indexes: Indexes) -> list[Build]:
    """One build, or for a wheel with a library for each CUDA, one for each."""
    file = release.sample
    with open_wheel(file, indexes) as wheel:
        # torch 1.7.0 for Windows has a ".dist.info".
        metadata = HeaderParser().parsestr(wheel.text("*.dist?info/METADATA"))
        if canonicalize_name(metadata.get("Name", "")) != release.name:
            problem = f"it holds no metadata of a package named {release.name}"
            raise InputError(problem, where=file.filename, remedy="Check that it is a wheel.")
        build, requires = release.unmeasured(), metadata.get_all("Requires-Dist", [])
        build = replace(
            build,
            requires=record_requirements(build, requires, file.filename),
            requires_python=metadata.get("Requires-Python", "").replace(" ", ""),
        )
        build = release.as_listed(build)
        return builds_per_cuda(build, wheel) or [with_contents(build, wheel)]
