"""Measures a package that has no family, from its files alone.

Nothing states which of its libraries matter, so their names, links and GPU code have to tell.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from posixpath import basename

from msgspec.structs import replace

from gpufix.catalog.builds import Build, Code
from gpufix.catalog.imports import is_driver_library, is_of_gpu_stack
from gpufix.catalog.libraries import parse_library
from gpufix.catalog.ordinary import find_bystander_by_name, has_cuda_sign
from gpufix.catalog.packages import is_library
from gpufix.catalog.requirements import group_requirements, parse_extras
from gpufix.catalog.source_packages import load_host
from gpufix.catalog.system_libraries import is_everywhere
from gpufix.measurement.binary import (
    Binary,
    NoLibrary,
    find_general_archs,
    find_lowest_capability,
    find_substantial_archs,
    list_arch_majors,
    sort_archs,
)
from gpufix.measurement.contents import (
    find_cuda_in_names,
    list_needs,
    make_code,
    select_public,
)
from gpufix.measurement.host_symbols import add_host, find_pinned_series
from gpufix.measurement.wheels import Wheel
from gpufix.versions import parse_numbers

_Files = Mapping[str, Binary]
"""A package's own libraries, by their paths in the wheel."""

_ELF_NAME = re.compile(r"\.so(\.\d+)*$")
_PE_NAME = re.compile(r"\.(dll|pyd)$", re.IGNORECASE)
_NEVER_LOADED = re.compile(r"(^|/)(tests?|examples?|samples|stubs)/")
_GENERAL_FROM = 3
"""So many GPU generations make a library general, whatever the others beside it serve."""
_SMALL_SHARE = 0.02
"""A library with less than this share of the largest one's GPU code is never core."""
_NEVER_SMALL = 2**22
"""Unless it has so many bytes and links CUDA or a host: attention kernels can dwarf the rest."""


def measure_unlisted(build: Build, wheel: Wheel, *, pure: bool = False) -> list[Build]:
    """`build` with what the files show; nothing if they have no tie to CUDA or to a host.

    A package that picks among libraries for several CUDAs or hosts gives a build for each.
    In a `pure` wheel, which is for any platform, a library without GPU code is only a helper.
    """
    is_native = (_PE_NAME if build.platform == "win-64" else _ELF_NAME).search
    members = [m for m in sorted(wheel.members) if is_native(m) and not _NEVER_LOADED.search(m)]
    # The names of NVIDIA's own libraries tell enough, and they are the largest files to fetch.
    held = [name for name in map(basename, members) if parse_library(name)]
    files = _read_files(wheel, (m for m in members if basename(m) not in held), build)
    found = [one for part in _split_by_cuda(files) for one in _measure(build, part, held, wheel)]
    if pure and not has_cuda_sign(build.name):
        found = [
            one if one.code or _is_hosted(one) else replace(one, optional=True) for one in found
        ]
    return [one for one in found if one.uses_gpu_stack]


def _is_hosted(build: Build) -> bool:
    return bool(build.built_for) and not build.plug_in


def _read_files(wheel: Wheel, members: Iterable[str], build: Build) -> _Files:
    """A wheel for any platform may hold libraries for other processors, which are left out."""
    machine = "aarch64" if build.platform == "linux-aarch64" else "x86_64"
    files = {}
    for member in members:
        with suppress(NoLibrary):
            files[member] = wheel.read_binary(member)
    return {member: binary for member, binary in files.items() if binary.machine == machine}


def _group_alternatives(members: Iterable[str]) -> list[list[str]]:
    """Paths that differ only in numbers (sm90/ops.so, sm100/ops.so) are there to pick one from."""
    groups: dict[str, list[str]] = {}
    for member in members:
        groups.setdefault(re.sub(r"\d+(\.\d+)*[af]?", "#", member), []).append(member)
    return list(groups.values())


