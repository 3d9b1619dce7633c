"""conda-lock.yml and environment.yml, as text."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpufix.catalog.builds import CondaSelector
from gpufix.errors import InputError
from gpufix.lockfiles.formats import conda_lock
from gpufix.lockfiles.formats.header import read_header
from gpufix.lockfiles.model import Download, Lock, PipPackage
from gpufix.output import environment_yml
from gpufix.output.header import make_header
from support.conda import TORCH, TURING, build, package, project, resolved

HOST = "https://example.org"


def file(name):
    return Download(name, f"{HOST}/{name}", "3" * 64, 10)


LOCK = Lock(
    header=make_header(resolved()),
    name="paper",
    channels=("pytorch", "conda-forge"),
    conda=(
        package("python", "3.10", size=5),
        package("pytorch", "1.1.0", "cuda", f"{HOST}/pytorch", depends=("blas * mkl", "python")),
    ),
    pip=(
        PipPackage(name="clip", version="", direct=f"clip @ git+{HOST}/clip@{'a' * 40}"),
        PipPackage(name="docopt", version="0.6.2", sdist=file("docopt-0.6.2.tar.gz")),
        PipPackage(name="mine", version="", direct="-e ./lib"),
        PipPackage(name="six", version="1.10", wheels=(file("six-1.10-py3-none-any.whl"),)),
    ),
)


def test_a_lock_is_read_back_whole_and_its_bytes_ignore_order():
    text = conda_lock.dumps(LOCK)
    assert conda_lock.loads(text, "x") == LOCK
    assert conda_lock.dumps(replace(LOCK, pip=LOCK.pip[::-1], conda=LOCK.conda[::-1])) == text
    assert "pip install --no-deps -e ./lib" in text


@given(st.text(st.characters(min_codepoint=32, codec="utf-8"), max_size=20))
def test_any_name_stays_text(name):
    assert conda_lock.loads(conda_lock.dumps(replace(LOCK, name=name)), "x").name == name


def test_the_targets_best_wheel_and_every_limit_are_kept():
    tags = ("py3-none-any", "cp36-cp36m-win_amd64", "cp36-cp36m-manylinux1_x86_64")
    wheels = PipPackage(name="x", version="1", wheels=tuple(file(f"x-1-{t}.whl") for t in tags))
    twice = package("y", depends=("z >=1", "z 1|2 mkl"))
    y, x = yaml.safe_load(conda_lock.dumps(replace(LOCK, pip=(wheels,), conda=(twice,))))["package"]
    assert x["url"].endswith("manylinux1_x86_64.whl")
    assert y["dependencies"] == {"z": ">=1,(1|2) mkl"}


def test_no_credential_is_written():
    private = "https://me:secret@example.org/t/secret/forge"
    direct = PipPackage(name="x", version="", direct="x @ git+https://me:secret@example.org/x")
    lock = replace(LOCK, channels=(private,), conda=(package("y", channel=private),), pip=(direct,))
    assert "secret" not in conda_lock.dumps(lock) + environment_yml.dumps(lock, project())


def test_another_tools_lock_gives_its_main_packages():
    document = yaml.safe_load(conda_lock.dumps(LOCK))
    del document["metadata"]["custom_metadata"]
    document["package"][1]["category"] = "dev"
    document["package"].append(document["package"][0] | {"name": "__glibc"})
    lock = conda_lock.loads(yaml.safe_dump(document).replace("'3.10'", "3.10"), "x")
    assert lock.header is None
    assert [(each.name, each.version) for each in lock.conda] == [("python", "3.10")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\nversion: 1", "\nversion: 2", "version 2"),
        ("\nversion: 1", "", "not a conda lock"),
        ('"format":1', '"format":2', "newer gpufix"),
        ("\npackage:", "\npackage: [", "not YAML"),
        ("manager: conda", "manager: apt", "manager"),
        ("name: python", "name: ../python", "name"),
        ("name: python", "name: other", "url of other"),
        ("    - linux-64", "    - win-64", "not linux-64"),
    ],
)
def test_a_bad_lock_is_refused(old, new, message):
    with pytest.raises(InputError, match=rf"^lock\.yml.*{message}"):
        conda_lock.loads(conda_lock.dumps(LOCK).replace(old, new), "lock.yml")


def test_the_founding_case_offline():
    text = environment_yml.dumps_pins(project(pip=["torch==1.1.0"]), resolved(), ["six==1.12.0"])
    assert read_header(text, "x") == LOCK.header
    assert yaml.safe_load(text) == {
        "channels": ["pytorch", "conda-forge"],
        "dependencies": [
            "python=3.6",
            "pytorch=1.1.0=*cuda10.0*",
            "torchvision=0.3.0=*cu10.0*",
            "cudatoolkit=10.0",
            "pip",
            {"pip": ["six==1.12.0"]},
        ],
    }


def test_offline_a_later_channel_is_named_and_other_entries_pass_through():
    cudnn = build(
        "cudnn", "7.6.5", CondaSelector(name="cudnn", channels=("nvidia",)), "conda-forge"
    )
    entries = ["pytorch", "pip=20.3", "bioconda::hmmer", f"{HOST}/c/noarch/x-1.0-py_0.conda#ab"]
    asked = project(conda=entries, channels=("defaults", "pytorch"), name="ldm")
    written = yaml.safe_load(environment_yml.dumps_pins(asked, resolved(TORCH, cudnn), []))
    assert written["name"] == "ldm"
    assert written["channels"][:5] == ["pytorch", "conda-forge", "nvidia", "defaults", "bioconda"]
    assert written["dependencies"][2:] == [
        "conda-forge::cudnn==7.6.5",
        "pip=20.3",
        "bioconda::hmmer",
        f"{HOST}/c::x=1.0=py_0",
    ]


@pytest.mark.parametrize(
    ("wanted", "spec"),
    [
        ("==3.8.5.*", "python=3.8.5"),
        (">=3.7", "python=3.8"),
        ("==3.7.*", "python=3.8"),
        (">=3.8.2,<3.8.9,!=3.8.4", "python>=3.8.2,<=3.8.8,!=3.8.4"),
    ],
)
def test_python_is_the_targets_within_the_projects(wanted, spec):
    resolution = resolved(target=replace(TURING, python="3.8"))
    text = environment_yml.dumps_pins(project(python=wanted), resolution, [])
    assert yaml.safe_load(text)["dependencies"][0] == spec


def test_online_everything_is_pinned_and_gpu_wheels_go_by_url():
    wheel = file("torchvision-0.3.0-cp36-cp36m-linux_x86_64.whl")
    vision = PipPackage(name="torchvision", version="0.3.0", wheels=(wheel,))
    lock = replace(LOCK, pip=(*LOCK.pip, vision))
    written = yaml.safe_load(environment_yml.dumps(lock, project(conda=["conda-forge::python"])))
    assert written["channels"] == ["pytorch", "conda-forge"]
    assert written["dependencies"][:2] == ["conda-forge::python=3.10=0", "pytorch=1.1.0=cuda"]
    assert written["dependencies"][2]["pip"][1:] == [
        "docopt==0.6.2",
        "-e ./lib",
        "six==1.10",
        f"torchvision @ {wheel.url}#sha256={wheel.sha256}",
    ]
    private = environment_yml.dumps(lock, project(extra_index_urls=(HOST,)))
    assert f"six @ {HOST}/six-1.10" in private
