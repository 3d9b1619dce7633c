"""Resolving again, and `--stack-only`, with real uv and pip on a loopback index."""

import json
import shlex
import subprocess
import sys

import pytest

from gpufix.indexes.uv_settings import find_uv
from support.cli import gpufix
from support.clinic import Clinic
from support.locking import isolate, source_tree
from support.servers import lay_out_pypi, lay_out_pytorch, serve
from support.wheels import make_wheel

TURING = ["--gpu", "T4", "--driver", "580", "--python", "3.8"]
TORCHES = ("torch 1.7.1", "torch 1.12.1", "numpy 1.24.4", "setuptools 59.5.0")


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.chdir(tmp_path)
    with serve(tmp_path / "site") as server:
        monkeypatch.setenv("GPUFIX_MIRRORS", f"pypi={server.url}{publish(server, *TORCHES)}")
        yield server


def publish(site, *releases):
    wheels = [
        make_wheel(site.folder.parent, name, version, requires=requires)
        for name, version, *requires in map(str.split, releases)
    ]
    return lay_out_pypi(site.folder, wheels)


def resolve(*words, target=TURING, sources="pypi"):
    done = gpufix("resolve", *words, *target, "--source", sources, "--json")
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", ["pylock.toml", "lock.txt"])
def test_a_repeat_asks_no_index_and_says_the_same(site, tmp_path, name):
    first = resolve("torch<1.13", "-o", name)
    written, asked = (tmp_path / name).read_bytes(), len(site.requests)
    again = resolve("Torch < 1.13", "-o", name)
    assert (again["unchanged"], len(site.requests)) == (True, asked)
    assert all(
        again[key] == first[key] for key in ("status", "stack", "holds", "files", "findings")
    )
    assert (tmp_path / name).read_bytes() == written


@pytest.mark.parametrize("name", ["pylock.toml", "lock.txt"])
def test_only_what_must_move_moves_until_upgrade(site, tmp_path, name):
    def locked():
        return (tmp_path / name).read_text().replace("==", "-")

    publish(site, "alpha 1.0", "beta 1.0")
    resolve("torch<1.8", "alpha", "beta", "-o", name)
    publish(site, "alpha 2.0", "beta 2.0")
    resolve("torch<1.13", "alpha", "beta>1", "-o", name)
    assert all(pin in locked() for pin in ("torch-1.7.1", "alpha-1.0", "beta-2.0"))
    resolve("torch<1.13", "alpha", "beta>1", "-o", name, "--upgrade")
    assert all(pin in locked() for pin in ("torch-1.12.1", "alpha-2.0"))


def test_a_folder_is_read_again_and_gives_the_same_bytes(site, tmp_path):
    source_tree(tmp_path / "lib", "lib", "1.0")
    resolve("torch<1.13", "./lib")
    written = (tmp_path / "pylock.toml").read_bytes()
    assert not resolve("torch<1.13", "./lib")["unchanged"]
    assert (tmp_path / "pylock.toml").read_bytes() == written


def test_naming_another_cuda_moves_the_lock(site):
    for tag in ("cu121", "cu118"):
        answer = resolve(f"torch==2.2.2+{tag}", "--offline", "-o", "p.txt", sources="pypi,pytorch")
        assert answer["stack"][0]["local"] == tag


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="torch 2.2.2 has no wheel for this Python")
def test_the_builds_of_a_named_environment_are_preferred(site, tmp_path, capsys):
    clinic = Clinic(tmp_path, capsys)
    clinic.install("torch", "2.2.2")
    words = ["torch", "--offline", "--env", clinic.prefix]
    assert resolve(*words, target=TURING[:4])["stack"][0]["version"] == "2.2.2"
    assert resolve(*words, "--upgrade", target=TURING[:4])["stack"][0]["version"] != "2.2.2"


def test_doctor_judges_a_wheel_that_an_environment_file_pins_by_url(site, tmp_path):
    url = f"{site.url}/packages/ab/cd/{'e' * 60}/torch-1.12.1-cp38-cp38-manylinux1_x86_64.whl"
    (tmp_path / "env.yml").write_text(f"dependencies:\n- python=3.8\n- pip:\n  - torch @ {url}\n")
    for gpu, status in (("T4", 0), ("5090", 1)):
        done = gpufix("doctor", "--for", "env.yml", "--gpu", gpu, "--driver", "580")
        assert done.returncode == status


