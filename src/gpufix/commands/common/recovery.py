"""The user who is asked before a change, and the recovery from a change that was killed."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from gpufix.environment.model import Environment
from gpufix.transactions import transaction
from gpufix.transactions.added import take_back_lock
from gpufix.transactions.exclusion import await_orphans
from gpufix.transactions.journal import Journal, is_half_made, was_interrupted
from gpufix.transactions.recovery import plan_recovery
from gpufix.transactions.undo import Loss

log = logging.getLogger(__name__)

_MOST_LISTED = 20


class User(Protocol):
    """The person who runs the command. `gpufix.cli.output` asks on a terminal."""

    def agrees(self, question: str) -> bool: ...

    def accepts_loss(self, question: str) -> bool:
        """Like `agrees`, when the user's own files would be lost. --yes does not answer this."""

    def accepts_breaks(self) -> bool | None:
        """Like `agrees`, for a plan that breaks other packages. None if there is no way to ask."""

    def show_progress(self) -> AbstractContextManager[None]: ...


class Program:
    """The `User` of the API. Calling it is the consent, and `relax` that to a proposal."""

    def __init__(self, *, allows_breaks: bool = False) -> None:
        self._allows_breaks = allows_breaks

    def agrees(self, question: str) -> bool:
        return True

    def accepts_loss(self, question: str) -> bool:
        return False

    def accepts_breaks(self) -> bool | None:
        return self._allows_breaks or None

    def show_progress(self) -> AbstractContextManager[None]:
        return nullcontext()


def offer_recovery(env: Environment | Path, user: User, *, dry_run: bool) -> bool:
    """Offer to undo an interrupted change, under `lock_environment`. False if one remains."""
    journal = Journal.of(env)
    if not was_interrupted(env):
        if not dry_run:
            journal.tidy()
        return True
    transaction.check_not_elsewhere(journal)
    log.warning("the last change to this environment was cut short, and must be undone.")
    await_orphans(journal.prefix)  # Until then, files may come and go.
    undoing = plan_recovery(env)
    if later := undoing.list_losses():
        log.warning("that would lose these changes, made since:\n%s", format_losses(later))
    if kept := undoing.list_kept():
        log.info("These files are not from that change, and stay:\n%s", format_list(kept))
    if is_half_made(journal.prefix):
        question = f"Delete the half-made {journal.prefix}?"
    else:
        question = "Put the environment back as it was before that?"
    if dry_run or not (user.accepts_loss if later else user.agrees)(question):
        return False
    with take_back_lock(env):
        transaction.recover(env, undoing)
    return True


def format_list(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LISTED:,} more"] if lines[_MOST_LISTED:] else []
    return "\n".join(f"  {line}" for line in (*lines[:_MOST_LISTED], *more))


def format_losses(losses: Sequence[Loss]) -> str:
    return format_list([f"{loss.what} {loss.name}" for loss in losses])


def warn_of_users(processes: Sequence[str]) -> None:
    if processes:
        log.warning(
            "libraries that this replaces are loaded in %s. Restart that afterwards: "
            "what it imports later will not match them.",
            ", ".join(processes),
        )
