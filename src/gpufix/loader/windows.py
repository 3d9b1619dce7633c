"""Where Windows looks for a DLL.

https://learn.microsoft.com/windows/win32/dlls/dynamic-link-library-search-order gives two orders.
Python 3.8 and later use the one with added folders and no PATH; older Pythons, programs and most
native code use the one with PATH.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpufix.loader.model import LoadRequest, SearchStep


class WindowsSearch:
    def __init__(self, machine: str, environ: Mapping[str, str]) -> None:
        self.machine = machine
        self._environ = {name.upper(): value for name, value in environ.items()}
        self._listings: dict[str, dict[str, str]] = {}

    def key(self, name: str) -> str:
        return name.lower()

    def list_preloads(self) -> list[str]:
        return []

    def list_candidates(self, request: LoadRequest) -> Iterator[tuple[SearchStep, str]]:
        if Path(request.name).is_absolute():
            yield "its path", request.name
            return
        for step, folder in self._list_folders(request):
            if path := self._list_files(folder).get(request.name.lower()):
                yield step, path

    def _list_folders(self, request: LoadRequest) -> Iterator[tuple[SearchStep, str]]:
        if request.by:
            *_, opened = request.by.chain()
            if opened is not request.program:
                yield "the module's folder", str(opened.path.parent)
        if request.program:
            yield "the program's folder", str(request.program.path.parent)
        yield from (("add_dll_directory", folder) for folder in request.folders)
        if root := self._environ.get("SYSTEMROOT"):
            yield "the system's folders", f"{root}/System32"
            if request.with_path:
                yield "the system's folders", root
        if request.with_path:
            entries = self._environ.get("PATH", "").split(os.pathsep)
            yield from (("PATH", entry.strip('"')) for entry in entries if entry)

    def _list_files(self, folder: str) -> dict[str, str]:
        """The folder's files by lower-case name, since Windows ignores letter case."""
        if folder not in self._listings:
            try:
                with os.scandir(folder) as entries:
                    self._listings[folder] = {entry.name.lower(): entry.path for entry in entries}
            except OSError:
                self._listings[folder] = {}
        return self._listings[folder]
