"""A loopback file server, and folders laid out as the real indexes are.

with serve(tmp_path) as server:
    pypi = server.url + lay_out_pypi(tmp_path, wheels)  # for --mirror pypi=...
    pytorch = server.url + lay_out_pytorch(tmp_path, "cu121", wheels)

They have the real ones' quirks by default:

    all        No ranges that count from the end.
    PyTorch    403 for a missing page and for a "+" that is not "%2B". Links start from the root,
               but torch's name another host (this server as "localhost"). torchvision's have no
               hash. Metadata is offered as a file.
    feeds      Links name the feed by GUID. HEAD gets 405, and GET a redirect to a file store.
"""

import base64
import hashlib
import json
import re
import shutil
import socket
import threading
import time
import uuid
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

JSON = "application/vnd.pypi.simple.v1+json"
SIGN_IN = b'<!DOCTYPE html><title>Welcome</title><form><input type="password"></form>'
_STORE = "/store"
_PACKAGE = re.compile(r"\.(whl|conda|tar\.gz|tar\.bz2)$")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict


@dataclass
class Server:
    folder: Path
    auth: tuple | None
    url: str = ""
    requests: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    """Used up one a request: an HTTP status, "cut" (half the body), or a URL to redirect to."""
    ranges: bool = True
    suffix_ranges: bool = False
    file_faults: list = field(default_factory=list)
    """As `faults`, for packages alone. Also "corrupt" (other bytes) and "stall" (no answer)."""
    lasting: dict = field(default_factory=dict)
    """Faults for every path that a pattern matches. Also bytes (the body of an HTML page), a float
    (the seconds between the body's bytes) and "drip" (a slow status line)."""
    etags: bool = True
    sent: dict = field(default_factory=dict)
    """The bytes of bodies, by file name."""

    @property
    def paths(self):
        return [request.path for request in self.requests]


@contextmanager
def serve(folder, *, auth=None, tls=None):
    """Serve `folder`. `auth` is the (user, password) to demand, and `tls` an SSLContext."""
    site = Server(Path(folder), auth)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as http:
        if tls:
            http.socket = tls.wrap_socket(http.socket, server_side=True)
        http.site = site
        site.url = f"{'https' if tls else 'http'}://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            http.shutdown()


@contextmanager
def dead_url():
    """A loopback URL that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append(Request(self.command, self.path, dict(self.headers)))
        fault = site.faults.pop(0) if site.faults else None
        login = site.auth and "Basic " + base64.b64encode(":".join(site.auth).encode()).decode()
        admitted = not login or self.headers["Authorization"] == login
        if site.file_faults and admitted and self.command == "GET" and _PACKAGE.search(self.path):
            fault = site.file_faults.pop(0)
        fault = next((f for p, f in site.lasting.items() if re.search(p, self.path)), fault)
        self.pause = fault if isinstance(fault, float) else 0
        if self.pause:
            self._send_file(site, cut=False)
        elif fault == "drip":
            self._drip(b"HTTP/1.0 200 " + b"O" * 9999, 0.1)
        elif isinstance(fault, bytes):
            self._reply(200, {"Content-Type": "text/html"}, fault)
        elif fault == "stall":
            self.rfile.read()  # Until the client gives up.
        elif fault == "corrupt":
            self._send_file(site, cut=False, corrupt=True)
        elif isinstance(fault, int):
            self._reply(fault)
        elif fault and fault != "cut":
            self._reply(302, {"Location": fault})
        elif not site.suffix_ranges and self.headers.get("Range", "").startswith("bytes=-"):
            self._reply(501)
        elif not admitted:
            self._reply(401, {"WWW-Authenticate": 'Basic realm="index"'})
        elif "/pypi/download/" in self.path and not self.path.startswith(_STORE):
            self._reply(405 if self.command == "HEAD" else 303, {"Location": _STORE + self.path})
        elif self.path.startswith("/whl/") and "+" in self.path:
            self._reply(403)
        elif self.path == "/whl/" and not (site.folder / "whl/index.html").exists():
            self._reply(200, {"Content-Type": "text/html"}, b'<a href="cpu/">cpu</a>')
        else:
            self._send_file(site, cut=fault == "cut")

    do_HEAD = do_GET

    def _send_file(self, site, cut, corrupt=False):
        path = site.folder / unquote(urlsplit(self.path).path).removeprefix(_STORE).lstrip("/")
        kind = "text/html" if path.suffix == ".html" else "application/octet-stream"
        if JSON in self.headers.get("Accept", "") and (path / "index.json").exists():
            path, kind = path / "index.json", JSON
        elif path.is_dir():
            path, kind = path / "index.html", "text/html"
        if not path.is_file():
            # The PyTorch index is an S3 bucket, which calls a missing key forbidden.
            return self._reply(403 if self.path.startswith("/whl/") else 404)
        body, status, headers = path.read_bytes(), 200, {"Content-Type": kind}
        if self.path.startswith("/whl/") and self.path.endswith("/torch/"):
            other_host = site.url.replace("127.0.0.1", "localhost")
            body = body.replace(b'href="/whl/', f'href="{other_host}/whl/'.encode())
        if site.etags and _PACKAGE.search(path.name):
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        if corrupt:  # A date or a block size: the archive still unpacks, and only its hash tells.
            at = 3 if body.startswith(b"BZh") else 10 if body.startswith(b"PK") else 4
            body = body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]
        if site.ranges:
            headers["Accept-Ranges"] = "bytes"
            if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
                first, last, size = wanted[1], wanted[2], len(body)
                start = int(first) if first else max(size - int(last), 0)
                end = min(int(last) + 1, size) if first and last else size
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
                body, status = body[start:end], 206
        if self.command == "GET":
            site.sent[path.name] = site.sent.get(path.name, 0) + len(body)
        return self._reply(status, headers, body, cut)

    def _drip(self, data, pause):
        with suppress(ConnectionError):
            for byte in data:
                self.wfile.write(bytes([byte]))
                time.sleep(pause)

    def _reply(self, status, headers=None, body=b"", cut=False):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            if self.command == "GET" and self.pause:
                self._drip(body, self.pause)
            elif self.command == "GET":
                self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *args):
        pass


def lay_out_pypi(root, wheels, *, uploaded="2024-01-01T00:00:00Z"):
    """Add `wheels` to a simple index with HTML and JSON pages. Returns the mirror's path."""
    for wheel in wheels:
        digest = _sha256(wheel)
        path = f"packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{wheel.name}"
        link = f"../../{quote(path)}"
        page = _publish(root, wheel, path, f"simple/{_project(wheel)}", link) / "index.json"
        files = json.loads(page.read_text())["files"] if page.exists() else []
        files.append(
            {
                "filename": wheel.name,
                "url": link,
                "hashes": {"sha256": digest},
                "size": wheel.stat().st_size,
                "upload-time": uploaded,
            }
        )
        meta = {"api-version": "1.1"}
        page.write_text(json.dumps({"meta": meta, "name": _project(wheel), "files": files}))
    return "/simple"


