"""Asks the driver's CUDA library what NVML cannot tell. It is what programs will talk to.

Loading it takes a millisecond. Starting it can take seconds, so that is left for cases of doubt.
"""

import ctypes
import re
import sys

from msgspec import Struct

from gpufix.system.libc import read_own_mappings
from gpufix.target import Gpu

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR in cuda.h.
_MAJOR, _MINOR = 75, 76
_MAPPED = re.compile(rb" (/.*/libcuda\.so\.(\d{3}(?:\.\d+){1,2}))\n")


class CudaFile(Struct, frozen=True):
    path: str
    driver: str


def load_cuda() -> ctypes.CDLL | None:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return cuda if hasattr(cuda, "cuInit") else None  # Or else it is an empty placeholder.


def find_cuda_file() -> CudaFile | None:
    """The library that the loader picks, if it is named after its driver, as on desktop Linux."""
    if load_cuda() and (found := _MAPPED.search(read_own_mappings())):
        return CudaFile(found[1].decode(errors="replace"), found[2].decode())
    return None


def describe_cuda_error(cuda: ctypes.CDLL, status: int) -> str:
    """Such as "CUDA error 802: system not yet initialized"."""
    text = ctypes.c_char_p()
    cuda.cuGetErrorString(status, ctypes.byref(text))
    return f"CUDA error {status}: {(text.value or b'unknown').decode(errors='replace')}"


def find_start_error() -> str | None:
    """What CUDA says if its library loads and it does not start."""
    cuda = load_cuda()
    status = cuda.cuInit(0) if cuda else 0
    return describe_cuda_error(cuda, status) if cuda and status else None


def list_cuda_gpus() -> list[Gpu]:
    """Empty if CUDA does not answer."""
    cuda = load_cuda()
    count = ctypes.c_int()
    if cuda is None or cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    gpus = []
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        if (
            cuda.cuDeviceGet(ctypes.byref(device), ordinal)
            or cuda.cuDeviceGetName(name, len(name), device)
            or cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
            or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
        ):
            return []
        gpus.append(Gpu(name.value.decode(errors="replace"), f"{major.value}.{minor.value}"))
    return gpus
