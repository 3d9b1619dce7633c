"""Works out the GPU side of a build from the files in its wheel."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from posixpath import basename

from msgspec.structs import replace

from gpufix.catalog.builds import Build, Code, Role
from gpufix.catalog.libraries import (
    RUNTIME,
    find_cuda_major,
    get_core_role,
    load_libraries,
    make_library_name,
    parse_library,
    parse_runtime_cuda,
)
from gpufix.catalog.packages import Package, WrittenVersion, is_library, packages
from gpufix.errors import InputError
from gpufix.measurement.binary import (
    Binary,
    find_general_archs,
    find_linked_in_archs,
    list_arch_majors,
    sort_archs,
)
from gpufix.measurement.host_symbols import find_abi
from gpufix.measurement.wheels import Wheel
from gpufix.versions import admits, normalise_name

NATIVE_FILES = ("*.so", "*.so.*", "*.pyd", "*.dll")


def measure_contents(build: Build, wheel: Wheel) -> Build:
    """Adds to `build` the CUDA, cuDNN, GPU code and libraries that the wheel's files show."""
    package = packages()[build.name]
    if package.measuring.no_cuda:
        return build
    core = {basename(m): wheel.read_binary(m) for m in _list_core_members(wheel, package)}
    code = _list_code(core)
    held = [name for name in map(basename, wheel.members) if parse_library(name)]
    if not any(c.role == "cudnn" for c in code) and not _is_cudnn_used(core):
        # A dispatcher that nothing calls is left over from a build that used cuDNN.
        core = {name: binary for name, binary in core.items() if get_core_role(name) != "cudnn"}
        held = [name for name in held if get_core_role(name) != "cudnn"]
    linked = {name for b in core.values() for name in b.needed if parse_library(name)}
    may_use_cuda = code or linked or not package.measuring.core
    cuda = _find_cuda(build, wheel, core, linked) if may_use_cuda else None
    build = replace(
        build, cuda=cuda, abi=find_abi(packages().get(package.extends, package), core.values())
    )
    if cuda is None:
        return build
    code += tuple(_list_partial_code(wheel, package, cuda))
    build = replace(build, code=code, cudnn=_find_cudnn(build, wheel, core, held))
    return _add_static_libraries(_add_libraries(build, held, linked), core)


def _match_members(wheel: Wheel, globs: Sequence[str]) -> list[str]:
    return [
        member
        for member in wheel.members
        if any(fnmatchcase(member if "/" in g else basename(member), g) for g in globs)
    ]


def _list_partial_code(wheel: Wheel, package: Package, cuda: str) -> Iterator[Code]:
    """The code of the libraries that are core on some GPUs only."""
    for glob, gpus in package.measuring.core_on.items():
        for member in _match_members(wheel, [glob]):
            binary = wheel.read_binary(member)
            if binary.containers:
                archs = find_general_archs(binary.containers)
                yield replace(make_code(basename(member), archs, binary, cuda), gpus=gpus)


def _list_core_members(wheel: Wheel, package: Package) -> list[str]:
    matching = partial(_match_members, wheel)
    if package.runs_on_gpu and not package.measuring.core and matching(NATIVE_FILES):
        # With nothing to read, it would pass for a CPU build.
        remedy = "Set measuring.core for it in knowledge/packages/ (docs/knowledge.md)."
        raise InputError(f"the core files of {package.name} are not known", remedy=remedy)
    own = matching(package.measuring.core) or matching(package.measuring.older_core)
    return own + [member for member in wheel.members if get_core_role(basename(member))]


def _is_cudnn_used(core: dict[str, Binary]) -> bool:
    return any(
        binary.cudnn or "cudnn" in map(get_core_role, binary.needed)
        for name, binary in core.items()
        if not get_core_role(name)
    )


def make_code(library: str, archs: tuple[str, ...], binary: Binary, cuda: str | None) -> Code:
    """The kernels of one library, in a build whose runtime is `cuda`."""
    has_ptx = any(arch.startswith("compute") for arch in archs)
    own = binary.toolkit if has_ptx and binary.toolkit != cuda else None
    return Code(library=library, archs=archs, cuda=own)


def _list_code(core: dict[str, Binary]) -> tuple[Code, ...]:
    found = [
        Code(library=n, role=get_core_role(n) or "kernels", archs=find_general_archs(b.containers))
        for n, b in sorted(core.items())
        if b.containers
    ]
    # Beside a file for many generations, one for a single generation holds optional kernels.
    general = [c for c in found if c.role == "kernels" and len(list_arch_majors(c.archs)) > 1]
    return tuple(c for c in found if c.role != "kernels" or c in general or not general)


def _find_cuda(build: Build, wheel: Wheel, core: dict[str, Binary], linked: set[str]) -> str | None:
    package = packages()[build.name]
    if parts := package.measuring.cuda_in_version:
        return ".".join(build.version.split(".")[:parts])
    if package.kind == "library":
        # NVIDIA compiles its libraries with toolkits that are not released yet, so the stamp
        # misleads. The major is in the name ("-cu12") or the folder ("nvidia/cu13/").
        named = re.search(r"\bcu(\d\d)\b", " ".join([build.name, *wheel.members]))
        return named[1] if named else None
    stamps = [b.toolkit for name, b in core.items() if b.toolkit and not get_core_role(name)]
    # Compression can hide the stamp, and then a name such as "-cuda13x" still gives the major.
    in_name = re.findall(r"-cuda(\d\d)", build.name) if core else []
    written = _read_written_version(wheel, package.measuring.cuda)
    return next(filter(None, [written, *stamps, find_cuda_in_names(linked), *in_name]), None)


