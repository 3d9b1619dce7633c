"""Fetches and reads the pages of a package index, in JSON or HTML, and find-links pages.

https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

import re
from collections.abc import Callable, Mapping
from html.parser import HTMLParser
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.sources import Source, locate
from gpufix.indexes.addresses import strip_login
from gpufix.paths import parse_file_url

if TYPE_CHECKING:
    import requests

ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, */*;q=0.1"
_SHA256 = re.compile(r"[#&]sha256=([^&]*)")
_ARCHIVE = re.compile(r"\.(whl|zip|egg|tgz|tar(\.\w+)?|conda)(\.metadata)?$")
# The headings of a page that lists nothing: of index servers, and of web servers for a folder.
_EMPTY_LISTING = re.compile(r"links for|index of|directory listing|simple index", re.IGNORECASE)
_SIGN_IN = re.compile(r"^.{0,40}\b(sign|log)[ -]?[io]n\b", re.IGNORECASE)
_TEXT_READ = 2000
_GITHUB_DIGEST = "Copy to clipboard digest for "


class FalseAnswer(OSError):
    """A server reported success, and sent something else than what was asked for."""


class SignInPage(FalseAnswer):
    pass


def is_archive(url: str) -> bool:
    """Whether `url` is that of a package's file or of its metadata, and not of a page."""
    return bool(_ARCHIVE.search(url.partition("?")[0]))


class IndexFile(Struct, frozen=True, kw_only=True):
    filename: str
    url: str
    """Absolute, with no hash fragment and no password."""
    sha256: str = ""
    size: int | None = None
    upload_time: str = ""
    """ISO 8601. Like the hash and the size, it is empty where the index does not say."""
    requires_python: str = ""
    yanked: bool = False
    metadata: str | None = None
    """Set if the index has its METADATA as a file (PEP 658): to that file's SHA-256, or to ""."""


class _JsonFile(Struct, frozen=True, rename="kebab"):
    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None
    upload_time: str | None = None
    requires_python: str | None = None
    yanked: bool | str | None = False
    core_metadata: bool | dict[str, str] | None = None

    def get_metadata_hash(self) -> str | None:
        if isinstance(self.core_metadata, dict):
            return self.core_metadata.get("sha256", "").lower()
        return "" if self.core_metadata else None


class _Meta(Struct, frozen=True, rename="kebab"):
    api_version: str = "1.0"


class _JsonPage(Struct, frozen=True):
    files: list[_JsonFile]
    meta: _Meta = _Meta()


def fetch_listing(
    session: "requests.Session", url: str, absent: tuple[int, ...]
) -> list[IndexFile] | None:
    """None if it answers with a status in `absent`. Failures are OSError, ValueError or TooSlow."""
    response = session.get(url, headers={"Accept": ACCEPT})
    if response.status_code in absent:
        return None
    response.raise_for_status()
    if "json" in response.headers.get("Content-Type", ""):
        return parse_json_page(response.content, response.url)
    return parse_html_page(response.content.decode(errors="replace"), response.url)


def read_local_listing(url: str) -> list[IndexFile] | None:
    """None if there is nothing at `url`. A folder with no index.html lists its own files."""
    path = parse_file_url(url)
    page = path / "index.html" if path.is_dir() else path
    if page.exists():
        return parse_html_page(page.read_text("utf-8"), url)
    if not path.is_dir():
        return None
    return [IndexFile(filename=file.name, url=file.as_uri()) for file in sorted(path.iterdir())]


def point_at_mirror(
    files: list[IndexFile], source: Source, mirror: str, exists: Callable[[str], object]
) -> list[IndexFile]:
    """`files` with their links pointed at the mirror, which may have copied the pages as they are.

    A link to any other host than the publisher's may be to the mirror's own file store. It moves
    only if the file `exists` at the new address.
    https://github.com/ustclug/ustcmirror-images/pull/154
    """
    folder = f"/{source.root.rpartition('/')[2]}/"  # Such as "/whl/".
    moved = {
        # Google's page has a bare "+" in its links, which a mirror on S3 reads as a space.
        file.url: f"{mirror}/{file.url.partition(folder)[2].replace('+', '%2B')}"
        for file in files
        if folder in file.url and not file.url.startswith(f"{mirror}/")
    }
    doubtful = [url for url in moved if not locate(url)]
    if not any(exists(moved[url]) for url in dict.fromkeys(doubtful[-1:] + doubtful[:1])):
        for url in doubtful:
            del moved[url]
    return [replace(file, url=moved[file.url]) if file.url in moved else file for file in files]


