"""Environments as crashes and copies leave them. doctor still finds their real fault."""

import json

import pytest

from support.clinic import causes, errors

TORCH = "torch-2.1.0.dist-info"
ODD_FILES = {
    "macOS": ("._numpy-2.0.0.dist-info", b"\0\5\x16\7"),
    "no name": ("my copy-1.0.egg-info", b""),
    "garbled name": (f"{TORCH}/METADATA", b"Name: \xe9\nVersion: 2.1.0\n"),
    "zeros in RECORD": (f"{TORCH}/RECORD", b"torch/li\0\0\0.so,,\n"),
    "zeros in a link": ("app.egg-link", b"\0" * 40),
    "bad URL": (
        f"{TORCH}/direct_url.json",
        b'{"url": "file://[x", "dir_info": {"editable": true}}',
    ),
}


@pytest.mark.parametrize("odd", ODD_FILES)
def test_an_odd_file_hides_no_fault(clinic, odd):
    clinic.install("torch", "2.1.0")
    clinic.install("numpy", "2.0.0")
    name, content = ODD_FILES[odd]
    (clinic.site / name).write_bytes(content)
    assert any("numpy" in finding["summary"] for finding in errors(clinic.doctor()))


def test_a_python_that_links_to_itself_is_gone(clinic):
    (python := clinic.prefix / "bin/python").unlink()
    python.symlink_to("python3")
    assert "is gone" in " ".join(clinic.doctor()["unknown"])


def test_a_fix_installs_from_the_same_folder_of_a_repository(clinic):
    clinic.install("app", "1.0")
    origin = {"url": "https://git.example/all", "subdirectory": "app"}
    origin["vcs_info"] = {"vcs": "git", "commit_id": "abc"}
    (clinic.site / "app-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    (clinic.site / "app/__init__.py").unlink()
    answer = clinic.doctor()
    assert causes(answer) == [("error", "missing-library")]
    assert "git+https://git.example/all@abc#subdirectory=app" in answer["findings"][0]["fix"]
