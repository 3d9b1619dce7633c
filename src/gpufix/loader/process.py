"""A simulated process: which files it holds, and what opening another would add."""

import os
from collections.abc import Iterator, Mapping
from copy import copy
from pathlib import Path

from gpufix.binaries.image import NativeFile, Unreadable
from gpufix.binaries.native import read_native
from gpufix.loader.linux import LinuxSearch
from gpufix.loader.model import (
    AbsentLibrary,
    LoadedFile,
    LoaderSearch,
    LoadRequest,
    LoadResult,
    SearchStep,
)
from gpufix.loader.windows import WindowsSearch

_ELF_OF_32_BITS = b"\x7fELF\x01"


class Process:
    """Unlike the real loader it goes on after a failure, to find every missing library.

    To try a load and take it back, work on a `fork`. Forks share the headers that they have read.
    """

    def __init__(self, search: LoaderSearch) -> None:
        self.search = search
        self.program: LoadedFile | None = None
        self.folders: tuple[str, ...] = ()
        """Windows: those that `os.add_dll_directory` has added."""
        self._by_name: dict[str, LoadedFile] = {}
        self._by_file: dict[tuple[int, int], LoadedFile] = {}
        self._headers: dict[tuple[int, int], NativeFile | str | None] = {}
        self._places: dict[str, tuple[tuple[int, int], Path] | None] = {}

    @classmethod
    def on(cls, platform: str, environ: Mapping[str, str]) -> "Process":
        """An empty process on a platform such as "linux-64", with these environment variables."""
        system, _, processor = platform.partition("-")
        search = WindowsSearch if system == "win" else LinuxSearch
        return cls(search("x86_64" if processor == "64" else processor, environ))

    def fork(self) -> "Process":
        other = copy(self)
        other._by_name, other._by_file = dict(self._by_name), dict(self._by_file)
        return other

    @property
    def files(self) -> list[LoadedFile]:
        """In the order that they were loaded."""
        return list(self._by_file.values())

    def get_loaded(self, name: str) -> LoadedFile | None:
        """The file that is already loaded under `name`, if any."""
        return self._by_name.get(self.search.key(name))

    def start(self, program: Path) -> LoadResult:
        request = LoadRequest(name=os.path.realpath(program), by=None, program=None)
        found = self._find(request, None, {})
        if isinstance(found, AbsentLibrary):
            return LoadResult(absent=(found,))
        self.program = found
        requests = [
            LoadRequest(name=name, by=found, program=found) for name in self.search.list_preloads()
        ]
        preloaded = [self._find(request, found, {}, "LD_PRELOAD") for request in requests]
        # A preload that fails is only a message.
        return self._link([found, *(p for p in preloaded if isinstance(p, LoadedFile))], {}, True)

    def open(
        self,
        name: str | Path,
        caller: LoadedFile | None = None,
        *,
        preloaded: Mapping[str, Path] | None = None,
        with_path: bool = True,
        step: SearchStep | None = None,
    ) -> LoadResult:
        """dlopen or LoadLibrary, called from `caller`.

        `preloaded` holds, by key, files that the caller loads by path before anything asks for
        them. `step` is recorded for the file itself in place of the step that finds it.
        """
        request = self._make_request(str(name), caller, with_path)
        found = self._find(request, None, preloaded or {}, step)
        if isinstance(found, AbsentLibrary):
            return LoadResult(absent=(found,))
        return self._link([found], preloaded or {}, with_path)

    def can_find(self, name: str, caller: LoadedFile | None = None) -> bool:
        """Whether opening `name` would find a file, whatever that needs in turn."""
        request = self._make_request(name, caller, True)
        return isinstance(self.fork()._find(request, None, {}), LoadedFile)

    def _make_request(self, name: str, by: LoadedFile | None, with_path: bool) -> LoadRequest:
        return LoadRequest(
            name=name, by=by, program=self.program, folders=self.folders, with_path=with_path
        )

    def _link(
        self, files: list[LoadedFile], preloaded: Mapping[str, Path], with_path: bool
    ) -> LoadResult:
        absent: dict[str, AbsentLibrary] = {}
        seen = set(files)
        for file in files:  # The list grows as it is walked.
            for name in file.native.needed:
                found = self.get_loaded(name) or absent.get(name)
                if found is None:
                    found = self._find(self._make_request(name, file, with_path), file, preloaded)
                if isinstance(found, AbsentLibrary):
                    absent[name] = found
                elif found not in seen:
                    seen.add(found)
                    files.append(found)
        return LoadResult(tuple(files), tuple(absent.values()))

    def _find(
        self,
        request: LoadRequest,
        loader: LoadedFile | None,
        preloaded: Mapping[str, Path],
        step: SearchStep | None = None,
    ) -> LoadedFile | AbsentLibrary:
        if held := self.get_loaded(request.name):
            return held
        for found_by, candidate in self._list_candidates(request, preloaded):
            if not (place := self._locate(candidate)):
                continue
            identity, path = place
            native = self._read_header(identity, path)
            if isinstance(native, str):
                return AbsentLibrary(request.name, request.by, native)
            if native and native.machine == self.search.machine:
                name = Path(request.name).name
                new = LoadedFile(
                    name=name, path=path, step=step or found_by, native=native, loader=loader
                )
                file = self._by_file.setdefault(identity, new)
                own_name = path.name if native.format == "pe" else native.soname
                for alias in filter(None, (request.name, own_name)):
                    self._by_name.setdefault(self.search.key(alias), file)
                return file
        return AbsentLibrary(request.name, request.by)

    def _list_candidates(
        self, request: LoadRequest, preloaded: Mapping[str, Path]
    ) -> Iterator[tuple[SearchStep, str]]:
        if path := preloaded.get(self.search.key(request.name)):
            yield "preloading", str(path)
        yield from self.search.list_candidates(request)

    def _locate(self, candidate: str) -> tuple[tuple[int, int], Path] | None:
        if candidate not in self._places:
            self._places[candidate] = None
            if os.access(candidate, os.R_OK):
                path = Path(candidate)
                status = path.stat()
                identity = (status.st_dev, status.st_ino)
                self._places[candidate] = identity, path.parent.resolve() / path.name
        return self._places[candidate]

    def _read_header(self, identity: tuple[int, int], path: Path) -> NativeFile | str | None:
        """The file's header, or the error that ends the search, or None if the search skips it."""
        if identity not in self._headers:
            try:
                self._headers[identity] = read_native(path)
            except Unreadable as error:
                self._headers[identity] = None if _is_for_another_machine(path) else str(error)
        return self._headers[identity]


def _is_for_another_machine(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ELF_OF_32_BITS)).startswith((_ELF_OF_32_BITS, b"MZ"))
