"""Puts a pasted traceback back into Python's own layout, which `tracebacks` reads.

Notebooks and rich print frames in their own ways, and a paste often loses its indentation or
its first line.
"""

import re
from collections.abc import Iterable, Iterator

_START = "Traceback (most recent call last):"
_PYTHON_FRAME = re.compile(r'File "[^"]+", line \d+')
_OTHER_FRAME = re.compile(
    r"(?:File )?(?P<file>(?:[/~]|[A-Za-z]:\\|\.\.?/)[^:*?\"<>|]{0,300}?\.py)"
    r"(?::\d+[,:]?(?: in |$)| in )(?P<function><module>|[\w.]*)"
    r"|(?:<ipython-input-|Cell In ?\[|Input In \[)"
)
_NUMBERED = re.compile(r"(?P<arrow>-*> ?|\u2771 *)?\d+(?: +|$)(?P<code>.*)")
_ERROR = re.compile(r"(?:[\w.]+\.)?[A-Z]\w*(?:Error|Exception|NotFound|Conflict):")
_HYPERLINK = re.compile(r"\[([^][]{1,300})\]\([a-z-]+:[^()]{0,600}\)")
"""Markdown, which a frame becomes when it is copied from Colab or an editor."""
_IMPORT = re.compile(r"(?:>>> )?((?:from [\w.]+ )?import [\w., ]+)")
"""People often paste only the statement and its error."""
_OWN_LINE = re.compile(r"[\w.]*(?:Error|Exception): |.{0,200}Warning: |(?:raise|except|#|\d+|-+>) ")
_INLINE = re.compile(r"""(?<=[\s`"])(?=File "[^"]+", line \d|(?:\w+\.)*[A-Z]\w+Error: )""")
_LINKS = ("The above exception", "During handling of the above")


def restore_layout(lines: Iterable[str]) -> Iterator[str]:
    """Each chain of exceptions starts with Python's first line, and only frames are indented."""
    state, before = "text", ""
    for raw in (part for whole in lines for part in _unwrap(whole)):
        line = _HYPERLINK.sub(r"\1", raw).strip(" \t|\u2502").removeprefix("E   ").strip()
        frame = _restore_frame(line)
        if "Traceback (most recent call last)" in line or line.startswith(_LINKS):
            state = "frames"
            yield line if line.startswith(_LINKS) else _START
        elif frame or _ERROR.match(line):
            if state != "frames" and (frame or not before.endswith(":")):
                yield _START
                if not frame and (statement := _IMPORT.fullmatch(before)):
                    yield from ('  File "<stdin>", line 1, in <module>', f"    {statement[1]}")
            state = "frames" if frame else "text"
            yield frame or line
        elif state != "frames":
            yield line
        elif not (numbered := _NUMBERED.match(line)):
            yield f"    {line}"
        elif numbered["arrow"]:
            yield f"    {numbered['code']}"
        before = line or before


def list_loose_lines(lines: Iterable[str]) -> Iterator[str]:
    """Those that may hold a message without the name of its exception."""
    return (line for line in lines if not _OWN_LINE.match(line.strip()))


def _unwrap(line: str) -> list[str]:
    """A title, a sentence or a paste without line ends has frames and errors inside a line."""
    text = line.strip().strip("`")
    return [text] if _OWN_LINE.match(text) else _INLINE.split(text)


def _restore_frame(line: str) -> str:
    if _PYTHON_FRAME.match(line):
        return f"  {line}"
    if not (found := _OTHER_FRAME.match(line)):
        return ""
    return f'  File "{found["file"] or "<cell>"}", line 1, in {found["function"] or "<module>"}'
