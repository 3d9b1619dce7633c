"""Solves for specs that must all be met, and finds by halving which wishes can be met too."""

from collections.abc import Callable, Sequence

from gpufix.conda.records import CondaPackage
from gpufix.conflicts import LockConflict


class Halving:
    def __init__(
        self, solve: Callable[[Sequence[str]], list[CondaPackage]], specs: Sequence[str]
    ) -> None:
        self._solve, self._specs = solve, list(specs)
        self._solved: list[CondaPackage] = []

    def first(self) -> list[CondaPackage]:
        self._add([])
        return self._solved

    def again(self, needed: Sequence[str], wished: Sequence[str]) -> list[CondaPackage]:
        """With `needed` met too, and what can be of `wished`."""
        if needed:
            self._add(needed)
        if wished:
            try:
                self._add(wished)
            except LockConflict:
                if half := len(wished) // 2:
                    self.again((), wished[:half])
                    self.again((), wished[half:])
        return self._solved

    def _add(self, specs: Sequence[str]) -> None:
        self._solved = self._solve([*self._specs, *specs])
        self._specs += specs
