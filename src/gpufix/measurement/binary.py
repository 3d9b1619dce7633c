"""Reads what measuring needs from one library: its links, its compiler and its GPU code.

The GPU code lies in containers, one for each source file. Neither their union nor their
intersection tells which GPUs the library supports: some containers are for one GPU only, and some
belong to static libraries that were linked in.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from gpufix.binaries.fatbin import Container, read_sized_containers
from gpufix.binaries.image import Span, Unreadable
from gpufix.binaries.native import open_image, read_imports
from gpufix.catalog.cuda import find_ptx_toolkit

# The compiler stamps each cubin. To CUDA 12.6 the stamp is a byte of the ELF header (122 for
# 12.2), which compression shortens but leaves readable; later it is a line of text.
_STAMP_BYTE = re.compile(rb"\x7fELF\x02\x01\x01\x33\x07.{4,7}\x02\x00\xbe\x00([\x46-\x81])", re.S)
_STAMP_TEXT = re.compile(rb"Cuda compilation tools, release (\d+\.\d+)")
_STAMP_WITHIN = 2**24
_CUDNN_NAME = re.compile(rb"cudnn(?:\.so\.|64_)(\d+)")
_SHARE_OF_CONTAINERS = 0.1
_SHARE_OF_BYTES = 0.02
_STRAY_SHARE = 0.001


class NoLibrary(Unreadable):
    """The file is named like a library, but no loader here would take it for one."""


class Binary(Struct, frozen=True, kw_only=True):
    size: int
    machine: str
    needed: tuple[str, ...]
    """The libraries that it links."""
    containers: tuple[Container, ...]
    toolkit: str | None
    """The CUDA that compiled its first GPU code."""
    cudnn: str | None
    """The major version in a cuDNN file name inside it, whether it links or dlopens that file."""
    imports: frozenset[str]

    @property
    def gpu_bytes(self) -> int:
        return sum(container.size for container in self.containers)


def read_binary(path: Path) -> Binary:
    try:
        with open_image(path) as image:
            native, sections = image.describe(), image.list_gpu_sections()
    except Unreadable as error:
        raise NoLibrary(error.message, where=error.where, remedy=error.remedy) from error
    containers = tuple(read_sized_containers(path))
    with open_image(path) as image:
        data = image.data
        start, end = min(sections, default=(len(data), len(data)))
        toolkit = _read_toolkit(data[start : min(end, start + _STAMP_WITHIN)])
        before, after = Span(0, start), Span(end, len(data))
        cudnn = image.search(_CUDNN_NAME, before) or image.search(_CUDNN_NAME, after)
        return Binary(
            size=len(data),
            machine=native.machine,
            needed=native.needed + native.delay_loaded,
            containers=containers,
            toolkit=toolkit or _infer_toolkit(containers),
            cudnn=cudnn[0].decode() if cudnn else None,
            imports=frozenset(symbol.name for symbol in read_imports(path)),
        )


def _read_toolkit(code: bytes) -> str | None:
    byte, text = _STAMP_BYTE.search(code), _STAMP_TEXT.search(code)
    if byte and not (text and text.start() < byte.start()):
        return "{}.{}".format(*divmod(byte[1][0], 10))
    return text[1].decode() if text else None


def _infer_toolkit(containers: Iterable[Container]) -> str | None:
    """Compression can hide every stamp, but not the version of the PTX language."""
    return next(
        (find_ptx_toolkit(container.ptx) for container in containers if container.ptx), None
    )


def find_general_archs(containers: Sequence[Container]) -> tuple[str, ...]:
    """The first list of architectures that is common among the containers.

    A linker puts a library's own objects before the static libraries that they use.
    """
    candidates = [c for c in containers if not _is_for_one_gpu(c.archs)] or containers
    counts, sizes = Counter(container.archs for container in candidates), _sum_sizes(candidates)
    common = (
        archs
        for archs, count in counts.items()
        if count >= _SHARE_OF_CONTAINERS * len(candidates)
        and sizes[archs] >= _SHARE_OF_BYTES * sizes.total()
    )
    first = next(common, None) or max(sizes, key=sizes.__getitem__, default=frozenset())
    # Kernels that need a recent GPU are built for the upper end of the list, and may come first.
    wider = (a for a in counts if counts[a] >= 3 * counts[first] and _is_upper_end(first, a))
    return sort_archs(next(wider, first))


def _is_upper_end(part: frozenset[str], whole: frozenset[str]) -> bool:
    lowest = min(map(_parse_number, part), default=0)
    return part < whole and max(map(_parse_number, whole - part)) < lowest


def find_substantial_archs(containers: Sequence[Container]) -> set[str]:
    """All but those of a few stray kernels: 6 kB of cuTENSOR's 260 MB have PTX for Maxwell."""
    sizes = _sum_sizes(containers)
    return {
        arch
        for arch in frozenset().union(*sizes)
        if sum(sizes[archs] for archs in sizes if arch in archs) >= _STRAY_SHARE * sizes.total()
    }


def find_linked_in_archs(containers: Sequence[Container]) -> tuple[str, ...]:
    """The architectures of the static libraries inside it: the widest list that is not its own."""
    sizes = _sum_sizes(containers)
    del sizes[frozenset(find_general_archs(containers))]
    return sort_archs(max(sizes, key=lambda a: (len(list_arch_majors(a)), sizes[a]), default=()))


def _sum_sizes(containers: Iterable[Container]) -> Counter[frozenset[str]]:
    sizes: Counter[frozenset[str]] = Counter()
    for container in containers:
        sizes[container.archs] += container.size
    return sizes


def _is_for_one_gpu(archs: frozenset[str]) -> bool:
    return len(list_arch_majors(archs)) == 1 and all(arch.endswith(("a", "f")) for arch in archs)


def list_arch_majors(archs: Iterable[str]) -> set[int]:
    return {_parse_number(arch) // 10 for arch in archs}


def find_lowest_capability(archs: Iterable[str]) -> str:
    return "{}.{}".format(*divmod(min(map(_parse_number, archs)), 10))


def _parse_number(arch: str) -> int:
    return int(re.sub(r"\D", "", arch))


def sort_archs(archs: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(archs, key=lambda a: (a.startswith("compute"), _parse_number(a), a)))
