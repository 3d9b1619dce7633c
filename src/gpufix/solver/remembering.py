"""Keeps solvers' answers for one run: the search for a proposal asks the same thing many times."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from gpufix.lockfiles.model import LockConflict

T = TypeVar("T")

_ANSWERS: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()


def once(owner: object, question: Hashable, solve: Callable[[], T]) -> T:
    """What `solve` gave, or the conflict that it raised, when `owner` first asked `question`."""
    answers = _ANSWERS.setdefault(owner, {})
    if question not in answers:
        try:
            answers[question] = solve()
        except LockConflict as conflict:
            answers[question] = conflict
            raise
    if isinstance(answer := answers[question], LockConflict):
        raise answer.with_traceback(None)
    return cast(T, answer)
