"""The size of the download, for locks that do not state it, and the check of the disk."""

import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.servers import dead_url


def sizeless(package):
    return replace(package, wheels=(replace(package.wheels[0], size=None),))


@pytest.fixture
def big(shop):
    return shop.wheel("big", files={"big.bin": os.urandom(3 << 20)})


@pytest.mark.parametrize("file", ["pylock.toml", "locked.txt"])
@pytest.mark.parametrize("faults", [[], [405]])
def test_the_server_is_asked_once_and_nothing_is_downloaded(shop, big, file, faults):
    shop.lock(sizeless(big), file=file)
    shop.server.faults += faults
    assert shop.run("--dry-run", "--json").json["download_bytes"] == big.wheels[0].size
    assert all(r.method == "HEAD" or "Range" in r.headers for r in shop.server.requests)
    shop.server.requests.clear()
    assert "3.1 MB" in shop.run("--dry-run").out and not shop.server.requests


@pytest.mark.parametrize("forge", ["micromamba"], indirect=True)
def test_a_conda_lock_without_sizes(shop, forge, big):
    forge.lock(pip=[sizeless(big)])
    python = next(forge.channel.folder.glob("linux-64/python-*")).stat().st_size
    assert shop.run("--dry-run", "--json").json["download_bytes"] == python + big.wheels[0].size


def test_a_size_that_no_server_tells_is_unknown(shop, big):
    with dead_url() as url:
        file = replace(big.wheels[0], url=f"{url}/{big.wheels[0].filename}", size=None)
        shop.lock(replace(big, wheels=(file,)))
        assert "1 package of unknown size" in shop.run("--dry-run").out


def test_a_wheel_needs_room_unless_it_is_in_the_cache(shop, big, monkeypatch):
    shop.lock(sizeless(big))
    usage = shutil.disk_usage(".")._replace(free=2 << 20)

    def on_a_full_disk():
        with monkeypatch.context() as patched:
            patched.setattr(shutil, "disk_usage", lambda _: usage)
            return shop.run("--yes", "--env", "new")

    result = on_a_full_disk()
    assert result.status == 3 and "needs 4 MB" in result.err and not Path("new").exists()
    shop.apply()
    assert on_a_full_disk().status == 0
