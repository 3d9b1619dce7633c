"""Tells from a library's containers which architectures it serves in general.

Neither their union nor their intersection does: some containers serve one GPU only, and some
belong to other libraries that were linked in.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from gpufix.binaries.fatbin import Container

_SHARE_OF_CONTAINERS = 0.1
_SHARE_OF_BYTES = 0.02


def general_archs(containers: Sequence[Container]) -> tuple[str, ...]:
    """The first list of architectures that is common among the containers.

    A linker puts a library's own objects before the static libraries that they use.
    """
    candidates = [c for c in containers if not _for_one_gpu(c.archs)] or containers
    counts, sizes = Counter(container.archs for container in candidates), _sizes(candidates)
    common = (
        archs
        for archs, count in counts.items()
        if count >= _SHARE_OF_CONTAINERS * len(candidates)
        and sizes[archs] >= _SHARE_OF_BYTES * sizes.total()
    )
    first = next(common, None) or max(sizes, key=sizes.__getitem__, default=frozenset())
    # Kernels that need a recent GPU are built for the upper end of the list, and may come first.
    wider = (a for a in counts if counts[a] >= 3 * counts[first] and _is_upper_end(first, a))
    return sorted_archs(next(wider, first))


def _is_upper_end(part: frozenset[str], whole: frozenset[str]) -> bool:
    return part < whole and max(map(_number, whole - part)) < min(map(_number, part), default=0)


def linked_in_archs(containers: Sequence[Container]) -> tuple[str, ...]:
    """The general list of the static libraries in it: of those not its own, the widest."""
    sizes = _sizes(containers)
    del sizes[frozenset(general_archs(containers))]
    return sorted_archs(max(sizes, key=lambda a: (len(majors(a)), sizes[a]), default=()))


def _sizes(containers: Iterable[Container]) -> Counter[frozenset[str]]:
    sizes: Counter[frozenset[str]] = Counter()
    for container in containers:
        sizes[container.archs] += container.size
    return sizes


def _for_one_gpu(archs: frozenset[str]) -> bool:
    return len(majors(archs)) == 1 and all(arch.endswith(("a", "f")) for arch in archs)


def majors(archs: Iterable[str]) -> set[int]:
    return {_number(arch) // 10 for arch in archs}


def _number(arch: str) -> int:
    return int(re.sub(r"\D", "", arch))


def sorted_archs(archs: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(archs, key=lambda a: (a.startswith("compute"), _number(a), a)))
