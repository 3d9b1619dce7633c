"""Finds the GPU packages of an environment and their builds, by reading files only."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpufix.binaries.image import Unreadable
from gpufix.binaries.native import open_image
from gpufix.catalog.builds import Build
from gpufix.catalog.imports import is_of_gpu_stack
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.ordinary import find_bystander_by_name, has_data
from gpufix.catalog.packages import is_library, packages
from gpufix.conda.records import match_conda_builds
from gpufix.environment.builds import (
    add_source,
    make_unmeasured_build,
    recognise_wheel,
    refine_host,
    select_for_host,
)
from gpufix.environment.layout import get_platform
from gpufix.environment.measurement_cache import Measurement, load_or_measure
from gpufix.environment.model import Environment
from gpufix.environment.package import InstalledPackage
from gpufix.errors import InputError
from gpufix.fit import get_linked_host


class GpuPackages:
    """The GPU packages among `imported`, each with its build."""

    def __init__(
        self,
        imported: Sequence[InstalledPackage],
        copies: Sequence[InstalledPackage],
        env: Environment,
        catalog: Catalog,
    ) -> None:
        self._prefix, self._platform = env.prefix, get_platform(env)
        self._catalog, self._copies = catalog, copies
        self._found: dict[str, InstalledPackage] = {}
        self.linked: list[InstalledPackage] = []
        """Packages without GPU code that are linked to a GPU package. They have no build."""
        self.unreadable: list[InstalledPackage] = []
        """GPU packages whose files could not be measured. Their builds hold a name and no more."""
        self.unknown: list[str] = []
        """Why they could not, a sentence each."""
        known = [copy for copy in map(_rename_to_family, imported) if copy.name in packages()]
        # An extension's build can depend on its host's.
        for copy in sorted(known, key=lambda copy: bool(packages()[copy.name].extends)):
            self._add_known(copy)
        for copy in map(_rename_to_family, imported):
            if not (has_data(copy.name) or copy.name in self._found or _is_of_conda_cuda(copy)):
                self._add_unlisted(copy)
        self.packages = sorted(self._found.values(), key=lambda package: rank_package(package.name))
        """Those of a known family, and any other whose files give something to judge."""

    def _add_known(self, copy: InstalledPackage) -> None:
        if copy.name in self._found:
            return
        copy = replace(copy, files=copy.find_libraries(self._prefix))
        records = self._catalog.builds(copy.name, self._platform)
        builds = _find_in_catalog(copy, records)
        if not (copy.files or copy.conda) and any(b.code or b.provides for b in builds):
            self.unknown.append(f"{copy} has no compiled file, so only its version was judged.")
        try:
            builds = builds or [add_source(one, records) for one in self._measure(copy)]
        except InputError as error:
            self._give_up(copy, error)
            return
        host = self._found.get(packages()[copy.name].extends)
        build = select_for_host(builds, host.build if host else None)
        self._found[copy.name] = replace(copy, build=build)

    def _add_unlisted(self, copy: InstalledPackage) -> None:
        """It is measured only if the headers of some file show a tie to CUDA or to a host."""
        copy = replace(copy, files=copy.find_libraries(self._prefix))
        if not any(map(_has_gpu_signs, copy.files)):
            return
        try:
            builds = self._measure(copy)
        except Unreadable as error:
            self._give_up(copy, error)
            return
        if not builds:
            return
        installed = self._found.get(get_linked_host(builds[0]))
        host = installed.build if installed else None
        known = self._catalog.builds(copy.name, self._platform)
        build = refine_host(select_for_host(builds, host or self._find_cuda_setter()), host, known)
        if build.cuda or build.code or build.provides or build.built_for not in packages():
            self._found[copy.name] = replace(copy, build=build)
        else:
            self.linked.append(copy)

    def _find_cuda_setter(self) -> Build | None:
        """The build whose CUDA a package follows if it has libraries for several, and no host."""
        names = sorted(self._found.keys() & packages().keys(), key=rank_package)
        return next((b for name in names if (b := self._found[name].build) and b.cuda), None)

    def _give_up(self, copy: InstalledPackage, error: InputError) -> None:
        build = make_unmeasured_build(copy.name, copy.version, self._platform, copy.site.path)
        self.unreadable.append(replace(copy, build=build))
        self.unknown.append(f"{copy} could not be measured: {error}.")

    def _measure(self, copy: InstalledPackage) -> Sequence[Build]:
        def measure() -> Measurement:
            from gpufix.environment import measurement  # It loads packaging's parser.

            if copy.conda and copy.name not in packages():
                return measurement.measure_unlisted_conda(copy, self._prefix, self._platform)
            if copy.conda:
                return measurement.measure_conda(copy, self._copies, self._prefix, self._platform)
            assert copy.distribution
            return measurement.measure_wheel(copy.distribution, self._platform)

        return load_or_measure(copy, measure)


def _rename_to_family(copy: InstalledPackage) -> InstalledPackage:
    """conda has one name for the CPU and CUDA builds, where PyPI has onnxruntime-gpu."""
    if copy.conda and copy.name not in packages():
        families = [family for family in packages().values() if copy.name in family.replaces]
        if len(families) == 1 and "cuda" in copy.conda.build:
            return replace(copy, name=families[0].name)
    return copy


def _find_in_catalog(copy: InstalledPackage, records: Sequence[Build]) -> list[Build]:
    if copy.conda:
        found = match_conda_builds(copy.conda, records)
        return sorted(found, key=lambda build: build.evidence != "measured")[:1]
    assert copy.distribution
    return recognise_wheel(copy.distribution, copy.files, records)


def rank_package(name: str) -> tuple[bool, int, str]:
    """The order of a report: frameworks first, libraries last."""
    return is_library(name), packages()[name].rank if name in packages() else 99, name


def _is_of_conda_cuda(copy: InstalledPackage) -> bool:
    """Whether it is a part of conda's CUDA or system libraries, which follow what needs them."""
    known = copy.conda and find_bystander_by_name(copy.name, "==0", "conda")
    return bool(known and known[0].role != "built")


def _has_gpu_signs(file: Path) -> bool:
    try:
        with open_image(file) as image:
            names = (file.name, *image.describe().needed)
            return any(map(is_of_gpu_stack, names)) or bool(image.list_gpu_sections())
    except Unreadable:
        return False
