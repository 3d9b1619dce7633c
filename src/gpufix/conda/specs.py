"""Match specs (CEP 29): as much of them as gpufix reads or writes itself."""

import re

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

_NAME = re.compile(r"[^\s=<>!~\[]*")


def split_spec(spec: str) -> tuple[str, str, str]:
    """The channel (or ""), the name and the rest of `channel::name=1.0=build`."""
    channel, _, bare = spec.strip().rpartition("::")
    name = _NAME.findall(bare)[0]
    return channel, name.lower(), bare[len(name) :].strip()


def spec_name(spec: str) -> str:
    return split_spec(spec)[1]


def spec_from(name: str, specifier: SpecifierSet) -> str:
    """The match spec that stands for a PEP 440 specifier."""
    parts = [
        s.version if s.version.endswith("*") and s.operator == "==" else s.operator[:2] + s.version
        for s in sorted(specifier, key=str)
    ]
    joined = ",".join(parts)
    if len(parts) == 1 and joined[0].isdigit():
        return f"{name}={joined.removesuffix('.*')}"
    return f"{name} {joined}" if joined[:1].isdigit() else name + joined


def pep440(version: str) -> Version | None:
    """A conda version as PEP 440 has it; None for one such as "1.1.1w"."""
    try:
        return Version(version)
    except InvalidVersion:
        return None


def version_and_build(spec: str) -> tuple[str, str] | None:
    """Its limit on the version as repodata spells it ("*" for none), and that on the build.

    None for a spec with brackets, parentheses or a regular expression.
    """
    rest = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", split_spec(spec)[2])
    found = re.fullmatch(r"(\S*?)(?:(\s+|(?<=[\w*])=)(\S+))?", rest)
    if not found or re.search(r"[\[(^]", rest):
        return None
    versions, build = found[1] or "*", found[3] or ""
    if plain := re.fullmatch(r"=([^=,|]+)", versions):
        # "=1.2" and "=1.2 build" are a series, but "=1.2=build" is exact.
        versions = plain[1] if found[2] == "=" or plain[1].endswith("*") else f"{plain[1]}.*"
    return versions, build


def as_dependency(spec: str) -> str:
    """`spec` as repodata spells it: "numpy 1.2.*" for "numpy=1.2"."""
    return " ".join([spec_name(spec), *(version_and_build(spec) or ())]).strip()
