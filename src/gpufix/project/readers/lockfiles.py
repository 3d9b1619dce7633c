"""Reads a pylock.toml or a conda-lock.yml as pins, to resolve it again for another target."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpufix.catalog.sources import locate
from gpufix.lockfiles.formats.header import header_from
from gpufix.lockfiles.formats.pylock_tables import File, Package, Place
from gpufix.project.model import Origin
from gpufix.project.readers.conda_lines import read_channels, read_spec
from gpufix.project.readers.declarations import Declared, Line, read_declared
from gpufix.project.readers.requirements import Scope, read_lines
from gpufix.project.statements import Context, Setting, Statement, parse_python_limit
from gpufix.project.syntax.pip_specs import repository_url, with_subdirectory
from gpufix.project.syntax.tables import Origins, decoded
from gpufix.versions import normalised


def read(path: Path, text: str, context: Context) -> Iterator[Statement]:
    if path.suffix.lower() != ".toml":
        yield from _read_conda_lock(path, text, context)
        return
    file = decoded(path, text, File)
    if "gpufix" in file.tool:
        header_from(file.tool["gpufix"], str(path))
    yield parse_python_limit(file.requires_python, Origin(str(path)))
    # Extras and groups have no lines of their own: the packages' markers name them.
    declared = Declared(
        path,
        main=list(_lines(file.packages, Origins(path, text))),
        extras={normalised(name): [] for name in file.extras},
        groups={normalised(name): [] for name in (*file.default_groups, *file.dependency_groups)},
        default_groups=list(map(normalised, file.default_groups)),
    )
    yield from read_declared(declared, context)


def find_usual_index(indexes: Iterable[str]) -> str:
    """The one that most packages come from. GPU indexes, such as PyTorch's, do not count."""
    return _most_common(index for index in indexes if not locate(index))


def _most_common(words: Iterable[str]) -> str:
    return next((word for word, _ in Counter(filter(None, words)).most_common(1)), "")


def _read_conda_lock(path: Path, text: str, context: Context) -> Iterator[Statement]:
    from gpufix.lockfiles.formats.conda_lock import loads  # It loads yaml.

    lock, origin = loads(text, str(path)), Origin(str(path))
    yield Setting("conda", "", origin)
    yield Setting("name", lock.name, origin)
    yield from read_channels(lock.channels, origin)
    for package in lock.conda:
        yield from read_spec(f"{package.name}={package.version}={package.build}", origin)
    direct = ((origin, package.direct) for package in lock.pip if package.direct)
    yield from read_lines(direct, Scope(context, path.parent))
    released = [
        Package(name=p.name, version=p.version, sdist=Place(url=file.url))
        for p in lock.pip
        if not p.direct and (file := p.wheels[0] if p.wheels else p.sdist)
    ]
    yield from read_declared(
        Declared(path, main=list(_lines(released, Origins(path, "")))), context
    )


def _lines(packages: Sequence[Package], origins: Origins) -> Iterator[Line]:
    """A package from an unusual host keeps its URL: on the usual index, its name may be taken."""
    files = list(map(_first_file, packages))
    usual = _most_common(urlsplit(file).netloc for file in files if not locate(file))
    for package, file in zip(packages, files, strict=True):
        pin = f"=={package.version}" if package.version else ""
        line = Line(package.name + pin, origins.find(package.name), package.marker)
        if vcs := package.vcs:
            address = vcs.url or vcs.path
            yield replace(line, place=repository_url(address, vcs.commit_id, vcs.subdirectory))
        elif tree := package.directory or package.archive:
            place = with_subdirectory(tree.url or tree.path, tree.subdirectory)
            yield replace(line, place=place, editable=tree.editable)
        elif locate(file):
            yield replace(line, index=file)
        else:
            yield line if usual and urlsplit(file).netloc == usual else replace(line, place=file)


def _first_file(package: Package) -> str:
    file = package.wheels[0] if package.wheels else package.sdist
    return file.url or file.path if file else ""
