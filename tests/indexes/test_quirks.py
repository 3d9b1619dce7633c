"""Indexes that block, mislead, trickle, or are laid out otherwise than the standard says."""

import hashlib
import logging
import os
import random
import shutil
from urllib.parse import quote

import pytest

from gpufix.conflicts import LockConflict
from gpufix.errors import OutsideError, SourceUnreachable
from gpufix.indexes import kept_files, pace
from gpufix.indexes.client import Indexes
from gpufix.indexes.pages import FalseAnswer, parse_html_page
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.pip.stack_files import pin_builds
from support.locking import choice, isolate, project, resolution, site_in, target
from support.servers import SIGN_IN, serve
from support.wheels import make_wheel

PORTAL = b"<html><h1>Hotel guests</h1><a href='/terms'>Accept the terms</a></html>"
FEED = "onnxruntime-cuda-12"


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with site_in(tmp_path / "site") as running:
        running.add("alpha", "1.0")
        yield running


def heavy(seed=0):
    return {"lib.so": random.Random(seed).randbytes(500_000)}


def pin(indexes, name, version="1.0+cu121", source="pytorch", index="cu121"):
    (pinned,) = pin_builds([choice(name, version, source, index).build], target(), indexes)
    return pinned


def lock(site, *lines):
    return lock_pip(project(site.root, *lines), resolution(), site.indexes(), {})


def wheel_bytes(site):
    return sum(size for name, size in site.server.sent.items() if name.endswith(".whl"))


@pytest.mark.parametrize(
    "page", [SIGN_IN, PORTAL, b"", b"<script>go()</script>", b"Blocked", b'<a href="vpn.zip">VPN']
)
def test_another_page_is_no_listing(page):
    with pytest.raises(FalseAnswer):
        parse_html_page(page.decode(), "http://index.example/simple/a/")


@pytest.mark.parametrize(
    "page",
    ["<h1>Links for a</h1>", "<html><body></body></html>", "<h1>Index of /a/</h1><a href=../>up"],
)
def test_a_listing_may_be_empty(page):
    assert parse_html_page(page, "http://index.example/simple/a/") == []


@pytest.mark.parametrize("answer", [SIGN_IN, PORTAL, b"", "/login"])
@pytest.mark.parametrize("where", ["^/simple/", r"\.whl$"])
def test_uv_is_not_misled_by_the_default_index(site, answer, where):
    site.server.lasting = {"^/login": SIGN_IN, where: answer}
    with pytest.raises(OutsideError):
        lock(site, "alpha")


@pytest.mark.parametrize("option", ["--extra-index-url", "--find-links"])
def test_a_projects_own_index_behind_a_sign_in_does_not_yield_to_a_namesake(site, option):
    site.server.lasting = {"^/own": SIGN_IN}
    with pytest.raises(SourceUnreachable, match="sign-in") as caught:
        lock(site, f"{option} {site.url}/own", "alpha")
    assert caught.value.source == "index:127.0.0.1"


@pytest.mark.parametrize("line", ["alpha==2.0", "absent"])
def test_what_an_honest_index_lacks_is_a_conflict(site, line):
    with pytest.raises(LockConflict):
        lock(site, line)


@pytest.mark.parametrize("answer", [SIGN_IN, b"", b"Denied", 403])
@pytest.mark.parametrize("where", ["^/whl/", r"\.whl"])
def test_a_blocked_source_is_unreachable_and_nothing_of_it_is_kept(site, answer, where):
    site.add("torchvision", "1.0+cu121", "cu121")
    site.server.lasting = {where: answer}
    with pytest.raises(SourceUnreachable) as caught:
        pin(site.indexes(), "torchvision")
    assert caught.value.source == "pytorch"
    assert list(kept_files.locate_folder().rglob("*")) == []


def test_a_mirror_with_only_some_indexes_is_not_blocked(site):
    site.add("torch", "2.5.1+cu124", "cu124")
    site.server.lasting = {r"^/whl/(\w+/)?$": 403}
    assert site.indexes().list_files("pytorch", "cu126", "torch") == []


