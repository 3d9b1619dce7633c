"""What can be wrong between loaded files: an absent library, or a symbol that none defines."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from gpufix.binaries.image import Import, ImportFilter, Unreadable, map_file
from gpufix.catalog.imports import (
    compile_symbol_prefixes,
    is_driver_library,
    list_gcc_libraries,
    list_library_parts,
)
from gpufix.catalog.libraries import parse_library
from gpufix.loader.model import AbsentLibrary, LoadedFile, LoadResult
from gpufix.loader.process import Process
from gpufix.loader.symbols import SymbolTables
from gpufix.machine.host import get_host_platform
from gpufix.system.wording import shorten


class MissingSymbols(Struct, frozen=True):
    user: LoadedFile
    provider: LoadedFile
    symbols: tuple[Import, ...]

    def evidence(self) -> tuple[str, ...]:
        return shorten([f"{self.user.path}: {_describe_symbol(s)}" for s in self.symbols])


def select_absent(absent: Iterable[AbsentLibrary], platform: str) -> list[AbsentLibrary]:
    """`absent`, less the driver's libraries and those that cannot be searched for from here.

    Windows provides many DLL names (API sets) that are not files, so only CUDA's count there.
    """
    searchable = platform == get_host_platform() and platform.startswith("linux")
    others = (one for one in absent if not is_driver_library(one.name))
    return [one for one in others if searchable or parse_library(one.name)]


def describe_absent(absent: Sequence[AbsentLibrary]) -> list[str]:
    """A line for each damaged file, and for each file that needs what is not found."""
    needers: dict[str, list[str]] = {}
    for one in (one for one in absent if not one.damage):
        by = f", needed by {one.needed_by.path}" if one.needed_by else ""
        needers.setdefault(by, []).append(one.name)
    lost = (f"{', '.join(names)}: not found{by}" for by, names in needers.items())
    return [*(one.damage for one in absent if one.damage), *lost]


def open_parts(process: Process, files: Iterable[LoadedFile]) -> Iterator[LoadResult]:
    """Open what libraries open at their first call, as libcudnn opens libcudnn_ops."""
    for file in files:
        name = parse_library(file.name)
        for stem in list_library_parts(name.stem, name.version) if name else ():
            if name and _has_text(file, stem):
                major = name.version.partition(".")[0]
                windows = file.native.format == "pe"
                part = f"{stem}64_{major}.dll" if windows else f"lib{stem}.so.{major}"
                yield process.open(part, file)


def check_library_symbols(
    process: Process, files: Iterable[LoadedFile], tables: SymbolTables
) -> Iterator[MissingSymbols]:
    """What `files` need of CUDA's and GCC's libraries in other folders, and is not there."""
    for user in files:
        linked = filter(None, map(process.get_loaded, user.native.needed))
        apart = [file for file in linked if file.path.parent != user.path.parent]
        for runtime in (file for file in apart if file.native.soname in list_gcc_libraries()):
            if versions := tables.find_absent_versions(user, runtime):
                yield MissingSymbols(user, runtime, tuple(versions))
        stems = {f: name.stem for f in apart if (name := parse_library(f.name)) and name.public}
        if not stems:
            continue
        # One pass over the user's table serves all of its libraries.
        imports = tables.imports(user, _make_symbol_filter(list(stems), stems.values()))
        for provider, stem in stems.items():
            own = filter(_make_symbol_filter([provider], [stem]).selects, imports)
            if lacking := tables.find_unresolved(own, _list_scope(process, user, [provider])):
                yield MissingSymbols(user, provider, lacking)


def check_framework_symbols(
    process: Process,
    user: LoadedFile,
    framework: str,
    providers: list[LoadedFile],
    tables: SymbolTables,
) -> Iterator[MissingSymbols]:
    """What `user` needs of `providers`, the libraries of `framework`, and is not there."""
    imports = tables.imports(user, _make_symbol_filter(providers, [framework])) if providers else ()
    if lacking := tables.find_unresolved(imports, _list_scope(process, user, providers)):
        yield MissingSymbols(user, providers[0], lacking)


def _list_scope(
    process: Process, user: LoadedFile, providers: list[LoadedFile]
) -> list[LoadedFile]:
    """On Linux any file of the process may supply a symbol."""
    return providers if user.native.format == "pe" else [*providers, *process.files]


def _make_symbol_filter(providers: list[LoadedFile], owners: Iterable[str]) -> ImportFilter:
    names = frozenset(name.lower() for f in providers for name in (f.name, f.native.soname))
    return ImportFilter(names, compile_symbol_prefixes(*owners))


def _describe_symbol(symbol: Import) -> str:
    if not symbol.name:
        return f"version {symbol.version} not found"
    version = f", version {symbol.version}" if symbol.version else ""
    return f"undefined symbol {symbol.name}{version}"


def _has_text(file: LoadedFile, text: str) -> bool:
    with suppress(Unreadable), map_file(file.path) as data:
        return data.find(text.encode()) >= 0
    return False
