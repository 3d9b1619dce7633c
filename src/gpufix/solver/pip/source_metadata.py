"""Tells uv what sdists require, so that locking runs as few build scripts as it can.

Only uv knows which sdists a solution needs. So it first runs with setuptools out of reach, which
stops it at the first one that it would build. What that sdist states is cached and given to uv as
`dependency-metadata`. Builds are allowed once an sdist states nothing. A backend that downloads the
real wheel, often gigabytes, stays out of reach even then, unless its sdist cannot be read.

A wheel whose requirements only pip before 24.1 could read, such as `torch>=1.8.*`, is given to uv
the same way.
"""

import hashlib
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import InvalidSdistFilename, parse_sdist_filename

import gpufix
from gpufix.catalog.source_packages import find_known_sdist, load_placeholder_signs
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.catalog.spellings import load_twins
from gpufix.errors import OutsideError
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import IndexFile
from gpufix.indexes.uv import get_requested, run_uv
from gpufix.indexes.uv_messages import NO_SETUPTOOLS, UvFailure, read_failure
from gpufix.indexes.uv_settings import describe_built_in_index, write_uv_settings
from gpufix.lockfiles.formats.pylock import parse_uv_packages
from gpufix.lockfiles.model import Download, PipPackage
from gpufix.paths import get_cache_dir, make_large_scratch
from gpufix.project.syntax.pip_specs import modernise
from gpufix.solver.pip.build_scripts import BuildScripts
from gpufix.solver.pip.contents import note_contents
from gpufix.solver.pip.sdists import SdistMetadata, read_metadata, read_texts
from gpufix.solver.pip.stack_files import find_best_wheel, list_release, pin_wheel
from gpufix.stack.twins import choose_twin
from gpufix.system.redaction import strip_credentials
from gpufix.system.textfiles import remember
from gpufix.system.tools import ToolFailed
from gpufix.target import Target
from gpufix.versions import normalise_name

log = logging.getLogger(__name__)

_CHANGING_PLACE = re.compile(r"file:|\$\{")


class Places(Struct, frozen=True):
    """Where a project looks for packages besides the default index."""

    lines: tuple[str, ...]
    """Its option lines, as uv gets them."""
    apart: tuple[str, ...]
    """The packages that name an index of their own."""
    options: Sequence[str]
    """uv's options for the target."""


