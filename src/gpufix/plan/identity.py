"""Decides whether an installed distribution is the very one that a lock names."""

from urllib.parse import unquote, urlsplit

from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE, in_default_layout
from gpufix.conda.specs import pep440
from gpufix.environment.installed import DirectUrl, Distribution
from gpufix.environment.preload import linked_by, native_files
from gpufix.environment.provenance import origin_of
from gpufix.indexes.client import Indexes
from gpufix.lockfiles.builds import Identified
from gpufix.lockfiles.direct import Direct, is_local
from gpufix.lockfiles.model import PipPackage
from gpufix.paths import path_of
from gpufix.plan.source_stamp import folder_of, has_changed, stamp_in

_OTHER_BUILD = "another build of this version"
_UNTOLD = "nothing shows which build it is"


def difference(
    dist: Distribution, package: PipPackage, found: Identified, indexes: Indexes
) -> str | None:
    """None if `dist` is `package`; else why not, or "" where their versions say it all."""
    if package.version and (pep440(dist.version) or "") != pep440(package.version):
        return ""
    if dist.path.suffix == ".dist-info" and not _is_whole(dist):
        return "some of its files are missing"
    if package.direct:
        wanted = Direct.parse(package.direct)
        if not (dist.direct_url and _is_from(dist.direct_url, wanted)):
            return "from another place or commit"
        if wanted.sha256 and wanted.sha256 not in (stamp_in(dist), origin_of(dist)[1]):
            return _OTHER_BUILD
        folder = folder_of(package)
        return "its folder has changed" if folder and has_changed(folder, dist) else None
    url, sha256 = origin_of(dist)
    if sha256:
        return None if sha256 in {file.sha256 for file in package.files} else _OTHER_BUILD
    if url:  # With no hash: the file at that address may have changed since.
        return _UNTOLD
    elsewhere = package.name not in found.sources and not _is_on_an_index(package, indexes)
    return _UNTOLD if elsewhere or _could_be_another(dist, found) else None


def _is_on_an_index(package: PipPackage, indexes: Indexes) -> bool:
    """False for a file such as a fork's wheel, which shares its version with the index's."""
    url = package.files[0].url if package.files else ""
    if package.by_name or not url or in_default_layout(url):
        return True
    host = urlsplit(url).netloc
    return not is_local(url) and host == urlsplit(indexes.url(DEFAULT_SOURCE)).netloc


def _is_whole(dist: Distribution) -> bool:
    if dist.installer in ("pip", "uv", "") and not (dist.path / "RECORD").exists():
        return False
    return dist.name not in packages() or all(file.exists() for file in native_files(dist))


def _could_be_another(dist: Distribution, found: Identified) -> bool:
    """For a package from some index: whether several have this version, and it could be either."""
    build = next((build for build in found.builds if build.name == dist.name), None)
    if build is None or build.conda:
        untagged = "+" not in dist.version
        return untagged and found.sources.get(dist.name, DEFAULT_SOURCE) != DEFAULT_SOURCE
    twins = found.twins.get(dist.name, ())
    if not twins:
        return build.source != DEFAULT_SOURCE and not build.local
    linked = {name.lower() for file in native_files(dist) for name in linked_by(file)}
    own = linked & {name.lower() for name in build.needs}
    return any(own <= {name.lower() for name in twin.needs} for twin in twins)


def _is_from(installed: DirectUrl, wanted: Direct) -> bool:
    if installed.subdirectory != wanted.subdirectory:
        return False
    if installed.vcs_info:
        return installed.vcs_info.commit_id == wanted.commit
    if installed.dir_info and is_local(wanted.url):
        same_folder = path_of(installed.url).resolve() == path_of(wanted.url).resolve()
        return same_folder and installed.dir_info.editable == wanted.editable
    return unquote(installed.url.partition("#")[0]) == unquote(wanted.url)
