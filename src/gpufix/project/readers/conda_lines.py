"""Adds conda specs to a project: those of an environment.yml, and what `conda list` prints."""

import re
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.markers import Marker

from gpufix.catalog.conda import names
from gpufix.conda.records import ARCHIVE_URL
from gpufix.project.draft import Draft
from gpufix.project.readers.requirements import Scope, read_lines
from gpufix.project.renames import for_conda
from gpufix.project.syntax.conda_specs import conda_entry

_HEADING = re.compile(r"(?i)@explicit|list of packages in .*|name +version +build.*|[-─ ]+")
_ROW = re.compile(
    r"([\w.-]+) +(\d\S*) +([\w.+<>]+)(?: +(\S+))?|([\w.-]+) *= *(\d[^\s=]*) *= *(\S+)"
)
_OF_PIP = ("pypi_0", "<pip>")


def add_spec(text: str, origin: str, draft: Draft, marker: str = "") -> None:
    entry = for_conda(conda_entry(text, origin), draft)
    if entry is None:
        return
    if marker and (entry.name == "python" or not entry.requirement):
        draft.report(entry.name or "", text, "", "gpufix cannot tie it to a platform", origin)
    elif entry.name == "python":
        draft.pythons.append(entry.specifier)
    else:
        if marker and entry.requirement:
            entry.requirement.marker = Marker(marker)
        draft.entries.append(entry)


def read_listing(lines: Iterable[tuple[str, str]], scope: Scope, draft: Draft) -> None:
    """A table, `--export` or `--explicit`. Each of `lines` is an origin and a line."""
    draft.conda = True
    channels, start = [], len(draft.entries)
    for origin, line in lines:
        if _HEADING.fullmatch(line):
            continue
        if url := ARCHIVE_URL.fullmatch(line.partition("#")[0]):
            channels.append(url["channel"])
            add_spec("{name}={version}={build}".format_map(url.groupdict()), origin, draft)
        elif row := _ROW.fullmatch(line):
            name, version, build = (row[n] or row[n + 4] for n in (1, 2, 3))
            if build.lower() in _OF_PIP and (row[4] or "").lower() != "<develop>":
                read_lines([(origin, f"{name}=={version}")], scope, draft)
            elif build.lower() in ("dev_0", *_OF_PIP):
                reason = "it was installed from a folder of the machine that made this list"
                draft.report(name, f"{name} {version}", "", reason, origin)
            else:
                channels += [row[4] or "defaults"] if row[1] else []
                add_spec(f"{name}={version}={build.lower()}", origin, draft)
        elif re.match(r"-|.*(@|://|;)", line):
            read_lines([(origin, line)], scope, draft)
        else:
            add_spec(line, origin, draft)
    add_channels(channels, draft)
    draft.entries[start:] = [
        replace(e, channel_unknown=not channels) for e in draft.entries[start:]
    ]


def add_channels(used: Iterable[str], draft: Draft) -> None:
    """Add the channels that packages came from, the general ones last."""
    known = names()

    def named(channel: str) -> str:
        last = channel.rstrip("/").rpartition("/")[2].lower()
        if "pkgs/" in channel and last in known.default_channels:
            return "defaults"
        return last if last in (*known.base_channels, *known.gpu_channels) else channel

    order = {channel: place for place, channel in enumerate(known.base_channels)}
    draft.channels += sorted(set(map(named, used)), key=lambda c: (order.get(c, -1), c))
