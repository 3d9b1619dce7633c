"""What the ELF and PE readers share: their records, their error, and bounds-checked reads."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from gpufix.errors import InputError

WINDOW = 2**24
"""About how much of a file a long read keeps in memory."""
_LONGEST_MATCH = 2**10


class Unreadable(InputError):
    """The file is missing, truncated, corrupt, or not a 64-bit ELF or PE file."""


class NativeFile(Struct, frozen=True, kw_only=True):
    """What the loader reads of a library or program."""

    format: Literal["elf", "pe"]
    machine: str
    """The processor: "x86_64", "aarch64", or else the number that the format gives it."""
    soname: str = ""
    """For a DLL, the name in its export table."""
    needed: tuple[str, ...] = ()
    """In the order that they are loaded. DLL names keep the file's letter case."""
    delay_loaded: tuple[str, ...] = ()
    """DLLs that are loaded at their first call."""
    rpath: tuple[str, ...] = ()
    """Folders as written, with `$ORIGIN` unexpanded."""
    runpath: tuple[str, ...] = ()


class Import(NamedTuple):
    name: str
    version: str
    """Empty if any version serves."""
    library: str
    """The library that it was linked from. ELF records that only for versioned symbols."""


class ImportFilter(NamedTuple):
    """Selects the imports from `libraries`, and the unversioned ones that start with `prefix`."""

    libraries: frozenset[str]
    """In lower case."""
    prefix: re.Pattern[bytes] | None = None

    def names(self, library: str) -> bool:
        return library.lower() in self.libraries

    def selects(self, symbol: Import) -> bool:
        if symbol.library:
            return self.names(symbol.library)
        return bool(self.prefix and self.prefix.match(symbol.name.encode()))


def select_undefined(
    defined: frozenset[tuple[str, str]], symbols: frozenset[Import]
) -> frozenset[Import]:
    """The `symbols` that are not among the `defined` pairs of name and version."""
    names = {name for name, _ in defined}
    return frozenset(
        s
        for s in symbols
        if not ({(s.name, s.version), (s.name, "")} & defined if s.version else s.name in names)
    )


class Span(NamedTuple):
    start: int
    end: int


class Image:
    """A file's bytes. A read that is out of range raises ValueError or struct.error."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        # Linkers let names share their endings, but a corrupt file can make each name as long
        # as the whole table, which would take quadratic time and memory.
        self._text_left = 4 * len(data)

    def span(self, start: int, size: int) -> Span:
        if start + size > len(self.data):
            raise ValueError("it is truncated")
        return Span(start, start + size)

    def read_table(self, row: struct.Struct, start: int, count: int) -> Iterator[tuple[int, ...]]:
        return row.iter_unpack(self.data[slice(*self.span(start, count * row.size))])

    def read_text(self, start: int, limit: int) -> str:
        """The string from `start` to a NUL that comes before `limit`."""
        end = self.data.find(b"\0", start, limit)
        self._text_left -= end - start
        if end < 0 or self._text_left < 0:
            raise ValueError("its table of names is corrupt")
        return self.data[start:end].decode("utf-8", "replace")

    def search(self, pattern: re.Pattern[bytes], span: Span) -> tuple[bytes, ...] | None:
        """The groups of the first match of a short pattern, in bounded memory."""
        for start in range(*span, WINDOW):
            found = pattern.search(self.data, start, min(start + WINDOW + _LONGEST_MATCH, span.end))
            # A match in the overlap may be cut short, and the next window has it whole.
            if found and found.start() < start + WINDOW:
                return found.groups()
            self.release()
        return None

    def release(self) -> None:
        """Give back the pages that were read. Until then they count as the process's memory."""
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows has no such call.
            self.data.madvise(mmap.MADV_DONTNEED)


@contextmanager
def map_file(path: Path) -> Iterator[mmap.mmap]:
    """Map the file, so that only the pages used are read; any fault becomes `Unreadable`."""
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise ValueError("it is not a file" if path.exists() else "it does not exist")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except (struct.error, OverflowError) as error:
        raise Unreadable("unreadable: it is truncated or corrupt", where=str(path)) from error
    except (ValueError, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unreadable(f"unreadable: {reason}", where=str(path)) from error
