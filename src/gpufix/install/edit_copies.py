"""Saves the user's edited files before a change replaces them.

The copies are part of the change. A rollback or an undo puts the edited files back in their places
and deletes the copies. Nothing else deletes them.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gpufix.environment.model import Environment
from gpufix.install.stage import staged_moves
from gpufix.plan.edits import LARGE, Edit, edits_in
from gpufix.plan.model import Plan
from gpufix.transactions.transaction import Transaction


def save_edits(
    plan: Plan, env: Environment, linked: Iterable[Path], transaction: Transaction
) -> tuple[Edit, ...]:
    """Look again, as the downloads may have taken a while, and save what is edited now.

    The staged wheels, and the files `linked` by conda, can also cover another package's files.
    """
    batches = staged_moves(transaction.scratch, env.site_packages) if env.site_packages else ()
    covered = [*linked, *(target for renames in batches for _, target in renames)]
    edits = tuple(edits_in(env, plan.pip_replaced, plan.conda_replaced, covered))
    transaction.protect([Path(edit.saved_as) for edit in edits])
    for edit in edits:
        path, copy = Path(edit.path), Path(edit.saved_as)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.stat().st_size > LARGE:
            with contextlib.suppress(OSError):  # The file system may have no hard links.
                os.link(path, copy)
        if not copy.exists():
            shutil.copy2(path, copy)
    return edits
