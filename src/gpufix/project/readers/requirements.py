"""Reads requirements files, and the same lines in an environment.yml or on the command line."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urljoin

from msgspec import Struct
from msgspec.structs import replace

from gpufix.errors import InputError
from gpufix.lockfiles.pip_lines import FILE_WIDE, check_length, logical_lines, split_line
from gpufix.project.draft import Draft
from gpufix.project.model import Entry
from gpufix.project.readers.listings import CONDA_LISTING, without_pip_list
from gpufix.project.renames import installable
from gpufix.project.syntax.pip_specs import modernised, pip_entry, with_plain_variables
from gpufix.system.redaction import without_credentials
from gpufix.system.textfiles import decode_text
from gpufix.system.variables import expanded

INCLUDE_DEPTH = 50
_REMOTE = re.compile(r"(?i)https?://")


class Scope(Struct, frozen=True):
    """Where lines are being read."""

    start: Path
    """What relative requirements start from. Unlike -r, they do not follow an include."""
    chain: tuple[str, ...] = ()
    """The paths or URLs of the files that led here, this one last."""
    constraints: bool = False


def read(path: Path, text: str, draft: Draft) -> None:
    _read_text(text, str(path), Scope(path.parent, (str(path),)), draft)


def _read_text(text: str, name: str, scope: Scope, draft: Draft) -> None:
    lines = ((f"{name}:{number}", line) for number, line in logical_lines(text))
    if CONDA_LISTING.search(text) and not scope.constraints:
        from gpufix.project.readers.conda_lines import read_listing

        read_listing(lines, scope, draft)
    else:
        read_lines(without_pip_list(lines, draft), scope, draft)


def read_lines(lines: Iterable[tuple[str, str]], scope: Scope, draft: Draft) -> None:
    """Add `lines`, each an origin and a logical line, to `draft`."""
    for origin, line in lines:
        text, options = split_line(line, origin)
        editable, hashes = False, []
        for name, value in options:
            if name == "--editable":
                text, editable = f"{value} {text}".strip(), True
            elif name == "--hash":
                hashes.append(_checked_hash(value, text, origin))
            else:
                _take_option(name, value, origin, scope, draft)
        if text:
            entry = parsed_entry(text, origin, scope.start, draft, editable=editable)
            if kept := installable(replace(entry, hashes=tuple(hashes)), draft):
                (draft.constraints if scope.constraints else draft.entries).append(kept)


def parsed_entry(
    text: str, origin: str, start: Path, draft: Draft, *, editable: bool = False
) -> Entry:
    """One requirement, whose relative path starts from `start`."""
    check_length(text, origin)
    text = _mended(text, origin, draft)
    return pip_entry(text, origin, start=start, folder=draft.folder, editable=editable)


def lines_in(path: Path, draft: Draft) -> list[tuple[str, str]]:
    """The text and origin of each requirement in a file that another format refers to."""
    before, draft.entries = draft.entries, []
    read(path, draft.text_of(path), draft)
    found, draft.entries = draft.entries, before
    return [(entry.text.removeprefix("-e "), entry.origin) for entry in found]


def _checked_hash(value: str, requirement: str, origin: str) -> str:
    if not requirement:
        remedy = "End the line before it with a backslash."
        raise InputError("--hash follows no requirement", where=origin, remedy=remedy)
    if not re.fullmatch(r"(?i)sha(256|384|512):[0-9a-f]+", value):
        raise InputError("malformed --hash", where=origin, remedy="Write --hash=sha256:DIGEST.")
    return value.lower()


def _mended(text: str, origin: str, draft: Draft) -> str:
    text = with_plain_variables(text, origin)
    if (modern := modernised(text)) != text:
        name = re.split(r"[^\w.-]", text)[0]
        draft.report(name, text, modern, "today's installers refuse the old spelling", origin)
    return modern


def _take_option(name: str, value: str, origin: str, scope: Scope, draft: Draft) -> None:
    written = f"{name} {value}".strip()
    if name in ("--requirement", "--constraint"):
        constraints = name == "--constraint"  # pip installs even a -r file that a -c file names.
        _include(value, origin, replace(scope, constraints=constraints), draft)
    elif name == "--index-url":
        draft.set_index(_place(value, scope), origin)
    elif name == "--extra-index-url":
        draft.extra_index_urls.append(_place(value, scope))
    elif name == "--find-links":
        draft.find_links.append(_place(value, scope))
    elif name in FILE_WIDE:
        draft.pip_options.append(written)
    else:
        draft.report(name, written, "", "a lock cannot hold this option", origin)


def _place(value: str, scope: Scope) -> str:
    """A folder beside the file by its absolute path; anything else as it is."""
    beside = _beside(value, scope)
    return os.path.realpath(beside) if os.path.exists(beside) else value  # noqa: PTH110


def _beside(value: str, scope: Scope) -> str:
    """The path or URL that `value` means in the file that is being read."""
    current = scope.chain[-1] if scope.chain else ""
    if _REMOTE.match(value):
        return value
    if _REMOTE.match(current):
        return urljoin(current, value)
    if value.startswith("file:"):
        value = unquote(re.sub(r"^file:(//(/(?=[A-Za-z]:))?)?", "", value).replace("%00", "%2500"))
    return str(Path(current).parent / value.replace("\\", "/"))


def _include(value: str, origin: str, scope: Scope, draft: Draft) -> None:
    place = _beside(expanded(value, where=origin), scope)
    shown = without_credentials(value if _REMOTE.match(place) else place)
    identity = _identity(place)
    if identity in map(_identity, scope.chain):
        problem = f"{shown} includes itself, directly or through other files"
        raise InputError(problem, where=origin, remedy="Remove this line.")
    if len(scope.chain) > INCLUDE_DEPTH:
        problem = f"includes are nested more than {INCLUDE_DEPTH} deep"
        raise InputError(problem, where=origin, remedy="Include the files from one place.")
    if (identity, scope.constraints) not in draft.included:
        draft.included.add((identity, scope.constraints))
        try:
            text = _text_at(place, draft)
        except InputError as error:
            raise InputError(
                f"{shown}: {error.message}", where=origin, remedy=error.remedy
            ) from None
        _read_text(text, shown, replace(scope, chain=(*scope.chain, place)), draft)


def _identity(place: str) -> str:
    return place if _REMOTE.match(place) else os.path.realpath(place)


def _text_at(place: str, draft: Draft) -> str:
    if not _REMOTE.match(place):
        return draft.text_of(Path(place))
    if draft.fetch is None:
        raise InputError("this file is not on disk", remedy="Download it, and include the copy.")
    return decode_text(draft.fetch(place), where="")
