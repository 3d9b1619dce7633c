"""The one judgement: whether builds fit a target and each other, and if not, why.

`judge` is the whole of it. Its parts are public so that a search can apply each as early as it
can: `judge_build` (one build on the target), `judge_pair`, `judge_pins` and `unmet_needs`.
"""

from gpufix.fit.build import (
    judge_build,
    judge_machine,
    runs_cuda,
    runs_on_python,
    uses_ptx,
)
from gpufix.fit.pair import judge_pair
from gpufix.fit.rules import holds_for, judge_pins
from gpufix.fit.stack import judge, missing_library, unmet_needs
from gpufix.fit.verdict import (
    ABOUT_THE_MACHINE,
    LAST_RESORT,
    Verdict,
    family,
    gpu_label,
    label,
)

__all__ = [
    "ABOUT_THE_MACHINE",
    "LAST_RESORT",
    "Verdict",
    "family",
    "gpu_label",
    "holds_for",
    "judge",
    "judge_build",
    "judge_machine",
    "judge_pair",
    "judge_pins",
    "label",
    "missing_library",
    "runs_cuda",
    "runs_on_python",
    "unmet_needs",
    "uses_ptx",
]
