"""TensorFlow 1.x and 2.x, through graphs and sessions, which both have."""

from typing import Any

from .common import FellBack, array, flat


def matmul(tf: Any, on_gpu: bool) -> "list[float]":
    return _run(tf, on_gpu, lambda a, b: tf.tanh(tf.matmul(a, b)), array(64, 96) / 8, array(96, 32))


def convolution(tf: Any, on_gpu: bool) -> "list[float]":
    def convolve(images: Any, filters: Any) -> Any:
        return tf.nn.conv2d(images, filters, [1, 1, 1, 1], "SAME")

    return _run(tf, on_gpu, convolve, array(2, 16, 16, 8), array(3, 3, 8, 16))


def fft(tf: Any, on_gpu: bool) -> "list[float]":
    # tf.signal came with 1.13, as did tf.compat.v1.
    transform = getattr(tf, "signal", tf).fft
    return _run(tf, on_gpu, lambda x: tf.abs(transform(tf.complex(x, x))), array(4, 128))


def _run(tf: Any, on_gpu: bool, function: Any, *inputs: Any) -> "list[float]":
    v1, kind = getattr(tf.compat, "v1", tf), "GPU" if on_gpu else "CPU"
    config = v1.ConfigProto(allow_soft_placement=False)
    config.gpu_options.allow_growth = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        if not any(device.device_type == kind for device in session.list_devices()):
            raise FellBack(f"TensorFlow lists no {kind} device")
        # Constants would be folded on the CPU before the graph ran.
        slots = [v1.placeholder(tf.float32, data.shape) for data in inputs]
        with tf.device(f"/device:{kind}:0"):
            output = function(*slots)
        return flat(session.run(output, {slot: inputs[at] for at, slot in enumerate(slots)}))
