"""Why a stack does not lock. The solver's rules read the fields, and never the message."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gpufix.errors import GpufixError
from gpufix.versions import normalise_name

if TYPE_CHECKING:
    from gpufix.catalog.builds import Build


class Conflict(GpufixError):
    """The sources answered, and there is no lock."""

    @property
    def evidence(self) -> str:
        """The message on one line."""
        return " ".join(self.message.replace("cause:", "").split())


class BuildsUnavailable(Conflict):
    """Their sources have no file of these builds for the target."""

    def __init__(self, builds: Sequence[Build], message: str) -> None:
        super().__init__(message)
        self.builds = tuple(builds)


class MetadataDiffers(Conflict):
    """These builds, as their files really are, require other things than was documented."""

    def __init__(self, builds: Sequence[Build]) -> None:
        super().__init__(f"the metadata of {builds[0]} is not what the knowledge base documents")
        self.builds = tuple(builds)


class SecondCopy(Conflict):
    """conda would install its own build of `name`, which the stack takes as a wheel."""

    def __init__(self, name: str, message: str, *, remedy: str) -> None:
        super().__init__(message, remedy=remedy)
        self.name = name


class LockConflict(Conflict):
    """No set of the ordinary packages goes with the stack."""

    def __init__(
        self,
        message: str,
        *,
        packages: Iterable[str] = (),
        bounds: Mapping[str, str] = {},
        remedy: str = "",
        where: str = "",
    ) -> None:
        """`packages` may be involved, the likeliest first. `bounds` has what is required of them,
        such as {"numpy": ">=1.22"}."""
        super().__init__(message, remedy=remedy, where=where)
        self.packages = tuple(dict.fromkeys(map(normalise_name, packages)))
        self.bounds = bounds


class CondaConflict(LockConflict):
    """The conda packages have no solution, whatever the pip side holds."""


class CondaChoseBadly(LockConflict):
    """The pip side would lock if conda took these `versions` of packages that it chose freely."""

    def __init__(self, conflict: LockConflict, versions: Mapping[str, str]) -> None:
        message, remedy = conflict.message, conflict.remedy
        super().__init__(message, packages=conflict.packages, bounds=conflict.bounds, remedy=remedy)
        self.versions = versions


class NotInCache(LockConflict):
    """With --offline, uv lacks a file that it needs. Other versions may be in its cache."""


def find_names(report: str) -> list[str]:
    """Each word of uv's or conda's report that could be a package. They give no list of them."""
    return re.findall(r"[\w.-]*\w", report)