def lay_out_pytorch(root, index, wheels):
    """Add `wheels` to an index such as "cu121". Returns the mirror's path."""
    for wheel in wheels:
        path = f"whl/{index}/{wheel.name}"
        page, hashed = f"whl/{index}/{_project(wheel)}", _project(wheel) != "torchvision"
        _publish(root, wheel, path, page, f"/{quote(path)}", hashed=hashed, metadata=True)
        _add_link(Path(root, f"whl/{index}/index.html"), f"{_project(wheel)}/", _project(wheel))
        _add_link(Path(root, "whl/torch_stable.html"), quote(f"{index}/{wheel.name}"), wheel.name)
    return "/whl"


def lay_out_onnxruntime(root, index, wheels):
    """Add `wheels` to a feed such as "onnxruntime-cuda-12". Returns the mirror's path."""
    pages = f"PublicPackages/_packaging/{index}/pypi/simple"
    # The links of a feed name its project and itself by GUID.
    files = f"{uuid.UUID(int=1)}/_packaging/{uuid.uuid5(uuid.NAMESPACE_URL, index)}/pypi/download"
    for wheel in wheels:
        path = f"{files}/{_project(wheel)}/{wheel.name.split('-')[1]}/{wheel.name}"
        _publish(root, wheel, path, f"{pages}/{_project(wheel)}", f"/{quote(path)}")
    return "/PublicPackages/_packaging"


def _publish(root, wheel, path, page, link, *, hashed=True, metadata=False):
    for folder in (Path(root, path).parent, Path(root, page)):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(wheel, Path(root, path))
    link += f"#sha256={_sha256(wheel)}" if hashed else ""
    attributes = ""
    if metadata and zipfile.is_zipfile(wheel):
        with zipfile.ZipFile(wheel) as archive:
            for member in (name for name in archive.namelist() if name.endswith("/METADATA")):
                (offered := Path(root, f"{path}.metadata")).write_bytes(archive.read(member))
                attributes = f' data-core-metadata="sha256={_sha256(offered)}"'
    _add_link(Path(root, page, "index.html"), link, wheel.name, attributes)
    return Path(root, page)


def _add_link(page, link, text, attributes=""):
    start = "" if page.exists() else "<!DOCTYPE html>\n<html><body>\n"
    with page.open("a") as file:
        file.write(f'{start}<a href="{link}"{attributes}>{text}</a><br/>\n')


def _project(wheel):
    return re.sub(r"[-_.]+", "-", wheel.name.split("-")[0]).lower()


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
