"""Tells from an archive's files whether it holds CUDA sources, or only stands in for a package."""

import logging
import re
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

import gpufix
from gpufix.catalog.source_packages import load_placeholder_signs
from gpufix.catalog.sources import DEFAULT_SOURCE, load_wheel_sources
from gpufix.errors import OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.model import Download
from gpufix.paths import get_cache_dir, make_large_scratch
from gpufix.solver.pip.sdists import list_members
from gpufix.system.textfiles import remember

log = logging.getLogger(__name__)

SMALL = 1 << 16
"""No placeholder is larger, in bytes."""
COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".f", ".f90", ".rs")
_DESCRIPTIONS = re.compile(r"PKG-INFO|ERROR\.txt|pyproject\.toml|setup\.py|.*\.dist-info/METADATA")
_MODULE = re.compile(r"(src/)?[^/]+/__init__\.py")
_READ = re.compile(f"{_DESCRIPTIONS.pattern}|{_MODULE.pattern}")
_RAISES = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?\r?\n)*raise\s")
_PACKAGING = re.compile(
    r"(.*/)?[^/]*\.(dist|egg)-info/(?!requires\.txt).*|[A-Z][A-Z_-]*(\.(txt|md|rst|in))?"
    r"|setup\.(py|cfg)|pyproject\.toml|\.gitignore"
)
_REQUIRES = re.compile(r"(?m)^Requires-Dist:|install_requires")


class Contents(Struct, frozen=True, kw_only=True):
    kernels: bool = False
    """It holds .cu files."""
    compiles: bool = False
    """It holds sources for a compiler."""
    hollow: bool = False
    """It requires nothing, and holds no code but a module that raises an error at once."""
    raises: bool = False
    """It has such a module."""
    refuses: bool = False
    """It holds no package, and says that it is a placeholder."""
    fetches_from: str = ""
    """The index from which its build downloads the real wheel."""
    names_source: bool = False
    """Its text points to the source that has the real wheels of most placeholders."""


def find_contents(name: str, file: Download, indexes: Indexes) -> Contents | None:
    """Each file is downloaded for this at most once. None if it cannot be had."""
    if not kept_files.is_sha256(file.sha256):
        return None
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_locate_note(file.sha256).read_bytes(), type=Contents)

    def read() -> Contents | None:
        with suppress(OutsideError), make_large_scratch() as folder:
            listed = () if file.url else indexes.list_files(DEFAULT_SOURCE, "", name)
            if url := next((f.url for f in listed if f.sha256 == file.sha256), file.url):
                log.debug("Looking into %s", file.filename)
                indexes.download(url, folder / "archive", file.sha256)
                return note_contents(folder / "archive", file.sha256, file.filename)
        return None

    return indexes.remember((Contents, file.sha256), read)


def note_contents(archive: Path, sha256: str, filename: str) -> Contents | None:
    """Read a file that is at hand, so that `find_contents` need not download it."""
    try:
        contents = _read_contents(archive, is_wheel=filename.endswith(".whl"))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError):
        return None
    remember(_locate_note(sha256), msgspec.json.encode(contents).decode())
    return contents


def _locate_note(sha256: str) -> Path:
    return get_cache_dir() / "contents" / gpufix.__version__ / sha256


def _read_contents(archive: Path, *, is_wheel: bool) -> Contents:
    members = list(list_members(archive, _READ, SMALL, is_wheel=is_wheel))
    code = [
        path
        for path, size, text in members
        if size and not (_PACKAGING.fullmatch(path) or _RAISES.match(text))
    ]
    kernels = any(path.endswith(".cu") for path in code)
    compiles = any(path.endswith(COMPILED) for path in code)
    if archive.stat().st_size > SMALL:
        return Contents(kernels=kernels, compiles=compiles)
    signs = load_placeholder_signs()
    text = "\n".join(text for path, _, text in members if _DESCRIPTIONS.fullmatch(path))
    named = re.search(r"""(?m)^index_url *= *["'](https?://[^\s"']+)""", text)
    index = named[1] if named else load_wheel_sources()[signs.source].root
    is_stub = re.search(rf"""(?m)^build-backend *= *["']({signs.backends})["']""", text)
    bare = not _REQUIRES.search(text)
    return Contents(
        kernels=kernels,
        compiles=compiles,
        hollow=bare and not code,
        raises=any(_MODULE.fullmatch(path) and _RAISES.match(text) for path, _, text in members),
        refuses=bare and all("/" not in p for p in code) and bool(re.search(signs.said, text)),
        fetches_from=index.rstrip("/") if is_stub else "",
        names_source=bool(re.search(signs.source_words, text)),
    )
