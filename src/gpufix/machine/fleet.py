"""Joins the targets of several machines into one that a stack can be fitted to."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpufix.errors import InputError
from gpufix.target import Gpu, Target
from gpufix.versions import parse_numbers

T = TypeVar("T")


def join(machines: Mapping[str, Target]) -> Target:
    """The fleet of `machines`, which are keyed by the names of their files."""
    targets = list(machines.values())
    if len(targets) == 1:
        return targets[0]
    gpus: Counter[Gpu] = Counter()
    for target in targets:
        gpus |= Counter(replace(gpu, driver=gpu.driver or target.driver) for gpu in target.gpus)
    drivers = [gpu.driver for gpu in gpus]
    pythons = {name: target.python for name, target in machines.items() if target.python}
    return Target(
        gpus=tuple(gpus.elements()),
        driver=_pick_oldest(drivers) if all(drivers) else None,
        platform=_require_shared("platform", {name: t.platform for name, t in machines.items()}),
        glibc=_pick_oldest([target.glibc for target in targets]),
        python=_require_shared("python", pythons) if pythons else None,
    )


def _pick_oldest(versions: Sequence[str | None]) -> str | None:
    # A bare branch ("470") stands for its last release.
    known = [version for version in versions if version]
    return min(known, key=lambda v: (*parse_numbers(v), math.inf), default=None)


def _require_shared(option: str, values: Mapping[str, T]) -> T:
    first_with = {value: name for name, value in reversed(list(values.items()))}
    if len(first_with) > 1:
        listed = ", ".join(sorted(f"{name} has {value}" for value, name in first_with.items()))
        raise InputError(
            f"The target files differ in their {option}: {listed}.",
            remedy=f"Choose one with --{option}, or resolve for each file on its own.",
        )
    return next(iter(first_with))
