"""Chooses what to run and where: the probes of `knowledge/probes.toml`, and the GPUs."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpufix.catalog.probes import Probe, probes
from gpufix.environment.inventory.model import Inventory
from gpufix.findings import Finding
from gpufix.fit import gpu_label
from gpufix.target import Gpu


class Device(Struct, frozen=True):
    label: str
    variables: dict[str, str]
    """Those that leave a process this device alone."""
    gpu: Gpu | None = None


CPU = Device("CPU", {"CUDA_VISIBLE_DEVICES": "-1"})
Framework = tuple[Probe, ...]
"""A probe, followed by those of its extensions."""


def frameworks_in(found: Inventory) -> list[Framework]:
    names = {copy.name for copy in found.copies}
    present = [probe for probe in probes().values() if probe.is_installed(names)]
    return [
        (host, *(probe for probe in present if probe.host == host.module))
        for host in present
        if not host.host
    ]


def meant_for_gpu(
    frameworks: Sequence[Framework], found: Inventory, faults: Sequence[Finding]
) -> list[Framework]:
    """Without the CPU builds that stand beside a CUDA one and that doctor does not fault."""
    with_cuda = [package.name for package in found.packages if package.build.cuda]
    if not any(framework[0].covers(with_cuda) for framework in frameworks):
        return list(frameworks)
    doubtful = [package.name for package in found.unreadable]
    doubtful += [name for fault in faults for name in fault.packages[:1]]
    return [one for one in frameworks if one[0].covers([*with_cuda, *doubtful])]


def devices_by_kind(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[list[Device]]:
    """`gpus` are as detected: in the order of CUDA_VISIBLE_DEVICES, or else of the PCI bus."""
    if (setting := environ.get("CUDA_VISIBLE_DEVICES")) is None:
        entries, order = list(map(str, range(len(gpus)))), {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    else:
        entries, order = [entry.strip() for entry in setting.split(",")], {}
    kinds: dict[Gpu, list[Device]] = {}
    for gpu, entry in zip(gpus, entries, strict=False):
        variables = {"CUDA_VISIBLE_DEVICES": entry, **order}
        kinds.setdefault(gpu, []).append(Device(gpu_label(gpu), variables, gpu))
    return list(kinds.values())
