"""The terms on which a stack is decided: the request, and what locking has shown since."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, name_for_conda, packages
from gpufix.catalog.sources import DEFAULT_SOURCE, wheel_sources
from gpufix.commands.other_sources import excluding
from gpufix.commands.resolve.floating import runs_on_gpu
from gpufix.errors import SourceUnreachable
from gpufix.findings import Change, Finding
from gpufix.fit import label
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import BuildsUnavailable, Lock
from gpufix.project.model import Entry, Project
from gpufix.project.syntax.pip_specs import named_entry
from gpufix.solver.corrections import correct_requirements, find_listed_builds
from gpufix.solver.lock import lock_project
from gpufix.solver.new_releases import learn_pinned
from gpufix.solver.pip.availability import wheel_pythons
from gpufix.solver.remembering import once
from gpufix.stack.decision import decide
from gpufix.stack.model import Resolution
from gpufix.stack.pool import Pool
from gpufix.stack.request import Settings, request_of
from gpufix.target import Target

_BROUGHT = "a dependency of the project"


class Terms:
    def __init__(
        self, project: Project, target: Target, settings: Settings, indexes: Indexes
    ) -> None:
        self.project, self.target, self.settings, self.indexes = project, target, settings, indexes
        self.catalog = Catalog()
        self.corrected: list[Build] = []
        """Builds as their source has them, where the knowledge base differs or has none."""
        self.listed: list[Build] = []
        """Those of them that only a listing shows."""
        self.compiled: Mapping[str, str] = {}
        """The releases that had no wheel for a Python that was tried."""
        self.followers: dict[str, Change] = {}
        """Ordinary pins that would not import beside those that move."""
        self.avoided: list[Entry] = []
        """Limits against libraries that ordinary packages bring, and that do not fit."""
        self.notes: list[str] = []
        self.brought: dict[str, Entry] = {}
        """GPU packages that only other packages require."""

    def decide(
        self,
        settings: Settings | None = None,
        *,
        limits: Mapping[str, str] = {},
        relax: bool = True,
    ) -> Resolution:
        """`limits` count as the project's own constraints, for this answer only."""
        settings, target = settings or self.settings, self.target
        project = self._request(limits)
        if learn_pinned(project, target, settings, self.catalog, self.indexes):
            self.catalog = Catalog().including(self.corrected)
        found = decide(project, target, settings, self.catalog, relax=relax, served=self._served)
        if not (relax and self.followers) or found.status == "impossible":
            return found
        return found.moving(list(self.followers.values()))

    def _request(self, limits: Mapping[str, str]) -> Project:
        return replace(
            self.project,
            entries=(*self.project.entries, *self.brought.values()),
            constraints=(*self.project.constraints, *(_entry(n, s) for n, s in limits.items())),
        )

    def add_listed(self, resolution: Resolution) -> bool:
        """Take in the builds that only an index's listing shows. Were there any?"""
        request = request_of(self._request({}), resolution.target)
        pool = Pool(self.catalog, resolution.target, self.settings)
        try:
            found = find_listed_builds(resolution, request, pool, self.indexes)
        except SourceUnreachable:
            return False  # If the answer needs this source, locking it will say so.
        self.listed += found
        return self._correct(found)

    def correct(self, resolution: Resolution) -> bool:
        """Take in what the stack's documented wheels really require. Did any differ?"""
        builds = [choice.build for choice in resolution.stack]
        found = correct_requirements(builds, resolution.target, self.indexes)
        return self._correct([build for build in found if build not in self.corrected])

    def _correct(self, builds: list[Build]) -> bool:
        self.corrected += builds
        self.catalog = self.catalog.including(builds)
        return bool(builds)

    def leave_out(self, error: SourceUnreachable, failed: Resolution) -> bool:
        """Do without a source that nobody named and that does not answer, if the others serve.

        An outage is no reason to move what is locked or installed.
        """
        source, settings = error.source, self.settings
        spared = source in wheel_sources() and source != DEFAULT_SOURCE and settings.sources is None
        if not spared or source in {*settings.unreachable, *(b.source for b in settings.kept)}:
            return False
        settings = replace(settings, unreachable=settings.unreachable | {source})
        if self.decide(settings).status not in ("resolved", failed.status):
            return False
        self.settings = settings
        self.notes.append(
            f"This answer is from the other sources, since gpufix {error.message}. "
            "Once that source answers, --upgrade chooses again."
        )
        return True

    def pin_carriers(self, errors: Sequence[Finding], lock: Lock) -> bool:
        """Decide the carriers whose releases, as the installer chose them, do not fit. Any new?"""
        blamed = {name for error in errors for name in error.packages} - self.settings.pinned
        named = {entry.name for entry in self.project.entries}
        found = {
            name: entry
            for name, entry in _arrivals(lock).items()
            if name in blamed and name in packages() and packages()[name].kind == "carrier"
        }
        # Whatever requires one of them accepts the locked release, and maybe no newer one.
        newest = [(p.name, f"<={p.version}") for p in lock.pip if p.name in found]
        self.brought |= {name: entry for name, entry in found.items() if name not in named}
        self.settings = replace(
            self.settings,
            pinned=self.settings.pinned | found.keys(),
            limits=(*self.settings.limits, *newest),
        )
        return bool(found)

    def avoid_libraries(self, errors: Sequence[Finding], resolution: Resolution) -> bool:
        """Have uv pass over the releases that bring an unfit library. Were there any?

        The newest xgboost requires nvidia-nccl-cu13, and an older one nvidia-nccl-cu12.
        """
        stack = [choice.build for choice in resolution.stack]
        blamed = {name for error in errors for name in error.packages if is_library(name)}
        blamed -= {build.name for build in stack} | {entry.name for entry in self.avoided}
        pool = Pool(self.catalog, resolution.target, self.settings)
        for name in sorted(blamed):
            self.avoided.append(_entry(name, pool.exclude_unfit(name, stack)))
            self.notes.append(f"Releases that bring an unfit {name} are passed over.")
        return bool(blamed)

    def lock(self, project: Project, resolution: Resolution) -> Lock:
        return lock_project(
            replace(project, constraints=(*project.constraints, *self.avoided)),
            resolution,
            self.indexes,
            conda=self.settings.conda or any(choice.build.conda for choice in resolution.stack),
            exclude_newer=self.settings.exclude_newer or None,
            sources=self.settings.sources,
        )

    def exclude(self, error: BuildsUnavailable) -> bool:
        """Leave out the builds that their source lacks. Were any of them still in?"""
        narrower = excluding(self.settings, error.builds)
        self.settings = narrower or self.settings
        self.notes += [f"{label(build)} has no file for this target." for build in error.builds]
        return narrower is not None

    def leave_to_conda(self, name: str, limits: Mapping[str, str]) -> bool:
        """Take `name` from conda from now on, if a conda build of it fits."""
        settings = replace(self.settings, conda_only=self.settings.conda_only | {name})
        if settings == self.settings or self.decide(settings, limits=limits).status == "impossible":
            return False
        self.settings = settings
        self.notes.append(f"{name} comes from conda, since other conda packages require it.")
        return True

    def adopt(self, lock: Lock, resolution: Resolution) -> bool:
        """Take into the request the GPU packages that other packages bring. Were there any?"""
        present = {choice.build.name for choice in resolution.stack}
        named = {entry.name for entry in self.project.entries}
        new = {
            name: entry
            for name, entry in _arrivals(lock).items()
            if runs_on_gpu(name) and name not in {*present, *named, *self.brought}
        }
        self.brought |= new
        return bool(new)

    def _served(self) -> list[str] | None:
        pins = (_entry(name, f"=={version}") for name, version in self.compiled.items())
        project = replace(self.project, entries=(*self.project.entries, *pins))
        ask = partial(wheel_pythons, project, self.target, self.indexes)
        return once(self, tuple(self.compiled.items()), ask)


def _arrivals(lock: Lock) -> dict[str, Entry]:
    conda = (name_for_conda(package.name) for package in lock.conda)
    return {package.name: _entry(package.name) for package in lock.pip} | {
        name: replace(_entry(name), installer="conda") for name in conda if name in packages()
    }


def _entry(name: str, specifier: str = "") -> Entry:
    return named_entry(name, specifier, _BROUGHT)
