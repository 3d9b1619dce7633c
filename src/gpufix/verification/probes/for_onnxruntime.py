"""onnxruntime, on models of one node that are encoded here, since `onnx` may be absent.

The field numbers are those of https://github.com/onnx/onnx/blob/main/onnx/onnx.proto.
"""

import json
from pathlib import Path
from typing import Any

from .common import FellBack, array, flat

_IR_VERSION, _OPSET, _FLOAT = 6, 11, 1


def matmul(onnxruntime: Any, on_gpu: bool) -> "list[float]":
    return _run(onnxruntime, on_gpu, "MatMul", {"a": array(64, 96), "b": array(96, 32)})


def convolution(onnxruntime: Any, on_gpu: bool) -> "list[float]":
    return _run(onnxruntime, on_gpu, "Conv", {"a": array(2, 8, 16, 16), "b": array(16, 8, 3, 3)})


def _run(onnxruntime: Any, on_gpu: bool, operator: str, inputs: "dict[str, Any]") -> "list[float]":
    provider = "CUDAExecutionProvider" if on_gpu else "CPUExecutionProvider"
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    session = onnxruntime.InferenceSession(_model(operator, inputs), options, providers=[provider])
    session.disable_fallback()
    (output,) = session.run(None, inputs)
    # A session can list the provider and still give the node to another.
    events = json.loads(Path(session.end_profiling()).read_bytes().decode())
    used = {event.get("args", {}).get("provider") for event in events} - {None}
    if used != {provider}:
        raise FellBack(f"{provider} was asked for, and {', '.join(sorted(used)) or 'none'} ran")
    return flat(output)


def _model(operator: str, inputs: "dict[str, Any]") -> bytes:
    node = b"".join(_field(1, name) for name in inputs) + _field(2, "y") + _field(4, operator)
    graph = _field(1, node) + _field(2, "probe")
    graph += b"".join(_field(11, _value(name, data.shape)) for name, data in inputs.items())
    graph += _field(12, _value("y", ()))
    return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, _field(2, _OPSET))


def _value(name: str, shape: "tuple[int, ...]") -> bytes:
    """A ValueInfoProto for a tensor. An empty shape is left to be inferred."""
    sizes = b"".join(_field(1, _field(1, size)) for size in shape)
    tensor = _field(1, _FLOAT) + (_field(2, sizes) if sizes else b"")
    return _field(1, name) + _field(2, _field(1, tensor))


def _field(number: int, value: "int | str | bytes") -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
