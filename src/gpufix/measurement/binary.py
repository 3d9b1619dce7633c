"""Reads from one library all that measuring uses, so that the file can then be deleted."""

import re
from pathlib import Path

from msgspec import Struct

from gpufix.binaries.fatbin import Container, read_sized_containers
from gpufix.binaries.image import Span
from gpufix.binaries.native import opened, read_imports

# The compiler stamps each cubin. To CUDA 12.6 the stamp is a byte of the ELF header (122 for
# 12.2), which compression shortens but leaves readable; later it is a line of text.
_STAMP_BYTE = re.compile(rb"\x7fELF\x02\x01\x01\x33\x07.{4,7}\x02\x00\xbe\x00([\x46-\x81])", re.S)
_STAMP_TEXT = re.compile(rb"Cuda compilation tools, release (\d+\.\d+)")
_STAMP_WITHIN = 2**24
_CUDNN_NAME = re.compile(rb"cudnn(?:\.so\.|64_)(\d+)")


class Binary(Struct, frozen=True, kw_only=True):
    needed: tuple[str, ...]
    """The libraries that it links."""
    containers: tuple[Container, ...]
    toolkit: str | None
    """The CUDA that compiled its first GPU code."""
    cudnn: str | None
    """The major of the cuDNN that it names, linked or not."""
    imports: frozenset[str]

    @property
    def gpu_bytes(self) -> int:
        return sum(container.size for container in self.containers)


def read_binary(path: Path) -> Binary:
    with opened(path) as image:
        native, data = image.describe(), image.data
        start, end = min(image.gpu_sections(), default=(len(data), len(data)))
        before, after = Span(0, start), Span(end, len(data))
        cudnn = image.search(_CUDNN_NAME, before) or image.search(_CUDNN_NAME, after)
        return Binary(
            needed=native.needed + native.delay_loaded,
            containers=tuple(read_sized_containers(path)),
            toolkit=_toolkit(data[start : min(end, start + _STAMP_WITHIN)]),
            cudnn=cudnn[0].decode() if cudnn else None,
            imports=frozenset(symbol.name for symbol in read_imports(path)),
        )


def _toolkit(code: bytes) -> str | None:
    byte, text = _STAMP_BYTE.search(code), _STAMP_TEXT.search(code)
    if byte and not (text and text.start() < byte.start()):
        return "{}.{}".format(*divmod(byte[1][0], 10))
    return text[1].decode() if text else None
