import hashlib
import random

import pytest

from gpufix.errors import OutsideError, SourceUnreachable
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import IndexFile, parse_html_page
from support.servers import dead_url, lay_out_onnxruntime, lay_out_pypi, lay_out_pytorch, serve
from support.wheels import make_wheel


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path / "site") as running:
        yield running


@pytest.fixture
def torch(tmp_path):
    weights = random.Random(0).randbytes(300_000)
    return make_wheel(tmp_path, "torch", "2.1.0+cu121", files={"torch/lib.so": weights})


@pytest.fixture
def indexes(server, torch):
    return Indexes({"pytorch": server.url + lay_out_pytorch(server.folder, "cu121", [torch])})


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_pytorch_index(server, indexes, torch):
    url = f"{server.url}/whl/cu121/torch-2.1.0%2Bcu121-py3-none-any.whl"
    (file,) = indexes.list_files("pytorch", "cu121", "Torch")
    assert (file.filename, file.url, file.sha256) == (torch.name, url, sha256(torch))
    assert indexes.list_files("pytorch", "cu121", "torch") == [file]
    assert server.paths.count("/whl/cu121/torch/") == 1
    assert indexes.list_files("pytorch", "cu121", "absent") == []


def test_a_page_of_links_gives_one_package(server, indexes, torch, tmp_path):
    lay_out_pytorch(server.folder, "cu121", [make_wheel(tmp_path, "torch-tensorrt", "2.1")])
    files = indexes.list_files("pytorch", "torch_stable.html", "torch")
    assert [file.filename for file in files] == [torch.name]


def test_feeds_that_share_a_file_name_stay_apart(server, tmp_path):
    wheels = {}
    for feed in ("onnxruntime-cuda-11", "onnxruntime-cuda-12"):
        wheels[feed] = make_wheel(tmp_path / feed, "onnxruntime-gpu", "1.18.0", files={"f": feed})
        mirror = server.url + lay_out_onnxruntime(server.folder, feed, [wheels[feed]])
    indexes = Indexes({"onnxruntime": mirror})
    for feed, wheel in wheels.items():
        (file,) = indexes.list_files("onnxruntime", feed, "onnxruntime_gpu")
        assert indexes.download(file.url, tmp_path / "got", file.sha256) == sha256(wheel)


def test_json_pages_give_sizes_and_dates(server, torch):
    indexes = Indexes({"pypi": server.url + lay_out_pypi(server.folder, [torch])})
    (file,) = indexes.list_files("pypi", "", "torch")
    assert (file.size, file.upload_time) == (torch.stat().st_size, "2024-01-01T00:00:00Z")
    assert file.url.startswith(f"{server.url}/packages/")


def test_html_attributes():
    page = """<base href="http://u:pw@files.example/a/"><a href="../">up</a>
    <A HREF="b-1.tar.gz#md5=00" data-yanked data-requires-python="&gt;=3.8">b</A>"""
    url = "http://files.example/a/b-1.tar.gz"
    assert parse_html_page(page, "http://index.example/b/") == [
        IndexFile(filename="b-1.tar.gz", url=url, requires_python=">=3.8", yanked=True)
    ]


def test_an_index_on_disk_works_offline(tmp_path, torch):
    site = tmp_path / "my site"
    indexes = Indexes({"pypi": site.as_uri() + lay_out_pypi(site, [torch])}, offline=True)
    (file,) = indexes.list_files("pypi", "", "torch")
    assert indexes.download(file.url, tmp_path / "got", None) == sha256(torch)
    assert indexes.list_files("pypi", "", "absent") == []
    with pytest.raises(SourceUnreachable):
        Indexes({"pypi": (tmp_path / "gone").as_uri()}).list_files("pypi", "", "torch")


def test_offline_sends_nothing(server, indexes, tmp_path):
    offline = Indexes(indexes.mirrors, offline=True)
    with pytest.raises(OutsideError, match="needs the network"):
        offline.list_files("pytorch", "cu121", "torch")
    with pytest.raises(OutsideError, match="needs the network"):
        offline.download(f"{server.url}/whl/torch_stable.html", tmp_path / "got", None)
    assert server.requests == []


def test_a_dead_index_is_named_without_its_password():
    with dead_url() as url, pytest.raises(SourceUnreachable, match="refused") as caught:
        Indexes({"pytorch": url.replace("//", "//me:secret@")}).list_files(
            "pytorch", "cu121", "torch"
        )
    assert caught.value.source == "pytorch"
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_not_an_empty_index_and_is_not_asked_twice(server, status):
    server.faults = [status]
    indexes = Indexes({"pypi": server.url})
    for name in ("torch", "numpy"):
        with pytest.raises(SourceUnreachable, match=f"HTTP {status}"):
            indexes.list_files("pypi", "", name)
    assert len(server.requests) == 1


def test_a_size_is_learned_with_or_without_head(server, indexes, torch):
    (file,) = indexes.list_files("pytorch", "cu121", "torch")
    for server.faults in ([], [405]):
        assert indexes.fetch_size(file.url) == torch.stat().st_size
    assert server.requests[-1].headers["Range"] == "bytes=0-0"
    assert indexes.fetch_size(f"{server.url}/gone.whl") is None
    assert Indexes(offline=True).fetch_size(file.url) is None
    assert Indexes(offline=True).fetch_size(torch.as_uri()) == torch.stat().st_size


def test_a_passing_fault_is_retried(server, indexes):
    server.faults = [503, 502]
    assert len(indexes.list_files("pytorch", "cu121", "torch")) == 1


def test_a_cut_download_goes_on(server, indexes, torch, tmp_path):
    (file,) = indexes.list_files("pytorch", "cu121", "torch")
    for server.ranges in (True, False):
        server.faults = ["cut"]
        indexes.download(file.url, tmp_path / "got", file.sha256)
        assert (tmp_path / "got").read_bytes() == torch.read_bytes()
        assert "Range" in server.requests[-1].headers


@pytest.mark.parametrize(
    ("faults", "problem"), [([], "wrong hash"), ([404], "HTTP 404"), (["cut"] * 9, "cannot down")]
)
def test_a_failed_download_leaves_nothing(server, indexes, tmp_path, faults, problem):
    (file,) = indexes.list_files("pytorch", "cu121", "torch")
    server.faults, server.ranges = list(faults), False
    with pytest.raises(OutsideError, match=problem):
        indexes.download(file.url, tmp_path / "new" / "got", "0" * 64)
    assert list((tmp_path / "new").iterdir()) == []


@pytest.mark.network
def test_the_real_default_index(tmp_path):
    indexes = Indexes()
    files = {file.filename: file for file in indexes.list_files("pypi", "", "six")}
    wheel = files["six-1.16.0-py2.py3-none-any.whl"]
    assert indexes.download(wheel.url, tmp_path / "six.whl", wheel.sha256).startswith("8abb2f1d")
