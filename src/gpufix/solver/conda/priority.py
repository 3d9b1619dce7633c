"""Solves under `channel_priority: strict`, where the first channel with a name hides all others.

The `pytorch` channel has an old libjpeg-turbo, which hides the one that conda-forge's pillow needs,
and in the other order conda-forge's pytorch hides its own. So no order works
(https://github.com/pytorch/builder/issues/1679). The setting is about the channels that the user
has put in order, and it is not applied to one that gpufix has added or moved.
"""

from collections.abc import Sequence
from datetime import datetime

from gpufix.catalog.conda import load_conda_names
from gpufix.conda.base import Conda
from gpufix.conda.preferences import make_local_channel
from gpufix.conda.records import CondaPackage, format_exact_spec, split_location
from gpufix.conflicts import LockConflict
from gpufix.errors import InputError
from gpufix.lockfiles.files import is_written_by_gpufix
from gpufix.project.model import Project
from gpufix.system.redaction import strip_credentials
from gpufix.target import Target


def solve_by_priority(
    conda: Conda,
    project: Project,
    specs: Sequence[str],
    channels: Sequence[str],
    *,
    target: Target,
    exclude_newer: datetime | None = None,
) -> list[CondaPackage]:
    """Raises InputError if only the order of the user's own channels stands in the way."""
    try:
        return conda.solve(specs, channels, target, exclude_newer=exclude_newer)
    except LockConflict:
        if not conda.has_strict_priority:
            raise
    with conda.allow_flexible_priority():
        solved = conda.solve(specs, channels, target, exclude_newer=exclude_newer)
    own = _select_users_channels(conda, project, channels)
    if len(own) > 1:
        others = [conda.get_address(channel) for channel in channels if channel not in own]
        added = [package for package in solved if _is_from(package, others)]
        # Stand-ins for what the other channels supply leave only the user's own to hide anything.
        with make_local_channel((p.name, p.version, p.build, {}) for p in added) as stand_ins:
            try:
                conda.solve(list(map(format_exact_spec, solved)), [stand_ins, *own], target)
            except LockConflict as conflict:
                raise _explain_hidden(conda, own, conflict) from conflict
    return solved


def _select_users_channels(conda: Conda, project: Project, channels: Sequence[str]) -> list[str]:
    """Those of `channels` that the user lists, less any that is ahead of its place in that list."""
    if any(map(is_written_by_gpufix, project.files)):
        return []
    listed = [channel for channel in project.channels if channel in channels]
    if not listed or set(listed) - set(load_conda_names().gpu_channels):
        listed += [channel for channel in conda.list_channels() if channel in channels]
    return [
        channel
        for place, channel in enumerate(channels)
        if channel in listed and set(listed[: listed.index(channel)]) <= set(channels[:place])
    ]


def _is_from(package: CondaPackage, addresses: Sequence[str]) -> bool:
    url = f"/{split_location(package)[0]}"
    return any(url.endswith(f"/{strip_credentials(address)}") for address in addresses)


def _explain_hidden(conda: Conda, own: Sequence[str], conflict: LockConflict) -> InputError:
    return InputError(
        "your conda settings have `channel_priority: strict`, and an earlier channel of "
        f"{strip_credentials(', '.join(own))} hides packages that are needed from a later one:\n"
        f"{conflict.message}",
        remedy=f"It can be solved without that. Set {conda.priority_variable}=flexible in the "
        "environment, or `channel_priority: flexible` in your .condarc, and run this again.",
    )
