"""CTranslate2 runs whole models only. A Whisper encoder of one layer uses cuDNN and cuBLAS."""

import tempfile
from importlib import import_module
from typing import Any

from .common import FellBack, Unsupported, array, flat

_WIDTH, _MELS, _FRAMES = 64, 80, 3000
_TOKENS = ["<|endoftext|>", "<|startoftranscript|>", "<|nospeech|>", "<|notimestamps|>"]
# By the end of a weight's name. Any other is a square matrix or a vector.
_SHAPES = {
    "conv1/weight": (_WIDTH, _MELS, 3),
    "conv2/weight": (_WIDTH, _WIDTH, 3),
    "/encodings": (_FRAMES // 2, _WIDTH),
    "embeddings/weight": (len(_TOKENS), _WIDTH),
    "projection/weight": (len(_TOKENS), _WIDTH),
    "self_attention/linear_0/weight": (3 * _WIDTH, _WIDTH),
    "/attention/linear_1/weight": (2 * _WIDTH, _WIDTH),
    "/weight": (_WIDTH, _WIDTH),
    "": (_WIDTH,),
}


def encoder(ctranslate2: Any, on_gpu: bool) -> "list[float]":
    whisper = getattr(getattr(ctranslate2, "models", None), "Whisper", None)
    if not hasattr(whisper, "encode"):
        raise Unsupported("this release cannot run a Whisper encoder by itself")
    device = "cuda" if on_gpu else "cpu"
    model = ctranslate2.models.Whisper(_saved_model(ctranslate2), device=device)
    if model.device != device:
        raise FellBack(f"{device} was asked for, and the model is on {model.device}")
    features = array(1, _MELS, _FRAMES)
    return flat(model.encode(ctranslate2.StorageView.from_array(features), to_cpu=True))


def _saved_model(ctranslate2: Any) -> str:
    layers_and_heads = (1, 2)
    try:
        spec = ctranslate2.specs.WhisperSpec(*layers_and_heads * 2)
    except TypeError:  # Older releases take one pair for the encoder and the decoder.
        spec = ctranslate2.specs.WhisperSpec(*layers_and_heads)
    import_module("ctranslate2.specs.model_spec").visit_spec(spec, _fill)
    spec.register_vocabulary(_TOKENS)
    spec.validate()
    folder = tempfile.mkdtemp(dir=".")
    spec.save(folder)
    return folder


def _fill(layer: Any, name: str, value: Any) -> None:
    if value is None or name.endswith("/encodings"):
        shape = next(shape for ending, shape in _SHAPES.items() if name.endswith(ending))
        setattr(layer, name.rpartition("/")[2], array(*shape) / 8)
