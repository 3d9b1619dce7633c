"""A project while it is being read. Every reader adds to one draft."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpufix.catalog.sources import locate
from gpufix.errors import InputError
from gpufix.findings import Change
from gpufix.project.model import Entry, Project, Selection
from gpufix.project.syntax.pip_specs import modernised
from gpufix.system.redaction import without_credentials
from gpufix.system.textfiles import read_text
from gpufix.system.variables import with_named_login
from gpufix.versions import intersect

MOST_LINES = 200_000


@dataclass
class Draft:
    folder: Path
    fetch: Callable[[str], bytes] | None = None
    """Gets an included file that is given by URL."""
    selection: Selection = field(default_factory=Selection)
    offered: dict[str, set[str]] = field(default_factory=dict)
    """The names that the files have for an "extra" and a "group"."""
    entries: list[Entry] = field(default_factory=list)
    constraints: list[Entry] = field(default_factory=list)
    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    logins: list[str] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    pythons: list[str] = field(default_factory=list)
    conda: bool = False
    name: str = ""
    files: list[Path] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    included: set[tuple[str, bool]] = field(default_factory=set)
    """The files that were included, and whether as constraints."""

    def text_of(self, path: Path) -> str:
        """Read `path` as one of the project's files."""
        text = read_text(path)
        if text.count("\n") > MOST_LINES:
            problem = f"longer than the limit of {MOST_LINES:,} lines"
            raise InputError(problem, where=str(path), remedy="Check that this is the right file.")
        self.files.append(path)
        return text

    def report(self, name: str, before: str, after: str, reason: str, origin: str) -> None:
        """Record that a line was not taken as written. `after` is "" if it was left out."""
        name, before, after = map(without_credentials, (name, before, after))
        self.changes.append(Change(name, before, after, f"{reason} ({origin})", "spelling"))

    def limit_python(self, specifier: str, origin: str) -> None:
        series = re.sub(r"(==\s*\d+\.\d+)\s*(?=[,|]|$)", r"\1.*", modernised(specifier.strip()))
        try:
            self.pythons.append("|".join(str(SpecifierSet(one)) for one in series.split("|")))
        except InvalidSpecifier:
            problem = f"not a range of Python versions: {specifier[:80]!r}"
            raise InputError(problem, where=origin, remedy="Write it as >=3.10.") from None

    def set_index(self, url: str, origin: str) -> None:
        """The last one wins, as with pip, but a GPU index never displaces another."""
        earlier, self.index_url = self.index_url, url
        if earlier is None or earlier == url:
            return
        if locate(url):
            self.index_url = earlier
            self.extra_index_urls.append(url)
        elif locate(earlier):
            self.extra_index_urls.append(earlier)
        else:
            self.report("--index-url", earlier, url, "the last index line wins", origin)

    def add_login(self, url: str, name: str, prefix: str) -> None:
        """Note the login of the index `name`, if variables that start with `prefix` give one."""
        if (named := with_named_login(url, name, prefix)) != url:
            self.logins.append(named)

    def project(self) -> Project:
        return Project(
            entries=tuple(self.entries),
            constraints=tuple(self.constraints),
            index_url=self.index_url,
            extra_index_urls=tuple(dict.fromkeys(self.extra_index_urls)),
            find_links=tuple(dict.fromkeys(self.find_links)),
            logins=tuple(dict.fromkeys(self.logins)),
            pip_options=tuple(dict.fromkeys(self.pip_options)),
            channels=tuple(dict.fromkeys(self.channels)),
            python=intersect(*self.pythons),
            conda=self.conda,
            name=self.name,
            folder=self.folder,
            files=tuple(dict.fromkeys(self.files)),
            changes=tuple(self.changes),
        )
