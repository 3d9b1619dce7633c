"""Files that gpufix 0.1 wrote still open whole. Never write those in released/ again."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from gpufix.commands.resolve.previous import read_previous
from gpufix.conda.records import CondaPackage
from gpufix.findings import Change, Finding, Hold
from gpufix.lockfiles.files import is_written_by_gpufix
from gpufix.lockfiles.model import (
    Download,
    Header,
    Inputs,
    Lock,
    PipPackage,
    RecordedAnswer,
    StackEntry,
)
from gpufix.machine.target_file import read_target
from gpufix.project.files import read_project
from gpufix.target import Gpu, Target

RELEASED = Path(__file__).with_name("released")
HOST, DIGEST = "https://files.example", "ab" * 32
TARGET = Target(
    gpus=(Gpu("GeForce RTX 3090", "8.6"), Gpu("Tesla T4", "7.5", "535.104.05")),
    driver="525.60.13",
    platform="linux-64",
    glibc="2.31",
    python="3.10",
)
HEADER = Header(
    target=TARGET,
    stack=(
        StackEntry(
            name="torch",
            version="2.2.2",
            source="pytorch",
            cuda="12.1",
            cudnn="8.9.2",
            evidence="documented",
            reason="It fits.",
            local="cu121",
            index="cu121",
        ),
    ),
    inputs=Inputs(files=("requirements.txt",), words=("--relax",), exclude_newer="2024-06-01"),
    answer=RecordedAnswer(
        relaxed=True,
        changes=(Change("torch", "2.2.1", "2.2.2", "the nearest"),),
        holds=(Hold("numpy", "<2", "built against numpy 1", conda=True, essential=False),),
        findings=(
            Finding(
                cause="package-mismatch",
                severity="warning",
                confidence="possible",
                summary="Old code may break.",
                evidence=("a page",),
                fix="Test it.",
                packages=("torch",),
                rule="a-rule",
            ),
        ),
    ),
    digest="cd" * 32,
)
WHEEL = "torch-2.2.2+cu121-cp310-cp310-linux_x86_64.whl"
PIP = (
    PipPackage(name="clip", version="1.0", direct=f"clip @ git+{HOST}/clip@{'c' * 40}"),
    PipPackage(
        name="docopt",
        version="0.6",
        sdist=Download("docopt-0.6.tar.gz", f"{HOST}/docopt-0.6.tar.gz", DIGEST),
    ),
    PipPackage(name="lib", version="", direct=f"-e {(RELEASED / 'lib').resolve().as_uri()}"),
    PipPackage(
        name="torch",
        version="2.2.2+cu121",
        wheels=(Download(WHEEL, f"{HOST}/{WHEEL.replace('+', '%2B')}", DIGEST),),
    ),
)
BY_NAME = PipPackage(name="six", version="1.0", wheels=(Download("", "", DIGEST),), by_name=True)
PYTHON = CondaPackage(
    name="python",
    version="3.10.4",
    build="h1_0",
    url=f"{HOST}/lab/linux-64/python-3.10.4-h1_0.conda",
    sha256=DIGEST,
    md5="ef" * 16,
    size=1234,
    depends=("zlib >=1.2",),
)
LOCKS = {
    "pylock.toml": Lock(header=HEADER, pip=PIP),
    "lock.txt": Lock(header=HEADER, pip=PIP),
    "hashed.txt": Lock(header=HEADER, pip=(BY_NAME, PIP[-1])),
    "conda-lock.yml": Lock(
        header=HEADER, pip=PIP, conda=(PYTHON,), channels=(f"{HOST}/lab",), name="demo"
    ),
}


def opened(name):
    previous = read_previous(RELEASED / name)
    assert is_written_by_gpufix(RELEASED / name)
    assert previous.untouched
    assert replace(previous.header, seal="") == HEADER
    return previous


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock(name):
    assert replace(opened(name).lock, header=HEADER) == LOCKS[name]


def test_an_environment_file():
    project = read_project([opened("environment.yml").path])
    assert (project.name, project.channels) == ("demo", (f"{HOST}/lab",))
    assert project.python == "==3.10.4"
    assert [entry.name for entry in project.entries if entry.installer == "pip"] == [
        *("clip", "docopt", None, "torch")
    ]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("pins.txt", ["torch==1.12.1", "tqdm>=4", "numpy<2", "setuptools<70"]),
        ("constraints.txt", ["torch===1.12.1", "numpy<2", "setuptools<70"]),
    ],
)
def test_pins_that_are_no_lock(name, lines):
    previous = read_previous(RELEASED / name)
    assert (previous.lock, previous.untouched) == (None, True)
    assert [(entry.name, entry.cuda) for entry in previous.header.stack] == [("torch", "10.2")]
    assert [entry.text for entry in read_project([previous.path]).entries] == lines


def test_a_target_file():
    assert read_target(RELEASED / "target.json") == TARGET
