"""What the operations of every framework share: their inputs, and how they say no."""

import random
from typing import Any

MARK = "@gpufix-probe "
"""Starts a line of output that is a report in JSON."""

# TF32 keeps 10 bits of each factor, which moves these results by about a thousandth.
TOLERANCE = 0.01


class FellBack(Exception):
    """The framework was asked for the GPU and offers the CPU."""


class Unsupported(Exception):
    """This release has no such operation."""


def numbers(*shape: int) -> Any:
    """Nested lists of numbers between -1 and 1, always the same for one shape."""
    source = random.Random(repr(shape))

    def nested(sizes: "tuple[int, ...]") -> Any:
        return [nested(sizes[1:]) for _ in range(sizes[0])] if sizes else source.uniform(-1, 1)

    return nested(shape)


def array(*shape: int) -> Any:
    return __import__("numpy").array(numbers(*shape), dtype="float32")


def flat(values: Any) -> "list[float]":
    """Of any array that numpy can read."""
    return list(__import__("numpy").asarray(values).ravel().tolist())


def difference(found: "list[float]", expected: "list[float]") -> str:
    """How `found` departs from `expected`; empty if no more than rounding explains."""
    if len(found) != len(expected):
        return f"{len(found)} numbers came back where the CPU gives {len(expected)}"
    allowed = TOLERANCE * max(map(abs, expected))
    # Written so that NaN counts as wrong.
    wrong = [at for at, value in enumerate(found) if not abs(value - expected[at]) <= allowed]
    if not wrong:
        return ""
    example = f"{found[wrong[0]]:.6g} for {expected[wrong[0]]:.6g}"
    return f"{len(wrong)} of {len(found)} numbers differ from the CPU's, such as {example}"
