"""Reads Python's tracebacks, from the import check or from a user's log."""

import re
from collections.abc import Iterator

from msgspec import Struct

_FRAME = re.compile(
    r'File "(?P<file>[^"\n]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>(?:init )?\S+))?'
)
_START = re.compile(r"^(.*?)Traceback \(most recent call last\)")
_ERROR = re.compile(r"(?:[\w.]+\.)?[A-Z]\w*(?:Error|Exception|Exit|NotFound|Conflict)(?::.*|$)")
_FROM_CAUSE = "was the direct cause of the following exception"
_NEXT = re.compile(rf"{_FROM_CAUSE}|During handling of the above exception")
_REVERSED = "(most recent call first)"
_DYING = re.compile(r"terminate called|what\(\)|error|fatal|fail|abort|invalid|corrupt", re.I)
_LONGEST_MESSAGE = 4000


class Frame(Struct, frozen=True):
    file: str
    code: str = ""
    function: str = ""
    """It is "<module>" while the file is being imported."""
    line: int = 0

    @property
    def compiled_name(self) -> str:
        """Cython gives the path of its build, and names the module: "init a.b" or "a.b.f"."""
        name = self.function.removeprefix("init ")
        return name if "." in name or name != self.function else ""


class Raised(Struct, frozen=True):
    """One exception of a chain."""

    message: str
    """From the name of its class on. It can have several lines."""
    frames: tuple[Frame, ...]
    """The outermost first, with those of the exceptions that were raised because of it."""

    @property
    def headline(self) -> str:
        lines = [line.strip() for line in self.message.splitlines() if line.strip()]
        return " ".join(lines[:2]) if lines and lines[0].endswith(":") else "".join(lines[:1])


def parse_traceback(text: str) -> list[Raised]:
    """The exceptions of one traceback, the one that tells most of its cause first.

    After `raise ... from error` that is the earlier one. If a fallback failed too, it is the later.
    """
    parts, links = _NEXT.split(text), _NEXT.findall(text)
    chain: list[Raised] = []
    outer: tuple[Frame, ...] = ()
    for part, link in zip(reversed(parts), reversed([*links, ""]), strict=True):
        frames, message = _parse_part(part)
        outer += frames
        chain.insert(0 if link == _FROM_CAUSE else len(chain), Raised(message, outer))
    return chain


def split_tracebacks(log: str) -> Iterator[str]:
    """Each chain of exceptions in a log, without the prefix that a launcher gave its lines."""
    lines: list[str] = []
    prefix, is_linked = re.compile(""), False
    for line in log.splitlines():
        if start := _START.match(line):
            if lines and not is_linked:
                yield "\n".join(lines)
                lines = []
            prefix, is_linked = re.compile(re.sub(r"\d+", r"\\d+", re.escape(start[1]))), False
        is_linked = is_linked or bool(_NEXT.search(line))
        lines.append(line[found.end() :] if (found := prefix.match(line)) else line)
    yield "\n".join(lines)


def parse_dump(text: str) -> tuple[Frame, ...]:
    """The frames of the main thread in what faulthandler writes at a crash, the outermost first."""
    thread = text.rpartition(_REVERSED)[2]
    return tuple(Frame(found["file"]) for found in reversed(list(_FRAME.finditer(thread))))


def find_last_words(text: str) -> str:
    """What native code wrote just before a crash, such as C++'s "terminate called after ..."."""
    lines = text.partition("Fatal Python error")[0].strip().splitlines()[-2:]
    return " ".join(line.strip() for line in lines if _DYING.search(line))


def _parse_part(text: str) -> tuple[tuple[Frame, ...], str]:
    frames: list[Frame] = []
    lines = text.splitlines()
    for at, line in enumerate(lines):
        if found := _FRAME.search(line):
            code = lines[at + 1].strip() if at + 1 < len(lines) else ""
            is_code = not (_FRAME.search(code) or _ERROR.match(code))
            function, number = found["function"] or "", int(found["line"])
            frames.append(Frame(found["file"], code if is_code else "", function, number))
        elif _ERROR.match(line) or (frames and line[:1].isalpha()):
            rest = "\n".join(lines[at:]).removesuffix("The above exception ")
            return tuple(frames), rest.strip()[:_LONGEST_MESSAGE]
    return tuple(frames), ""
