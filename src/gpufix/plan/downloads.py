"""Picks the one file of each locked package that this machine installs, and where to get it."""

import contextlib
import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from gpufix.catalog.sources import DEFAULT_SOURCE, wheel_sources
from gpufix.conda.records import CondaPackage, location
from gpufix.errors import GpufixError
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.direct import is_local
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.lockfiles.tags import wheel_rank
from gpufix.paths import cache_dir
from gpufix.system.redaction import without_credentials
from gpufix.system.textfiles import remember
from gpufix.target import Target

LOOKUPS_AT_ONCE = 8


def chosen_file(package: PipPackage) -> Download | None:
    """Its only file. None for a folder or a repository, and where uv is left to pick."""
    files = package.files
    return files[0] if len(files) == 1 else None


def narrowed(package: PipPackage, target: Target) -> PipPackage | None:
    """`package` with its best file alone, where the lock names them; None if none suits."""
    if package.direct or not all(file.filename for file in package.files):
        return package
    ranks = [(wheel_rank(wheel.filename, target), wheel) for wheel in package.wheels]
    if usable := {rank: wheel for rank, wheel in ranks if rank is not None}:
        return replace(package, wheels=(usable[min(usable)],), sdist=None)
    return replace(package, wheels=()) if package.sdist else None


def located(
    packages: Sequence[PipPackage], sources: Mapping[str, str], target: Target, indexes: Indexes
) -> list[PipPackage]:
    """`packages` narrowed, at the user's mirrors, and with sizes where the index tells them.

    `sources` names the source of those that do not come from the default index.
    """
    from concurrent.futures import ThreadPoolExecutor

    def locate(package: PipPackage) -> PipPackage:
        package = narrowed(package, target) or package
        source = sources.get(package.name, DEFAULT_SOURCE)
        if source != DEFAULT_SOURCE:
            return _at_mirror(package, wheel_sources()[source].root, indexes.mirrors.get(source))
        urls = [file.url for file in package.files]
        if urls and (DEFAULT_SOURCE in indexes.mirrors or not all(urls)):
            # This only adds detail. If the index does not answer, the download will say so.
            with contextlib.suppress(GpufixError):
                return narrowed(_as_listed(package, indexes), target) or package
        return package

    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        return list(pool.map(locate, packages))


def conda_at_mirror(package: CondaPackage, indexes: Indexes) -> CondaPackage:
    channel, subdir, filename = location(package)
    if mirror := indexes.channel_url(urlsplit(channel).path.strip("/")):
        return replace(package, url=f"{without_credentials(mirror)}/{subdir}/{filename}")
    return package


def _at_mirror(package: PipPackage, root: str, mirror: str | None) -> PipPackage:
    file = chosen_file(package)
    if not (mirror and file and package.wheels and file.url.startswith(f"{root}/")):
        return package
    url = without_credentials(mirror) + file.url.removeprefix(root)
    return replace(package, wheels=(replace(file, url=url),))


def _as_listed(package: PipPackage, indexes: Indexes) -> PipPackage:
    """`package` with the default index's files of its hashes.

    A signed link cannot be kept for an offline run, so there uv has to find the file by name.
    """
    has_url = {file.sha256: bool(file.url) for file in package.files}
    files = [
        replace(file, url="") if _is_signed(file) and not has_url[file.sha256] else file
        for file in _listed(package.name, has_url, indexes)
    ]
    wheels = tuple(file for file in files if file.filename.endswith(".whl"))
    sdist = next((file for file in files if file not in wheels), None)
    return replace(package, wheels=wheels, sdist=sdist, by_name=True)


def _is_signed(file: Download) -> bool:
    return file.url != without_credentials(file.url)


def _listed(name: str, hashes: Collection[str], indexes: Indexes) -> list[Download]:
    """The answer is kept, for an offline run to tell uv the same."""
    key = hashlib.sha256(ascii((indexes.url(DEFAULT_SOURCE), sorted(hashes))).encode())
    memory = cache_dir() / "files" / key.hexdigest()
    if indexes.offline:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(memory.read_bytes(), type=list[Download])
    files = [
        Download(file.filename, file.url, file.sha256, file.size)
        for file in indexes.files(DEFAULT_SOURCE, "", name)
        if file.sha256 in hashes
    ]
    if not any(map(_is_signed, files)):
        remember(memory, msgspec.json.encode(files).decode())
    return files


class Sizes:
    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes
        self._silent: set[str] = set()
        """The hosts that gave no size. Each further question could cost a whole timeout."""

    def fill(
        self, pip: Sequence[PipPackage], conda: Sequence[CondaPackage]
    ) -> tuple[list[PipPackage], list[CondaPackage]]:
        """The same packages, with every size that can be learned."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
            wheels, archives = pool.map(self._of_pip, pip), pool.map(self._of_conda, conda)
            return list(wheels), list(archives)

    def _of_pip(self, package: PipPackage) -> PipPackage:
        if not (file := chosen_file(package)) or file.size:
            return package
        file = replace(file, size=self._size(file.url, file.sha256))
        return replace(package, wheels=(file,)) if package.wheels else replace(package, sdist=file)

    def _of_conda(self, package: CondaPackage) -> CondaPackage:
        size = package.size or self._size(package.url, package.sha256 or package.md5)
        return replace(package, size=size)

    def _size(self, url: str, digest: str) -> int | None:
        if is_local(url):
            return self._indexes.size(url)
        memory = cache_dir() / "sizes" / Path(digest).name
        with contextlib.suppress(OSError, ValueError):
            return int(memory.read_bytes())
        host = urlsplit(url).netloc
        if not url or self._indexes.offline or host in self._silent:
            return None
        if (size := self._indexes.size(url)) is None:
            self._silent.add(host)
        elif digest.isalnum():
            remember(memory, str(size))
        return size
