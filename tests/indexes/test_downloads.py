import gzip
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from gpufix.indexes.client import Indexes

PACKED = gzip.compress(b"six")


class _Labelling(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(PACKED)


@pytest.mark.parametrize(
    ("name", "content"), [("a-1.tar.gz", PACKED), ("a.txt", b"six")], ids=["archive", "text"]
)
def test_an_archive_that_is_labelled_as_encoded_stays_packed(name, content):
    with HTTPServer(("127.0.0.1", 0), _Labelling) as server:
        Thread(target=server.handle_request, daemon=True).start()
        assert Indexes().fetch_content(f"http://127.0.0.1:{server.server_port}/{name}") == content
