"""What can be wrong between loaded files: an absent library, or a symbol that none defines."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from gpufix.binaries.image import Import, Unreadable, Wanted, mapped
from gpufix.catalog.imports import is_drivers, parts_of, runtimes, symbols_of
from gpufix.catalog.libraries import parse_library
from gpufix.loader.model import Absent, Loaded, Opening
from gpufix.loader.process import Process
from gpufix.loader.symbols import SymbolTables
from gpufix.machine.host import host_platform

_SHOWN = 3


class Unresolved(Struct, frozen=True):
    user: Loaded
    provider: Loaded
    symbols: tuple[Import, ...]

    def evidence(self) -> tuple[str, ...]:
        lines = [f"{self.user.path}: {_as_the_loader_says(s)}" for s in self.symbols[:_SHOWN]]
        more = len(self.symbols) - _SHOWN
        return (*lines, *([f"and {more} more"] if more > 0 else []))


def really_absent(absent: Iterable[Absent], platform: str) -> list[Absent]:
    """`absent`, less the driver's libraries and those that cannot be searched for from here.

    Windows provides many DLL names (API sets) that are not files, so only CUDA's count there.
    """
    searchable = platform == host_platform() and platform.startswith("linux")
    return [a for a in absent if not is_drivers(a.name) and (searchable or parse_library(a.name))]


def absence(absent: Sequence[Absent]) -> list[str]:
    """A line for each damaged file, and for each file that needs what is not found."""
    needers: dict[str, list[str]] = {}
    for one in (one for one in absent if not one.damage):
        by = f", needed by {one.needed_by.path}" if one.needed_by else ""
        needers.setdefault(by, []).append(one.name)
    lost = (f"{', '.join(names)}: not found{by}" for by, names in needers.items())
    return [*(one.damage for one in absent if one.damage), *lost]


def open_parts(process: Process, files: Iterable[Loaded]) -> Iterator[Opening]:
    """Open what libraries open at their first call, as libcudnn opens libcudnn_ops."""
    for file in files:
        name = parse_library(file.name)
        for stem in parts_of(name.stem, name.version) if name else ():
            if name and _mentions(file, stem):
                major = name.version.partition(".")[0]
                windows = file.native.format == "pe"
                part = f"{stem}64_{major}.dll" if windows else f"lib{stem}.so.{major}"
                yield process.open(part, file)


def unresolved_in_libraries(
    process: Process, files: Iterable[Loaded], tables: SymbolTables
) -> Iterator[Unresolved]:
    """What `files` need of CUDA's and GCC's libraries in other folders, and is not there."""
    for user in files:
        linked = filter(None, map(process.get_loaded, user.native.needed))
        apart = [file for file in linked if file.path.parent != user.path.parent]
        for runtime in (file for file in apart if file.native.soname in runtimes()):
            if versions := tables.find_absent_versions(user, runtime):
                yield Unresolved(user, runtime, tuple(versions))
        stems = {f: name.stem for f in apart if (name := parse_library(f.name)) and name.public}
        # One pass over the user's table serves all of its libraries.
        imports = tables.imports(user, _wanted(list(stems), stems.values())) if stems else ()
        for provider, stem in stems.items():
            own = filter(_wanted([provider], [stem]).selects, imports)
            if lacking := tables.find_unresolved(own, _scope(process, user, [provider])):
                yield Unresolved(user, provider, lacking)


def unresolved_in_framework(
    process: Process, user: Loaded, framework: str, providers: list[Loaded], tables: SymbolTables
) -> Iterator[Unresolved]:
    """What `user` needs of `providers`, the libraries of `framework`, and is not there."""
    imports = tables.imports(user, _wanted(providers, [framework])) if providers else ()
    if lacking := tables.find_unresolved(imports, _scope(process, user, providers)):
        yield Unresolved(user, providers[0], lacking)


def _scope(process: Process, user: Loaded, providers: list[Loaded]) -> list[Loaded]:
    """On Linux any file of the process may supply a symbol."""
    return providers if user.native.format == "pe" else [*providers, *process.files]


def _wanted(providers: list[Loaded], owners: Iterable[str]) -> Wanted:
    names = frozenset(name.lower() for f in providers for name in (f.name, f.native.soname))
    return Wanted(names, symbols_of(*owners))


def _as_the_loader_says(symbol: Import) -> str:
    if not symbol.name:
        return f"version {symbol.version} not found"
    version = f", version {symbol.version}" if symbol.version else ""
    return f"undefined symbol {symbol.name}{version}"


def _mentions(file: Loaded, text: str) -> bool:
    with suppress(Unreadable), mapped(file.path) as data:
        return data.find(text.encode()) >= 0
    return False
