"""Keeps a channel's token out of what conda's tools store: conda-meta and their caches.

They write down each URL that they are given, with its /t/TOKEN or a variable's value. So gpufix
downloads such packages itself, and removes what a solve has cached of such a channel.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gpufix.conda.records import CondaPackage, location, stem
from gpufix.paths import cache_dir
from gpufix.system.trees import remove, replace_file

_LARGEST_NOTE = 2**16


def copy_of(package: CondaPackage) -> Path:
    """Where gpufix keeps its archive, laid out as a channel."""
    _, subdir, filename = location(package)
    return cache_dir() / "conda" / (package.sha256 or package.md5)[:16] / subdir / filename


def restore_urls(prefix: Path, packages: Iterable[CondaPackage]) -> None:
    """Make the records of `packages`, which were linked from copies, name their channels."""
    for package in packages:
        path = prefix / "conda-meta" / f"{stem(package)}.json"
        record = json.loads(path.read_bytes())
        record |= {"url": package.url, "channel": location(package)[0]}
        replace_file(path, json.dumps(record, indent=2).encode())


def forget_indexes(folders: Iterable[Path], addresses: Sequence[str]) -> None:
    """Remove what `folders` hold of the channels at `addresses`.

    An index is cached as KEY.json and others. The small ones, such as KEY.info.json, have its URL.
    """
    marks = [address.partition("://")[2].encode() for address in addresses]
    for path in [path for folder in folders for path in folder.rglob("*.*")]:
        with suppress(OSError):
            with path.open("rb") as file:
                start = file.read(_LARGEST_NOTE)
            if any(mark in start for mark in marks):
                for related in path.parent.glob(f"{path.name.partition('.')[0]}.*"):
                    remove(related)
