"""Under a date, a git line that names no commit gets the last one of that day."""

import hashlib
import logging
import re
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.errors import OutsideError
from gpufix.findings import Change
from gpufix.paths import get_cache_dir, make_large_scratch
from gpufix.project.model import Entry, Project
from gpufix.system.textfiles import read_text_or_empty, remember
from gpufix.system.tools import run_tool

log = logging.getLogger(__name__)

_OPEN_LINE = re.compile(
    r"git\+(?P<url>(?:https?|file)://[^@\s#$]+)(?:@(?P<branch>main|master))?(?=[\s#]|$)"
)
_SECONDS = 300


def date_repositories(project: Project, day: str) -> tuple[Project, list[Change]]:
    """A repository that cannot be read is left to uv, which then says why."""
    changes = []

    def pin(entry: Entry) -> Entry:
        found = _OPEN_LINE.search(entry.text) if day and entry.installer == "pip" else None
        if not (found and (commit := _find_commit(found["url"], found["branch"], day))):
            return entry
        fixed, reason = f"git+{found['url']}@{commit}", f"that was its last commit on {day}"
        changes.append(Change(entry.name or found["url"], found[0], commit[:12], reason, "build"))
        wanted = entry.requirement and Requirement(str(entry.requirement).replace(found[0], fixed))
        return replace(entry, text=entry.text.replace(found[0], fixed), requirement=wanted)

    return replace(project, entries=tuple(map(pin, project.entries))), changes


def _find_commit(url: str, branch: str | None, day: str) -> str:
    note = (
        get_cache_dir() / "commits" / hashlib.sha256(f"{url} {branch} {day}".encode()).hexdigest()
    )
    if commit := read_text_or_empty(note):
        return commit
    log.info("Reading the history of %s", url)
    quiet = {"GIT_TERMINAL_PROMPT": "0"}
    with suppress(OutsideError), make_large_scratch() as folder:
        clone = ["git", "clone", "-q", "--bare", "--single-branch", "--filter=tree:0"]
        clone += [f"--branch={branch}"] if branch else []
        run_tool([*clone, "--", url, folder / "git"], env=quiet, seconds=_SECONDS)
        search = ["rev-list", "-1", "--first-parent", f"--before={day}T23:59:59Z", "HEAD"]
        commit = run_tool(["git", "--git-dir", folder / "git", *search], env=quiet).strip()
        remember(note, commit)
    return commit
