"""Applies CUDA_VISIBLE_DEVICES, which NVML ignores, to the GPUs that NVML lists.

https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html
"""

import re
from collections.abc import Sequence

from gpufix.machine.nvml import Device

_INDEX = re.compile(r"\+?(\d{1,9})", re.ASCII)


def select_visible_devices(
    devices: Sequence[Device], setting: str, order: str
) -> list[Device] | None:
    """The devices that `setting` selects, or None if only CUDA itself can tell.

    `order` is CUDA_DEVICE_ORDER. Unless it is PCI_BUS_ID, CUDA numbers the fastest GPU first,
    so on a machine with different GPUs an index does not say which is meant.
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
