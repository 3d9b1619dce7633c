"""`resolve` and `apply` from end to end, with indexes that block, trickle or give no hash."""

import re
from pathlib import Path

import pytest

from support.servers import SIGN_IN


def drop_hashes(site):
    for page in site.root.rglob("index.html"):
        page.write_text(re.sub(r"#sha256=\w+", "", page.read_text()))


@pytest.mark.parametrize("answer", [SIGN_IN, b"", "/login"])
def test_relax_drops_nothing_for_an_index_that_misleads(node, answer):
    Path("plain.txt").write_text("plain==1.0\nnumpy\n")
    node.pypi.server.lasting = {"^/login": SIGN_IN, ".": answer}
    said = node.resolve("--relax", file="plain.txt", status=3).err
    assert "cannot reach the source pypi" in said and not Path("pylock.toml").exists()


def test_a_firewall_is_not_a_missing_build(node):
    node.pytorch.server.lasting = {".": 403}
    node.mirrors.pop("pypi")
    said = node.resolve(status=3).err
    assert "firewall" in said and len(said.splitlines()) < 15, said


@pytest.mark.parametrize(("pages", "status"), [(".", 3), ("/lime/", 1)])
def test_a_default_index_that_forbids_everything_has_failed(node, pages, status):
    node.pypi.add("salad", "1.0", requires=["lime"])
    Path("plain.txt").write_text("salad\n")
    node.pypi.server.lasting = {pages: 403}
    done = node.resolve(file="plain.txt", status=status)
    assert ("cannot reach" in done.err) == (status == 3)


def test_a_slow_index_is_reported_long_before_the_timeout(node, monkeypatch):
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "180")
    monkeypatch.setattr("gpufix.indexes.uv.REPORT_SECONDS", 0.3)
    Path("plain.txt").write_text("plain\n")
    node.pypi.server.lasting = {"/plain/$": 0.005}
    assert "Its last request went to 127.0.0.1" in node.resolve(file="plain.txt").err


def test_a_wheel_with_no_hash_is_downloaded_once_for_resolve_and_apply(node):
    drop_hashes(node.pytorch)
    (wheel,) = (node.pytorch.root / "whl/cu118").glob("*.whl")
    assert f"Downloading {wheel.name}" in node.resolve().err
    assert f"size = {wheel.stat().st_size}" in Path("pylock.toml").read_text()
    node.resolve("-o", "locked.txt")
    node.apply("pylock.toml")
    node.apply("locked.txt", "--env", "second")
    assert node.works() and node.works("second")
    assert node.pytorch.server.sent[wheel.name] == wheel.stat().st_size
    for record in Path(".venv").rglob("torch-*.dist-info/*.json"):
        assert "file:" not in record.read_text()


@pytest.mark.parametrize(("fault", "words"), [(0.2, "sent only"), (SIGN_IN, "sign-in")])
def test_apply_ends_when_the_file_host_misbehaves(node, monkeypatch, fault, words):
    node.resolve()
    monkeypatch.setenv("PIP_TIMEOUT", "2")
    node.pytorch.server.lasting = {r"\.whl$": fault}
    assert words in node.apply(status=3).json["error"]
    assert not Path(".venv").exists() and node.leaks() == []
