"""Resolve, lock and install a GPU stack that fits the GPU, the driver and itself.

The names in `__all__` are the public API. They are imported on first use.
"""

from typing import TYPE_CHECKING

__version__ = "0.6.0"
__all__ = [
    "GpufixError",
    "InputError",
    "OutsideError",
    "__version__",
    "add",
    "apply",
    "check",
    "detect",
    "diagnose",
    "explain",
    "matrix",
    "resolve",
    "setup",
    "undo",
    "verify",
]

if TYPE_CHECKING:
    from gpufix.api import (
        add,
        apply,
        check,
        detect,
        diagnose,
        explain,
        matrix,
        resolve,
        setup,
        undo,
        verify,
    )
    from gpufix.errors import GpufixError, InputError, OutsideError
else:

    def __getattr__(name):
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"gpufix.{'errors' if 'Error' in name else 'api'}"), name)

    def __dir__():
        return [*globals(), *__all__]
