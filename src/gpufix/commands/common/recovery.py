"""What `apply` and `undo` share: the user who is asked, and mending a change that was killed."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from gpufix.environment.model import Environment
from gpufix.transactions import transaction
from gpufix.transactions.exclusion import await_orphans
from gpufix.transactions.journal import Journal, is_half_made, was_interrupted
from gpufix.transactions.recovery import way_back
from gpufix.transactions.undo import Loss

log = logging.getLogger(__name__)

_NAMED = 20


class Asked(Protocol):
    def agrees(self, question: str) -> bool: ...

    def gives_up(self, question: str) -> bool:
        """As `agrees`, where work of theirs would be lost: --yes is no answer to this."""

    def waiting(self) -> AbstractContextManager[None]:
        """Show that work is going on."""


def recovered(env: Environment | Path, user: Asked, *, dry_run: bool) -> bool:
    """Offer to take back an interrupted change. False if one remains. Hold `exclusive` for it."""
    journal = Journal.of(env)
    if not was_interrupted(env):
        if not dry_run:
            journal.tidy()
        return True
    transaction.check_not_elsewhere(journal)
    log.warning("the last change to this environment was cut short, and must be undone.")
    await_orphans(journal.prefix)  # Until then, files may come and go.
    undoing = way_back(env)
    if later := undoing.losses():
        log.warning("that would lose these changes, made since:\n%s", listed_losses(later))
    if kept := undoing.kept():
        log.info("These files are not from that change, and stay:\n%s", listed(kept))
    if is_half_made(journal.prefix):
        question = f"Delete the half-made {journal.prefix}?"
    else:
        question = "Put the environment back as it was before that?"
    if dry_run or not (user.gives_up if later else user.agrees)(question):
        return False
    transaction.recover(env, undoing)
    return True


def listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _NAMED:,} more"] if lines[_NAMED:] else []
    return "\n".join(f"  {line}" for line in (*lines[:_NAMED], *more))


def listed_losses(losses: Sequence[Loss]) -> str:
    return listed([f"{loss.what} {loss.name}" for loss in losses])


def warn_of_users(processes: Sequence[str]) -> None:
    if processes:
        log.warning(
            "libraries that this replaces are loaded in %s. Restart that afterwards: "
            "what it imports later will not match them.",
            ", ".join(processes),
        )
