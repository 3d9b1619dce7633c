"""Failures that end a command with a message in place of a traceback."""

from collections.abc import Sequence


class GpufixError(Exception):
    """What went wrong, where (`file:line`), and what to do about it."""

    exit_status = 1

    def __init__(self, message: str, *, remedy: str = "", where: str = "") -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.remedy = remedy
        self.where = where


class InputError(GpufixError):
    """Bad usage or a bad file."""

    exit_status = 2


class UnlistedDependencies(InputError):
    """A build file lists no dependencies, or only running it would tell them."""


class OutsideError(GpufixError):
    """The network, the disk or an installer failed, and nothing was changed."""

    exit_status = 3


class SourceUnreachable(OutsideError):
    """An index or channel did not answer."""

    def __init__(self, source: str, message: str, *, remedy: str = "") -> None:
        super().__init__(message, remedy=remedy)
        self.source = source


class BuildFailed(OutsideError):
    """Source packages were not built. With `lacks_tools`, no other release would be."""

    def __init__(
        self, packages: Sequence[str], message: str, *, remedy: str, lacks_tools: bool = False
    ) -> None:
        super().__init__(message, remedy=remedy)
        self.packages, self.lacks_tools = tuple(packages), lacks_tools
