"""What the solver knows: the request, and each constraint that a rule has added, with its reason.

Every constraint has a level. Adding one drops those of all later levels, since they were found for
another situation: with another torch, the pins that had to move for the old one may stay.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import ClassVar, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.spellings import Twins
from gpufix.findings import Change
from gpufix.project.model import Entry, Project
from gpufix.solver.unstated import Breach
from gpufix.stack.request import StackSettings
from gpufix.target import Target


class Level(IntEnum):
    STACK = 0
    PINS = 1
    HOLDS = 2
    WHEELS = 3
    CONDA = 4


class Constraint(Struct, frozen=True, kw_only=True):
    level: ClassVar[Level] = Level.STACK
    is_note: ClassVar[bool] = False
    """Whether the answer shows `reason` among its notes."""

    reason: str
    if_declined: str = ""
    """A note for the answer, if it is tried and does not work."""

    @property
    def topic(self) -> str:
        """If not empty, a later constraint with the same topic takes the place of this one."""
        return ""


class Line(Constraint, frozen=True):
    entry: Entry


class Exclude(Constraint, frozen=True):
    """Do without this build."""

    build: Build


class Correct(Constraint, frozen=True):
    """Take this record of a build in place of the knowledge base's."""

    build: Build
    inferred: bool = False
    """Only an index's listing shows that it exists."""


class Replace(Constraint, frozen=True):
    """Install this build of a screened package in place of the installed one."""

    build: Build

    @property
    def topic(self) -> str:
        return f"replace {self.build.name}"


class LeaveOut(Constraint, frozen=True):
    is_note = True
    source: str


class TakeFromConda(Constraint, frozen=True):
    is_note = True
    name: str


class Bring(Line, frozen=True):
    """Decide a GPU package that only other packages require."""


class BringSupport(Bring, frozen=True):
    """Add the extra that gives GPU support to a package such as jax."""

    is_note = True


class LearnTwins(Constraint, frozen=True):
    """These spellings are one need, for several CUDAs."""

    twins: Twins


class KeepSpelling(Constraint, frozen=True):
    """Do not swap this package for its twin."""

    is_note = True
    name: str


class PinCarrier(Constraint, frozen=True):
    """Decide this carrier's release in the stack, and do not leave it to the installer."""

    name: str


class Limit(Constraint, frozen=True):
    """Keep a GPU package within `specifier`. No proposal crosses it."""

    name: str
    specifier: str


class HoldStack(Limit, frozen=True):
    """A limit that an ordinary package needs and does not state."""

    is_note = True


class SkipSeries(Limit, frozen=True):
    """A limit against a minor series, such as "!=2.3.*", beside which nothing locks."""


class Accept(Line, frozen=True):
    """What the dependents of a GPU package accept. It counts as one of the project's own pins."""

    @property
    def topic(self) -> str:
        return f"accepted {self.entry.name}"


class MakeWay(Constraint, frozen=True):
    """Says for which packages of the project the stack is not the newest."""

    is_note = True

    @property
    def topic(self) -> str:
        return "make way"


class PreferLibrary(Constraint, frozen=True):
    """Take this release of a library where the stack leaves a choice."""

    build: Build

    @property
    def topic(self) -> str:
        return f"preferred {self.build.name}"


class Suit(Constraint, frozen=True):
    """Do without the builds of the stack that the screened package `name` does not go with."""

    is_note = True
    name: str
    keys: frozenset[tuple[str, ...]]
    pins_move: str = ""
    """If a pin has to move for it, the reason of that change."""

    @property
    def topic(self) -> str:
        return f"suit {self.name}"


class NeedWheel(Line, frozen=True):
    """Prefer a Python for which this release has a wheel."""


class Follow(Constraint, frozen=True):
    """Move an ordinary pin with the proposal, whatever the stack."""

    change: Change


class Move(Constraint, frozen=True):
    """Replace an ordinary pin with `specifier`. None leaves the package out."""

    level = Level.PINS
    name: str
    specifier: str | None
    only_binary: bool = False
    evidence: str = ""
    """The conflict that started the search."""


class LoosenConda(Constraint, frozen=True):
    """Let conda's solver move or leave out the pins on these conda packages."""

    level = Level.PINS
    names: frozenset[str]


class RequireWheel(Constraint, frozen=True):
    """Take a release of this package that has a wheel, even if a pin has to move."""

    level = Level.PINS
    name: str


class GiveUp(Constraint, frozen=True):
    """No move of pins helps. `reason` is what fails even with them lifted, or empty."""

    level = Level.PINS
    remedy: str


