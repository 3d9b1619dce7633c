"""Learns the CUDA builds of a conda channel.

A build is the archives of one version and CUDA, one for each Python. Its requirements come from
the channel's metadata, and its GPU code from one of the archives.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Build, CondaSelector
from gpufix.catalog.conda import load_conda_names, load_conda_recipes
from gpufix.catalog.libraries import load_libraries, make_library_name
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import Package, packages
from gpufix.catalog.sources import get_channel_source
from gpufix.conda.specs import parse_pep440
from gpufix.indexes.client import Indexes
from gpufix.measurement import conda_metadata as metadata
from gpufix.measurement.conda_channel import Channel
from gpufix.measurement.conda_contents import copy_measurements, measure_folder
from gpufix.measurement.conda_metadata import RepodataRecord
from gpufix.target import Platform
from gpufix.versions import admits, agree, parse_numbers, parse_requirement, version

_log = logging.getLogger(__name__)

Parts = tuple[RepodataRecord, ...]
"""An archive and the others that its recipe made, such as pytorch and libtorch."""


def learn_channel(
    channel: str,
    name: str,
    platform: Platform,
    indexes: Indexes,
    *,
    versions: str = "",
    known: Iterable[Build] = (),
    largest: int | None = None,
) -> list[Build]:
    """The CUDA builds on `channel` of the family `name`, less those that it cannot install.

    `versions` is a specifier that limits them. An archive that a build in `known` was measured
    from is not downloaded again. A build whose download is more than `largest` bytes is left
    unmeasured, with the evidence "documented".
    """
    reader = Channel(channel, platform, indexes)
    source = get_channel_source(channel)
    done = {b.cite: b for b in known if (b.source, b.platform) == (source, platform)}
    package, builds = packages()[name], list[Build]()
    for conda_name in _list_conda_names(package):
        records = [r for r in reader.list_records(conda_name) if parse_pep440(r.version)]
        builds += _ChannelLearner(reader, package, records, done, largest).list_builds(versions)
    return builds


def _list_conda_names(package: Package) -> list[str]:
    """Channels give a CUDA build the name of the CPU package that it replaces on PyPI."""
    replaced = [name for name in package.replaces if name not in packages()]
    skipped = load_conda_recipes().skipped | load_conda_names().not_distributions
    return [n for n in (package.name, *package.conda_names, *replaced) if n not in skipped]


class _ChannelLearner(Struct):
    _channel: Channel
    _package: Package
    _records: Sequence[RepodataRecord]
    _done: Mapping[str, Build]
    _largest: int | None

    def list_builds(self, versions: str) -> Iterator[Build]:
        variants: dict[tuple[str, str], list[RepodataRecord]] = {}
        for record in self._records:
            if admits(versions, record.version) and (cuda := metadata.read_cuda(record)):
                variants.setdefault((record.version, cuda), []).append(record)
        for release, cuda in sorted(variants, key=lambda key: tuple(map(version, key))):
            records = variants[release, cuda]
            if archives := self._select_installable(records):
                builds = [self._describe(parts, cuda) for parts in archives]
                sample = self._measure(builds[0], archives)
                measured = [copy_measurements(build, sample) for build in builds]
                yield from self._join_pythons(measured, records)

    def _select_installable(self, records: Sequence[RepodataRecord]) -> list[Parts]:
        """For each Python, the best of `records` whose dependencies the channel has."""
        best: dict[str, Parts] = {}
        for record in records:
            python = metadata.read_python(record)
            others = None if python in best else self._channel.solve_dependencies(record)
            if others is not None:
                best[python] = tuple(metadata.list_recipe_parts(record, others))
        return [best[python] for python in sorted(best, key=lambda p: parse_numbers(p or "0"))]

    def _describe(self, parts: Parts, cuda: str) -> Build:
        """The build of one archive, from its metadata."""
        record, wanted = parts[0], metadata.collect_dependencies(parts)
        python = metadata.read_python(record)
        stems = load_conda_recipes().holds.get(self._package.name, ())
        held = [load_libraries()[stem] for stem in stems if stem in load_libraries()]
        carries = tuple(library.role for library in held if library.role)
        cudnn = record.version if "cudnn" in carries else metadata.read_cudnn(parts)
        files = (make_library_name(one.stem, self._channel.platform, cuda, cudnn) for one in held)
        return Build(
            name=self._package.name,
            version=record.version,
            source=get_channel_source(self._channel.name),
            platform=self._channel.platform,
            evidence="documented",
            cite=f"the channel's metadata of {record.filename}",
            released=record.released,
            pythons=(python,) if python else (),
            requires_python="" if python else wanted.get("python", ""),
            glibc=metadata.find_lower_bound(wanted.get("__glibc", "")),
            conda=CondaSelector(name=record.name, build=record.build),
            cuda=cuda,
            cudnn=cudnn,
            carries=carries,
            provides=tuple(sorted(filter(None, files))),
            requires=self._list_requirements(record, wanted, cuda),
        )

    def _list_requirements(
        self, record: RepodataRecord, wanted: Mapping[str, str], cuda: str
    ) -> tuple[str, ...]:
        stack = {name: wanted[name] for name in wanted if name in packages()}
        stack.pop(self._package.name, None)
        for selector, toolkit in load_conda_recipes().companions.items():
            if selector in (record.name, *stack) and self._has_major(toolkit, cuda):
                asked = f"=={cuda}.*" if selector == record.name else stack.pop(selector)
                stack[toolkit] = ",".join(filter(None, [asked, stack.get(toolkit)]))
        host = self._package.extends
        if host in stack and not metadata.find_lower_bound(stack[host]):
            stack[host] = self._find_host_series(record.version) or stack[host]
        return tuple(name + specifier for name, specifier in sorted(stack.items()))

    def _has_major(self, toolkit: str, cuda: str) -> bool:
        versions = (record.version for record in self._channel.list_records(toolkit))
        return any(agree(found, cuda, 1) for found in versions if parse_pep440(found))

    def _find_host_series(self, release: str) -> str:
        """The torch series that this release's wheels pin. Old recipes wrongly allow any torch."""
        pins = (
            metadata.find_lower_bound(str(required.specifier))
            for build in Catalog().builds(self._package.name, self._channel.platform)
            if build.version == release and not build.conda
            for required in map(parse_requirement, build.requires)
            if required.name == self._package.extends and "==" in str(required.specifier)
        )
        return next(("=={}.{}.*".format(*parse_numbers(pin)) for pin in pins), "")

    def _measure(self, build: Build, archives: Sequence[Parts]) -> Build:
        for parts in archives:
            if parts[0].filename in self._done:
                return self._done[parts[0].filename]
        parts = archives[0]
        holds = self._package.measuring.core or self._package.name in load_conda_recipes().holds
        size = sum(part.size or 0 for part in parts)
        if not holds or (self._largest is not None and size > self._largest):
            return build
        _log.info("Measuring %s (%d MB)", parts[0].filename, size // 10**6)
        with self._channel.unpack(parts) as folder:
            return measure_folder(build, folder, parts[0].filename)

    def _join_pythons(
        self, builds: Sequence[Build], records: Sequence[RepodataRecord]
    ) -> Sequence[Build]:
        """One build for all Pythons, if they agree and a glob selects `records` and no others."""
        first, mark = builds[0], metadata.read_cuda_mark(records[0])
        glob = f"{'' if records[0].build.startswith(mark) else '*'}{mark}*" if mark else ""
        siblings = (record for record in self._records if record.version == first.version)
        selected = [record for record in siblings if fnmatchcase(record.build, glob or "*")]
        # A channel can gain CPU builds later, so a Python package is never left without a glob.
        if selected != list(records) or (first.pythons and not glob):
            return builds
        if len({(build.requires, build.glibc) for build in builds}) > 1:
            return builds
        joined = replace(
            first,
            conda=CondaSelector(name=records[0].name, build=glob),
            pythons=tuple(python for build in builds for python in build.pythons),
            released=min(record.released for record in records),
        )
        return [joined]
