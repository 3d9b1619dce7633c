"""JAX. A computation runs on the device that its inputs were put on."""

import os
from importlib import import_module
from typing import Any

from .common import FellBack, array, flat


def matmul(jax: Any, on_gpu: bool) -> "list[float]":
    return _run(jax, on_gpu, jax.lax.dot, array(64, 96), array(96, 32))


def convolution(jax: Any, on_gpu: bool) -> "list[float]":
    def convolve(images: Any, filters: Any) -> Any:
        return jax.lax.conv(images, filters, (1, 1), "SAME")

    return _run(jax, on_gpu, convolve, array(2, 8, 16, 16), array(16, 8, 3, 3))


def fft(jax: Any, on_gpu: bool) -> "list[float]":
    jnp = import_module("jax.numpy")
    return _run(jax, on_gpu, lambda signal: jnp.abs(jnp.fft.rfft(signal)), array(4, 128))


def _run(jax: Any, on_gpu: bool, function: Any, *inputs: Any) -> "list[float]":
    # JAX starts only the backends that this variable lists, and the first is the default.
    listed = os.environ.get("JAX_PLATFORMS")
    if listed and "cpu" not in listed:
        jax.config.update("jax_platforms", listed + ",cpu")
    device = jax.devices()[0] if on_gpu else jax.devices("cpu")[0]
    if on_gpu and device.platform == "cpu":
        raise FellBack("JAX's default device is the CPU. " + _why_no_gpu(jax))
    return flat(jax.jit(function)(*(jax.device_put(data, device) for data in inputs)))


def _why_no_gpu(jax: Any) -> str:
    try:
        jax.devices("gpu")
    except RuntimeError as error:
        return str(error)
    return "It has a GPU, and is set not to use it."
