"""Reads one conda match spec, and translates its version to PEP 440.

The grammar is that of conda's `MatchSpec`: `[channel::]name[ version[ build]][[key=value, ...]]`.
"""

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpufix.catalog.packages import name_for_conda
from gpufix.conda.records import ARCHIVE_URL
from gpufix.errors import InputError
from gpufix.project.model import Entry, Origin
from gpufix.system.redaction import without_credentials

_LIMIT = 2048
_MOST_GROUPS = 3
_SPEC = re.compile(
    r"(?:(?P<channel>\S+?)\s*::\s*)?(?P<name>\w[\w.-]*)(?![\w.-])\s*"
    r"(?P<rest>[^\[]*)(?:\[(?P<keys>.*=.*)\])?"
)
_CLAUSE = r"\(*(?:[<>]=?|[=!~]=|=)?[\w*][\w.*+!]*\)*"
_VERSION_AND_BUILD = re.compile(
    rf"(?P<version>{_CLAUSE}(?:[,|]{_CLAUSE})*)(?:[= ](?P<build>[\w.*+]+))?"
)
_KEY = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s,]+))""")
_SUBDIR = re.compile(r"/(noarch|(linux|osx|win)-\w+)$")


def conda_entry(text: str, origin: Origin) -> Entry:
    """Its requirement never allows more than `text` does, where PEP 440 can spell the version."""
    text = " ".join(text.split())
    parts = _parts(text) if len(text) <= _LIMIT and text.count("(") <= _MOST_GROUPS else None
    if parts is None:
        raise InputError(
            f"not a conda package spec: {without_credentials(text)[:200]!r}",
            where=str(origin),
            remedy="Write it as `numpy=1.26`. What only pip understands goes under `- pip:`.",
        )
    text, channel, conda_name, version, build = parts
    name = name_for_conda(conda_name)
    requirement, alternatives = None, [_specifier(one) for one in _alternatives(version)]
    with suppress(InvalidRequirement):  # conda also has names such as _libgcc_mutex.
        requirement = Requirement(name)
        requirement.specifier = SpecifierSet(alternatives[-1])
    return Entry(
        text=text,
        installer="conda",
        origin=origin,
        name=canonicalize_name(name) if requirement else name,
        requirement=requirement,
        alternatives=tuple(alternatives) if len(alternatives) > 1 else (),
        channel=_SUBDIR.sub("", channel),
        build=build,
    )


def _parts(text: str) -> tuple[str, str, str, str, str] | None:
    """The spec as conda likes it spelled, and its channel, name, version and build."""
    if url := ARCHIVE_URL.fullmatch(text.partition("#")[0]):
        return text, url["channel"], url["name"], url["version"], url["build"]
    if not (spec := _SPEC.fullmatch(text)):
        return None
    rest = re.sub(r"(?<=[<>=,|(]) | (?=[,|)]|=(?!=))", "", spec["rest"].strip())
    rest = re.sub(r" (?=[<>]|!=)", ",", rest)
    version = build = ""
    if rest:
        found = _VERSION_AND_BUILD.fullmatch(rest)
        if not found or (rest[0].isalpha() and not re.match(r"\w*\d", rest)):
            return None
        version, build = found["version"], found["build"] or ""
        if re.fullmatch(r"=[^=,|]+", version) and rest.endswith(f"={build}"):
            version = version[1:]  # `numpy=1.19=py38_0` is exact, unlike `numpy=1.19`.
    channel, name = spec["channel"] or "", spec["name"].lower()
    text = f"{channel}::{name}" if channel else name
    text += rest if rest[:1] in "<>=!~" else f" {rest}"
    text += f"[{spec['keys']}]" if spec["keys"] else ""
    keys = {key: "".join(value) for key, *value in _KEY.findall(spec["keys"] or "")}
    version = keys.get("version", version).replace(" ", "")
    return text, keys.get("channel", channel), name, version, keys.get("build", build)


def _alternatives(version: str) -> list[str]:
    """Without parentheses: "(1|2),<3" gives "1,<3" and "2,<3"."""
    if not (group := re.search(r"\(([^()]*)\)", version)):
        return re.sub(r"[()]", "", version).split("|")
    before, after = version[: group.start()], version[group.end() :]
    found = (one for part in group[1].split("|") for one in _alternatives(before + part + after))
    return list(dict.fromkeys(found))


def _specifier(version: str) -> str:
    return str(SpecifierSet(",".join(filter(None, map(_clause, version.split(","))))))


def _clause(clause: str) -> str:
    version = clause.lstrip("<>=!~")
    operator = clause.removesuffix(version)
    series = operator == "=" or version.endswith("*")
    version = version.rstrip(".*")
    operator = "==" if operator in ("", "=") else operator
    for ending in (".*", "") if series else ("",):
        with suppress(InvalidSpecifier):
            return str(Specifier(f"{operator}{version}{ending}"))
    return ""
