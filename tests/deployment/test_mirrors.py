"""`resolve` and `apply` through mirrors and a proxy that want passwords, and that misbehave."""

import base64
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpufix.indexes.client import Indexes
from gpufix.measurement.wheels import open_wheel
from support.node import SECRET
from support.servers import dead_url, serve


def test_passing_faults_are_ridden_out_and_no_password_is_left(node):
    node.pytorch.server.faults += [503, 502]
    node.pypi.server.faults += [503]
    node.resolve()
    node.pytorch.server.file_faults += ["cut"]
    node.pypi.server.file_faults += [500]
    node.apply()
    assert node.works() and node.pytorch.server.file_faults == []
    node.run("doctor")
    assert node.leaks() == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [("corrupt", "hash"), ("cut", "torch"), ("stall", "time"), (503, "503"), (401, "401")],
)
def test_a_lasting_fault_gets_a_short_message_and_changes_nothing(node, monkeypatch, fault, words):
    node.resolve()
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("PIP_TIMEOUT", "1" if fault == "stall" else "30")
    node.pytorch.server.file_faults += [fault] * 50
    error = node.apply(status=3).json["error"]
    assert words in error.lower() and len(error.splitlines()) == 1, error
    assert not Path(".venv").exists() and node.leaks() == []
    node.pytorch.server.file_faults.clear()
    monkeypatch.delenv("PIP_TIMEOUT")
    node.apply()
    assert node.works()


def test_a_dead_mirror_is_named_in_one_line(node, monkeypatch):
    node.resolve()
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    node.shut_down()
    for result in (node.apply(status=3), node.resolve("-o", "new.txt", "--json", status=3)):
        error = result.json["error"]
        assert "127.0.0.1" in error and "refused" in error and "\n" not in error, error
    assert node.leaks() == []


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_a_password_in_the_projects_own_file_stays_there(node, monkeypatch, option):
    Path("own.txt").write_text(f"{option} {node.mirrors['pypi']}\nplain\nbuilt\n")
    with serve(node.root / "empty") as empty:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{empty.url}/simple")
        monkeypatch.delenv("GPUFIX_MIRRORS")
        node.apply("own.txt", "--dry-run")
        node.apply("own.txt")
    assert node.shop.installed() == {"plain": "1.0", "built": "1.0"}
    assert node.leaks() == ["my project/own.txt"]


def test_a_wrong_password_is_not_shown(node):
    node.mirror("pytorch", node.mirrors["pytorch"].replace(SECRET, f"{SECRET}x"))
    assert "401" in node.resolve(status=3).err and node.leaks() == []


def test_a_proxy_with_a_password_carries_every_request(node, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    Path("plain.txt").write_text("plain\nbuilt\n")
    with serve(node.pypi.root) as proxy, dead_url() as beyond:
        monkeypatch.setenv("PIP_PROXY", proxy.url.replace("://", f"://me:{SECRET}@"))
        node.mirror("pypi", f"{beyond}/simple")
        node.resolve(file="plain.txt")
        node.apply()
    login = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"
    sent = [{k.lower(): v for k, v in request.headers.items()} for request in proxy.requests]
    assert {headers.get("proxy-authorization") for headers in sent} == {login}
    assert node.shop.installed() == {"plain": "1.0", "built": "1.0"} and node.leaks() == []


def test_a_corrupt_or_cut_conda_package_is_caught(conda_node, monkeypatch):
    monkeypatch.setenv("GPUFIX_CACHE_DIR", str(conda_node.cache))
    node, faults = conda_node, conda_node.conda.server.file_faults
    node.resolve(file="environment.yml")
    for fault in ("corrupt", "cut"):
        faults[:] = [fault] * 100
        node.apply(status=3)
        assert not Path(".venv").exists()
    faults.clear()
    node.apply()
    assert node.works() and node.leaks() == []


@pytest.mark.parametrize("refused", ["suffix ranges", "HEAD"])
def test_a_wheel_is_read_in_parts_from_a_host_that_refuses(node, refused):
    indexes = Indexes(node.mirrors)
    file = replace(indexes.list_files("pypi", "", "plain")[0], size=None)
    node.pypi.server.suffix_ranges = refused == "HEAD"
    node.pypi.server.faults += [405] if refused == "HEAD" else []
    with open_wheel(file, indexes) as wheel:
        assert "Name: plain" in wheel.read_text("*/METADATA")
    reads = [r for r in node.pypi.server.requests if r.method == "GET" and r.path.endswith(".whl")]
    assert reads and all("Range" in request.headers for request in reads)
