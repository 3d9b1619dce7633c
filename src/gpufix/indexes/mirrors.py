"""Points the links of a mirror's pages at the mirror.

Many mirrors copy the pages as they are. Their links then name the publisher's file host, or start
from the root of a host that has the files in another folder.
https://github.com/ustclug/ustcmirror-images/pull/154
"""

from collections.abc import Callable

from msgspec.structs import replace

from gpufix.catalog.sources import Source, locate
from gpufix.indexes.pages import IndexFile


def through_mirror(
    files: list[IndexFile], source: Source, mirror: str, exists: Callable[[str], object]
) -> list[IndexFile]:
    """A link to any other host than the publisher's may be to the mirror's own file store.

    Such links move only if the mirror `exists` at their new address.
    """
    folder = f"/{source.root.rpartition('/')[2]}/"  # Such as "/whl/".
    moved = {
        # Google's page has a bare "+" in its links, which a mirror on S3 reads as a space.
        file.url: f"{mirror}/{file.url.partition(folder)[2].replace('+', '%2B')}"
        for file in files
        if folder in file.url and not file.url.startswith(f"{mirror}/")
    }
    doubtful = [url for url in moved if not locate(url)]
    if not any(exists(moved[url]) for url in dict.fromkeys(doubtful[-1:] + doubtful[:1])):
        for url in doubtful:
            del moved[url]
    return [replace(file, url=moved[file.url]) if file.url in moved else file for file in files]
