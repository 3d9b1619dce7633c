"""An import that should work, and what is known when it does not."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from gpufix.catalog.import_errors import FailureKind

Need = Literal["keyword", "required", "count", "attribute"]
"""
keyword    a function must accept this keyword
required   it must not require this argument
count      it must accept this many positional arguments
attribute  the objects of a class must have this attribute
"""
_WORDS: dict[str, tuple[str, str]] = {
    "keyword": (
        "takes the keyword {!r}",
        "TypeError: {}() got an unexpected keyword argument {!r}",
    ),
    "required": ("does not require {!r}", "TypeError: {}() is missing the required argument {!r}"),
    "count": ("takes {} arguments", "TypeError: {}() does not take {} positional arguments"),
    "attribute": ("has the attribute {!r}", "AttributeError: {} has no attribute {!r}"),
}


class Import(Struct, frozen=True, order=True):
    """`import a.b` is Import("a.b"). `from a import b` is Import("a", "b")."""

    module: str
    name: str = ""
    """A dotted path inside the module. Each part is an attribute or a submodule."""
    is_use: bool = False
    """The path was seen in code, as in `np.random.seed`. Only parts of modules are looked up, since
    an object such as `flags.FLAGS` gets its attributes while the program runs."""
    need: Need | Literal[""] = ""
    """What the code also needs of it. Nothing is called to see that."""
    needed: str = ""
    """The name or the number that `need` is about."""
    guarded: int = 0
    """The code asks with `hasattr` for this many parts of `name`, and does without them."""
    also_in: tuple[str, ...] = ()
    """Other modules that have `name` today. Another release may have it in only one of them."""

    @classmethod
    def parse(cls, dotted: str) -> "Import":
        """What a user types: a module, or a name in one, such as "numpy.float"."""
        module, _, name = dotted.partition(".")
        return cls(module, name)

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    def describe_need(self) -> str:
        return f"{self} {_WORDS[self.need][0].format(self.needed)}"

    def describe_refusal(self) -> str:
        return _WORDS[self.need][1].format(self, self.needed)

    def __str__(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


class ImportFailure(Struct, frozen=True, kw_only=True):
    wanted: Import
    kind: FailureKind
    headline: str
    """Such as "ImportError: cannot import name 'cached_download' from 'huggingface_hub'"."""
    asker: str = ""
    """The package whose code asked for what is missing. Empty if it was the user's own code."""
    supplier: str = ""
    """The package that should have supplied it. Empty if that is unknown."""
    missing: str = ""
    """What is missing: a dotted name, a symbol, or the name of a library's file."""
    packages: tuple[str, ...] = ()
    """Those whose code was running, the innermost first."""
    traceback: str = ""

    @property
    def fault(self) -> tuple[str, str, str]:
        """The same for all imports that stop at one fault."""
        return self.kind, self.asker, self.missing or self.headline

    @property
    def is_refusal(self) -> bool:
        """The import ran, and what it gave does not meet its `need`."""
        return bool(self.wanted.need) and self.headline == self.wanted.describe_refusal()

    @property
    def misses_wanted(self) -> bool:
        """What is missing is the very thing that was asked for, or a module above it."""
        return f"{self.wanted}.".startswith(f"{self.missing}.")

    @property
    def is_about_packages(self) -> bool:
        """If not, the machine lacks something, and no other release is a cure."""
        return self.kind not in ("system-library", "gpu", "display")


class Overlay(Struct, frozen=True):
    """Other releases to import in place of installed ones. The environment is not changed."""

    folders: tuple[Path, ...] = ()
    """Each holds unpacked wheels, as `uv pip install --target` leaves them."""
    hidden: frozenset[str] = frozenset()
    """Installed packages that no import may find, apart from those that `folders` replace."""


Outcome = Literal["started", "passed", "failed"]
