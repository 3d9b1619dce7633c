"""Chooses what to run and where: the probes of `knowledge/probes.toml`, and the GPUs."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

from msgspec import Struct, field

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read
from gpufix.environment.inventory.model import Inventory
from gpufix.findings import Finding
from gpufix.fit import gpu_label
from gpufix.target import Gpu


class Probe(Record, frozen=True, kw_only=True):
    module: str
    """What it imports."""
    script: str
    """The module of `probes` that holds its operations."""
    operations: tuple[str, ...]
    packages: tuple[str, ...]
    """Globs on the names of the packages that install the module."""
    gpu_code: tuple[str, ...] = ()
    """The same for further packages that may hold its GPU code."""
    cite: str
    """The source of the interface that its operations call."""
    host: str = ""
    """The module that it extends, and in whose process it runs."""
    variables: dict[str, str] = field(default_factory=dict)
    cpu_variables: dict[str, str] = field(default_factory=dict)
    """Further variables for a run on the CPU."""

    def covers(self, names: Collection[str]) -> bool:
        return _any_matches(names, (*self.packages, *self.gpu_code))


class _File(Record, frozen=True, kw_only=True):
    probe: tuple[Probe, ...]


class Device(Struct, frozen=True):
    label: str
    variables: dict[str, str]
    """Those that leave a process this device alone."""
    gpu: Gpu | None = None


CPU = Device("CPU", {"CUDA_VISIBLE_DEVICES": "-1"})
Framework = tuple[Probe, ...]
"""A probe, followed by those of its extensions."""


@cache
def probes() -> dict[str, Probe]:
    return {probe.module: probe for probe in read("probes.toml", _File).probe}


def frameworks_in(found: Inventory) -> list[Framework]:
    names = {copy.name for copy in found.copies}
    present = [probe for probe in probes().values() if _any_matches(names, probe.packages)]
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


def _any_matches(names: Collection[str], globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in names for glob in globs)
