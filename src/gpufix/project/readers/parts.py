"""Chooses which of a project's extras or groups to read."""

import logging
import re
from collections.abc import Callable, Collection, Sequence

from gpufix.fit import can_run_cuda
from gpufix.project.model import Selection
from gpufix.target import Target

log = logging.getLogger(__name__)

_CPU = re.compile(r"(.*-)?cpu(-.*|only)?")
_GPU = re.compile(r"(.*-)?(?:gpu|nvidia|cuda|cu(?=\d))-?(?P<cuda>\d[\d-]*)?x?(-\D*)?")
_CUDA = re.compile(r"(1\d|\d)-?(\d*)")


def choose_parts(
    kind: str,
    names: Collection[str],
    selection: Selection,
    defaults: Sequence[str],
    rivals: Collection[str],
) -> list[str]:
    """Those of `names` that are asked for or default, and one that chooses the GPU builds.

    `kind` is "extra" or "group". `rivals` are the parts that exclude some other.
    """
    chosen = [name for name in selection.get_names(kind) if name in names]
    defaults = [name for name in defaults if name in names]
    for_cpu = [name for name in names if _CPU.fullmatch(name)]
    for_gpu = [name for name in names if _GPU.fullmatch(name) and (for_cpu or name in rivals)]
    alternatives = {*for_cpu, *for_gpu} if for_gpu else set()
    if for_gpu and not alternatives.intersection(chosen):
        chosen.append(_choose_best(for_gpu, defaults, selection.target))
        log.info("Taking the %s %s, which chooses the GPU builds.", kind, chosen[-1])
    return chosen + [name for name in defaults if name not in {*chosen, *alternatives}]


def _choose_best(
    names: list[str], defaults: Sequence[str], target: Callable[[], Target] | None
) -> str:
    """Of those that the target can run, prefer a default, then fewer words, then a newer CUDA."""
    if target and len(names) > 1:
        cudas = {name: ".".join(map(str, _parse_cuda(name))) for name in names}
        fitting = [name for name, cuda in cudas.items() if not cuda or can_run_cuda(cuda, target())]
        names = fitting or [
            name for name in names if _parse_cuda(name) == min(map(_parse_cuda, names))
        ]
    return max(names, key=lambda name: (name in defaults, -_count_words(name), _parse_cuda(name)))


def _get_digits(name: str) -> str:
    found = _GPU.fullmatch(name)
    return (found and found["cuda"]) or ""


def _parse_cuda(name: str) -> tuple[int, ...]:
    """(11, 8) for "cu118", (12,) for "cuda12", and () for "gpu"."""
    found = _CUDA.match(_get_digits(name))
    return tuple(int(part) for part in found.groups() if part) if found else ()


def _count_words(name: str) -> int:
    return name.replace(_get_digits(name), "").count("-")
