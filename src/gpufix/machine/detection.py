"""Detects the target that this machine is."""

import os
import re
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import pynvml
from msgspec.structs import replace

from gpufix.catalog.gpus import find_jetson_gpu, list_gpus_named
from gpufix.findings import Finding
from gpufix.machine import problems
from gpufix.machine.host import Host, get_host_glibc, get_host_platform, is_withheld, read_host
from gpufix.machine.libcuda import find_cuda_file, find_start_error, list_cuda_gpus, load_cuda
from gpufix.machine.model import Machine
from gpufix.machine.nvml import Device, ask_nvml
from gpufix.target import Gpu, Target

_INDEX = re.compile(r"\+?(\d{1,9})", re.ASCII)
_ALL_KEPT = (
    "CUDA does not say which GPUs CUDA_VISIBLE_DEVICES selects, so all of them count. Select "
    "them by UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID to use the numbers of nvidia-smi."
)
# A container may have been given CUDA without NVML, and one GPU of several may have failed.
_CUDA_MAY_STILL_WORK = (
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_UNKNOWN,
)


def detect(root: Path = Path("/")) -> Machine:
    """The GPUs that CUDA would see here. A driver that fails is a `problem`, never an exception.

    The target has no Python. `root` is where /proc and /sys are looked for.
    """
    if get_host_platform() is None:
        system = sysconfig.get_platform()
        return _make_machine(problem=problems.report_platform_without_cuda(system))
    host = read_host(root)
    try:
        driver, devices = ask_nvml(root)
    except pynvml.NVMLError as error:
        return _detect_without_nvml(error, host)
    return _read_devices(devices, driver or host.kernel_driver, host)


def _detect_without_nvml(error: pynvml.NVMLError, host: Host) -> Machine:
    # JetPack has NVML only from release 6 on.
    jetson = find_jetson_gpu(host.jetson_chip) if host.jetson_chip else None
    if jetson and error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        return _read_devices([_make_device(jetson)], host.kernel_driver, host)
    if error.value in _CUDA_MAY_STILL_WORK and (gpus := list_cuda_gpus()):
        file = find_cuda_file()
        note = f"NVML fails ({error}), so the GPUs are those that CUDA lists."
        return _make_machine(gpus, file.driver if file else host.kernel_driver, notes=(note,))
    machine = _make_machine(problem=problems.explain_nvml_error(error.value, str(error), host))
    unloaded = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    return replace(machine, nothing_to_drive=unloaded and host.has_card is False)


def _read_devices(devices: Sequence[Device], driver: str | None, host: Host) -> Machine:
    if not devices:
        return _make_machine(driver=driver, problem=problems.report_no_devices(host))
    visible, notes = _select_visible(devices)
    if not visible:
        names = [device.name for device in devices]
        return _make_machine(driver=driver, problem=problems.report_all_hidden(names))
    gpus = []
    for device in visible:
        capability = device.capability or _guess_capability(device.name)
        if capability is None:
            # A stack for the other GPUs alone might not fit this one.
            return _make_machine((), driver, problems.report_unknown_capability(device.name))
        gpus.append(Gpu(device.name, capability))
    if problem := _explain_unusable(visible):
        return _make_machine(gpus, driver, problem, notes)
    return _apply_forward_compatibility(_make_machine(gpus, driver, notes=notes))


def _explain_unusable(devices: Sequence[Device]) -> Finding | None:
    """Why CUDA cannot use GPUs that NVML lists. The CUDA library has the last word."""
    if is_withheld("compute") and load_cuda() is None:
        return problems.report_container_without_compute()
    if all(device.mig_uuids == () for device in devices) and (said := find_start_error()):
        return problems.report_no_mig_instance(said)
    return None