def parse_json_page(page: bytes, url: str) -> list[IndexFile]:
    """Raises FalseAnswer for a page that is no listing, and ValueError for a newer API."""
    try:
        decoded = msgspec.json.decode(page, type=_JsonPage)
    except msgspec.DecodeError as error:
        raise FalseAnswer(f"its answer is not a list of files ({error})") from None
    _check_version(decoded.meta.api_version)
    return [
        IndexFile(
            filename=file.filename,
            url=_resolve_link(file.url, url),
            sha256=file.hashes.get("sha256", "").lower(),
            size=file.size,
            upload_time=file.upload_time or "",
            requires_python=file.requires_python or "",
            yanked=bool(file.yanked),
            metadata=file.get_metadata_hash(),
        )
        for file in decoded.files
    ]


def _check_version(version: str) -> None:
    major = version.strip().partition(".")[0]
    if major.isdecimal() and int(major) > 1:
        raise ValueError(f"it has version {version} of the index API, and gpufix reads version 1")


def _resolve_link(link: str, page: str) -> str:
    # A page has thousands of links, and parsing each would take longer than fetching it.
    link = link.partition("#")[0]
    if link.startswith("https://") and "@" not in link:
        return link
    return strip_login(urljoin(page, link))


def parse_html_page(page: str, url: str) -> list[IndexFile]:
    tags = _Tags()
    tags.feed(page)
    tags.close()
    _check_version(tags.version)
    base = urljoin(url, tags.base)
    files = [file for link in tags.links if (file := _read_link(link, base, tags.digests)).filename]
    if not any(file.filename.endswith(".whl") for file in files):
        _check_is_listing(page, tags, files)
    return files


def _check_is_listing(page: str, tags: "_Tags", files: list[IndexFile]) -> None:
    """Login gates, captive portals and firewalls answer with HTTP 200 and a page of their own."""
    if "password" in tags.inputs:
        raise SignInPage("it answers with a sign-in page")
    if not page.strip():
        raise FalseAnswer("it answers with an empty page")
    text = " ".join(tags.text.split())
    # An index's own page has a link for each project, as in <a href="torch/">torch</a>.
    folders = [link["href"].rstrip("/").rpartition("/")[2] for link in tags.links]
    words = set(re.split(r"[\s/]+", text))
    if not (
        tags.version
        or _EMPTY_LISTING.search(text)
        or any(is_archive(file.filename) and "-" in file.filename for file in files)
        or (words <= {"", *folders} and tags.is_plain)
    ):
        title = f' ("{text[:60]}")' if text and text.isprintable() else ""
        failure = SignInPage if _SIGN_IN.search(text) else FalseAnswer
        raise failure(f"it answers with a page that is not a list of files{title}")


class _Tags(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base = self.version = self.text = ""
        self.inputs: set[str] = set()
        self.digests: dict[str, str] = {}
        self.is_plain = True
        """It has no script, frame, form or redirect that could stand in for its content."""
        self.links: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: (value or "").strip() for name, value in attrs}
        if tag == "a" and attributes.get("href"):
            self.links.append(attributes)
        elif tag == "base":  # In HTML only the first counts, and it does for the whole page.
            self.base = self.base or attributes.get("href", "")
        elif tag == "meta" and attributes.get("name") == "pypi:repository-version":
            self.version = attributes.get("content", "")
        elif tag == "input":
            self.inputs.add(attributes.get("type", "").lower())
        elif tag in ("script", "iframe", "frame", "form") or "http-equiv" in attributes:
            self.is_plain = False
        elif (label := attributes.get("aria-label", "")).startswith(_GITHUB_DIGEST):
            kind, _, digest = attributes.get("value", "").partition(":")
            self.digests[label.removeprefix(_GITHUB_DIGEST)] = digest if kind == "sha256" else ""

    def handle_data(self, data: str) -> None:
        if len(self.text) < _TEXT_READ and self.cdata_elem not in ("script", "style"):
            self.text += f" {data}"


def _read_link(link: Mapping[str, str], base: str, digests: Mapping[str, str]) -> IndexFile:
    url, digest = _resolve_link(link["href"], base), _SHA256.search(link["href"])
    filename = unquote(urlsplit(url).path).rpartition("/")[2]
    metadata = link.get("data-core-metadata", link.get("data-dist-info-metadata", "false"))
    return IndexFile(
        filename=filename,
        url=url,
        sha256=(digest[1] if digest else digests.get(filename, "")).lower(),
        upload_time=link.get("data-upload-time", ""),
        requires_python=link.get("data-requires-python", ""),
        yanked="data-yanked" in link,
        metadata=None if metadata == "false" else metadata.partition("sha256=")[2].lower(),
    )
