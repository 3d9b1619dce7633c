"""The day of a project's code: from its history, or else from its pins and its README."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.catalog.providers import list_listed_modules
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.errors import OutsideError
from gpufix.indexes.client import Indexes, map_concurrently
from gpufix.project.model import Entry, Project
from gpufix.repository.model import ProjectDate
from gpufix.repository.pages import Pages
from gpufix.system.tools import run_tool
from gpufix.target import Platform
from gpufix.versions import admits, find_exact_version

_YEAR = timedelta(365)
_AFTER_A_PAPER = timedelta(180)
_AFTER_A_PIN = timedelta(60)
_BUSY_DAYS = 3
"""So many days with commits within a year are work on the code. Fewer are stray fixes."""
_MOST_COMMITS, _MOST_PINS, _FEWEST_PINS = 400, 30, 3
_PAPER = re.compile(r"(?i)arxiv\S*?[:/ ](\d\d)(0[1-9]|1[0-2])\.\d{4,5}")
_CITED_YEAR = re.compile(r"""(?i)\byear\s*=\s*["{]*(20\d\d)""")

_Clue = tuple[date, str]


def find_date(
    project: Project, pages: Pages, platform: Platform, indexes: Indexes, today: date
) -> ProjectDate:
    """A project that was worked on in the last year gets no day."""
    days = _list_commit_days(project.folder)
    lines = (*project.entries, *project.constraints)
    stack = max(_date_stack(lines, platform), default=None)
    clue = _read_history(days)
    if len(days) < 2:  # A shallow clone or a single upload shows only when the code was there.
        clues = [*_date_pins(project, indexes), *_date_papers(pages, today)]
        clues += _date_stack([line for line in lines if "==" in line.specifier], platform)
        own = max(clues, default=None)
        clue = own if own and not (clue and clue[0] - own[0] < _YEAR) else clue
    clue = max(clue, stack) if clue and stack else clue
    if clue is None or today - clue[0] < _YEAR:
        return ProjectDate("")
    return ProjectDate(clue[0].isoformat(), clue[1])


def find_old_day(folder: Path, today: date) -> str:
    """The day that the history alone gives. Empty if it gives none, or a recent one."""
    clue = _read_history(_list_commit_days(folder))
    return clue[0].isoformat() if clue and today - clue[0] >= _YEAR else ""


def find_last_change(file: Path) -> str:
    """The day of the file's last commit; empty if there is none."""
    days = _list_commit_days(file.parent, f":(literal){file.name}")
    return days[0].isoformat() if days else ""


def _list_commit_days(folder: Path, files: str = "*.py") -> list[date]:
    """The days on which such files changed, the latest first."""
    folder = folder.absolute()
    if not any((place / ".git").exists() for place in (folder, *folder.parents)):
        return []
    # Unlike `git log`, rev-list runs no program that the checkout's settings name.
    command = ["git", "rev-list", f"-{_MOST_COMMITS}", "--timestamp", "HEAD", "--", files]
    with suppress(OutsideError, ValueError, OverflowError):
        lines = run_tool(command, cwd=folder, env={"GIT_NO_LAZY_FETCH": "1"}).splitlines()
        return sorted({date.fromtimestamp(int(line.split()[0])) for line in lines}, reverse=True)
    return []


def _read_history(days: Sequence[date]) -> _Clue | None:
    for day, earlier in zip(days, days[_BUSY_DAYS - 1 :], strict=False):
        if day - earlier <= _YEAR:
            return day, "when its code was last worked on"
    first_year = (day for day in days if day - days[-1] <= _YEAR)
    return (next(first_year), "when its code was written") if days else None


def _date_stack(lines: Sequence[Entry], platform: Platform) -> Iterator[_Clue]:
    """The code is no older than the first release that it allows of a GPU package."""
    catalog = Catalog()
    for entry in lines:
        if entry.name and entry.name in packages() and re.search("[>=~]=", entry.specifier):
            plain = re.sub(r"\+[\w.]+", "", entry.specifier)
            names = (entry.name, *(n for n in packages()[entry.name].modules if n in packages()))
            builds = (build for name in names for build in catalog.builds(name, platform))
            days = (b.released for b in builds if b.released and admits(plain, b.version))
            if day := min(days, default=""):
                yield date.fromisoformat(day) + _AFTER_A_PIN, _describe_pin(entry)


def _date_pins(project: Project, indexes: Indexes) -> Iterator[_Clue]:
    """A pin or two may only hold back one package, and a file may be uploaded years late."""
    exact = (
        e for e in project.entries if _is_on_default_index(e) and find_exact_version(e.specifier)
    )
    pins = list(exact)[:_MOST_PINS]

    def find_clue(entry: Entry) -> _Clue | None:
        version = re.escape(find_exact_version(entry.specifier) or "")
        files = indexes.list_files(DEFAULT_SOURCE, "", entry.name or "")
        own = (f for f in files if re.search(rf"-{version}(\.0)?(-|\.tar|\.zip)", f.filename))
        day = min((file.upload_time[:10] for file in own if file.upload_time), default="")
        return (date.fromisoformat(day) + _AFTER_A_PIN, _describe_pin(entry)) if day else None

    if len(pins) >= _FEWEST_PINS and not indexes.offline:
        clues = sorted(filter(None, map_concurrently(find_clue, pins, indexes)))
        yield from clues[: len(clues) - len(clues) // 10][-1:]


def _is_on_default_index(entry: Entry) -> bool:
    """There, conda's `tk` or `xz` is another project."""
    if not entry.name or entry.index:
        return False
    is_known = entry.name in packages() or bool(list_listed_modules(entry.name))
    return entry.installer == "pip" or entry.build.startswith("py") or is_known


def _date_papers(pages: Pages, today: date) -> Iterator[_Clue]:
    for page in pages.list_prose():
        for number, line in enumerate(page.lines, 1):
            days = [date(2000 + int(year), int(month), 1) for year, month in _PAPER.findall(line)]
            days += [date(int(year), 1, 1) for year in _CITED_YEAR.findall(line)]
            reason = f"soon after the newest paper that it cites ({page.locate(number)})"
            yield from ((day + _AFTER_A_PAPER, reason) for day in days if day <= today)


def _describe_pin(entry: Entry) -> str:
    return f"soon after {entry.name}{entry.specifier} came out ({entry.origin})"
