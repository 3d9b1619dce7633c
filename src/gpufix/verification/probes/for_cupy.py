"""CuPy. It has no CPU mode, so numpy, whose interface it follows, gives the CPU's numbers."""

from importlib import import_module
from typing import Any

from .common import array, flat


def elementwise(cupy: Any, on_gpu: bool) -> "list[float]":
    """Its kernels are compiled with NVRTC at first use."""
    return _run(cupy, on_gpu, lambda xp, x: xp.tanh(x).sum(axis=1), array(64, 96))


def matmul(cupy: Any, on_gpu: bool) -> "list[float]":
    return _run(cupy, on_gpu, lambda xp, a, b: xp.dot(a, b), array(64, 96), array(96, 32))


def fft(cupy: Any, on_gpu: bool) -> "list[float]":
    return _run(cupy, on_gpu, lambda xp, x: xp.abs(xp.fft.rfft(x)), array(4, 128))


def _run(cupy: Any, on_gpu: bool, function: Any, *inputs: Any) -> "list[float]":
    xp = cupy if on_gpu else import_module("numpy")
    return flat(cupy.asnumpy(function(xp, *map(xp.asarray, inputs))))
