"""Settings, files and caches that are not as they should be."""

import os
import zipfile

import pytest

from gpufix.errors import InputError, OutsideError
from gpufix.indexes import kept_files
from gpufix.indexes.addresses import parse_mirrors
from gpufix.indexes.client import Indexes
from gpufix.indexes.contents import describe_wheel
from gpufix.indexes.pages import IndexFile
from gpufix.indexes.settings import read_index_settings
from support.wheels import make_wheel


@pytest.mark.parametrize("start", ["", "pytorch=", "pytorch=ftp://", "https://"])
@pytest.mark.parametrize(
    "address",
    ["me:hidden@a.example/whl", "me:hidden=@a.example", "me:x@a.example/t/hidden/forge"],
)
def test_a_malformed_mirror_shows_no_secret(start, address):
    with pytest.raises(InputError) as error:
        parse_mirrors([start + address])
    assert "a.example" in str(error.value) and "hidden" not in str(error.value)


def test_certificates_in_the_home_of_an_unknown_user(monkeypatch):
    monkeypatch.setenv("PIP_CERT", "~nobody-here/ca.pem")
    assert read_index_settings().certificates.endswith("~nobody-here/ca.pem")


def test_a_wheel_with_damaged_metadata_is_named(tmp_path):
    wheel = make_wheel(tmp_path, "app", "1")
    with zipfile.ZipFile(wheel) as archive:
        member = archive.getinfo("app-1.dist-info/METADATA")
    data = bytearray(wheel.read_bytes())
    data[member.header_offset + 30 + len(member.filename)] = 0xFF
    wheel.write_bytes(data)
    with pytest.raises(OutsideError, match="cannot read the wheel app-1"):
        describe_wheel(IndexFile(filename=wheel.name, url=wheel.as_uri()), Indexes())


def test_the_download_of_a_killed_run_is_deleted_later(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFIX_CACHE_DIR", str(tmp_path / "cache"))
    old, running = (kept_files.locate_folder() / f"{kept_files.PART}{n}" for n in "12")
    old.mkdir(parents=True), running.mkdir()
    os.utime(old, (0, 0))
    (tmp_path / "new").touch()
    kept_files.keep(tmp_path / "new", "0" * 64, "new.whl")
    assert running.exists() and not old.exists()