def _apply_forward_compatibility(machine: Machine) -> Machine:
    """NVIDIA's cuda-compat packages put the library of a newer driver over the one that runs.

    On data centre GPUs that works, and the newer driver is what builds have to fit. NVML does not
    know of it. https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html
    """
    running, file = machine.target.driver, find_cuda_file()
    if not (running and file) or file.driver == running:
        return machine
    if said := find_start_error():
        return replace(machine, problem=problems.report_foreign_library(file.path, running, said))
    note = (
        f"Driver {running} runs CUDA through {file.path} (forward compatibility), so it counts as "
        f"{file.driver}. For programs that do not load that file, add --driver {running}."
    )
    target = replace(machine.target, driver=file.driver)
    return replace(machine, target=target, notes=(*machine.notes, note))


def _make_device(gpu: Gpu) -> Device:
    return Device(name=gpu.name, capability=gpu.compute_capability)


def _select_visible(devices: Sequence[Device]) -> tuple[Sequence[Device], tuple[str, ...]]:
    """Apply CUDA_VISIBLE_DEVICES, which NVML ignores."""
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return devices, ()
    visible = _apply_setting(devices, setting, os.environ.get("CUDA_DEVICE_ORDER", ""))
    if visible is None:
        seen = list_cuda_gpus()
        if not seen:
            return devices, (_ALL_KEPT,)
        visible = list(map(_make_device, seen))
    hides_some = 0 < len(visible) < len(devices)
    note = f"CUDA_VISIBLE_DEVICES selects {len(visible)} of {len(devices)} GPUs."
    return visible, (note,) if hides_some else ()


def _apply_setting(devices: Sequence[Device], setting: str, order: str) -> list[Device] | None:
    """The devices that `setting` selects, or None if only CUDA itself can tell.

    `order` is CUDA_DEVICE_ORDER. Unless it is PCI_BUS_ID, CUDA numbers the fastest GPU first,
    so on a machine with different GPUs an index does not say which is meant.
    https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html
    """
    same_order = order == "PCI_BUS_ID" or len({(d.name, d.capability) for d in devices}) < 2
    chosen: dict[int, Device] = {}
    entries = [part.strip() for part in setting.split(",")]
    for number, entry in enumerate(entries):
        places = _find_places(devices, entry)
        if not places and entry.startswith(("GPU-", "MIG-")) and _lacks_uuids(devices, entry):
            return None
        if len(places) != 1:
            break  # An invalid entry ends the list.
        if entry in entries[:number]:
            return []  # A repeat voids the list: see _parse_visible_devices in torch.cuda.
        if _INDEX.match(entry) and not same_order:
            return None
        chosen[places[0]] = devices[places[0]]
    return list(chosen.values())


def _find_places(devices: Sequence[Device], entry: str) -> list[int]:
    if index := _INDEX.match(entry):
        return [int(index[1])] if int(index[1]) < len(devices) else []
    if entry.startswith("MIG-GPU-"):
        # Before driver 470, an instance was named MIG-<the GPU's UUID>/<number>/<number>.
        entry = entry.removeprefix("MIG-").partition("/")[0]
    if not entry.startswith(("GPU-", "MIG-")):
        return []
    return [
        place
        for place, device in enumerate(devices)
        if any(
            u.lower().startswith(entry.lower()) for u in (device.uuid, *(device.mig_uuids or ()))
        )
    ]


def _lacks_uuids(devices: Sequence[Device], entry: str) -> bool:
    """NVML did not give the identifiers that `entry` would have to be compared with."""
    if entry.startswith("MIG-"):
        return bool(devices) and not any(device.mig_uuids for device in devices)
    return not all(device.uuid for device in devices)


def _guess_capability(name: str) -> str | None:
    possible = {gpu.compute_capability for gpu in list_gpus_named(name)}
    return possible.pop() if len(possible) == 1 else None


def _make_machine(
    gpus: Sequence[Gpu] = (),
    driver: str | None = None,
    problem: Finding | None = None,
    notes: tuple[str, ...] = (),
) -> Machine:
    platform = get_host_platform()
    target = Target(
        gpus=tuple(gpus), driver=driver, platform=platform or "linux-64", glibc=get_host_glibc()
    )
    return Machine(target=target, problem=problem, platform_known=bool(platform), notes=notes)
