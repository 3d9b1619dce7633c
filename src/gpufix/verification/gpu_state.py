"""Opens a GPU through libcuda alone, to tell a fault of the GPU from one of a framework.

It runs in a process of its own, which sees only that GPU.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

import gpufix
from gpufix.machine.libcuda import describe_cuda_error, load_cuda

# A framework's kernels, cuDNN's and cuBLAS's take up to about this much before any tensor does.
_NEEDED = 3 << 29
# CUDA_ERROR_OUT_OF_MEMORY and CUDA_ERROR_DEVICE_UNAVAILABLE in cuda.h. A GPU in exclusive mode
# gives the second while another process has it.
_OCCUPIED = (2, 46)
_SECONDS = 60


class GpuState(Struct, frozen=True):
    """Both are empty for a GPU that is ready, and where CUDA does not tell."""

    occupied: str = ""
    """Why the GPU counts as occupied, such as "300 of 8192 MiB are free"."""
    error: str = ""
    """Any other reason that CUDA gives for not opening it."""


def query_gpu_state(variables: Mapping[str, str]) -> GpuState:
    """The state of the GPU that `variables` select."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            env={**os.environ, **variables},
            cwd=Path(gpufix.__file__).parents[1],  # -m would import from the user's folder.
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
        return msgspec.json.decode(done.stdout, type=GpuState)
    except (subprocess.TimeoutExpired, msgspec.DecodeError):
        return GpuState()


def _open(cuda: ctypes.CDLL) -> GpuState:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    )
    if status:
        said = describe_cuda_error(cuda, status)
        return GpuState(occupied=said) if status in _OCCUPIED else GpuState(error=said)
    if free.value < min(_NEEDED, total.value // 2):
        return GpuState(occupied=f"{free.value >> 20} of {total.value >> 20} MiB are free")
    return GpuState()


if __name__ == "__main__" and (library := load_cuda()):
    sys.stdout.buffer.write(msgspec.json.encode(_open(library)))
