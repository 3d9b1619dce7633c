"""Stands in for torch while a build script is asked for its name and requirements.

The real one would be a download of gigabytes, before anything is decided. This one has the locked
version, sees no GPU, and cannot compile. It is copied to a temporary folder as `torch/__init__.py`,
and runs on Python 3.6 and later.
"""

import os
import sys
from unittest.mock import MagicMock

import setuptools
from setuptools.command.build_ext import build_ext

__version__, _, _cuda = os.environ["GPUFIX_HOST"].partition(" ")


class _BuildExtension(build_ext):  # type: ignore[misc]
    @classmethod
    def with_options(cls, **_: object) -> type:
        return cls

    def run(self) -> None:
        raise RuntimeError("torch is not installed while a project is locked")


def _extension(name: str, sources: "list[str]", *_: object, **__: object) -> object:
    return setuptools.Extension(name, sources)


version = MagicMock(cuda=_cuda or None, hip=None, __version__=__version__)
cuda = MagicMock(is_available=lambda: False, device_count=lambda: 0)
utils = MagicMock(
    cpp_extension=MagicMock(
        BuildExtension=_BuildExtension,
        CppExtension=_extension,
        CUDAExtension=_extension,
        CUDA_HOME=os.environ.get("CUDA_HOME"),
        ROCM_HOME=None,
        IS_HIP_EXTENSION=False,
    )
)
__config__ = MagicMock(parallel_info=lambda: "", show=lambda: "")

sys.modules["torch.version"] = version
sys.modules["torch.cuda"] = cuda
sys.modules["torch.utils"] = utils
sys.modules["torch.utils.cpp_extension"] = utils.cpp_extension
sys.modules["torch.__config__"] = __config__


def __getattr__(name: str) -> MagicMock:
    if name.startswith("__"):
        raise AttributeError(name)
    return MagicMock()