class SourceMetadata:
    """Runs `uv pip compile --project SCRATCH`, with settings of its own in that folder."""

    def __init__(
        self, target: Target, indexes: Indexes, scratch: Path, places: Places, scripts: BuildScripts
    ) -> None:
        self._scripts = scripts
        self._target, self._indexes, self._scratch, self._places = target, indexes, scratch, places
        self._extra_indexes = indexes.make_uv_variables().get("UV_EXTRA_INDEX_URL")
        # Where another target has a wheel, that wheel's own metadata has to count.
        sources = (indexes.get_url(DEFAULT_SOURCE), self._extra_indexes, places.lines, places.apart)
        key = strip_credentials(repr((gpufix.__version__, sources, target.python, target.platform)))
        # A folder's sdist can be made again under its old name, and a variable can change.
        root = scratch if _CHANGING_PLACE.search(key) else get_cache_dir()
        self._cache = root / "sdists" / hashlib.sha256(key.encode()).hexdigest()[:16]
        self._stated: dict[tuple[str, str], SdistMetadata] = {}
        self._looked_at: set[tuple[str, str]] = set()
        self._may_build = False
        self._no_stubs = [f"{name}<0" for name in load_placeholder_signs().tools]
        # For this run only: uv passes over such a release where it can, whatever ran before.
        self._mended = indexes.remember((SdistMetadata, key), dict[tuple[str, str], SdistMetadata])
        for path in sorted(self._cache.glob("*.json")):
            with suppress(OSError, msgspec.DecodeError):
                stated = msgspec.json.decode(path.read_bytes(), type=SdistMetadata)
                self._stated[stated.name, stated.version] = stated

    def ask_scripts(self) -> None:
        """From now on, uv runs the build scripts even of sdists that have stated their needs."""
        self._stated, self._may_build, self._no_stubs = {}, True, []

    def run(self, command: Sequence[str], cwd: Path | None) -> str:
        while True:
            try:
                unset = ["UV_DEFAULT_INDEX"] if self._indexes.is_default_built_in else []
                variables = {**self._scripts.variables(), **dict.fromkeys(unset)}
                return run_uv([*command, *self._options()], self._indexes, cwd, variables)
            except ToolFailed as failure:
                if not self._learn(read_failure(failure.stderr)):
                    raise

    def _learn(self, failure: UvFailure) -> bool:
        """Whether another run could get past this failure."""
        malformed = [found for found in failure.malformed if found not in self._mended]
        if mended := {found: stated for found in malformed if (stated := self._mend(*found))}:
            self._mended.update(mended)
            return True
        # uv names no package if it had to build a folder or repository to learn its name.
        name, version = failure.unbuilt or (None, None)
        if name and version and self._look_at(name, version):
            self._look_ahead()
            return True
        if any(limit in failure.output for limit in self._no_stubs):
            self._may_build, self._no_stubs = True, []
            return True
        if not self._may_build and (name or failure.lacks_setuptools):
            self._may_build = True
            return True
        return self._scripts.supply(name, failure.output)

    def restate(self, locked: Iterable[PipPackage]) -> bool:
        """Whether uv has to run again, since it believed an sdist that follows its host."""
        for package in (p for p in locked if p.sdist and (p.name, p.version) not in self._stated):
            known = find_known_sdist(package.name, package.version)
            if known and known.follows_host and self._look_at(package.name, package.version):
                return True
        return False

    def _look_ahead(self) -> None:
        """uv had begun on other sdists when it stopped. Each would stop one more run."""
        if self._places.lines or self._extra_indexes:
            return  # To learn which index has an sdist takes a run too.
        for url in sorted(get_requested(self._indexes)):
            with suppress(InvalidSdistFilename):
                name, version = parse_sdist_filename(unquote(url.rpartition("/")[2]))
                if (name, str(version)) not in self._stated:
                    self._look_at(name, str(version))

    def _look_at(self, name: str, version: str) -> bool:
        """Whether its sdist is new, and states its requirements."""
        if (name, version) in self._looked_at:
            return False
        self._looked_at.add((name, version))
        if stated := self._read(name, version):
            self._stated[name, version] = stated
            remember(self._cache / f"{name}-{version}.json", msgspec.json.encode(stated).decode())
        return bool(stated)

    def _mend(self, name: str, version: str) -> SdistMetadata | None:
        wheel = find_best_wheel(list_release(self._indexes, name, version), self._target)
        if not wheel or name in self._places.apart:
            return None
        stub = pin_wheel(name, wheel, DEFAULT_SOURCE, self._indexes).stub
        try:
            requires = tuple(str(Requirement(modernise(line))) for line in stub.requires)
        except ValueError:
            return None
        log.info(
            "%s %s has malformed requirements. Besides gpufix, only `uv pip install --no-deps` "
            "and pip before 24.1 install it.",
            name,
            version,
        )
        return SdistMetadata(
            name=name, version=version, requires_dist=requires, provides_extra=stub.extras
        )

    def _read(self, name: str, version: str) -> SdistMetadata | None:
        """None also if the file cannot be had: uv then tries for itself, and says why."""
        with suppress(OutsideError), make_large_scratch() as folder:
            if sdist := self._sdist(name, version, folder):
                log.info("Reading the requirements of %s", sdist.filename)
                sha256 = self._indexes.download(sdist.url, folder / "sdist", sdist.sha256 or None)
                stated = read_metadata(read_texts(folder / "sdist"), name, version)
                known = find_known_sdist(name, version)
                held = None if known else note_contents(folder / "sdist", sha256, sdist.filename)
                if held and (held.fetches_from or held.refuses):
                    # Its build would only download a wheel, or fail.
                    return stated or SdistMetadata(name=name, version=version)
                return stated
        return None

    def _sdist(self, name: str, version: str, folder: Path) -> Download | IndexFile | None:
        """The file that uv would build. A namesake on another index must not speak for it."""
        if name in self._places.apart:
            return None
        if not (self._places.lines or self._extra_indexes):
            files = list_release(self._indexes, name, version)
            return next((file for file in files if not file.filename.endswith(".whl")), None)
        request = folder / "requirements.in"
        request.write_text("\n".join([*self._places.lines, f"{name}=={version}"]), "utf-8")
        blank = {"dependency-metadata": [{"name": name, "version": version}]}
        command = ["pip", "compile", str(request), "--format", "pylock.toml"]
        command += ["--project", str(folder), *self._places.options]
        command += write_uv_settings(folder, blank)
        found = parse_uv_packages(run_uv(command, self._indexes, folder), folder, self._target)
        return next((package.sdist for package in found), None)

    def _follow_host(self, stated: SdistMetadata) -> SdistMetadata:
        """An sdist states what its script required beside the host of its makers' machine."""
        host, known = self._scripts.host, find_known_sdist(stated.name, stated.version)
        if not (known and known.follows_host and host and host.cuda):
            return stated
        lines = [Requirement(line) for line in stated.requires_dist]
        for line in lines:
            name = normalise_name(line.name)
            for twins in load_twins().get(name, ()):
                written = next(twin for twin in twins if twin.name == name)
                line.name = choose_twin(written, twins, self._target, [host.cuda]).name
        return replace(stated, requires_dist=tuple(map(str, lines)))

    def _options(self) -> list[str]:
        known = list(map(self._follow_host, (self._stated | self._mended).values()))
        stated = {"dependency-metadata": msgspec.to_builtins(known)}
        index = describe_built_in_index() if self._indexes.is_default_built_in else {}
        options = write_uv_settings(self._scratch, stated | index | self._scripts.settings())
        if barred := [*([] if self._may_build else [NO_SETUPTOOLS]), *self._no_stubs]:
            limits = self._scratch / "no-builds.in"
            limits.write_text("\n".join(barred), "utf-8")
            options += ["--build-constraints", str(limits)]
        return options
