"""What a repository's scripts need. Every path is from the repository's folder, with slashes."""

from msgspec import Struct

from gpufix.imports.model import Import
from gpufix.project.model import Origin
from gpufix.versions import overlap


class Need(Struct, frozen=True):
    """A script runs only with these versions of a package, or of "python"."""

    package: str
    versions: str
    origin: Origin
    sign: str
    """How the code shows it: "uses tensorflow.contrib"."""
    what: str = ""
    advice: str = ""
    at_start: bool = True
    """If not, the script imports with other versions too, and fails in a later call."""

    @property
    def is_for_unsupported_python(self) -> bool:
        return self.package == "python" and not overlap(self.versions, ">=3.6")


class AbsentModule(Struct, frozen=True):
    """A module of the project that has no file yet."""

    module: str
    stem: str
    """Where its file belongs, less the suffix. Empty for a module that a build installs."""
    origin: Origin
    builder: str | None = None
    """The folder of the setup.py that may make it."""
    is_installed: bool = False
    """It comes with the package in `builder`. If not, it is built into its place."""


class Script(Struct, frozen=True, kw_only=True):
    file: str
    is_main: bool
    imports: dict[Import, Origin] = {}
    """What it cannot start without, from outside the project."""
    later: dict[Import, Origin] = {}
    """What its functions import or use when they are called."""
    deferred: tuple[dict[Import, Origin], ...] = ()
    """For each module of the project that it imports only later, what that cannot start without."""
    needs: tuple[Need, ...] = ()
    absent: tuple[AbsentModule, ...] = ()
    faults: tuple[str, ...] = ()
    """What no environment can mend, a sentence each."""
    modules: frozenset[str] = frozenset()
    """The files of the project that it may import."""
    roots: dict[str, Origin] = {}
    """The folders that must be on its path, beside its own, each with an import that shows it."""
    unparsed: tuple[tuple[str, str], ...] = ()
    """The files that gpufix's Python cannot parse, and why. Another Python may be able to."""
    subprojects: tuple[str, ...] = ()
    """The folders with a setup.py of their own whose packages it imports."""


class ProjectDate(Struct, frozen=True):
    day: str
    """Empty for a project that gets today's releases."""
    reason: str = ""
