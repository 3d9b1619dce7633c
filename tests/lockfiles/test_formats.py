import re
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
from packaging.pylock import Pylock

from gpufix.errors import InputError
from gpufix.indexes.uv import run_uv
from gpufix.lockfiles.files import detect_format, is_written_by_gpufix, read_lock
from gpufix.lockfiles.model import Download, Lock, PipPackage
from gpufix.output.files import check_writable, write_lock
from gpufix.output.header import make_header
from gpufix.solver.lock import lock_project
from support.locking import (
    TAG,
    choice,
    install,
    isolate,
    project,
    resolution,
    site_in,
    source_tree,
    target,
    versions,
)
from support.wheels import make_wheel

NAMES = ["pylock.toml", "lock.txt"]
FEED = "onnxruntime-cuda-12"
DECIDED = resolution(
    choice("torch", "2.2.2+cu121", "pytorch", "cu121"),
    choice("onnxruntime-gpu", "1.18.0", "onnxruntime", FEED),
)
ORIGINS = {"torch": "cu121", "onnxruntime-gpu": FEED, "six": "pypi", "whisper": "pypi"}
DIGEST = "ab" * 32
SMALL = Lock(
    header=make_header(DECIDED),
    pip=(
        PipPackage(
            name="six",
            version="1.0",
            wheels=(
                Download(
                    "six-1.0-py3-none-any.whl", "https://a.test/six-1.0-py3-none-any.whl", DIGEST
                ),
            ),
        ),
        PipPackage(
            name="tool",
            version="2.0",
            sdist=Download("main.zip", "https://a.test/main.zip", DIGEST),
        ),
    ),
)


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with site_in(tmp_path / "site") as site:
        site.add("torch", "2.2.2+cu121", "cu121", tag=TAG, requires=["six"])
        site.add("whisper", "1.0", requires=["onnxruntime"])
        site.add("six", "1.0")
        site.add("six", "99.0", "cu121")
        site.add("onnxruntime", "1.18.0", tag=TAG)
        for where in ("pypi", FEED):
            site.add("onnxruntime-gpu", "1.18.0", where, tag=TAG)
        yield site


def install_as_told(tool, path, site):
    """With the options of the command in the file's header."""
    command = "uv pip" if tool == "uv" else "pip"
    options = re.search(rf"^#   {command} install (.*)-r ", path.read_text(), re.MULTILINE)[1]
    return install(tool, path, site, *options.split())


def written(folder, name, site, *lines):
    lock = lock_project(project(folder, "whisper", *lines), DECIDED, site.indexes(), conda=False)
    (folder / "locks").mkdir(exist_ok=True)
    write_lock(folder / "locks" / name, lock)
    return folder / "locks" / name, lock


@pytest.mark.parametrize("tool", ["uv", "pip"])
@pytest.mark.parametrize("name", NAMES)
def test_a_lock_installs_without_gpufix(site, tmp_path, name, tool):
    site.add_sdist("docopt", "0.6")
    path, _ = written(tmp_path, name, site, "docopt")
    assert install_as_told(tool, path, site) == {**ORIGINS, "docopt": ""}


@pytest.mark.parametrize("tool", ["uv", "pip"])
@pytest.mark.parametrize("name", NAMES)
def test_folders_commits_and_local_wheels_install_after_a_move(site, tmp_path, name, tool):
    home = tmp_path / "home"
    source_tree(home / "my lib", "mylib", "1.0")
    source_tree(home / "plain", "plain", "1.0")
    make_wheel(home / "wheels", "vendored", "1.0")
    repository = source_tree(tmp_path / "repository", "cloned", "1.0")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@a.test"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    lines = ['-e "./my lib"', "./plain", "wheels/vendored-1.0-py3-none-any.whl"]
    path, lock = written(home, name, site, *lines, f"-e git+{repository.as_uri()}#egg=cloned")
    assert str(home) not in path.read_text()
    assert {p.name: p.direct for p in read_lock(path).pip} == {p.name: p.direct for p in lock.pip}

    moved = Path(shutil.move(home, tmp_path / "moved"))
    local = dict.fromkeys(("mylib", "plain", "vendored", "cloned"), "")
    assert install_as_told(tool, moved / "locks" / name, site) == ORIGINS | local


@pytest.mark.parametrize("name", NAMES)
def test_the_same_inputs_give_the_same_bytes_and_read_back(site, tmp_path, name):
    path, lock = written(tmp_path, name, site)
    first = path.read_bytes()
    assert written(tmp_path, name, site)[0].read_bytes() == first

    read = read_lock(path)
    assert (read.header, versions(read)) == (lock.header, versions(lock))
    assert [p.wheels[0].sha256 for p in read.pip] == [p.wheels[0].sha256 for p in lock.pip]
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(first.decode(), encoding=encoding, newline="\r\n")
        assert read_lock(path) == read


