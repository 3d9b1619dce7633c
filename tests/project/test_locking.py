"""From a project's file to a lock, with real uv on loopback indexes."""

import re

import pytest

from gpufix.lockfiles.files import read_lock
from support.cli import gpufix
from support.servers import lay_out_pypi, serve
from support.wheels import make_wheel

TARGET = ["--gpu", "RTX 3090", "--driver", "550", "--python", "3.10", "--source", "pypi"]


def publish(server, *releases):
    wheels = [
        make_wheel(server.folder.parent, name, version, requires=requires)
        for name, version, *requires in map(str.split, releases)
    ]
    return f"{server.url}{lay_out_pypi(server.folder, wheels)}"


@pytest.fixture
def lock(tmp_path):
    """Lock `data`, saved as the one file `name` of a folder, and return the lock's path."""
    with serve(tmp_path / "site") as site:
        index = publish(site, "alpha 1.0 beta<2", "beta 1.0", "beta 2.0", "gamma 1.0")

        def locked(name, data, *words):
            folder = tmp_path / f"project{len(list(tmp_path.iterdir()))}"
            folder.mkdir()
            (folder / name).write_bytes(data)
            done = gpufix("resolve", *words, *TARGET, "--mirror", f"pypi={index}", cwd=folder)
            assert done.returncode == 0, done.stdout + done.stderr
            return folder / "pylock.toml"

        yield locked


def versions(path):
    return {package.name: package.version for package in read_lock(path).pip}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "alpha==1.0\ngamma>=1\n"),
        ("pyproject.toml", '[project]\ndependencies = [\n"alpha==1.0",\n"gamma>=1"]\n'),
        ("setup.cfg", "[options]\ninstall_requires =\n  alpha==1.0\n  gamma>=1\n"),
    ],
)
def test_every_way_to_save_a_file_gives_the_same_lock(lock, name, text):
    loose = re.sub("[=>]=", r" \g<0>  ", text.replace("alpha", "ALPHA")).replace("\n", " \n\n")
    forms = [text.encode(), text.encode("utf-8-sig"), loose.replace("\n", "\r\n").encode("utf-16")]
    first, *others = (lock(name, data) for data in forms)
    assert versions(first) == {"alpha": "1.0", "beta": "1.0", "gamma": "1.0"}
    assert {other.read_bytes() for other in others} == {first.read_bytes()}


def test_an_index_of_one_package_serves_no_other(lock, tmp_path):
    with serve(tmp_path / "own") as own:
        index = publish(own, "private 1.0 gamma", "gamma 9.0")
        text = (
            '[project]\ndependencies = ["private", "alpha"]\n'
            '[tool.uv]\noverride-dependencies = ["beta==2.0"]\nsources.private = {index = "own"}\n'
            f'index = [{{name = "own", url = "{index}", explicit = true}}]'
        )
        first = lock("pyproject.toml", text.encode())
        assert versions(first) == {"alpha": "1.0", "beta": "2.0", "gamma": "1.0", "private": "1.0"}
        assert f"{own.url}" in first.read_text()


def test_a_lock_is_an_input(lock):
    first = lock("requirements.txt", b"alpha\n")
    again = lock("pylock.old.toml", first.read_bytes(), "--for", "pylock.old.toml")
    assert versions(again) == {"alpha": "1.0", "beta": "1.0"}