class Restrict(Line, frozen=True):
    """Give uv and conda this line, such as "numpy<2", as a constraint of the project."""

    level = Level.PINS


class Avoid(Restrict, frozen=True):
    """Keep out the unfit releases of a library that only ordinary packages bring."""

    is_note = True


class PassOver(Restrict, frozen=True):
    """Keep out the releases of a screened package that do not fit. The stack may follow."""

    level = Level.STACK
    is_note = True

    @property
    def topic(self) -> str:
        return f"pass over {self.entry.name}"


class Shift(Restrict, frozen=True):
    """Install this release, since an import needs it. The stack may follow."""

    level = Level.STACK

    @property
    def topic(self) -> str:
        return f"shift {self.entry.name}"


class Supply(Line, frozen=True):
    """Install a library wheel that a screened package needs and does not declare."""

    level = Level.HOLDS


class SupplyExtra(Supply, frozen=True):
    """Install the package of an extra that holds a library which a screened package links."""

    is_note = True


class Release(Supply, frozen=True):
    """Let an installed package move within this line. `Keep` takes that back."""

    level = Level.PINS


class Remark(Constraint, frozen=True):
    """Nothing makes this screened package fit."""

    level = Level.CONDA
    is_note = True
    name: str


class Tolerate(Constraint, frozen=True):
    """The faults of this screened package are warnings."""

    level = Level.CONDA
    name: str


class Keep(Restrict, frozen=True):
    """Keep an installed version."""


class HoldBack(Constraint, frozen=True):
    """Keep an ordinary package within a limit that another needs and does not state."""

    level = Level.HOLDS
    breach: Breach


class PreferWheel(Constraint, frozen=True):
    """Take the newest release of this package that has a wheel. No pin moves for it."""

    level = Level.WHEELS
    name: str


class AskConda(Restrict, frozen=True):
    """Ask conda for the version of a package that the pip side needs."""

    level = Level.CONDA


C = TypeVar("C", bound=Constraint)


class Constraints(Struct, frozen=True):
    project: Project
    target: Target
    settings: StackSettings
    added: tuple[Constraint, ...] = ()
    declined: tuple[tuple[Constraint, ...], ...] = ()
    """The groups that were tried together, and did not work."""

    def add(self, new: Iterable[Constraint]) -> "Constraints":
        new = tuple(new)
        level = min((constraint.level for constraint in new), default=max(Level))
        return replace(
            self,
            added=(*(old for old in self.added if old.level <= level), *new),
            declined=tuple(group for group in self.declined if group[0].level <= level),
        )

    def decline(self, group: tuple[Constraint, ...]) -> "Constraints":
        return replace(self, declined=(*self.declined, group))

    def find(self, kind: type[C]) -> list[C]:
        """Those that are in force."""
        found = [constraint for constraint in self.added if isinstance(constraint, kind)]
        last = {constraint.topic: constraint for constraint in found}
        return [one for one in found if not one.topic or last[one.topic] is one]

    def find_declined(self, kind: type[C]) -> Iterator[C]:
        return (one for group in self.declined for one in group if isinstance(one, kind))

    def is_new(self, constraint: Constraint) -> bool:
        return constraint not in self.added and (constraint,) not in self.declined

    def on_stack(self) -> "Constraints":
        """Only what the choice of a stack depends on."""
        added = tuple(constraint for constraint in self.added if constraint.level == Level.STACK)
        return replace(self, added=added, declined=())

    def stack_project(self) -> Project:
        """The project with the GPU packages that its other packages bring and accept."""
        return replace(
            self.project,
            entries=(*self.project.entries, *(c.entry for c in self.find(Bring))),
            constraints=(*self.project.constraints, *(c.entry for c in self.find(Accept))),
        )

    def stack_settings(self) -> StackSettings:
        settings = self.settings
        unsuited = {key for constraint in self.find(Suit) for key in constraint.keys}
        return replace(
            settings,
            kept=(*settings.kept, *(c.build for c in self.find(PreferLibrary))),
            excluded=settings.excluded | {c.build.key for c in self.find(Exclude)} | unsuited,
            unreachable=settings.unreachable | {c.source for c in self.find(LeaveOut)},
            conda_only=settings.conda_only | {c.name for c in self.find(TakeFromConda)},
            pinned=settings.pinned | {c.name for c in self.find(PinCarrier)},
            twins=(*settings.twins, *(c.twins for c in self.find(LearnTwins))),
            as_written=settings.as_written | {c.name for c in self.find(KeepSpelling)},
            limits=(*settings.limits, *((c.name, c.specifier) for c in self.find(Limit))),
        )
