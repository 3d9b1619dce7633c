"""Reads as little of an unlisted wheel as tells whether to measure it, and then measures it.

It reads the listing, and then the start of each library. If that would take a good part of the
wheel, or the wheel has to be measured, it is downloaded whole and kept for `apply`.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from posixpath import basename
from zipfile import BadZipFile, ZipFile, ZipInfo

from msgspec.structs import replace
from remotezip import RemoteZipError
from urllib3.exceptions import HTTPError

from gpufix.binaries.signs import has_gpu_sign
from gpufix.catalog.builds import Build
from gpufix.catalog.imports import is_of_gpu_stack
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.ordinary import has_cuda_sign
from gpufix.catalog.packages import packages
from gpufix.catalog.source_packages import load_host
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.errors import GpufixError, InputError, OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.client import Indexes
from gpufix.indexes.contents import fetch_file
from gpufix.indexes.downloads import open_remote_zip, read_member_chunks
from gpufix.indexes.pace import TooSlow
from gpufix.indexes.pages import IndexFile
from gpufix.measurement.contents import NATIVE_FILES
from gpufix.measurement.learner import measure_release
from gpufix.measurement.releases import IndexRelease

_CHUNK = 2**16
_REQUEST = 2**18
"""About as many bytes as arrive in the time that one more request takes."""
_SMALL = 4 * _REQUEST
_LEAST_ANNOUNCED = 10
"""In MB."""
_LONGEST_START = 2**22
"""Where a library's names have not ended by now, they are taken to lie at its end."""
_LARGEST_BLIND = 2**28
"""With no sign of CUDA and no range requests, a larger wheel is not worth its download."""


class _TooCostly(Exception):
    """The parts that have to be read are a good share of the whole."""


def measure_if_suspect(release: IndexRelease, indexes: Indexes) -> list[Build]:
    """Empty if its wheel has no sign of a GPU. Raises a GpufixError if that cannot be read."""
    file = release.sample
    if not file.url.startswith("file:") and not kept_files.find(file.sha256, file.filename):
        file = replace(file, size=file.size or indexes.fetch_size(file.url))
        if (file.size or 0) > _SMALL and (found := _read_parts(release, file, indexes)) is not None:
            return found
    megabytes = (file.size or 0) // 10**6
    why = f"it may hold GPU code ({megabytes} MB)" if megabytes >= _LEAST_ANNOUNCED else ""
    with fetch_file(file, indexes, why) as (_, path):
        try:
            with ZipFile(path) as archive:
                natives = _list_natives(archive)
                starts = (_read_chunks(archive, member) for member in natives)
                suspect = _is_named_suspect(release, natives) or any(map(_has_sign, starts))
        except (BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise InputError(f"not a readable wheel: {error}", where=file.filename) from error
        return _measure(release, replace(file, url=path.as_uri()), indexes) if suspect else []


def _measure(release: IndexRelease, file: IndexFile, indexes: Indexes) -> list[Build]:
    """A lock does not keep the upload date, which tells which host an extension was built for."""
    if release.source == DEFAULT_SOURCE and not file.upload_time:
        with suppress(GpufixError):
            listed = indexes.list_files(DEFAULT_SOURCE, "", release.name)
            dates = (one.upload_time for one in listed if one.filename == file.filename)
            file = replace(file, upload_time=next(dates, ""))
    return measure_release(replace(release, files={file: release.files[release.sample]}), indexes)


def _read_parts(release: IndexRelease, file: IndexFile, indexes: Indexes) -> list[Build] | None:
    """None if the whole wheel is needed. After a failure too: its download says what is wrong."""
    url, size = indexes.logins.with_token(file.url), file.size or 0
    failures = (OSError, HTTPError, RemoteZipError, BadZipFile, zlib.error, TooSlow)
    with suppress(_TooCostly, *failures):
        if not (archive := open_remote_zip(url, indexes.session, size)):
            if size > _LARGEST_BLIND and not has_cuda_sign(release.name):
                raise OutsideError(f"it has {size // 10**6} MB, and its server sends no parts")
            return None
        with archive:
            natives = _list_natives(archive)
        if not _is_named_suspect(release, natives):
            read = partial(read_member_chunks, indexes.session, url)
            if not any(map(_has_sign, _limit_cost(natives, read, size // 2))):
                return []
        # NVIDIA's own libraries are measured by their names.
        own = (member for member in natives if not parse_library(basename(member.filename)))
        if sum(member.compress_size + _REQUEST for member in own) < size // 4:
            return _measure(release, release.sample, indexes)
    return None


def _list_natives(archive: ZipFile) -> list[ZipInfo]:
    """The largest first, since that is the likeliest to hold GPU code."""
    members = archive.infolist()
    natives = (
        m for m in members if any(fnmatchcase(basename(m.filename), g) for g in NATIVE_FILES)
    )
    return sorted(natives, key=lambda member: -member.compress_size)


def _read_chunks(archive: ZipFile, member: ZipInfo) -> Iterator[bytes]:
    with archive.open(member) as file:
        yield from iter(partial(file.read, _CHUNK), b"")


def _limit_cost(
    members: list[ZipInfo], read: Callable[[ZipInfo], Iterator[bytes]], left: int
) -> Iterator[Iterator[bytes]]:
    """The chunks of each member. Raises _TooCostly before they take more than `left` bytes."""

    def spend(cost: int) -> None:
        nonlocal left
        if (left := left - cost) < 0:
            raise _TooCostly

    def read_within_limit(member: ZipInfo) -> Iterator[bytes]:
        taken = 0
        for chunk in read(member):
            yield chunk
            if taken <= _LONGEST_START < (taken := taken + len(chunk)):
                spend(member.compress_size)

    spend(_REQUEST * len(members))
    return map(read_within_limit, members)


def _is_named_suspect(release: IndexRelease, natives: list[ZipInfo]) -> bool:
    names = (basename(member.filename) for member in natives)
    return has_cuda_sign(release.name) or any(map(parse_library, names))


def _has_sign(chunks: Iterable[bytes]) -> bool:
    prefix = packages()[load_host().name].measuring.abi_symbols
    return has_gpu_sign(chunks, is_of_gpu_stack, [prefix.encode()] if prefix else [])
