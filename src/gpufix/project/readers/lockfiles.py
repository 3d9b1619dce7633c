"""Reads a pylock.toml or a conda-lock.yml as pins, to resolve it again for another target."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpufix.catalog.sources import locate
from gpufix.lockfiles.formats.header import convert_header
from gpufix.lockfiles.formats.pylock_tables import PylockFile, PylockPackage, PylockPlace
from gpufix.project.model import Origin
from gpufix.project.readers.conda_lines import read_channels, read_spec
from gpufix.project.readers.declarations import Declarations, Line, read_declared
from gpufix.project.readers.requirements import IncludeScope, read_lines
from gpufix.project.statements import ProjectSetting, ReaderContext, Statement, parse_python_limit
from gpufix.project.syntax.pip_specs import add_subdirectory, make_repository_url
from gpufix.project.syntax.tables import Origins, decode_table
from gpufix.versions import normalise_name


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    if path.suffix.lower() != ".toml":
        yield from _read_conda_lock(path, text, context)
        return
    file = decode_table(path, text, PylockFile)
    if "gpufix" in file.tool:
        convert_header(file.tool["gpufix"], str(path))
    yield parse_python_limit(file.requires_python, Origin(str(path)))
    groups = (*file.default_groups, *file.dependency_groups)
    # Extras and groups have no lines of their own: the packages' markers name them.
    declared = Declarations(
        path,
        main=list(_make_lines(file.packages, Origins(path, text))),
        extras={normalise_name(name): [] for name in file.extras},
        groups={normalise_name(name): [] for name in groups},
        default_groups=list(map(normalise_name, file.default_groups)),
    )
    yield from read_declared(declared, context)


def find_usual_index(indexes: Iterable[str]) -> str:
    """The one that most packages come from. GPU indexes, such as PyTorch's, do not count."""
    return _find_most_common(index for index in indexes if not locate(index))


def _find_most_common(words: Iterable[str]) -> str:
    return next((word for word, _ in Counter(filter(None, words)).most_common(1)), "")


def _read_conda_lock(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    from gpufix.lockfiles.formats.conda_lock import loads  # It loads yaml.

    lock, origin = loads(text, str(path)), Origin(str(path))
    yield ProjectSetting("conda", "", origin)
    yield ProjectSetting("name", lock.name, origin)
    yield from read_channels(lock.channels, origin)
    for package in lock.conda:
        yield from read_spec(f"{package.name}={package.version}={package.build}", origin)
    direct = ((origin, package.direct) for package in lock.pip if package.direct)
    yield from read_lines(direct, IncludeScope(context, path.parent))
    released = [
        PylockPackage(name=p.name, version=p.version, sdist=PylockPlace(url=file.url))
        for p in lock.pip
        if not p.direct and (file := p.wheels[0] if p.wheels else p.sdist)
    ]
    lines = list(_make_lines(released, Origins(path, "")))
    yield from read_declared(Declarations(path, main=lines), context)


def _make_lines(packages: Sequence[PylockPackage], origins: Origins) -> Iterator[Line]:
    """A package from an unusual host keeps its URL: on the usual index, its name may be taken."""
    files = list(map(_get_first_file, packages))
    usual = _find_most_common(urlsplit(file).netloc for file in files if not locate(file))
    for package, file in zip(packages, files, strict=True):
        pin = f"=={package.version}" if package.version else ""
        line = Line(package.name + pin, origins.find(package.name), package.marker)
        if vcs := package.vcs:
            address = vcs.url or vcs.path
            yield replace(line, place=make_repository_url(address, vcs.commit_id, vcs.subdirectory))
        elif tree := package.directory or package.archive:
            place = add_subdirectory(tree.url or tree.path, tree.subdirectory)
            yield replace(line, place=place, editable=tree.editable)
        elif locate(file):
            yield replace(line, index=file)
        else:
            yield line if usual and urlsplit(file).netloc == usual else replace(line, place=file)


def _get_first_file(package: PylockPackage) -> str:
    file = package.wheels[0] if package.wheels else package.sdist
    return file.url or file.path if file else ""
