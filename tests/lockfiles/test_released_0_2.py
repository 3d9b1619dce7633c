"""Files that commit 41b736d (gpufix 0.2) wrote still open whole. Never write them again.

released_0_2/ has what its `resolve` and `detect` made of requirements.txt and project.yml there,
against loopback indexes.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from gpufix.cli.main import main
from gpufix.commands.apply.outdated import find_outdated
from gpufix.commands.resolve.previous import read_previous
from gpufix.lockfiles.files import read_lock
from gpufix.machine.target_file import read_target
from gpufix.output.files import write_lock
from gpufix.project.files import read_project
from gpufix.target import Gpu, Target

LOCKS = ["pylock.toml", "lock.txt", "conda-lock.yml"]
OTHERS = ["constraints.txt", "pins.txt", "environment.yml"]
PIP = {"alpha": "1.0", "numpy": "1.24.4", "scikit-learn": "1.0", "torch": "1.12.1"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released_0_2"), tmp_path / "copy"))


def holds(found, stored):
    """Whether `found` has every field of `stored`. It may have newer ones too."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("name", LOCKS + OTHERS)
def test_the_seal_holds_and_every_field_of_the_record_is_read(name):
    previous, text = read_previous(Path(name)), Path(name).read_text()
    if name == "pylock.toml":
        stored = msgspec.toml.decode(text)["tool"]["gpufix"]
    else:
        stored = json.loads(text.partition("# gpufix: ")[2].partition("\n")[0])
    assert previous.untouched
    assert holds(msgspec.to_builtins(previous.header), stored)


@pytest.mark.parametrize("name", LOCKS)
def test_every_package_is_read(name):
    lock = read_lock(Path(name))
    versions = {package.name: package.version for package in (*lock.pip, *lock.conda)}
    assert all(len(file.sha256) == 64 for package in lock.pip for file in package.files)
    if lock.conda:
        assert (lock.name, len(versions), versions["pytorch"]) == ("demo", 8, "1.1.0")
    else:
        assert versions == PIP
    write_lock(Path(name), lock)
    assert read_lock(Path(name)) == lock


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("constraints.txt", "torch===1.12.1"),
        ("pins.txt", "alpha<2"),
        ("environment.yml", "pytorch=1.1.0=py3.6_cuda10.0.130_cudnn7.5.1_0"),
    ],
)
def test_a_file_that_is_no_lock(name, line):
    assert line in [entry.text for entry in read_project([Path(name)]).entries]


def test_a_target_file():
    gpus, system = (Gpu("Tesla T4", "7.5"),), {"platform": "linux-64", "glibc": "2.31"}
    assert read_target(Path("target.json")) == Target(
        gpus=gpus, driver="580", python="3.8", **system
    )


@pytest.mark.parametrize(
    ("name", "source", "old", "new"),
    [
        ("pylock.toml", "requirements.txt", "1.12.1", "1.13.1"),
        ("lock.txt", "requirements.txt", "alpha<2", "alpha<2\nbeta"),
        ("conda-lock.yml", "project.yml", "six", "six=1.12"),
    ],
)
def test_it_is_out_of_date_once_it_breaks_a_line(name, source, old, new):
    lock = read_lock(Path(name))
    assert find_outdated(Path(name), lock, None) is None
    Path(source).write_text(Path(source).read_text().replace(old, new))
    assert find_outdated(Path(name), lock, None).files == (source,)


def test_a_bare_resolve_repeats_it(capsys):
    assert main(["resolve", "--offline", "-o", "pins.txt", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["target"]["python"], answer["stack"][0]["source"]) == ("3.8", "pypi")
    assert "alpha<2" in Path("pins.txt").read_text()