def _split_by_cuda(files: _Files) -> list[_Files]:
    """The files that are in use with each CUDA among which the package picks."""
    picked: dict[str, str] = {}
    for group in _group_alternatives(files):
        cudas = {member: cuda for member in group if (cuda := _find_own_cuda(files[member]))}
        if len(set(cudas.values())) > 1:
            picked |= cudas
    return [
        {member: binary for member, binary in files.items() if picked.get(member, cuda) == cuda}
        for cuda in sorted(set(picked.values()), key=parse_numbers)
    ] or [files]


def _find_own_cuda(binary: Binary) -> str | None:
    return binary.toolkit or find_cuda_in_names(binary.needed)


def _measure(build: Build, files: _Files, held: list[str], wheel: Wheel) -> list[Build]:
    core = _select_core(files)
    users = (member for member in files if any(map(_is_of_cuda, files[member].needed)))
    main = core[0][0] if core else _find_largest(users, files)
    linked = set(filter(parse_library, _list_links(main, files) if main else ()))
    cuda = _find_cuda(build.name, main, files, held)
    cudnn = (name.version for name in map(parse_library, linked) if name and name.stem == "cudnn")
    # A CUDA library that the package holds always loads.
    is_bound = _is_bound_to(lambda name: is_of_gpu_stack(name) and name not in held, files)
    if _has_only_special_kernels(core, files):
        core, is_bound = [], False
    largest = _find_largest(files, files)
    is_plug_in = bool(main and largest and not is_bound and not _is_tied(main, largest, files))
    if is_plug_in and has_cuda_sign(build.name):
        core, linked = [], set()  # A package for the GPU is not refused for one plug-in.
    build = replace(
        build,
        cuda=cuda,
        cudnn=next((version.partition(".")[0] for version in cudnn), None),
        code=tuple(_list_code(core, files, cuda)),
        provides=select_public(held),
        optional=(not is_bound or _is_cuda_an_extra(build, files))
        and not has_cuda_sign(build.name),
    )
    # Beside GPU code of its own, a plug-in for a host does not tie the package to that host.
    is_hosted = not main or any(map(_is_of_host, _list_links(main, files)))
    is_hosted = is_hosted or _is_bound_to(_is_of_host, files)
    # It does where the makers say which release of the host the plug-in needs.
    is_hosted = is_hosted or bool(find_pinned_series(build, load_host().name))
    hosted = [member for member in files if any(map(_is_of_host, files[member].needed))]
    used = [largest, *([] if is_plug_in else [main]), *(hosted if is_hosted else [])]
    build = replace(build, outside=_list_outside(filter(None, used), files, wheel))
    return [
        replace(
            one,
            needs=list_needs(linked, held, has_host=is_hosted and bool(one.built_for)),
            plug_in=not is_hosted and bool(one.built_for),
        )
        for one in (add_host(build, files, wheel) if is_hosted or hosted else [build])
    ]


def _list_outside(members: Iterable[str], files: _Files, wheel: Wheel) -> tuple[str, ...]:
    """Only on Linux: most of the names that a DLL links are parts of Windows."""
    links = {name for member in members for name in _list_links(member, files)}
    names = filter(_ELF_NAME.search, links - set(map(basename, wheel.members)))
    return tuple(sorted(n for n in names if not (is_of_gpu_stack(n) or is_everywhere(n))))


def _is_cuda_an_extra(build: Build, files: _Files) -> bool:
    """Whether only an extra brings CUDA's libraries, and it has back ends that need none."""
    lines = [line for n, own in group_requirements(build).items() if is_library(n) for line in own]
    if not lines or not all(map(parse_extras, lines)):
        return False
    linked = {name.lower() for binary in files.values() for name in binary.needed}
    opened = (member for member in files if basename(member).lower() not in linked)
    return any(not any(map(is_of_gpu_stack, _list_links(member, files))) for member in opened)


def _find_cuda(name: str, main: str | None, files: _Files, held: list[str]) -> str | None:
    """From its main GPU library, else from NVIDIA's libraries inside it, else from its name."""
    own = (_find_own_cuda(files[member]) for member in (_follow_links(main, files) if main else ()))
    named = find_bystander_by_name(name, "", "pip") if main or held else None
    return next(filter(None, (*own, find_cuda_in_names(held), named and named[1])), None)


