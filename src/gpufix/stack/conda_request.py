"""What to ask conda for: the specs and channels of a project with its stack put in."""

import re
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from gpufix.catalog.builds import Build
from gpufix.catalog.conda import load_conda_names
from gpufix.catalog.packages import packages
from gpufix.catalog.sources import get_channel_source, get_source_channel, has_channel, is_conda
from gpufix.conda.specs import ARCHIVE_URL, get_spec_name, make_spec, parse_limits, split_spec
from gpufix.project.model import Project
from gpufix.stack.model import Resolution
from gpufix.stack.request import select_applicable
from gpufix.system.redaction import strip_credentials
from gpufix.versions import admits

NO_DEFAULTS = "nodefaults"


class CondaRequest(Struct, frozen=True, kw_only=True):
    python: str
    stack: tuple[tuple[Build, str], ...]
    """Each conda build of the stack with its spec, which names its channel if it has one."""
    others: tuple[str, ...]
    channels: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def specs(self) -> list[str]:
        return [self.python, *(spec for _, spec in self.stack), *self.others]

    def parted(self, loose: Collection[str]) -> tuple[list[str], list[str]]:
        """The specs that must be met, and the pins of the packages `loose`, which need not."""
        pins = [spec for spec in self.others if get_spec_name(spec) in loose and parse_limits(spec)]
        firm = [spec for spec in self.specs if spec not in pins]
        firm += [f"{channel}::{name}" for channel, name, _ in map(split_spec, pins) if channel]
        if "python" in loose and re.fullmatch(r"python=\d+\.\d+\.\d+", self.python):
            return [self.python.rpartition(".")[0], *firm[1:], "pip"], [*pins, self.python]
        return [*firm, "pip"], pins


def make_conda_request(
    project: Project,
    resolution: Resolution,
    sources: Collection[str] | None = None,
    configured: Callable[[], Sequence[str]] = tuple,
) -> CondaRequest:
    """`sources` limits the channels. `configured` gives the user's, for a project with none."""
    builds = [build for build in resolution.builds if build.conda]
    stack = tuple((build, _make_build_spec(build)) for build in builds)
    others = _list_project_specs(project, resolution)
    taken = {get_spec_name(spec) for spec in others}
    others += [] if "pip" in taken else ["pip"]
    wanted = [channel for build in builds if build.conda for channel in build.conda.channels]
    wanted += [*project.channels, *filter(None, (split_spec(spec)[0] for spec in others))]
    wanted = [channel for channel in dict.fromkeys(wanted) if channel != NO_DEFAULTS]

    def allowed(channel: str) -> bool:
        owner = channel.partition("/label/")[0]
        return sources is None or any(has_channel(sources, c) for c in (channel, owner))

    channels = [channel for _, spec in stack if (channel := split_spec(spec)[0])]
    channels += filter(allowed, wanted)
    if _needs_base(project, channels):
        fallback = [*(sources or ()), get_channel_source(load_conda_names().base_channels[0])]
        present = [get_channel_source(channel) for channel in channels]
        listed = [get_source_channel(source) for source in fallback if is_conda(source)]
        listed = [channel for channel in listed if not has_channel(present, channel)]
        channels += list(filter(allowed, configured())) or filter(allowed, listed)
    if _needs_base(project, channels):
        # --source limits where builds come from. Python itself has to come from somewhere.
        channels.append(load_conda_names().base_channels[0])
    barred = [channel for channel in wanted if channel not in channels]
    return CondaRequest(
        python=_make_python_spec(resolution.target.python, project.python),
        stack=stack,
        others=tuple(dict.fromkeys(drop_channel(spec, barred) for spec in others)),
        channels=tuple(dict.fromkeys(channels)),
        notes=tuple(
            f"The channel {strip_credentials(channel)} is left out: --source does not name it."
            for channel in barred
        ),
    )


def drop_channel(spec: str, channels: Collection[str]) -> str:
    """`spec` less its `channel::`, if that is one of `channels`."""
    channel = split_spec(spec)[0]
    return spec.removeprefix(f"{channel}::") if channel in channels else spec


def _needs_base(project: Project, channels: Sequence[str]) -> bool:
    """Whether the channels lack one with Python itself, which conda would then add."""
    complete = NO_DEFAULTS in project.channels and set(project.channels) & set(channels)
    last_parts = {c.rstrip("/").rpartition("/")[2] for c in channels if "/label/" not in c}
    return not complete and last_parts.isdisjoint(load_conda_names().base_channels)


def _make_build_spec(build: Build) -> str:
    assert build.conda
    name, glob = build.conda.name, build.conda.build
    if build.conda.series:
        return f"{name}={build.version}.*={glob}" if glob else f"{name}={build.version}"
    # Without a build, one "=" would take 2.1 to mean 2.1.* too.
    exact = f"{name}={build.version}={glob}" if glob else f"{name}=={build.version}"
    return f"{get_source_channel(build.source)}::{exact}"


def _list_project_specs(project: Project, resolution: Resolution) -> list[str]:
    """Its conda entries, less those that the stack replaces and the GPU packages that it drops."""
    builds, known = resolution.builds, packages()
    gone = resolution.names | {b.conda.name for b in builds if b.conda}
    gone |= {name for b in builds if b.name in known for name in known[b.name].replaces}
    gone |= {change.name for change in resolution.changes if change.name in known}
    entries = select_applicable(project.entries, resolution.target)
    specs = [(e.name, _make_entry_spec(e.text)) for e in entries if e.installer == "conda"]
    return [spec for name, spec in specs if gone.isdisjoint((name, get_spec_name(spec)))]


def _make_entry_spec(text: str) -> str:
    """A spec as it is, and a package's URL as a spec: given a URL, conda solves nothing."""
    url = ARCHIVE_URL.fullmatch(text.partition("#")[0])
    return "{channel}::{name}={version}={build}".format_map(url.groupdict()) if url else text


def _make_python_spec(series: str | None, wanted: str) -> str:
    """The target's Python, narrowed to the patch releases that the project allows of it."""
    if series is None:
        return make_spec("python", SpecifierSet(wanted.rpartition("|")[2]))
    releases = [f"{series}.{patch}" for patch in range(100)]
    allowed = [release for release in releases if admits(wanted, release)]
    if len(allowed) in (0, len(releases)):  # With none, the resolver has moved Python.
        return f"python={series}"
    if len(allowed) == 1:
        return f"python={allowed[0]}"
    skipped = releases[releases.index(allowed[0]) : releases.index(allowed[-1])]
    holes = "".join(f",!={release}" for release in skipped if release not in allowed)
    return f"python>={allowed[0]},<={allowed[-1]}{holes}"
