"""Finds the causes of the error in a log or a pasted report."""

from gpufix.explanation.analysis import Explanation, explain
from gpufix.explanation.facts import Facts

__all__ = ["Explanation", "Facts", "explain"]