def test_only_wheels_of_other_indexes_are_written_as_urls(site, tmp_path):
    lines = written(tmp_path, "lock.txt", site)[0].read_text().splitlines()
    starts = [line.split("http")[0] for line in lines if line[:1].isalpha()]
    assert starts == ["onnxruntime-gpu @ ", "six==1.0 \\", "torch @ ", "whisper==1.0 \\"]


def test_pylock_follows_the_specification(tmp_path):
    write_lock(tmp_path / "pylock.toml", SMALL)
    valid = Pylock.from_dict(msgspec.toml.decode((tmp_path / "pylock.toml").read_text()))
    assert str(valid.requires_python) == f"=={target().python}.*"
    assert valid.environments[0].evaluate(target().get_marker_variables())
    assert not valid.environments[0].evaluate(target(platform="win-64").get_marker_variables())
    assert valid.packages[1].archive.url == "https://a.test/main.zip"


@pytest.mark.parametrize("name", NAMES)
def test_archives_and_an_unknown_driver_survive_a_round_trip(tmp_path, name):
    on = msgspec.structs.replace(target(), driver=None)
    lock = msgspec.structs.replace(SMALL, header=make_header(resolution(on=on)))
    write_lock(tmp_path / name, lock)
    assert read_lock(tmp_path / name) == lock


def test_a_pylock_of_uv_is_read_for_the_target(site, tmp_path):
    site.add("colorama", "1.0")
    (tmp_path / "in.txt").write_text('six\ncolorama; os_name == "nt"\n')
    path = tmp_path / "pylock.dev.toml"
    run_uv(["pip", "compile", "in.txt", "--universal", "-o", path], site.indexes(), tmp_path)

    assert not is_written_by_gpufix(path)
    assert read_lock(path).header is None
    assert versions(read_lock(path, target())) == {"six": "1.0"}
    assert versions(read_lock(path, target(platform="win-64"))) == {"colorama": "1.0", "six": "1.0"}
    with pytest.raises(InputError, match="needs Python >="):
        read_lock(path, target("3.6"))


def test_a_hashed_requirements_file_of_another_tool_is_a_lock(tmp_path):
    (tmp_path / "r.txt").write_text(
        f"--require-hashes\nSix == 1.0 \\\n  --hash sha256:{DIGEST}\n  # via x\n"
        f'colorama==1.0 ; os_name == "nt" --hash=sha256:{DIGEST}\n'
    )
    assert versions(read_lock(tmp_path / "r.txt", target())) == {"six": "1.0"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "six",
        "six==1.0",
        f"six>=1.0 --hash=sha256:{DIGEST}",
        f"six==1.* --hash=sha256:{DIGEST}",
        f"-r more.txt\nsix==1.0 --hash=sha256:{DIGEST}",
        "-e .",
        "tool @ git+https://a.test/tool@main",
        "https://a.test/six-1.0-py3-none-any.whl",
    ],
)
def test_a_file_that_leaves_a_choice_is_no_lock(tmp_path, text):
    (tmp_path / "r.txt").write_text(text)
    assert read_lock(tmp_path / "r.txt") is None


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("pylock.toml", "format = 1", "format = 2", "newer gpufix"),
        ("lock.txt", '"format":1', '"format":2', "newer gpufix"),
        ("lock.txt", '"stack":[', '"stack":', r"lock.txt:\d+: .*damaged"),
        ("pylock.toml", 'lock-version = "1.0"', 'lock-version = "2.0"', "lock-version 1"),
        ("pylock.toml", "[[packages]]", "[[packages", r"line \d+"),
        ("pylock.toml", "sha256 =", "md5 =", "SHA-256"),
        ("pylock.toml", 'name = "tool"', 'name = "six"', "six twice"),
        ("pylock.toml", 'name = "tool"', 'name = "--no-index"', "name is invalid"),
    ],
)
def test_a_damaged_or_newer_lock_is_refused(tmp_path, name, old, new, message):
    write_lock(path := tmp_path / name, SMALL)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_lock(path)


def test_the_name_picks_the_format():
    names = ["pylock.toml", "pylock.gpu.toml", "R.TXT", "conda-lock.yml", "env.yml", "e.yaml"]
    kinds = ["pylock", "pylock", "requirements", "conda-lock", "environment", "environment"]
    assert [detect_format(Path(name)) for name in names] == kinds
    for name in ("lock.toml", "pylock.a.b.toml", "requirements"):
        with pytest.raises(InputError, match="format"):
            detect_format(Path(name))


@pytest.mark.parametrize("name", NAMES)
def test_only_its_own_files_are_overwritten(tmp_path, name):
    path = tmp_path / name
    write_lock(path, SMALL)
    check_writable(path, [])
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(InputError, match="input file"):
        check_writable(path, [tmp_path / "link"])
    with pytest.raises(InputError, match="folder does not exist"):
        check_writable(tmp_path / "missing" / name, [])

    path.write_text("# gpufix: a tool to try\n")
    with pytest.raises(InputError, match="did not write"):
        write_lock(path, SMALL)
    assert path.read_text() == "# gpufix: a tool to try\n"