def _select_core(files: _Files) -> list[list[str]]:
    """The groups of alternatives whose GPU code is core, with the main one first.

    That is the one for the most GPU generations. Another counts if one of the two links the other
    and it is for several generations: the package is free to leave any other unloaded.
    """
    largest = max((binary.gpu_bytes for binary in files.values()), default=0)

    def is_large(binary: Binary) -> bool:
        is_linked = any(map(is_of_gpu_stack, binary.needed))
        return binary.gpu_bytes > min(
            _SMALL_SHARE * largest, _NEVER_SMALL if is_linked else largest
        )

    holders = (member for member in files if is_large(files[member]))

    def breadth(group: list[str]) -> tuple[int, int]:
        generations = list_arch_majors(_merge_archs(group, files))
        return len(generations), max(files[member].gpu_bytes for member in group)

    groups = sorted(_group_alternatives(holders), key=breadth, reverse=True)
    tied = (g for g in groups[1:] if breadth(g)[0] > 1 and _is_tied(g[0], groups[0][0], files))
    return groups[:1] + [
        g for g in tied if _merge_archs(g, files) != _merge_archs(groups[0], files)
    ]


def _has_only_special_kernels(core: list[list[str]], files: _Files) -> bool:
    """Whether each library is for its own few generations, so the package loads what it can."""
    main = list_arch_majors(_merge_archs(core[0], files)) if core else set()
    return len(main) < _GENERAL_FROM and list_arch_majors(_merge_archs(files, files)) != main


def _merge_archs(group: Iterable[str], files: _Files) -> tuple[str, ...]:
    archs: set[str] = set()
    for containers in filter(None, (files[member].containers for member in group)):
        general = find_general_archs(containers)
        # Some libraries compile each generation's kernels from source files of its own.
        compiled = [arch for arch in general if arch.startswith("sm")]
        is_split = len(list_arch_majors(compiled or general)) == 1
        archs.update(general, find_substantial_archs(containers) if is_split else ())
    return sort_archs(archs)


def _list_code(core: list[list[str]], files: _Files, cuda: str | None) -> Iterable[Code]:
    for group in core:
        archs = _merge_archs(group, files)
        code = make_code(basename(group[0]), archs, files[group[0]], cuda)
        # Kernels that need a recent GPU are not called on an older one.
        yield code if group is core[0] else replace(code, gpus=f">={find_lowest_capability(archs)}")


def _follow_links(member: str, files: _Files) -> list[str]:
    """`member`, then the package's own libraries that are loaded with it."""
    found = [member]
    for user in found:  # The list grows as it is walked.
        needed = {name.lower() for name in files[user].needed}
        found += [m for m in files if m not in found and basename(m).lower() in needed]
    return found


def _is_tied(a: str, b: str, files: _Files) -> bool:
    return a in _follow_links(b, files) or b in _follow_links(a, files)


def _is_of_cuda(library: str) -> bool:
    return bool(parse_library(library)) or is_driver_library(library)


def _is_of_host(library: str) -> bool:
    return is_of_gpu_stack(library) and not _is_of_cuda(library)


def _list_links(member: str, files: _Files) -> set[str]:
    return {name for loaded in _follow_links(member, files) for name in files[loaded].needed}


def _find_largest(members: Iterable[str], files: _Files) -> str | None:
    return max(members, key=lambda member: files[member].size, default=None)


def _is_bound_to(is_wanted: Callable[[str], bool], files: _Files) -> bool:
    """Whether its largest library, or most of those that it opens, link a wanted library.

    If only a few do, they are plug-ins.
    """

    def is_bound(member: str) -> bool:
        return any(map(is_wanted, _list_links(member, files)))

    linked = {name.lower() for binary in files.values() for name in binary.needed}
    opened = [member for member in files if basename(member).lower() not in linked]
    largest = _find_largest(files, files)
    return largest is None or is_bound(largest) or 2 * sum(map(is_bound, opened)) > len(opened)
