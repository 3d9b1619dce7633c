"""Chooses the releases of a package to measure, and reads their Python files."""

import io
import re
import tarfile
import zipfile

from packaging.version import InvalidVersion, Version

MOST_RELEASES = 110
LARGEST = 150 * 10**6
NO_INTERFACE = (
    r"(?:^|/)(?:tests?|testing|_testing|examples|benchmarks?|docs?|_?vendor|externals"
    r"|_frontend_code)/"
)


def parse_release(file):
    """None for a pre-release, a yanked file, and what is neither a wheel nor an sdist."""
    found = re.fullmatch(r"[^-]+-([^-]+)-.+\.whl|.+-([^-]+)\.(?:tar\.gz|zip)", file.filename)
    try:
        release = Version(found[1] or found[2]) if found and not file.yanked else None
    except InvalidVersion:
        return None
    return None if release and release.is_prerelease else release


def choose_archives(files, measured):
    """A small wheel, or else the sdist, of the last release of each series, the oldest first."""
    series = {}
    for file in sorted(filter(parse_release, files), key=rank_archive):
        if (release := parse_release(file)) >= Version(measured.since):
            series[release.release[: measured.depth]] = str(release), file
    small = [entry for entry in series.values() if (entry[1].size or 0) < LARGEST]
    return dict(small[:: -(len(small) // MOST_RELEASES + 1)][::-1])


def rank_archive(file):
    name = file.filename
    return parse_release(file), name.endswith(".whl"), "macosx" in name, -(file.size or 0)


def read_sources(archive, skips=""):
    """The contents of its Python files, but for tests and the paths that `skips` matches."""
    unwanted = re.compile("|".join(filter(None, (NO_INTERFACE, skips))))

    def is_wanted(path):
        return path.endswith(".py") and not unwanted.search(path)

    if archive.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(archive)) as wheel:
            return [wheel.read(path) for path in wheel.namelist() if is_wanted(path)]
    with tarfile.open(fileobj=io.BytesIO(archive)) as sdist:
        return [sdist.extractfile(f).read() for f in sdist if f.isfile() and is_wanted(f.name)]
