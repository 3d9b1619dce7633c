"""Says whether builds fit a target and each other, and if not, why. No other code decides that.

`judge` does all of it. Its parts (`judge_build`, `judge_pair`, `judge_pins`) are public so that a
search can rule a build out early.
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
