"""Finds the installed packages that gpufix has no data on, and that may use CUDA."""

from pathlib import Path

from gpufix.binaries.native import Unreadable, opened
from gpufix.catalog.imports import is_drivers
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.ordinary import has_data, names_cuda
from gpufix.doctor.coverage import list_unchecked, uses_cuda
from gpufix.environment.inventory import Inventory
from gpufix.environment.package import InstalledPackage
from gpufix.environment.record import scan_sizes

_KERNEL_FILES = (b".cu,", b".cubin,", b".ptx,", b".fatbin,")
"""As they end the first column of a RECORD."""


def unchecked_installed(found: Inventory, *, judged: bool) -> tuple[str, ...]:
    others = found.other_versions.keys() - {
        p.name for p in (*found.gpu.linked, *found.gpu.unreadable)
    }
    copies = (copy for copy in found.copies if copy.name in others and not has_data(copy.name))
    suspects = (copy for copy in copies if not judged or _shows_cuda(copy, found.env.prefix))
    return list_unchecked(((c.name, "conda" if c.conda else "pip") for c in suspects), judged)


def _shows_cuda(copy: InstalledPackage, prefix: Path) -> bool:
    if copy.conda:
        return uses_cuda(copy.conda)
    kernels = bool(copy.distribution and scan_sizes(copy.distribution.path, *_KERNEL_FILES))
    return kernels or names_cuda(copy.name) or any(map(_is_cuda_file, copy.find_libraries(prefix)))


def _is_cuda_file(file: Path) -> bool:
    try:
        with opened(file) as image:
            linked = any(parse_library(n) or is_drivers(n) for n in image.describe().needed)
            return linked or bool(image.gpu_sections())
    except Unreadable:
        return False
