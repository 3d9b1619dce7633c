"""Asks NVML, the driver's management library, for the driver's version and every GPU."""

import ctypes
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml
from msgspec import Struct

# WSL mounts the Windows driver's libraries here, and not every distribution's loader looks.
_WSL_LIBRARY = "usr/lib/wsl/lib/libnvidia-ml.so.1"
_NO_ANSWER = (
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,  # A job with one MIG instance may not ask all of its GPU.
)


class Device(Struct, frozen=True, kw_only=True):
    name: str
    capability: str | None
    """None from a driver that is too old to tell."""
    uuid: str = ""
    mig_uuids: tuple[str, ...] | None = None
    """Those of the instances that this process may use. None unless it is in MIG mode."""


def ask_nvml(root: Path) -> tuple[str | None, list[Device]]:
    """The driver's version, and the GPUs in the order of the PCI bus, as nvidia-smi lists them.

    Raises `pynvml.NVMLError` if the driver or one of its GPUs does not work.
    """
    _start(root)
    try:
        return _read_driver(), list(map(_read_device, _list_handles()))
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _start(root: Path) -> None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound as missing:
        try:
            # Once it is loaded, the loader finds it by its name alone.
            ctypes.CDLL(str(root / _WSL_LIBRARY))
        except OSError:
            raise missing from None
        pynvml.nvmlInit()
    except pynvml.NVMLError_FunctionNotFound:
        # nvidia-ml-py starts with nvmlInitWithFlags, which old drivers lack.
        if not hasattr(pynvml.nvmlLib, "nvmlInit_v2"):
            raise
        if status := pynvml.nvmlLib.nvmlInit_v2():
            raise pynvml.NVMLError(status) from None


def _read_driver() -> str | None:
    found = re.match(r"\d+(\.\d+)+", _ask_optional(pynvml.nvmlSystemGetDriverVersion) or "")
    return found[0] if found else None


def _list_handles() -> list[object]:
    """The GPUs that this process may use: a job scheduler counts the others but denies them."""
    count = pynvml.nvmlDeviceGetCount()
    handles = []
    for index in range(count):
        with suppress(pynvml.NVMLError_NoPermission):
            handles.append(pynvml.nvmlDeviceGetHandleByIndex(index))
    if count and not handles:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
    return handles


def _read_device(handle: object) -> Device:
    capability = _ask_optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    return Device(
        name=_read_name(handle),
        capability="{}.{}".format(*capability) if capability else None,
        uuid=_ask_optional(pynvml.nvmlDeviceGetUUID, handle) or "",
        mig_uuids=_list_mig_uuids(handle) if _is_in_mig_mode(handle) else None,
    )


def _read_name(handle: object) -> str:
    # Under WSL, some drivers of branch 555 answer with bytes that are not text.
    with suppress(UnicodeDecodeError):
        if name := _ask_optional(pynvml.nvmlDeviceGetName, handle):
            return str(name)
    return "NVIDIA GPU"


def _is_in_mig_mode(handle: object) -> bool:
    with suppress(pynvml.NVMLError):
        current, _pending = pynvml.nvmlDeviceGetMigMode(handle)
        return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)
    return False


def _list_mig_uuids(handle: object) -> tuple[str, ...]:
    uuids = []
    for index in range(_ask_optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        # An empty place, or an instance of another job.
        with suppress(pynvml.NVMLError):
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
            uuids.append(pynvml.nvmlDeviceGetUUID(instance))
    return tuple(uuids)


def _ask_optional(call: Callable[..., Any], *arguments: object) -> Any:
    """What `call` returns, or None if this driver or GPU does not offer it."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in _NO_ANSWER:
            raise
        return None
