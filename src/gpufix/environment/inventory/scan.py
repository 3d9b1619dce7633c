"""Finds the GPU packages of an environment and their builds, by reading files only."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast, get_args

from msgspec.structs import asdict, replace

from gpufix.binaries.native import Unreadable, read_native
from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.environment.inventory.builds import for_host, recognise, with_source
from gpufix.environment.inventory.cache import Measurement, remembered
from gpufix.environment.inventory.copies import copies_in
from gpufix.environment.inventory.model import Copy, Installed, Inventory
from gpufix.environment.inventory.records import native_files, recorded
from gpufix.environment.inventory.sites import import_sites
from gpufix.environment.inventory.unmeasured import unmeasured
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.machine.host import host_platform
from gpufix.target import Platform


def inventory(
    env: Environment, catalog: Catalog, environ: Mapping[str, str] = os.environ
) -> Inventory:
    """What `env` imports under the variables `environ`. With `{}`, only what it holds itself."""
    sites = import_sites(env, environ)
    copies = copies_in(env, sites)
    reader = _Reader(env, catalog, copies)
    first = _imported(copies)
    known = [copy for copy in map(reader.under_its_family, first) if copy.name in packages()]
    # An extension's build can depend on its host's.
    for copy in sorted(known, key=lambda copy: bool(packages()[copy.name].extends)):
        reader.add(copy)
    reader.add_extensions([copy for copy in first if copy.name not in packages()])
    found = sorted(reader.found.values(), key=_rank)
    return Inventory(
        env=env,
        sites=tuple(sites),
        packages=tuple(found),
        copies=tuple(copies),
        versions={copy.name: copy.version for copy in first if copy.name not in reader.found},
        linked=reader.linked,
        unreadable=tuple(reader.unreadable),
        unknown=tuple(reader.unknown),
    )


def platform_of(env: Environment) -> Platform:
    if env.platform and env.platform not in get_args(Platform):
        raise InputError(f"gpufix does not cover {env.platform}", where=str(env.prefix))
    return cast(Platform, env.platform or host_platform() or "linux-64")


def _imported(copies: Sequence[Copy]) -> list[Copy]:
    """The copy of each package that an import finds."""
    first: dict[str, Copy] = {}
    for copy in copies:
        other = first.setdefault(copy.name, copy)
        # Of two records in one folder, one is left over from files that are gone.
        beside = other is not copy and other.site == copy.site and not copy.conda
        if beside and _misfits(copy) < _misfits(other):
            first[copy.name] = copy
    return list(first.values())


def _misfits(copy: Copy) -> tuple[int, float]:
    assert copy.distribution
    sizes = {
        copy.site.path / name: size for name, size in recorded(copy.distribution).native.items()
    }
    wrong = sum(not path.exists() or path.stat().st_size != size for path, size in sizes.items())
    return wrong, -copy.distribution.path.lstat().st_mtime


def _installed(copy: Copy, build: Build, files: list[Path]) -> Installed:
    return Installed(**asdict(copy), build=build, files=tuple(files))


def _rank(package: Installed) -> tuple[bool, int, str]:
    family = packages().get(package.name)
    return (bool(family and family.kind == "library"), family.rank if family else 99, package.name)


class _Reader:
    def __init__(self, env: Environment, catalog: Catalog, copies: Sequence[Copy]) -> None:
        self._prefix, self._platform = env.prefix, platform_of(env)
        self._catalog, self._copies = catalog, copies
        self.found: dict[str, Installed] = {}
        self.linked: dict[str, tuple[Path, ...]] = {}
        self.unreadable: list[Installed] = []
        self.unknown: list[str] = []

    def under_its_family(self, copy: Copy) -> Copy:
        """conda has one name for the CPU and CUDA builds, where PyPI has onnxruntime-gpu."""
        if copy.conda and copy.name not in packages():
            families = [family for family in packages().values() if copy.name in family.replaces]
            if len(families) == 1 and "cuda" in copy.conda.build:
                return replace(copy, name=families[0].name)
        return copy

    def add(self, copy: Copy) -> None:
        if copy.name in self.found:
            return
        family, files = packages()[copy.name], native_files(copy, self._prefix)
        records = self._catalog.builds(copy.name, self._platform)
        builds = self._recognised(copy, files, records)
        if not (files or copy.conda) and any(build.code or build.provides for build in builds):
            self.unknown.append(f"{copy} has no compiled file, so only its version was judged.")
        try:
            builds = builds or [with_source(one, records) for one in self._measured(copy, files)]
        except InputError as error:
            self._give_up(copy, files, error)
            return
        host = self.found.get(family.extends)
        build = for_host(builds, host.build if host else None)
        self.found[copy.name] = _installed(copy, build, files)

    def add_extensions(self, copies: Sequence[Copy]) -> None:
        """Those of `copies` that hold GPU code and are linked to a package that has extensions."""
        hosts = {family.extends for family in packages().values()} & self.found.keys()
        for copy in copies if hosts else ():
            files = native_files(copy, self._prefix) if copy.distribution else []
            if copy.name not in self.found and (linked := list(_linked_to(hosts, files))):
                self._add_extension(copy, linked, files)

    def _add_extension(self, copy: Copy, linked: list[Path], files: list[Path]) -> None:
        try:
            if builds := self._measured(copy, linked):
                self.found[copy.name] = _installed(copy, builds[0], files)
            else:
                self.linked[copy.name] = tuple(linked)
        except Unreadable as error:
            self._give_up(copy, files, error)

    def _give_up(self, copy: Copy, files: list[Path], error: InputError) -> None:
        build = unmeasured(copy.name, copy.version, self._platform, copy.site.path)
        self.unreadable.append(_installed(copy, build, files))
        self.unknown.append(f"{copy} could not be measured: {error}.")

    def _recognised(self, copy: Copy, files: list[Path], records: Sequence[Build]) -> list[Build]:
        if copy.conda:
            from gpufix.lockfiles.builds import conda_builds

            found = conda_builds(copy.conda, records)
            return sorted(found, key=lambda build: build.evidence != "measured")[:1]
        assert copy.distribution
        return recognise(copy.distribution, files, records)

    def _measured(self, copy: Copy, files: Sequence[Path]) -> Sequence[Build]:
        def measure() -> Measurement:
            from gpufix.environment.inventory import measurement as measuring

            if copy.name not in packages():
                return measuring.measure_extension(copy, files, self._platform)
            if copy.conda:
                return measuring.measure_conda(copy, self._copies, self._prefix, self._platform)
            assert copy.distribution
            return measuring.measure_wheel(copy.distribution, self._platform)

        return remembered(copy, files, measure)


def _linked_to(hosts: Collection[str], files: Sequence[Path]) -> Iterator[Path]:
    for file in files:
        try:
            # A host's libraries bear its name: libtorch_cpu.so, torch_python.dll.
            if any(host in name for name in read_native(file).needed for host in hosts):
                yield file
        except Unreadable:
            continue
