"""Replaces the lines that no installer could follow or that force a CPU build, and reports each."""

import re
from fnmatch import fnmatchcase

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.catalog.spellings import renames
from gpufix.project.draft import Draft
from gpufix.project.model import Entry
from gpufix.project.syntax.conda_specs import conda_entry

# What `pip freeze` prints for a package that conda installed: the folder that conda-build used,
# such as file:///home/conda/feedstock_root/build_artifacts/comm_1733502965406/work.
# Poetry's cache and the Python of macOS leave such paths too.
_CONDA_BUILD_FOLDER = re.compile(
    r"file:.*(_\d{10,}/work(/|$)|/(conda-bld|feedstock_root|pypoetry/(Cache/)?artifacts|AppleInternal)/)"
)


def for_conda(entry: Entry, draft: Draft) -> Entry | None:
    """As `installable`, for a conda spec."""
    rename = renames("conda").get(entry.name or "")
    if not rename or not fnmatchcase(entry.build, rename.build):
        return entry
    pin = str(entry.requirement.specifier) if rename.keeps_pin and entry.requirement else ""
    if rename.pin_places:
        pin = re.sub(rf"(\d+(?:\.\d+){{{rename.pin_places - 1}}})(?:\.\d+)+", r"\1", pin)
    channel = f"{entry.channel}::" if entry.channel else ""
    text = rename.to and f"{channel}{rename.to}{pin}"
    draft.report(rename.name, entry.text, text, rename.reason, entry.origin)
    return conda_entry(text, entry.origin) if text else None


def installable(entry: Entry, draft: Draft) -> Entry | None:
    """`entry`, or what takes its place; None if nothing does."""
    requirement, name = entry.requirement, entry.name
    if requirement is None or name is None:
        return entry
    if requirement.url:
        if not _CONDA_BUILD_FOLDER.match(requirement.url):
            return entry
        reason = "the path is a folder of the machine that built the package"
        return _replaced(entry, name, f"{name}{requirement.specifier}", reason, draft)
    if name == "python" and not requirement.marker:
        draft.limit_python(str(requirement.specifier), entry.origin)
        reason = "pip cannot install Python, so this line only chooses its version"
        draft.report(name, entry.text, "", reason, entry.origin)
        return None
    if not (rename := renames().get(name)):
        return entry
    if not rename.to:
        draft.report(name, entry.text, "", rename.reason, entry.origin)
        return None
    pin = requirement.specifier if rename.keeps_pin else ""
    return _replaced(entry, rename.to, f"{rename.to}{pin}", rename.reason, draft)


def _replaced(entry: Entry, name: str, text: str, reason: str, draft: Draft) -> Entry:
    if entry.requirement and entry.requirement.marker:
        text += f"; {entry.requirement.marker}"
    draft.report(name, entry.text, text, reason, entry.origin)
    return replace(entry, text=text, name=name, requirement=Requirement(text), hashes=())