def find_cuda_in_names(libraries: Iterable[str]) -> str | None:
    """The CUDA major in the name of the runtime (cudart64_110.dll), or else of another library."""
    names = list(filter(None, map(parse_library, sorted(libraries))))
    for name in names:
        if name.stem == RUNTIME and (cuda := parse_runtime_cuda(name.version)):
            return cuda.partition(".")[0]
    return next(filter(None, map(find_cuda_major, names)), None)


def _find_cudnn(build: Build, wheel: Wheel, core: dict[str, Binary], held: list[str]) -> str | None:
    """The most exact of the versions that the wheel gives."""
    package = packages()[build.name]
    bundled = [n.version for n in map(parse_library, held) if n and n.stem == "cudnn"]
    if bundled and package.kind == "library":
        return build.version
    if not package.measuring.core:
        return None
    asked = r"([\w-]*cudnn[\w-]*)(?:(?:==|(?:<[\d.]+,)?>=)([\d.]+)|~=(\d+))"
    required = re.findall(asked, " ".join(build.requires))
    documented = package.measuring.cudnn_by_release
    versions = [
        *(cudnn for releases, cudnn in documented.items() if admits(releases, build.version)),
        _read_written_version(wheel, package.measuring.cudnn),
        *bundled,
        *(binary.cudnn for binary in core.values()),
        # Other packages are named after cuDNN, and have versions of their own.
        *(pinned or major for name, pinned, major in required if is_library(normalise_name(name))),
    ]
    told = [".".join(version.split(".")[:3]) for version in versions if version]
    return max(told, key=lambda version: min(version.count("."), 1), default=None)


def _read_written_version(wheel: Wheel, places: tuple[WrittenVersion, ...]) -> str | None:
    found = (re.search(place.pattern, wheel.read_text(place.file)) for place in places)
    return next((".".join(match.groups()) for match in found if match), None)


def _add_libraries(build: Build, held: list[str], linked: set[str]) -> Build:
    package = packages()[build.name]
    carries = tuple(sorted({code.role for code in build.code} - {"kernels"}))
    stems = set(package.measuring.loads)
    if "cudnn" not in carries and any(get_core_role(name) == "cudnn" for name in held):
        # It bundles only the dispatcher, which opens the rest of a cuDNN of its own major.
        held = [name for name in held if get_core_role(name) != "cudnn"]
        stems.add("cudnn")
    stems -= set(map(_get_stem, [*held, *select_public(linked)]))
    loaded = {make_library_name(s, build.platform, build.cuda or "", build.cudnn) for s in stems}
    needs = list_needs(linked | set(filter(None, loaded)), held, has_host=bool(package.extends))
    return replace(build, carries=carries, provides=select_public(held), needs=needs)


def list_needs(used: Iterable[str], held: Iterable[str], *, has_host: bool) -> tuple[str, ...]:
    """Those of the libraries `used` that another package has to supply."""
    from_host = {stem for stem, library in load_libraries().items() if library.from_host}
    own = {name.lower() for name in held}
    return tuple(
        name
        for name in select_public(used)
        if name.lower() not in own and not (has_host and _get_stem(name) in from_host)
    )


def _add_static_libraries(build: Build, core: dict[str, Binary]) -> Build:
    apart = {*build.carries, *map(get_core_role, build.needs)}
    static: list[Role] = [r for r in packages()[build.name].measuring.static if r not in apart]
    if not static or not build.code:
        return build
    largest = max(core, key=lambda name: core[name].gpu_bytes)
    archs = find_linked_in_archs(core[largest].containers)
    code = (Code(library=largest, role=static[0], archs=archs),) if archs else ()
    return replace(build, carries=tuple(sorted([*build.carries, *static])), code=build.code + code)


def select_public(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({n for n in names if (parsed := parse_library(n)) and parsed.public}))


def _get_stem(name: str) -> str:
    parsed = parse_library(name)
    return parsed.stem if parsed else ""


def measure_per_cuda(build: Build, wheel: Wheel) -> list[Build]:
    """For a wheel with a library per CUDA, as bitsandbytes has: a build for each. Else empty."""
    pattern = packages()[build.name].measuring.per_cuda
    files: dict[tuple[int, int], list[str]] = {}
    for member in sorted(wheel.members) if pattern else ():
        if found := re.fullmatch(pattern, basename(member)):
            files.setdefault((int(found[1]), int(found[2])), []).append(member)
    if files and wheel.filename.endswith("-any.whl") and build.platform != "linux-64":
        return [build]  # It installs anywhere, but its libraries are for x86 Linux alone.
    return [
        replace(_merge_alternatives(build, wheel, members), cuda=f"{major}.{minor}")
        for (major, minor), members in sorted(files.items())
    ]


def _merge_alternatives(build: Build, wheel: Wheel, members: list[str]) -> Build:
    """One build from several libraries for one CUDA, among which the package picks by the GPU."""
    each = [measure_contents(build, wheel.narrow_to(member)) for member in members]
    codes = [code for one in each for code in one.code]
    archs = sort_archs({arch for code in codes for arch in code.archs})
    return replace(each[0], code=tuple(replace(code, archs=archs) for code in codes[:1]))
