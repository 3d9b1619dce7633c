"""A Python distribution's .dist-info or .egg-info, with the one reader of its METADATA."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gpufix.environment.record import NATIVE, read_bytes_or_empty, read_rows, scan_sizes
from gpufix.paths import parse_file_url
from gpufix.system.textfiles import read_text_or_empty
from gpufix.versions import normalise_name

PROVENANCE = "provenance_url.json"

_HEADER = re.compile(
    rb"^(Name|Version|Requires-Dist):(.*(?:\n[ \t].*)*)", re.MULTILINE | re.IGNORECASE
)
_NAME = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII)
_HEAD_BYTES = 4096
"""Enough for the name and version. The description that follows can be a whole README."""


class ArchiveInfo(Struct, frozen=True):
    hashes: dict[str, str] = {}
    hash: str = ""
    """The older form, "sha256=...", which is all that older installers write."""

    @property
    def sha256(self) -> str:
        algorithm, _, digest = self.hash.partition("=")
        return self.hashes.get("sha256", digest if algorithm == "sha256" else "")


class DirInfo(Struct, frozen=True):
    editable: bool = False


class VcsInfo(Struct, frozen=True):
    vcs: str
    commit_id: str


class DirectUrl(Struct, frozen=True):
    """direct_url.json (PEP 610): the origin of a package that did not come from an index."""

    url: str
    subdirectory: str = ""
    archive_info: ArchiveInfo | None = None
    dir_info: DirInfo | None = None
    vcs_info: VcsInfo | None = None

    def __post_init__(self) -> None:
        urlsplit(self.url)  # It raises for a malformed URL, and the file is then passed over.

    @property
    def is_editable(self) -> bool:
        return bool(self.dir_info and self.dir_info.editable)

    def list_pip_arguments(self) -> list[str]:
        """What pip takes to install the same files again."""
        url = self.url
        if self.vcs_info:
            url = f"{self.vcs_info.vcs}+{url}@{self.vcs_info.commit_id}"
        if self.subdirectory:
            url += f"#subdirectory={self.subdirectory}"
        return ["-e", url] if self.is_editable else [url]


class Distribution(Struct, frozen=True, kw_only=True, dict=True):
    """The fields are read at once, so a plan still has them after the folder is removed."""

    name: str
    """Normalised."""
    version: str
    """With its local tag."""
    installer: str = ""
    """As its INSTALLER file says: "pip", "uv" or "conda"."""
    direct_url: DirectUrl | None = None
    path: Path
    """Its .dist-info or .egg-info."""

    @cached_property
    def requires(self) -> list[str]:
        """Its requirements, unparsed, such as 'numpy>=1.21; extra == "full"'."""
        try:
            if lines := _read_headers(self.path).get("requires-dist"):
                return lines
            if not (self.path / "requires.txt").is_file():
                return []
            from importlib.metadata import PathDistribution  # Slow to import.

            return PathDistribution(self.path).requires or []
        except (OSError, TypeError, ValueError):  # Unreadable, or not UTF-8.
            return []

    @cached_property
    def library_sizes(self) -> dict[str, int | None]:
        """The recorded size of each compiled file, by its path from site-packages."""
        sizes = scan_sizes(self.path, b".so", b".dll", b".pyd")
        return {name: size for name, size in sizes.items() if NATIVE.search(name)}

    @property
    def source_tree(self) -> Path | None:
        """The project folder of an editable install."""
        origin = self.direct_url
        return parse_file_url(origin.url) if origin and origin.is_editable else None

    @property
    def is_from_index(self) -> bool:
        """Whether the default index may have it: it was asked for by name, and has no local tag."""
        return not self.direct_url and "+" not in self.version

    def list_pip_arguments(self) -> list[str]:
        """What pip takes to install it again."""
        if self.direct_url:
            return self.direct_url.list_pip_arguments()
        return [f"{self.name}=={self.version}"]

    def files(self, matching: re.Pattern[str] | None = None) -> list[Path]:
        """The files that its installer recorded, or those whose path `matching` finds."""
        return list(map(Path, self.list_paths(matching)))

    def list_paths(self, matching: re.Pattern[str] | None = None) -> list[str]:
        """The same as text, which is several times as fast."""
        if rows := read_rows(self.path):
            base, names = self.path.parent, [row.path for row in rows]
        else:
            base, names = self.path, read_egg_files(self.path)
        top, wanted = str(base), filter(matching.search if matching else None, names)
        return [os.path.normpath(os.path.join(top, name)) for name in wanted]  # noqa: PTH118

    def find_libraries(self) -> list[Path]:
        """Its compiled files, also those of an editable install, which no installer lists."""
        if self._has_file_list():
            return [Path(os.path.normpath(self.path.parent / name)) for name in self.library_sizes]
        return list(self._walk_modules(NATIVE))

    def find_module_files(self, matching: re.Pattern[str]) -> tuple[Path, list[Path]]:
        """The folder that its modules are in, and its files there that `matching` finds."""
        root = self._find_root()
        files = self.files(matching) if self._has_file_list() else self._walk_modules(matching)
        return root, [path for path in files if path.is_relative_to(root)]

    def _has_file_list(self) -> bool:
        return self.source_tree is None and (self.path / "RECORD").exists()

    def _find_root(self) -> Path:
        tree = self.source_tree
        if tree and any((tree / "src" / module).is_dir() for module in self._list_modules()):
            return tree / "src"
        return tree or self.path.parent

    def _list_modules(self) -> list[str]:
        named = read_text_or_empty(self.path / "top_level.txt").split()
        return list(filter(str.isidentifier, named or [self.name.replace("-", "_")]))

    def _walk_modules(self, matching: re.Pattern[str]) -> Iterator[Path]:
        root = self._find_root()
        for module in self._list_modules():
            yield from (path for path in root.glob(f"{module}.*") if matching.search(path.name))
            for folder, _, names in os.walk(root / module):
                yield from (Path(folder, name) for name in filter(matching.search, names))


def read_distributions(folder: Path) -> list[Distribution]:
    if (egg := folder / "EGG-INFO").is_dir():  # An unpacked egg, such as apex-0.1-py3.8.egg.
        name, version = [*folder.name.split("-"), ""][:2]
        return [Distribution(name=normalise_name(name), version=version, path=egg)]
    # pip renames what it is replacing to "~ame", and leaves that behind when it is killed.
    paths = [
        path
        for path in sorted(folder.iterdir())
        if path.name.endswith((".dist-info", ".egg-info")) and not path.name.startswith("~")
    ]
    # What has no valid name is no package, such as the "._six-1.0.dist-info" of a copy from macOS.
    return [dist for dist in map(_read_distribution, paths) if _NAME.fullmatch(dist.name)]


def read_origin(dist: Distribution) -> tuple[str, str]:
    """The URL and the SHA-256 of the file that `dist` came from; each is empty if unknown."""
    record = _read_url_record(dist.path / PROVENANCE) or dist.direct_url
    if record is None:
        return "", ""
    return record.url, record.archive_info.sha256 if record.archive_info else ""


def is_published_wheel(dist: Distribution) -> bool:
    """Whether it looks like a wheel of the default index. No local build is tagged manylinux."""
    by_name = dist.is_from_index and dist.installer != "conda"
    return by_name and "manylinux" in read_text_or_empty(dist.path / "WHEEL")


def is_for_any_platform(dist: Distribution) -> bool:
    return bool(re.search(r"(?m)^Tag: \S+-any\s*$", read_text_or_empty(dist.path / "WHEEL")))


def list_native_files(dist: Distribution) -> list[Path]:
    """The compiled files that its installer recorded."""
    return dist.files(matching=NATIVE)


def read_egg_files(egg_info: Path) -> list[str]:
    """What `setup.py install` recorded, as paths from the .egg-info folder."""
    lines = os.fsdecode(read_bytes_or_empty(egg_info / "installed-files.txt")).splitlines()
    return [line for line in lines if "\0" not in line]


def _read_distribution(path: Path) -> Distribution:
    # The folder's name serves where an interrupted install left no metadata.
    name, _, rest = path.stem.partition("-")
    headers = _read_headers(path, _HEAD_BYTES)
    return Distribution(
        name=normalise_name(next(filter(_NAME.fullmatch, headers.get("name", ())), name)),
        version=headers.get("version", rest.split("-"))[0],
        installer=read_bytes_or_empty(path / "INSTALLER").decode(errors="replace").strip(),
        direct_url=_read_url_record(path / "direct_url.json"),
        path=path,
    )


def _read_headers(path: Path, limit: int = -1) -> dict[str, list[str]]:
    """The values of each header, by its name in lower case. An old .egg-info can be one file."""
    inside = path / ("METADATA" if path.suffix == ".dist-info" else "PKG-INFO")
    data = read_bytes_or_empty(path if path.is_file() else inside, limit)
    headers: dict[str, list[str]] = {}
    for key, value in _HEADER.findall(data.replace(b"\r\n", b"\n").partition(b"\n\n")[0]):
        text = " ".join(value.decode(errors="replace").split())
        headers.setdefault(key.decode().lower(), []).append(text)
    return headers


def _read_url_record(path: Path) -> DirectUrl | None:
    try:
        return msgspec.json.decode(read_bytes_or_empty(path), type=DirectUrl)
    except msgspec.DecodeError:
        return None
