"""Checks nvcc against a framework, only for packages that have to compile something."""

from collections.abc import Iterator, Mapping

from gpufix.catalog.source_packages import compiling_packages
from gpufix.environment.inventory import Inventory
from gpufix.findings import Finding
from gpufix.fit import label
from gpufix.machine.nvcc import nvcc_in_use, release_of
from gpufix.versions import agree


def toolchain_findings(found: Inventory, environ: Mapping[str, str]) -> Iterator[Finding]:
    builds = {build.name: build for build in found.builds}
    for package in compiling_packages():
        host = builds.get(package.host)
        if package.name not in found.other_versions or not (host and host.cuda):
            continue
        nvcc = nvcc_in_use(found.env.prefix, environ)
        release = release_of(nvcc) if nvcc else None
        if nvcc and (release is None or agree(release, host.cuda, 1)):
            continue
        has = f"nvcc is from CUDA {release}" if nvcc else "there is no nvcc"
        yield Finding(
            cause="toolchain-mismatch",
            severity="error" if nvcc else "warning",
            confidence="likely",
            summary=f"{package.name} compiles kernels as it runs, for the CUDA {host.cuda} of "
            f"{label(host)}, and {has}.",
            evidence=(*([f"nvcc: {nvcc}"] if nvcc else []), f"source: {package.cite}"),
            fix=f"Install the CUDA {host.cuda} toolkit, and set CUDA_HOME to its folder.",
            packages=(package.name,),
        )
