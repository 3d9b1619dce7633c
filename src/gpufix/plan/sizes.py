"""Asks the servers for the sizes that a lock does not give, as a requirements file never does."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpufix.indexes.client import Indexes
from gpufix.lockfiles.direct import is_local
from gpufix.lockfiles.model import CondaPackage, PipPackage
from gpufix.paths import cache_dir
from gpufix.plan.wheel_choice import LOOKUPS_AT_ONCE, chosen_file
from gpufix.system.textfiles import remember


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
