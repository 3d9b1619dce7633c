"""Reads what uv prints. uv reports only in prose, and no other module knows its wording."""

import re
from pathlib import Path

from msgspec import Struct

from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.conflicts import LockConflict, NotInCache, find_names
from gpufix.errors import GpufixError, InputError, OutsideError, SourceUnreachable
from gpufix.indexes.client import Indexes
from gpufix.indexes.logins import REFUSAL
from gpufix.system.tools import ToolFailed

NO_SETUPTOOLS = "setuptools<0"
"""A build constraint that stops uv at the first sdist which it would build."""
LOG_REQUESTS = {"RUST_LOG": "uv_client::cached_client=debug,uv_resolver::resolver=debug"}
"""With these variables, uv logs each address that it requests, and how many releases it tried."""

_BAD_BUILD = re.compile(r"build backend|Failed to parse metadata|metadata (name|version)")
_UNBUILT = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)(?:==([^`]+)|\s+@|`)")
_TOO_NEW = re.compile(
    r"`([\w.-]+)` was filtered by|(?:Wheels are required|only found wheels) for `([\w.-]+)`"
    r"|(?<!\S)([a-z0-9][\w.-]*)(?:\[\S*\]|\{.*?\})*[<>=][\w.,<>=]+\s+w(?:as|ere)\s+published\s+after"
)
_CLAUSE = r"(?:[<>=!~]=|[<>])\d+(?:\.\d+)*"
_DEPENDENT = re.compile(r"(?<!\S)([a-z0-9][\w.-]*)(?:[\[{<>=!~]\S*)?\s+depends?\s+on")
_BOUND = re.compile(
    rf"(?:depends? on|require) ([\w.-]+)(?:\[.*?\]|{{.*?}})*({_CLAUSE}(?:,{_CLAUSE})*)"
)
_MALFORMED = re.compile(r"Metadata for `([\w.-]+)` \(v(\S+)\) could not be parsed")
_REFUSED = re.compile(r"An index URL \((\S+)\)")
# After a 403 uv adds ", but" if the index answered another request: then it only lacks a package.
_FORBIDDEN = re.compile(r"An index \((\S+)\)\s+returned\s+a\s+403\s+Forbidden\s+error(?!,\s+but)")
_ABSENT = re.compile(r"not\s+found\s+in\s+the\s+package\s+registry")
_NOT_FETCHED = re.compile(r"Failed to (?:fetch|download|read `--find-links` URL):? `?(http[^\s`]+)")
_NO_SOLUTION = re.compile(r"No solution found|conflicting URLs|wheel is compatible with")
_BAD_INPUT = re.compile(
    r"Distribution not found|Couldn't parse|Failed to parse|not appear to be a Python"
    r"|invalid value|Unsupported (editable|URL)|Failed to read `--find-links` dir"
)
_NOT_CLONED = re.compile(r"(?s)Git operation failed.*?fatal: ([^\n]*)")
_REPOSITORY = re.compile(r"git(?:\.exe)? fetch [^']*'([^']+)'")
_FETCHED = re.compile(r"Failed to (?:fetch|download):? `?(https?://[^\s`]+)")
_OF_TRANSFER = re.compile(
    r"error sending request|HTTP status (client|server) error|response body|Hash mismatch"
)
_STATUS = re.compile(r"HTTP status \w+ error \((.*?)\).*")
_LOGGED = re.compile(r"(?:DEBUG|INFO|WARN) (?:.* request for: (https?://[^\s#]+))?")
_TRIED = re.compile(r"([\w.-]+) (\d+)(?:,|$)")
_LACKING = re.compile(r"no\s+versions?\s+of\s+([\w.-]+)|([\w.-]+)\s+was\s+not\s+found\s+in")
_UNREADABLE = re.compile(
    r"Failed to (unzip|extract)|invalid\s+package\s+format|unexpected (JSON|HTML)|`Content-Type`"
)
_SPEC = r"[\w.\[\]-]+[<>=!~]+[^\s]*[\w*]"
_USER = rf"(?<!\S)({_SPEC}|(?<=versions of )\S+)"
_DEPENDS = re.compile(rf"{_USER} depends? on (?:one of: )?({_SPEC}(?: {_SPEC})*)")
_ABSENT_EXTRA = re.compile(r"The package `([\w.-]+)[^`]*` does not have an extra named")
_PROGRESS = re.compile(r"(Downloading|Downloaded|Building|Built) \S")
_BACKEND_FAILED = re.compile(r"build backend returned an error|Call to `[\w.:]+` failed")


class UvFailure(Struct, frozen=True, kw_only=True):
    """The facts in a failed `uv pip compile` that tell how to run it again."""

    unbuilt: tuple[str, str] | None
    """The name and version ("" if unknown) of the package that uv could not build."""
    backend_failed: bool
    """Its build ran, and gave no metadata."""
    lacks_setuptools: bool
    """A build stopped at `NO_SETUPTOOLS`."""
    malformed: list[tuple[str, str]]
    """The name and version of each release whose metadata uv refused."""
    too_new: list[str]
    """The packages of which --exclude-newer may have hidden a release that would do."""
    bounds: dict[str, str]
    dependents: list[str]
    """The packages whose requirements are part of a conflict."""
    output: str


def read_failure(said: str) -> UvFailure:
    unbuilt = _UNBUILT.search(said)
    return UvFailure(
        unbuilt=(unbuilt[1], unbuilt[2] or "") if unbuilt else None,
        backend_failed=bool(_BAD_BUILD.search(said)),
        lacks_setuptools=NO_SETUPTOOLS in said,
        malformed=_MALFORMED.findall(said),
        too_new=list(dict.fromkeys(map("".join, _TOO_NEW.findall(said)))),
        bounds=_read_bounds(said),
        dependents=list(dict.fromkeys(_DEPENDENT.findall(said))),
        output=said,
    )


def _read_bounds(said: str) -> dict[str, str]:
    """The first specifier that uv says is put on each package."""
    return dict(reversed(_BOUND.findall(said)))


def _make_conflict(said: str, remedy: str) -> LockConflict:
    kind = NotInCache if "network was disabled" in said else LockConflict
    return kind(said, packages=find_names(said), bounds=_read_bounds(said), remedy=remedy)


def explain_failure(failure: ToolFailed, scratch: Path, indexes: Indexes) -> GpufixError:
    said = _tidy(failure.stderr, scratch)
    if _BAD_BUILD.search(said):
        remedy = "Use a release that has a wheel for this Python, or install what its build needs."
        return _make_conflict(_shorten(said), remedy)
    if address := _REFUSED.search(said) or _FORBIDDEN.search(said) or _NOT_FETCHED.search(said):
        default = address[1].startswith(indexes.get_url(DEFAULT_SOURCE))
        brief = describe_failed_download(said)
        return SourceUnreachable(
            DEFAULT_SOURCE if default else address[1],
            f"cannot reach the index: {brief}" if brief else f"cannot reach {address[1]}:\n{said}",
            remedy="Check the network, the address and your credentials.",
        )
    if _NO_SOLUTION.search(said):
        remedy = "Loosen or remove one of the requirements named here."
        if _ABSENT.search(said):
            # A small index with no front page answers 404 just as a wrong address does.
            remedy += " If the package should be there, check its name and the index's address."
        return _make_conflict(said, remedy)
    if clone := _NOT_CLONED.search(said):
        repository = _REPOSITORY.search(failure.stderr)
        return OutsideError(
            f"git cannot get {repository[1] if repository else 'a repository'}: {clone[1]}",
            remedy="Check the network, the address, the revision and your credentials.",
        )
    if _BAD_INPUT.search(said):
        return InputError(said, remedy="Correct this requirement or option.")
    return failure


def _tidy(output: str, scratch: Path) -> str:
    """Without warnings and temporary paths. A stub appears as the version that it stands for."""
    stub = rf" ?@ {re.escape(scratch.as_uri())}/\w+/\w+-([^-]+)-py3-none-any\.whl"
    output = re.sub(stub, lambda found: "==" + found[1].replace("%2B", "+"), output)
    output = output.replace(f"{scratch}/", "")
    for path in scratch.glob("*/*.whl"):
        name, version = path.name.split("-")[:2]
        name = name.replace("_", "-")
        missing = rf"there (is no version|are no versions) of {name}(\[[^]]*\])?([<>=!~]\S+ )+"
        output = re.sub(missing, f"{name} is fixed at {version} ", output)
    return read_reason(output)


def _shorten(output: str) -> str:
    """A build's output has its subject at the top and its cause at the bottom."""
    lines = output.splitlines()
    return output if len(lines) <= 20 else "\n".join([*lines[:3], "  ...", *lines[-16:]])


def describe_failed_download(said: str) -> str | None:
    """A failed download in one line: the package, its address and the root cause. Or None."""
    first, *causes = (" ".join(part.split()) for part in re.split(r"\n\s*cause: ", said))
    if "build backend" in said or not any(map(_OF_TRANSFER.search, causes)):
        return None
    address = _FETCHED.search(" ".join(causes))
    source = f" from {address[1]}" if address and address[1] not in first else ""
    root = _STATUS.sub(r"HTTP \1", causes[-1].partition(" hint: ")[0])
    return f"{first}{source}: {root}"


def read_reason(said: str) -> str:
    """The error, without the warnings and the progress that came before it."""
    return said[max(said.find("error:"), 0) :].removeprefix("error:").strip()


def read_failed_transfer(said: str) -> str:
    """What went wrong with a download or a git clone. Empty for any other failure."""
    reason = read_reason(said)
    return describe_failed_download(reason) or (reason if "Git operation failed" in reason else "")


def find_refused_url(reason: str) -> str | None:
    """The URL for which a server wanted a login, if that is the `reason`."""
    url = REFUSAL.search(reason) and re.search(r"https?://[^\s`']+|\$\{\S+", reason)
    return url[0] if url else None


def read_request(line: str) -> str | None:
    """The URL in a line of the LOG_REQUESTS log, or "" if it has none. None for other output."""
    return (logged[1] or "") if (logged := _LOGGED.match(line)) else None


def read_retried(line: str) -> list[str]:
    """The packages of which, by this line of that log, uv tried more than one release."""
    counts = _TRIED.findall(line) if line.startswith("DEBUG Tried ") else ()
    return [name for name, count in counts if count != "1"]


def list_stated_needs(report: str) -> list[str]:
    """What a report on one line says of packages, such as "peft==0.9 needs torch>=1.13"."""
    found = ((user, " or ".join(needs.split())) for user, needs in _DEPENDS.findall(report))
    return list(dict.fromkeys(f"{user} needs {needs}" for user, needs in found))


def list_lacking_extras(said: str) -> list[str]:
    """The packages that were asked for an extra which they do not have. uv only warns of that."""
    return _ABSENT_EXTRA.findall(said)


def find_downloaded(line: str) -> str | None:
    """The package whose download this line ends. uv names only those of 1 MiB or more."""
    return found[1] if (found := re.fullmatch(r"Downloaded (\S+)", line)) else None


def is_progress(line: str) -> bool:
    return bool(_PROGRESS.match(line))


def list_absent_packages(said: str) -> list[str]:
    """The packages of which uv found no release, or not the one required."""
    return [one or other for one, other in _LACKING.findall(said)]


def has_unreadable_answer(said: str) -> bool:
    """Whether a server sent uv something that was not the page or the archive it asked for."""
    return bool(_UNREADABLE.search(said))


def has_failed_script(said: str) -> bool:
    """Whether a package's own build script ran and failed."""
    return bool(_BACKEND_FAILED.search(said))


def has_unresolved_build_requirements(said: str) -> bool:
    return "Failed to resolve requirements from" in " ".join(said.split())


def is_needed_to_build(name: str, said: str) -> bool:
    """Whether a build stopped at the constraint `name<0`, or at an import of `name`."""
    said = " ".join(said.split())
    return f"{name}<0" in said or f"No module named '{name}'" in said


def has_no_verdict(said: str) -> bool:
    """Whether a lock failed for lack of a build or a download, and not for its requirements."""
    return bool(re.search(r"(?i)--no-build|failed to (fetch|download|build)", said))
