"""torch 1.0 and later, and torchvision. Nothing here needs numpy, which torch does not require."""

from importlib import import_module
from typing import Any

from .common import Unsupported, numbers


def matmul(torch: Any, on_gpu: bool) -> "list[float]":
    left, right = _tensor(numbers(64, 96), on_gpu), _tensor(numbers(96, 32), on_gpu)
    return _flat(torch.mm(left / 8, right).tanh())


def convolution(torch: Any, on_gpu: bool) -> "list[float]":
    images = _tensor(numbers(2, 8, 16, 16), on_gpu)
    filters = _tensor(numbers(16, 8, 3, 3), on_gpu).requires_grad_()
    output = torch.nn.functional.conv2d(images, filters, padding=1)
    # cuDNN 8 keeps the backward pass in a library of its own.
    output.backward(_tensor(numbers(2, 16, 16, 16), on_gpu) / 4)
    return _flat(output) + _flat(filters.grad)


def rnn(torch: Any, on_gpu: bool) -> "list[float]":
    torch.manual_seed(0)
    layer = torch.nn.LSTM(16, 32).to(_device(on_gpu))
    output, _ = layer(_tensor(numbers(5, 4, 16), on_gpu))
    output.sum().backward()
    return _flat(output)


def fft(torch: Any, on_gpu: bool) -> "list[float]":
    signal = _tensor(numbers(4, 128), on_gpu)
    if hasattr(torch, "rfft"):  # Until 1.7.
        return _flat(torch.rfft(signal, 1))
    return _flat(torch.view_as_real(torch.fft.rfft(signal)))


def nms(torchvision: Any, on_gpu: bool) -> "list[float]":
    if not hasattr(torchvision, "ops"):
        raise Unsupported("torchvision has no operators before 0.3")
    boxes = _tensor([[left, 0.0, left + 10, 10.0] for left in (0.0, 1.0, 20.0, 21.0, 40.0)], on_gpu)
    scores = _tensor([0.5, 0.9, 0.8, 0.6, 0.7], on_gpu)
    return _flat(torchvision.ops.nms(boxes, scores, 0.5))


def _device(on_gpu: bool) -> str:
    return "cuda" if on_gpu else "cpu"


def _tensor(values: Any, on_gpu: bool) -> Any:
    return import_module("torch").tensor(values).to(_device(on_gpu))


def _flat(tensor: Any) -> "list[float]":
    return list(tensor.detach().cpu().reshape(-1).tolist())
