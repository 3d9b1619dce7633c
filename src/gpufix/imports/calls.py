"""What an error says that a class or a function lacks."""

import re
import types
from collections.abc import Sequence

from msgspec import Struct

from gpufix.imports.model import Need
from gpufix.imports.tracebacks import Frame

_FUNCTION = r"\b(?:(?P<owner>\w+)\.)?(?P<function>\w+)\(\) "
_MESSAGES: dict[Need, str] = {
    "attribute": r"""(?<!module )['"`\s](?:(?P<module>\w+)\.(?:\w+\.)*)?(?P<owner>_?[A-Z]\w*)"""
    r"""['"`]?(?: object)? has no attribute ['"`]?(?P<name>\w+)""",
    "keyword": _FUNCTION + r"""got an unexpected keyword argument ['"`]?(?P<name>\w+)""",
    "required": _FUNCTION + r"""missing \d+ required [\w-]+ arguments?: ['"`]?(?P<name>\w+)""",
    "count": _FUNCTION + r"takes [\w ]{1,20} positional arguments? but (?P<name>\d+)",
}
_STANDARD_CLASSES = ("Namespace", "OrderedDict", "PosixPath", "WindowsPath", "Thread")
"""Logs often name them, and some packages have a class of the same name."""
MAKERS = ("__init__", "__new__")
FRAMES_READ = 3
"""The innermost frames can be those of decorators."""


class Call(Struct, frozen=True):
    lack: Need
    name: str
    owners: tuple[str, ...]
    """The class, or else those that the failing lines may be making."""
    function: str
    is_guessed: bool = False
    """The message names no class, so `owners` come from the code."""
    module: str = ""
    """The top-level module of the class. A message gives that for a compiled one."""

    @property
    def is_of_python(self) -> bool:
        """It is about None, or the like. No release of a package changes that class."""
        return any(hasattr(types, owner) or owner in _STANDARD_CLASSES for owner in self.owners)

    def __str__(self) -> str:
        return ".".join(filter(None, (*self.owners[:1], self.function)))


def parse_call(message: str, frames: Sequence[Frame]) -> Call | None:
    is_refusal = "attribute" in message or "argument" in message
    for lack, pattern in _MESSAGES.items() if is_refusal else ():
        if found := re.search(pattern, message):
            function, owners = found.groupdict().get("function", ""), [found["owner"]]
            if not found["owner"]:  # Before 3.10, Python names no class.
                code = " ".join(frame.code for frame in reversed(frames[-FRAMES_READ:]))
                owners = re.findall(r"\b([A-Z]\w+)\(", code) if function in MAKERS else []
            module = found.groupdict("").get("module", "")
            return Call(lack, found["name"], tuple(owners), function, not found["owner"], module)
    return None
