"""Replaces lines that cannot be installed (`sklearn`) or that force a CPU build (`cpuonly`)."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.catalog.spellings import load_renames
from gpufix.project.model import Entry
from gpufix.project.statements import LineEdit, Statement, parse_python_limit
from gpufix.project.syntax.conda_specs import parse_conda_entry

# What `pip freeze` prints for a package that conda installed: the folder that conda-build used,
# such as file:///home/conda/feedstock_root/build_artifacts/comm_1733502965406/work.
# Poetry's cache and the Python of macOS leave such paths too.
_CONDA_BUILD_FOLDER = re.compile(
    r"file:.*(_\d{10,}/work(/|$)|/(conda-bld|feedstock_root|pypoetry/(Cache/)?artifacts|AppleInternal)/)"
)


def rename_for_conda(entry: Entry) -> Iterator[Entry | LineEdit]:
    """`entry`, or else the edit and what takes its place, if anything does."""
    rename = load_renames("conda").get(entry.name or "")
    if not rename or not fnmatchcase(entry.build, rename.build):
        yield entry
        return
    pin = str(entry.requirement.specifier) if rename.keeps_pin and entry.requirement else ""
    if rename.pin_places:
        pin = re.sub(rf"(\d+(?:\.\d+){{{rename.pin_places - 1}}})(?:\.\d+)+", r"\1", pin)
    channel = f"{entry.channel}::" if entry.channel else ""
    text = rename.to and f"{channel}{rename.to}{pin}"
    yield LineEdit(rename.name, entry.text, text, rename.reason, entry.origin)
    if text:
        yield parse_conda_entry(text, entry.origin)


def rename_for_pip(entry: Entry) -> Iterator[Statement]:
    """`entry`, or else the edit and what takes its place, if anything does."""
    requirement, name = entry.requirement, entry.name
    if requirement is None or name is None:
        yield entry
    elif requirement.url and _CONDA_BUILD_FOLDER.match(requirement.url):
        reason = "the path is a folder of the machine that built the package"
        yield from _replace(entry, name, f"{name}{requirement.specifier}", reason)
    elif name == "python" and not requirement.url and not requirement.marker:
        yield parse_python_limit(str(requirement.specifier), entry.origin)
        reason = "pip cannot install Python, so this line only chooses its version"
        yield LineEdit(name, entry.text, "", reason, entry.origin)
    elif requirement.url or not (rename := load_renames().get(name)):
        yield entry
    elif rename.to:
        pin = requirement.specifier if rename.keeps_pin else ""
        yield from _replace(entry, rename.to, f"{rename.to}{pin}", rename.reason)
    else:
        yield LineEdit(name, entry.text, "", rename.reason, entry.origin)


def _replace(entry: Entry, name: str, text: str, reason: str) -> Iterator[Statement]:
    if entry.requirement and entry.requirement.marker:
        text += f"; {entry.requirement.marker}"
    yield LineEdit(name, entry.text, text, reason, entry.origin)
    yield replace(entry, text=text, name=name, requirement=Requirement(text), hashes=())
