"""The shell commands in a repository's pages, scripts, Dockerfiles and notebooks. None is run."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cached_property

from msgspec import Struct

from gpufix.errors import InputError
from gpufix.project.model import Origin, Strength
from gpufix.repository.tree import Tree
from gpufix.system.textfiles import read_text

_MOST_OF_A_KIND = 40
_LONGEST_LINE = 4000


class PageKind(IntEnum):
    """The most trusted first."""

    README = 0
    GUIDE = 1
    INSTALLER = 2
    IMAGE = 3
    SIDE_FILE = 4
    """A dependency file beside the main one."""
    NOTEBOOK = 5
    SCRIPT = 6


_TEXT = r"(\.(md|rst|txt))?"
_NAMES = {
    PageKind.README: rf"readme{_TEXT}",
    PageKind.GUIDE: rf"(docs?/(en/)?)?(install(ation)?|setup|get(ting)?[_-]started){_TEXT}",
    PageKind.INSTALLER: r"([^/]+/)?[^/]*(install|setup|env)[^/]*\.sh",
    PageKind.IMAGE: r"(docker/)?[^/]*dockerfile[^/]*|cog\.ya?ml",
    PageKind.NOTEBOOK: r"([^/]+/|(docs?|examples|notebooks)/[^/]+/)?[^/]*\.ipynb",
    PageKind.SCRIPT: r"([^/]+/){0,2}[^/]*\.sh",
}
_CODE_SPAN = re.compile(r"`+([^`]+)`+|<code>(.*?)</code>")
_PROMPT = re.compile(r"(?:[\s>$!%*-]|\d+\.\s|\(\w+\)|RUN\s|sudo\s|--mount\S+|[A-Z_]+=\S*\s)*")
_END = re.compile(r"&&|\|\||;\s|\s\|\s|\s#|\s[12]?>+\s")
_PROGRAM = re.compile(
    r"(\S*/)?(pip|python|conda|mamba|micromamba|uv|mim|torchrun|accelerate|deepspeed|streamlit"
    r"|mpiexec|mpirun|srun|bash|sh|apt|apt-get|brew)[\d.]*\s|\S+\.sh\b",
    re.IGNORECASE,
)
_CELL_LINE = re.compile(r'\s*(?:"source": *\[?)?("\s*[!%].*")[\],\s]*')


class Page(Struct, frozen=True):
    file: str
    kind: PageKind
    path: str
    lines: tuple[str, ...]

    def locate(self, line: int) -> Origin:
        return Origin(self.path, line, Strength.SUGGESTED)


class Command(Struct, frozen=True):
    words: tuple[str, ...]
    page: Page
    line: int


class Pages:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @cached_property
    def all(self) -> list[Page]:
        """The most trusted first."""
        files = sorted(self._tree.files, key=lambda file: (file.count("/"), file))
        shallow = [file for file in files if file.count("/") <= 2]
        found: dict[str, Page] = {}
        for kind, pattern in _NAMES.items():
            named = [file for file in shallow if re.fullmatch(pattern, file.lower())]
            for file in (file for file in named[:_MOST_OF_A_KIND] if file not in found):
                with suppress(InputError):  # A page that cannot be read is only less evidence.
                    path = self._tree.folder / file
                    found[file] = Page(file, kind, str(path), tuple(read_text(path).split("\n")))
        return list(found.values())

    @cached_property
    def commands(self) -> list[Command]:
        return [command for page in self.all for command in _read_commands(page)]

    def list_prose(self) -> list[Page]:
        return [page for page in self.all if page.kind <= PageKind.GUIDE]


def _read_commands(page: Page) -> Iterator[Command]:
    for number, line in _join_lines(page):
        spans = ("".join(groups) for groups in _CODE_SPAN.findall(line))
        for text in (part for piece in (line, *spans) for part in _END.split(piece)):
            text = _PROMPT.sub("", text, count=1)
            if _PROGRAM.match(text) and "`" not in text:
                with suppress(ValueError):  # An open quote: it is a sentence.
                    yield Command(tuple(shlex.split(text)), page, number)


def _join_lines(page: Page) -> Iterator[tuple[int, str]]:
    """Each line with those that a backslash adds to it, and the number of the first."""
    start, text = 0, ""
    for number, line in enumerate(page.lines, 1):
        line = line.replace("\xa0", " ").rstrip()
        if page.kind == PageKind.NOTEBOOK:
            line = _read_cell_line(line)
        start, text = start or number, text + line.removesuffix("\\")
        if not line.endswith("\\") or len(text) > _LONGEST_LINE:
            if 0 < len(text) <= _LONGEST_LINE:
                yield start, text
            start, text = 0, ""


def _read_cell_line(line: str) -> str:
    if len(line) <= _LONGEST_LINE and (found := _CELL_LINE.fullmatch(line)):
        with suppress(ValueError):
            return str(json.loads(found[1])).strip()
    return ""
