"""The Python that a failed install needs: one that its messages name, or one that has wheels."""

import re
from collections.abc import Iterator, Sequence

from gpufix.catalog.symptoms import Symptom
from gpufix.catalog.wheels import Release, load_releases
from gpufix.versions import admits, normalise_name, parse_numbers

INSTALL_CUES = (
    "matching distribution", "satisfies the", "wheel", ".tar.gz", ".zip", "failed to build",
    "did not run", "generation-failed", "python version", "different python", "requires python",
    "requires-python", "is required",
)  # fmt: skip
_NAME = r"(?P<name>[A-Za-z][\w.-]{0,60})"
_CLAUSES = r"(?:[<>]=?|[=~!]=) ?\d+(?:\.\d+){0,3}(?:\.\*)?"
_SPECIFIER = rf"(?P<specifier>{_CLAUSES}(?:, ?{_CLAUSES}){{0,12}})"
_ABSENT = (
    rf"(?:No matching distribution found for|satisfies the requirement) {_NAME}(?:\[\w+\])?"
    rf"(?:{_SPECIFIER}(?P<tag>\+\w+|\.dev)?)?"
)
_UNBUILT = rf"(?:Failed building wheel for|Could not build wheels for|Failed to build) `?{_NAME}"
_STOPPED = r"did not run successfully|metadata-generation-failed"
_SOURCE = r"(?<![\w.-])([A-Za-z][\w.-]{0,60}?)-(\d+(?:\.\d+){1,3})\.(?:tar\.gz|zip)"
_DEMANDS = (
    rf"requires a different Python: \S+ not in '{_SPECIFIER}",
    rf"Cannot install on Python version \S+ only versions? {_SPECIFIER}",
    rf"Error: Python version {_SPECIFIER} (?:is )?required",
    rf"requires Python '?{_SPECIFIER}'? but the running Python",
    r"(?:Error|Exception|ERROR): .{0,60}requires [Pp]ython (?P<least>3\.\d+)(?:\+| or [hnlg])",
    r"(?:Error|Exception|ERROR): Python (?P<least>3\.\d+)(?:\+| or \w+) is required",
)
_OFFERED = rf"requirement {_NAME}==(?P<pin>\d+(?:\.\d+)*) .{{0,200}}?\(from versions: (?P<all>.+)"
_IGNORED = rf"Requires-Python {_SPECIFIER}"
_RESOLVE = "To have gpufix choose, run this in the project's folder: gpufix resolve --for . --relax"


def explain_install(lines: Sequence[str], python: str | None) -> tuple[str, Symptom] | None:
    """The line that tells of the failure, and what it means. `python` is the text's."""
    for line in lines:
        for pattern in _DEMANDS if "ython" in line and re.search("requir|only", line) else ():
            if found := re.search(pattern, line):
                parts = found.groupdict()
                return line, _describe_demand(parts.get("specifier") or f">={parts['least']}")
    for line, name, specifier, is_absent in _list_failures(lines):
        known = load_releases().get(normalise_name(name), [])
        asked = [one for one in known if admits(specifier, one.version)]
        if python and any(_has_wheel(one, python) for one in asked):
            continue
        if asked:
            return line, _describe_wheels(name + specifier, asked[-1], is_absent=is_absent)
        ignored = re.findall(_IGNORED, " ".join(lines)) if is_absent and not specifier else []
        if ignored and "versions: none" in " ".join(lines):
            return line, _describe_demand(ignored[-1])
        if is_absent and (nearest := _describe_nearest(line)):
            return line, nearest
    return None


def _describe_nearest(line: str) -> Symptom | None:
    """Of the releases that pip lists, the first after the pin, or else the last."""
    found = re.search(_OFFERED, line)
    offered = re.findall(r"(?<!\S)(\d+(?:\.\d+)*)[,)]", found["all"]) if found else []
    if not (found and offered):
        return None
    nearest = next((one for one in offered if admits(f">{found['pin']}", one)), offered[-1])
    return Symptom(
        phrases=(),
        kind="vague",
        causes={"package-mismatch": 100},
        says=f"The index has no {found['name']} {found['pin']} for this Python and platform.",
        step=f"The nearest that it has is {found['name']}=={nearest}. {_RESOLVE}",
    )


def _has_wheel(release: Release, python: str) -> bool:
    own, newest = parse_numbers(python)[:2], release.newest_python or python
    return parse_numbers(release.oldest_python) <= own <= parse_numbers(newest)


def _list_failures(lines: Sequence[str]) -> Iterator[tuple[str, str, str, bool]]:
    """Each with its line, package and specifier, and whether the index had no file at all."""
    sources: dict[str, str] = {}
    for line in lines:
        sources |= {normalise_name(name): number for name, number in re.findall(_SOURCE, line)}
        if (found := re.search(_ABSENT, line)) and not found["tag"]:
            yield line, found["name"], (found["specifier"] or "").replace(" ", ""), True
        elif found := re.search(_UNBUILT, line):
            if (name := normalise_name(found["name"])) in sources:
                yield line, name, f"=={sources[name]}", False
        elif sources and re.search(_STOPPED, line):  # pip stops at the last that it fetched.
            name = next(reversed(sources))
            yield line, name, f"=={sources[name]}", False


def _describe_demand(specifier: str) -> Symptom:
    pythons = specifier.replace(" ", "")
    return Symptom(
        phrases=(),
        causes={"package-mismatch": 100},
        says="A package does not support this version of Python.",
        step=f"Use Python {pythons}, or a release that supports yours. {_RESOLVE}",
    )


def _describe_wheels(requirement: str, release: Release, *, is_absent: bool) -> Symptom:
    oldest, newest = release.oldest_python, release.newest_python
    span = f"{oldest} to {newest}" if newest else f"{oldest} or newer"
    if newest and parse_numbers(oldest) < (3,) <= parse_numbers(newest):
        span = f"{newest} or older"
    span = newest if oldest == newest else span
    failed = "" if is_absent else ", and compiling it failed"
    return Symptom(
        phrases=(),
        kind="vague",
        causes={"package-mismatch": 100},
        says=f"pip found no wheel of {requirement} for this Python and platform{failed}.",
        step=(
            f"Use a 64-bit Python {span}, for which {release.version} has wheels on Linux. "
            f"Or take a release that has wheels for yours. {_RESOLVE}"
        ),
    )
