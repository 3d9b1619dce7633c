"""Finds stacks for one project on many targets. A stack that is known is tried before a search."""

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.fit import judge, judge_build
from gpufix.project.model import Project
from gpufix.stack.decision import as_asked
from gpufix.stack.request import Settings, request_of
from gpufix.target import Target


class Stack(Struct, frozen=True):
    builds: tuple[Build, ...]
    python: str | None
    pins: dict[str, str]
    """The project's limits on other packages."""

    def fits(self, target: Target) -> bool:
        target = replace(target, python=self.python)
        alone = all(judge_build(build, target).fits for build in self.builds)
        return alone and not judge(self.builds, target, self.pins).errors


class Stacks:
    def __init__(self, project: Project, settings: Settings, catalog: Catalog) -> None:
        self._project, self._settings, self._catalog = project, settings, catalog
        self.found: list[Stack] = []

    def for_target(self, target: Target) -> Stack | None:
        """Some stack that keeps every pin."""
        return next((s for s in self.found if s.fits(target)), None) or self.search(target)

    def search(self, target: Target) -> Stack | None:
        resolution = as_asked(self._project, target, self._settings, self._catalog)
        if resolution is None:
            return None
        builds = tuple(choice.build for choice in resolution.stack)
        pins = request_of(self._project, resolution.target).without_pins(b.name for b in builds)
        self.found.append(Stack(builds, resolution.target.python, dict(pins.pins)))
        return self.found[-1]
