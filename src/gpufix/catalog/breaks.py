"""Releases that break other packages or programs, though no metadata says so.

`knowledge/unstated.toml` has the limits that a package forgot to declare, such as numpy<2.
`knowledge/api-breaks.toml` has the releases that removed or changed an interface.
"""

from functools import cache

from msgspec import field

from gpufix.catalog.builds import Record
from gpufix.catalog.files import read


class Limit(Record, frozen=True, kw_only=True):
    packages: tuple[str, ...]
    versions: str
    hold: str
    """The requirement that those releases lack."""
    installs: bool = False
    """It is added to a lock that does not have it."""
    symptom: str
    seen: tuple[str, ...]
    """Requirements with which importing `module` gives the symptom."""
    module: str
    then: str = ""
    """A statement to run after the import, where only use gives the symptom."""
    python: str = "3.10"
    cite: str = ""


class _Limits(Record, frozen=True, kw_only=True):
    limit: tuple[Limit, ...]


@cache
def limits() -> tuple[Limit, ...]:
    return read("unstated.toml", _Limits).limit


class ApiBreak(Record, frozen=True, kw_only=True):
    packages: tuple[str, ...]
    version: str
    """The first release with the break."""
    summary: str
    """What that release did. It follows the package's name and version."""
    fix: str
    cite: str


class _ApiBreaks(Record, frozen=True, kw_only=True):
    breaks: tuple[ApiBreak, ...] = field(name="break")


@cache
def load_api_breaks() -> tuple[ApiBreak, ...]:
    return read("api-breaks.toml", _ApiBreaks).breaks