def test_a_refused_apply_names_the_recorded_inputs(site, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "needs.in").write_text("torch<1.13\n")
    resolve("--for", tmp_path / "needs.in", "--relax", "-o", "out/lock.txt")
    assert str(tmp_path) not in (tmp_path / "out/lock.txt").read_text()
    done = gpufix("apply", "out/lock.txt", "--gpu", "5090", "--driver", "580", "--dry-run")
    assert done.returncode == 1
    assert "gpufix resolve --for needs.in --source pypi --relax" in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["pylock.toml", "lock.txt"])
def test_doctor_and_matrix_judge_a_lock(site, name):
    resolve("torch==1.12.1", "-o", name)
    for gpu, status in (("T4", 0), ("5090", 1)):
        assert gpufix("doctor", "--for", name, "--gpu", gpu, "--driver", "580").returncode == status
    rows = json.loads(gpufix("matrix", "--for", name, "--json").stdout)["rows"]
    verdicts = {row["example"]: row["cells"][-1]["verdict"] for row in rows}
    assert (verdicts["T4"], verdicts["RTX 5090"]) == ("works", "relax")


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("local", ["", "+cu102"])
def test_constraints_hold_the_stack_in_later_installs(site, tmp_path, tool, local):
    index = site.url + publish(site, "torch 1.13.1", "numpy 2.0.0", "trainer 1.0 torch numpy")
    wheel = make_wheel(tmp_path, "torch", "1.12.1+cu102")
    mirror = f"pytorch={site.url}{lay_out_pytorch(site.folder, 'cu102', [wheel])}"
    words = [f"torch==1.12.1{local}", "trainer", "--stack-only", "--mirror", mirror]
    assert resolve(*words, sources="pypi,pytorch")["files"] == ["constraints.txt"]
    assert "\ntrainer" not in (tmp_path / "constraints.txt").read_text()
    python = shlex.quote(sys.executable)
    program = {"pip": f"{python} -m pip", "uv": f"{find_uv()} pip"}[tool]
    command = f"{program} install --target got -i {index} -c constraints.txt trainer"
    if tool == "pip":
        pytest.importorskip("pip")
    else:
        command += f" --python {python}"
    subprocess.run(shlex.split(command), check=True)
    got = {path.stem for path in (tmp_path / "got").glob("*.dist-info")}
    assert got >= {f"torch-1.12.1{local}", "numpy-1.24.4", "trainer-1.0"}


@pytest.mark.parametrize(
    ("table", "expected"),
    [("[tool.uv]", "[[tool.uv.index]]"), ("[tool.poetry]", "[[tool.poetry.source]]"), ("", "")],
)
def test_a_uv_or_poetry_project_is_given_its_lines(site, tmp_path, table, expected):
    project = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["torch==2.2.2"]\n'
    (tmp_path / "pyproject.toml").write_text(f"{project}{table}\n")
    old = ["--gpu", "3090", "--driver", "470", "--python", "3.10", "--offline"]
    lines = resolve(target=old, sources="pypi,pytorch")["pyproject"]
    assert (expected in lines and "cu118" in lines) if expected else not lines


@pytest.mark.parametrize(
    ("platform", "tag"), [("win-64", "win_amd64"), ("linux-aarch64", "manylinux_2_28_aarch64")]
)
def test_a_lock_for_another_platform_has_its_wheel_and_markers(site, tmp_path, platform, tag):
    needs = ["colorama; os_name == 'nt'"]
    wheels = [
        make_wheel(tmp_path, "torch", "2.7.1+cu128", tag=f"cp312-cp312-{each}", requires=needs)
        for each in ("win_amd64", "manylinux_2_28_aarch64", "manylinux_2_28_x86_64")
    ]
    publish(site, "colorama 0.4.6")
    mirror = f"pytorch={site.url}{lay_out_pytorch(site.folder, 'cu128', wheels)}"
    target = ["--gpu", "H100", "--driver", "580", "--python", "3.12", "--platform", platform]
    resolve("torch==2.7.1+cu128", "--mirror", mirror, target=target, sources="pypi,pytorch")
    lock = (tmp_path / "pylock.toml").read_text()
    assert (f"{tag}.whl" in lock, "x86_64.whl" in lock) == (True, False)
    assert ("colorama" in lock) == (platform == "win-64")
