"""Reads one requirement as pip takes it: PEP 508, a URL or a path."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from gpufix.errors import InputError
from gpufix.lockfiles.direct import NAME_AT_PLACE, URL_START, is_direct
from gpufix.project.model import Entry, Origin
from gpufix.project.syntax.tables import FileTable
from gpufix.system.redaction import strip_credentials
from gpufix.system.variables import VARIABLE, expand_variables

_MARKER = re.compile(r"\s+;|;\s|;(?=[(\s]*(?:python|sys|platform|os|implementation)[_.])")
_EGG = re.compile(r"[#&]egg=([A-Za-z0-9][\w.-]*?)(?:-\d+\.[\w.]*|==[^&]*)?(\[[^\]]*\])?(?:&|$)")


def parse_pip_entry(
    text: str, origin: Origin, *, start: Path, folder: Path, editable: bool
) -> Entry:
    """A relative path in `text` starts from `start`; in the entry it starts from `folder`."""
    try:
        if editable or is_direct(text) or VARIABLE.fullmatch(text):
            text, requirement = _parse_direct(text, start, folder, str(origin))
        else:
            requirement = Requirement(text)
    except (ValueError, RecursionError) as error:
        raise _make_error(text, error, str(origin)) from None
    return Entry(
        text=f"-e {text}" if editable else text,
        installer="pip",
        origin=origin,
        name=canonicalize_name(requirement.name) if requirement else None,
        requirement=requirement,
    )


def make_entry(name: str, specifier: str, source: str) -> Entry:
    """One that gpufix adds itself, for `source`: "a repair". `name` is normalised."""
    text, origin = name + specifier, Origin(source)
    return Entry(
        text=text, installer="pip", origin=origin, name=name, requirement=Requirement(text)
    )


class PlaceTable(FileTable, frozen=True):
    """The keys with which Poetry and uv name a repository, an archive or a folder."""

    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""

    def make_place(self, file: str = "") -> str:
        """How pip names it. `file` serves if the table has no URL or path."""
        if not self.git:
            return add_subdirectory(self.url or self.path or file, self.subdirectory)
        return make_repository_url(self.git, self.rev or self.tag or self.branch, self.subdirectory)


def make_repository_url(
    address: str, revision: str = "", subdirectory: str = "", kind: str = "git"
) -> str:
    """How pip names the repository at `address`."""
    address = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", address.removeprefix(f"{kind}+"))
    return add_subdirectory(f"{kind}+{address}{'@' * bool(revision)}{revision}", subdirectory)


def add_extras(name: str, extras: Sequence[str]) -> str:
    """Such as "jax[cuda12]"."""
    return f"{name}[{','.join(extras)}]" if extras else name


def add_subdirectory(place: str, subdirectory: str) -> str:
    """How pip names a package that is not at the top of its repository or archive."""
    return f"{place}#subdirectory={subdirectory}" if place and subdirectory else place


def expand_plain_variables(text: str, origin: str) -> str:
    """`text` with its variables filled in, unless they are or may be part of a URL or path."""
    if is_direct(text) or not VARIABLE.search(text):
        return text
    filled = expand_variables(text, where=origin)
    with suppress(InvalidRequirement):
        if not is_direct(filled):
            Requirement(modernise(filled))
            return filled
    return text


def modernise(text: str) -> str:
    """`text` with the specifiers that only pip before 24.1 took rewritten as PEP 440."""
    if is_direct(text):
        return text
    spec, semicolon, marker = text.partition(";")
    spec = re.sub(r"(?<=\d)\*", ".*", spec)
    spec = re.sub(r"(>=?\s*[\d.]*\d)[d-qs-z]\b", r"\1", spec)  # As in pytz>=2011k.
    spec = re.sub(r"<=\s*((?:\d+\.)*)(\d+)\.\*", lambda v: f"<{v[1]}{int(v[2]) + 1}", spec)
    spec = re.sub(r"(~=\s*[\d.]+)\.\*", r"\1.0", spec)
    spec = re.sub(r"((?:[<>]=?|~=)\s*[\w.]+?)(?:\.\*|\+[\w.]+)", r"\1", spec)
    spec = re.sub(r"([<>=]\s*\d[\w.*]*)\s*(?=[<>]|!=)", r"\1,", spec)
    return spec + semicolon + marker


def _parse_direct(
    text: str, start: Path, folder: Path, origin: str
) -> tuple[str, Requirement | None]:
    place, *marker = (part.strip() for part in _MARKER.split(text, maxsplit=1))
    name = ""
    if not URL_START.match(place) and (named := NAME_AT_PLACE.match(place)):
        name, place = named["name"], named["place"]
    url = place
    if not URL_START.match(place) and not VARIABLE.match(place):
        path, bracket, extras = place.partition("[")
        path = os.path.expanduser(path)  # noqa: PTH111
        start = _find_start(path.partition("#")[0], start)
        absolute = Path(os.path.normpath(start.absolute() / path))
        url = absolute.as_uri()
        if start != folder:
            place = f"{absolute}{bracket}{extras}"
    suffix = "".join(f" ; {condition}" for condition in marker)
    text = f"{name} @ {place}{suffix}" if name else place + suffix

    wheel = _parse_wheel_name(url)
    if not name and (egg := _EGG.search(place)):
        name = egg[1] + (egg[2] or "")
    if not name and wheel:
        name = wheel[0] + "".join(re.findall(r"\[[^\]]*\]$", place))
    requirement = Requirement(f"{name or 'unnamed'} @ {url.replace(' ', '%20')}{suffix}")
    if URL_START.match(place) and not place.startswith("file:") and " " in place:
        raise InputError("a URL has a space in it", where=origin, remedy="Write it as %20.")
    if wheel:
        requirement.specifier = SpecifierSet(f"=={wheel[1]}")
    return text, requirement if name else None


def _find_start(path: str, start: Path) -> Path:
    """pip starts a path from the working folder. So `-e .` in requirements/dev.txt means the
    project, which is the folder above."""

    def has_package(folder: Path) -> bool:
        places = (folder / path / name for name in ("", "setup.py", "pyproject.toml"))
        return any(map(os.path.isfile, places))

    above = start.parent if start.name.lower().startswith("req") else start
    return above if above != start and not has_package(start) and has_package(above) else start


def _parse_wheel_name(url: str) -> tuple[str, str] | None:
    filename = unquote(re.split(r"[#?\[]", url.rpartition("]:")[2])[0]).rpartition("/")[2]
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    return name, str(version)


def _make_error(text: str, error: Exception, origin: str) -> InputError:
    remedy = "Write one requirement a line, such as `torch==2.4.1`."
    if re.match(r"[\w.-]+\s*=\s*\d", text):
        remedy = "pip needs `==`. A single `=` is conda's spelling, for an environment.yml."
    why = str(error).partition("\n")[0]
    shown = strip_credentials(text)[:200]
    return InputError(f"not a requirement: {shown!r} ({why})", where=origin, remedy=remedy)
