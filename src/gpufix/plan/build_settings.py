"""What source packages are built for: the locked host (torch), and the target's GPUs."""

import hashlib
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import name_for_conda
from gpufix.catalog.source_packages import host, known_sdist, tools
from gpufix.environment.distribution import Distribution, origin_of
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.lockfiles.builds import Identified
from gpufix.lockfiles.direct import Direct, is_local
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.paths import cache_dir, path_of
from gpufix.plan.downloads import chosen_file
from gpufix.solver.pip.sdists import texts_in
from gpufix.target import Target

RECORD_NAME = "gpufix_built_for.json"
"""A file in the dist-info folder of an extension. It holds `stamp`, as it was at the build."""


class Setting(Struct, frozen=True, kw_only=True):
    python: str = ""
    capabilities: tuple[str, ...] = ()
    versions: dict[str, str] = {}
    """The version of each package that the environment will hold."""
    host_files: str = ""
    """The host's file hashes or conda build string, as one version has several builds."""
    host_build: Build | None = None
    host_moves: bool = False
    """The environment has another version of the host now."""

    @property
    def host(self) -> str:
        """Such as "torch 2.4.1"; empty if the environment will have none."""
        version = self.versions.get(host().name)
        return f"{host().name} {version}" if version else ""

    @property
    def pins(self) -> list[str]:
        """Such as numpy==1.26.4: the build requirements that must match the environment."""
        return [f"{n}=={self.versions[n]}" for n in tools().as_locked if self.versions.get(n)]

    @property
    def stamp(self) -> bytes:
        facts = {"host": self.host, "files": self.host_files, "gpus": self.capabilities}
        return msgspec.json.encode(facts)

    def locate_cache(self, *more: object) -> Path:
        """A uv cache for builds in this setting alone.

        uv would reuse a wheel, or object files, that were built for another torch or GPU.
        """
        key = repr((self.python, self.pins, more)).encode()
        return cache_dir() / "builds" / hashlib.sha256(key).hexdigest()[:16]

    def describe_build(self, package: PipPackage) -> str:
        if is_source(package) and is_extension(package):
            return f"compiled against {self.host} for {', '.join(self.capabilities)}"
        if package.direct or not is_source(package):
            return ""
        known = known_sdist(package.name, package.version)
        return "compiled from source" if known else "built from source"

    def explain_rebuild(self, dist: Distribution, package: PipPackage) -> str | None:
        """Why `dist` must be built again although its source is the locked one; else None."""
        if (record := dist.path / RECORD_NAME).is_file():
            stale = record.read_bytes() != self.stamp
        else:
            known = self.host_moves and is_source(package) and known_sdist(dist.name, dist.version)
            stale = bool(known and known.hosted)
        return f"it was built for another {host().name} or GPU" if stale else None


def setting_of(lock: Lock, found: Identified, env: Environment | None, target: Target) -> Setting:
    name = host().name
    versions, files = {}, {}
    inventory = Inventory(env) if env else None
    for dist in inventory.distributions if inventory else ():
        versions[dist.name] = dist.version
        if dist.name == name:
            files[name] = origin_of(dist)[1]
    before = versions.get(name)
    for conda in (*(inventory.conda.values() if inventory else ()), *lock.conda):
        versions[name_for_conda(conda.name)] = conda.version
        files[name_for_conda(conda.name)] = conda.build
    for package in lock.pip:
        versions[package.name] = package.version
        files[package.name] = " ".join(sorted(file.sha256 for file in package.files))
    gpus = target.gpus or (lock.header.target.gpus if lock.header else ())
    return Setting(
        python=str(target.python),
        capabilities=tuple(sorted({gpu.compute_capability for gpu in gpus})),
        versions=versions,
        host_files=files.get(name, ""),
        host_build=next((build for build in found.builds if build.name == name), None),
        host_moves=before != versions.get(name),
    )


def is_source(package: PipPackage) -> bool:
    if package.direct or not package.wheels:
        return True
    file = chosen_file(package)
    return bool(file and not file.filename and sdist_note(file.sha256).exists())


def is_extension(package: PipPackage) -> bool:
    """Whether it builds against the host, by the catalog or by a local folder's setup.py."""
    if known := known_sdist(package.name, package.version):
        return known.hosted
    url = Direct.parse(package.direct).url if package.direct else ""
    script = texts_in(path_of(url)).get("setup.py", "") if is_local(url) else ""
    return bool(re.search(rf"(?m)^(import|from) +{host().name}\b", script))


def sdist_note(sha256: str) -> Path:
    """A file that marks this hash as an sdist's. A requirements file gives hashes but no names."""
    return cache_dir() / "builds" / "sdists" / sha256
