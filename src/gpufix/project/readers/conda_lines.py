"""Reads conda specs and channels, for the readers of every conda format."""

from collections.abc import Iterable, Iterator

from packaging.markers import Marker

from gpufix.catalog.conda import load_conda_names
from gpufix.project.model import Origin
from gpufix.project.renames import rename_for_conda
from gpufix.project.statements import LineEdit, ProjectSetting, PythonLimit, Statement
from gpufix.project.syntax.conda_specs import parse_conda_entry


def read_spec(text: str, origin: Origin, marker: str = "") -> Iterator[Statement]:
    """One spec, such as `numpy=1.26`. `marker` names the platforms that it is for."""
    for one in rename_for_conda(parse_conda_entry(text, origin)):
        if isinstance(one, LineEdit):
            yield one
        elif marker and (one.name == "python" or not one.requirement):
            yield LineEdit(one.name or "", text, "", "gpufix cannot tie it to a platform", origin)
        elif one.name == "python":
            yield PythonLimit(one.specifier, origin)
        else:
            if marker and one.requirement:
                one.requirement.marker = Marker(marker)
            yield one


def read_channels(used: Iterable[str], origin: Origin) -> Iterator[ProjectSetting]:
    """The channels that packages came from. General ones, such as conda-forge, come last."""
    known = load_conda_names()

    def shorten(channel: str) -> str:
        last = channel.rstrip("/").rpartition("/")[2].lower()
        if "pkgs/" in channel and last in known.default_channels:
            return "defaults"
        return last if last in (*known.base_channels, *known.gpu_channels) else channel

    order = {channel: place for place, channel in enumerate(known.base_channels)}
    for channel in sorted(set(map(shorten, used)), key=lambda c: (order.get(c, -1), c)):
        yield ProjectSetting("channel", channel, origin)