@pytest.mark.parametrize("fault", [0.1, "drip"])
@pytest.mark.parametrize("where", ["/torchvision/$", r"\.whl$"])
def test_a_trickle_is_reported_and_ended(site, monkeypatch, caplog, fault, where):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    monkeypatch.setattr(pace, "REPORT_SECONDS", 0.3)
    caplog.set_level(logging.INFO, "gpufix")
    site.add("torchvision", "1.0+cu121", "cu121")
    site.server.lasting = {where: fault}
    with pytest.raises(SourceUnreachable, match=r"sent only \d+ bytes"):
        pin(site.indexes(), "torchvision")
    assert "127.0.0.1 has sent" in caplog.text


@pytest.mark.parametrize("where", ["/beta/$", r"beta.*\.whl$"])
def test_uv_is_ended_when_one_address_trickles(site, monkeypatch, where):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    site.add("beta", "1.0")
    site.add("gamma", "1.0", requires=["alpha", "beta"])
    site.server.lasting = {where: 0.2}
    with pytest.raises(SourceUnreachable, match=r"beta.*sent only") as caught:
        lock(site, "gamma")
    assert caught.value.source == "pypi"


def test_a_slow_link_still_works(site, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    sha256 = site.add("torchvision", "1.0+cu121", "cu121")
    site.server.lasting = {".": 0.002}
    assert pin(site.indexes(), "torchvision").package.wheels[0].sha256 == sha256
    assert [package.name for package in lock(site, "alpha")] == ["alpha"]


@pytest.mark.parametrize("served", [True, False], ids=["server", "folder"])
def test_a_mirror_of_flat_listings(site, served):
    folder = site.root / "pytorch-wheels/cu121"
    wheels = [make_wheel(folder, name, "1.0+cu121") for name in ("torch", "torch-tensorrt")]
    if served:
        links = (f'<a href="{wheel.name.replace("+", "&#43;")}">' for wheel in wheels)
        (folder / "index.html").write_text("".join(links))
    root = f"{site.url}/pytorch-wheels" if served else folder.parent.as_uri()
    indexes = Indexes(site.indexes().mirrors | {"pytorch": root})
    (file,) = pin(indexes, "torch").package.wheels
    assert file.url.startswith(root)
    assert file.sha256 == hashlib.sha256(wheels[0].read_bytes()).hexdigest()
    assert indexes.list_files("pytorch", "cu121", "xformers") == []
    assert indexes.list_files("pytorch", "cu126", "torch") == []


@pytest.mark.parametrize("host", ["https://download-r2.pytorch.org", "", "other"])
def test_copied_pages_lead_to_the_mirrors_own_files(site, tmp_path, host):
    wheel = make_wheel(site.root / "copy/cu121", "torch", "1.0+cu121")
    (page := site.root / "copy/cu121/torch").mkdir()
    with serve(tmp_path / "upstream") as upstream:
        link = f"{upstream.url if host == 'other' else host}/whl/cu121/{wheel.name}"
        (page / "index.html").write_text(f'<a href="{link}">torch</a>')
        (file,) = Indexes({"pytorch": f"{site.url}/copy"}).list_files("pytorch", "cu121", "torch")
    assert file.url == f"{site.url}/copy/cu121/{quote(wheel.name)}"
    assert upstream.requests == []


@pytest.mark.parametrize("named_by", ["pip", "project"])
def test_an_index_line_on_a_mirror_names_that_mirror(monkeypatch, named_by):
    line = "https://me:pw@mirror.example/pytorch-wheels/cu118"
    if named_by == "pip":
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", line)
    plain, told = Indexes(), Indexes({"pytorch": "https://chosen.example"})
    for indexes in (plain, told) if named_by == "project" else ():
        indexes.add_project(["torch", line])
    assert plain.get_url("pytorch", "cu121") == "https://mirror.example/pytorch-wheels/cu121"
    assert told.get_url("pytorch", "cu121") == "https://chosen.example/cu121"


def test_a_mirror_may_keep_its_files_on_another_host(site):
    (page := site.root / "copy/cu121/torch").mkdir(parents=True)
    link = "http://store.example/whl/cu121/torch-1.0-py3-none-any.whl"
    (page / "index.html").write_text(f'<a href="{link}">torch</a>')
    assert (
        Indexes({"pytorch": f"{site.url}/copy"}).list_files("pytorch", "cu121", "torch")[0].url
        == link
    )


@pytest.mark.parametrize(("etags", "ranges"), [(True, True), (False, True), (False, False)])
def test_a_file_with_no_hash_is_downloaded_once_until_it_changes(site, tmp_path, etags, ranges):
    site.server.etags, site.server.ranges = etags, ranges
    sha256 = site.add("torchvision", "1.0+cu121", "cu121", files=heavy(), requires=["alpha"])
    first = site.indexes()
    # A server that tells nothing of a file's identity is believed for one run only.
    for indexes in (first, first, *([site.indexes()] if ranges else [])):
        pinned = pin(indexes, "torchvision")
        (file,) = pinned.package.wheels
        assert (file.sha256, pinned.stub.requires) == (sha256, ("alpha",))
    assert file.size <= wheel_bytes(site) < (1.1 if ranges else 4) * file.size
    assert len([r for r in site.server.requests if is_whole_download(r)]) == 1

    other = make_wheel(tmp_path, "torchvision", "1.0+cu121", files=heavy(1), requires=["gamma"])
    shutil.copy(other, site.root / "whl/cu121")
    assert pin(site.indexes(), "torchvision").stub.requires == ("gamma",)


def is_whole_download(request):
    return request.method == "GET" and ".whl" in request.path and "Range" not in request.headers


def test_a_kept_file_that_was_changed_is_not_used(site):
    sha256 = site.add("torchvision", "1.0+cu121", "cu121")
    (file,) = pin(site.indexes(), "torchvision").package.wheels
    os.utime(kept := kept_files.find(sha256, file.filename))
    assert kept_files.find(sha256, file.filename) == kept
    kept.write_bytes(b"PK")
    assert kept_files.find(sha256, file.filename) is None
    assert pin(site.indexes(), "torchvision").package.wheels == (file,)


def test_a_feed_is_read_in_parts_and_once(site):
    site.add("onnxruntime-gpu", "1.18.0", FEED, files=heavy(), requires=["alpha"])
    size = next((site.root / "made" / FEED).iterdir()).stat().st_size
    for most in (size // 5, 0):
        site.server.sent.clear()
        pinned = pin(site.indexes(), "onnxruntime-gpu", "1.18.0", "onnxruntime", FEED)
        assert (pinned.package.wheels[0].size, pinned.stub.requires) == (size, ("alpha",))
        assert wheel_bytes(site) <= most


@pytest.mark.parametrize("offered", [None, 404, SIGN_IN, b"Metadata-Version: 2.1\nName: other\n"])
def test_offered_metadata_is_used_if_it_is_right(site, offered):
    site.add("torch", "1.0+cu121", "cu121", files=heavy(), requires=["alpha"])
    site.server.lasting = {r"\.metadata$": offered}
    pinned = pin(site.indexes(), "torch")
    assert pinned.stub.requires == ("alpha",) and pinned.package.wheels[0].size > 500_000
    assert (wheel_bytes(site) == 0) == (offered is None)


def test_github_gives_digests_beside_its_links():
    name = "flash_attn-2.8.3+cu12torch2.8cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"
    page = f"""<a href="/o/r/releases/download/v2.8.3/{name}">{name}</a>
    <clipboard-copy aria-label="Copy to clipboard digest for {name}" value="sha256:{"ab" * 32}">"""
    assert parse_html_page(page, "http://git.example/")[0].sha256 == "ab" * 32
