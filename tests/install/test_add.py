"""`gpufix add`, with small real wheels on a loopback index."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import gpufix
from gpufix.cli.main import main
from gpufix.lockfiles.files import read_lock
from gpufix.solver.rules import dependents
from support.applying import AMPERE, Result
from support.conda import TOOLS
from support.repairing import fingerprint
from support.servers import lay_out_pypi
from support.wheels import make_wheel

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def run(shop, *words):
    shop.capture.readouterr()
    return Result(main([*map(str, words)]), *shop.capture.readouterr())


def add(shop, *words, status=0):
    result = run(shop, "add", "--yes", "--json", *words)
    assert result.status == status, result.err
    return result


def install(shop, *lines):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    if lines:
        shop.uv("install", *lines)


def lock_and_apply(shop, *lines):
    Path("requirements.txt").write_text("\n".join(lines))
    words = ["--for", "requirements.txt", "--python", PYTHON, "--source", "pypi", *AMPERE]
    assert (result := run(shop, "resolve", *words)).status == 0, result.err
    shop.apply(*AMPERE, "--no-verify")


def list_locked():
    return {package.name: package.version for package in read_lock(Path("pylock.toml")).pip}


def list_proposal(result):
    return [(change["name"], change["from"], change["to"]) for change in result.json["proposal"]]


def code(name, text):
    return {f"{name}/__init__.py": text}


@pytest.fixture
def library(shop):
    for version in ("1.0", "2.0", "2.1", "3.0"):
        shop.wheel("lib", version)


def test_installed_versions_stay(shop, library):
    shop.wheel("plugin", requires=["lib", "extra"])
    shop.wheel("extra")
    install(shop, "lib==1.0")
    assert add(shop, "plugin", "--dry-run").json["status"] == "planned"
    assert shop.installed() == {"lib": "1.0"}
    assert add(shop, "plugin").changes == {("add", "plugin"), ("add", "extra")}
    assert add(shop, "plugin").json["status"] == "unchanged"
    assert run(shop, "undo", "--yes").status == 0
    assert shop.installed() == {"lib": "1.0"}


def test_a_library_moves_within_what_its_users_require(shop, library):
    shop.wheel("host", requires=["lib<3"])
    shop.wheel("plugin", requires=["lib>=2"])
    install(shop, "host", "lib==1.0")
    assert gpufix.add("plugin").status == "applied"
    assert shop.installed() == {"host": "1.0", "plugin": "1.0", "lib": "2.1"}


def test_the_plan_says_why_an_installed_package_moves(shop, library):
    shop.wheel("plugin", requires=["client"])
    shop.wheel("client", requires=["Lib<3", "lib<1; extra == 'old'"])
    install(shop, "lib==3.0")
    changes = add(shop, "plugin", "--dry-run").json["changes"]
    assert [c["reason"] for c in changes if c["name"] == "lib"] == ["client 1.0 needs lib<3"]


def test_a_clash_names_both_sides_and_waits_for_relax(shop, library):
    shop.wheel("host", requires=["lib>=2"])
    install(shop, "host", "lib==2.0")
    Path("node.txt").write_bytes("LIB == 1.0\r\n".encode("utf-16"))
    before = fingerprint(Path(".venv"))
    refused = add(shop, "--for", "node.txt", status=1)
    evidence = refused.json["findings"][0]["evidence"]
    assert "host 1.0 needs lib>=2" in evidence
    assert evidence[0].startswith("node.txt:1 asks for")
    assert list_proposal(refused) == [("lib", "1.0", "2.0")]
    assert "--relax" in refused.json["remedy"]
    assert fingerprint(Path(".venv")) == before
    assert add(shop, "--for", "node.txt", "--relax").json["status"] == "unchanged"


def test_a_newer_host_is_offered_before_a_pin_moves(shop, library):
    shop.wheel("host", "1.0", requires=["lib<2"])
    shop.wheel("host", "2.0", requires=["lib"])
    install(shop, "host==1.0")
    assert list_proposal(add(shop, "lib==3.0", status=1)) == [("host", "1.0", "2.0")]
    add(shop, "lib==3.0", "--relax")
    assert shop.installed() == {"host": "2.0", "lib": "3.0"}


@pytest.mark.parametrize(
    ("day", "offer"), [("2023-06-01", ("host", "2.0", "1.0")), ("2020-01-01", ("lib", "<2", "2.0"))]
)
def test_a_host_steps_back_only_to_a_recent_release(shop, library, day, offer):
    old = make_wheel(shop.server.folder / "made", "host", "1.0", requires=["lib"])
    lay_out_pypi(shop.server.folder, [old], uploaded=f"{day}T00:00:00Z")
    shop.wheel("host", "2.0", requires=["lib>=2"])
    install(shop, "host")
    assert list_proposal(add(shop, "lib<2", status=1)) == [offer]


def test_no_prerelease_is_offered(shop, library):
    for version in ("1.0", "1.1", "1.2", "2.0"):
        shop.wheel("plugin", version, requires=["lib" if version == "2.0" else "lib<2"])
    shop.wheel("plugin", "1.2b1", requires=["lib"])
    shop.wheel("host", requires=["lib>=2"])
    install(shop, "host")
    assert list_proposal(add(shop, "plugin==1.0", status=1)) == [("plugin", "1.0", "2.0")]


def test_an_installed_package_moves_before_a_prerelease_comes(shop, library):
    shop.wheel("plugin", "0.1")
    shop.wheel("plugin", requires=["jit"])
    for version, need in (("1.0", "lib<2"), ("2.0b1", "lib"), ("2.0", "lib<3")):
        shop.wheel("jit", version, requires=[need])
    install(shop, "lib==3.0")
    add(shop, "plugin")
    assert shop.installed() == {"plugin": "1.0", "jit": "2.0", "lib": "2.1"}
    add(shop, "jit==2.0b1")
    assert shop.installed()["jit"] == "2.0b1"


@pytest.mark.parametrize(
    ("installed", "after"),
    [("3.0", {"plugin": "2.0", "lib": "2.1"}), ("1.0", {"plugin": "1.0", "lib": "1.0"})],
)
def test_an_old_release_comes_only_into_an_old_environment(shop, library, installed, after):
    old = make_wheel(shop.server.folder / "made", "plugin", "1.0", requires=["lib"])
    lay_out_pypi(shop.server.folder, [old], uploaded="2017-01-01T00:00:00Z")
    shop.wheel("plugin", "2.0", requires=["lib>=2,<3"])
    install(shop, f"lib=={installed}")
    add(shop, "plugin")
    assert shop.installed() == after


def test_a_clash_with_no_way_out_is_refused(shop, library):
    shop.wheel("host", requires=["lib>=2"])
    shop.wheel("plugin", requires=["lib<2"])
    install(shop, "host")
    refused = add(shop, "plugin", "--relax", status=1)
    assert "host 1.0 needs lib>=2" in refused.json["findings"][0]["evidence"]
    assert "plugin" not in shop.installed()


def test_a_requirement_that_is_broken_today_stops_nothing(shop, library):
    shop.wheel("host", requires=["lib>=9", "absent"])
    shop.wheel("plugin", requires=["host"])
    install(shop, "--no-deps", "host", "lib")
    assert add(shop, "plugin").changes == {("add", "plugin")}


def test_the_pins_of_an_earlier_file_hold(shop, library):
    install(shop)
    Path("first.txt").write_text("lib<2\n")
    add(shop, "--for", "first.txt")
    assert "first.txt needs lib<2" in add(shop, "lib>=2", status=1).err
    Path("first.txt").unlink()
    add(shop, "lib>=2")
    assert shop.installed() == {"lib": "3.0"}


@pytest.mark.parametrize("victim", ["host", "plugin"])
def test_an_import_that_no_release_cures_rolls_back(shop, victim):
    shop.wheel("lib", "1.0", files=code("lib", "old = 1"))
    shop.wheel("lib", "2.0", files=code("lib", "new = 1"))
    needs_old = "from lib import old"
    for name, needs in (("host", "lib"), ("plugin", "lib>=2")):
        shop.wheel(name, requires=[needs], files=code(name, needs_old * (name == victim)))
    install(shop, "host", "lib==1.0")
    before = fingerprint(Path(".venv"))
    refused = add(shop, "plugin", status=1)
    assert victim in refused.json["findings"][0]["summary"]
    assert fingerprint(Path(".venv")) == before


def test_an_import_that_fails_is_cured(shop):
    shop.wheel("lib", "1.0", files=code("lib", "old = 1"))
    shop.wheel("lib", "2.0", files=code("lib", "new = 1"))
    shop.wheel("plugin", requires=["lib"], files=code("plugin", "from lib import old"))
    shop.wheel("host")
    lock_and_apply(shop, "host")
    assert add(shop, "plugin").json["cured"]
    assert shop.installed() == list_locked() == {"host": "1.0", "plugin": "1.0", "lib": "1.0"}


def test_a_pin_that_breaks_the_hosts_import_gets_an_offer(shop):
    for version, text in (("1.0", ""), ("2.0", "new = 1"), ("3.0", "new = 1")):
        shop.wheel("lib", version, files=code("lib", text))
    shop.wheel("host", requires=["lib"], files=code("host", "from lib import new"))
    lock_and_apply(shop, "host")
    Path("node.txt").write_text("lib==1.0\n")
    refused = add(shop, "--for", "node.txt", status=1)
    line, fault, *_ = refused.json["findings"][0]["evidence"]
    assert line == "node.txt:1 asks for lib==1.0"
    assert "host 1.0 uses lib.new" in fault
    assert list_proposal(refused) == [("lib", "1.0", "2.0")]
    assert shop.installed()["lib"] == "3.0"
    assert add(shop, "--for", "node.txt", "--relax").changes == {("change", "lib")}
    assert shop.installed() == list_locked() == {"host": "1.0", "lib": "2.0"}
    assert run(shop, "undo", "--yes").status == 0
    assert shop.installed() == list_locked() == {"host": "1.0", "lib": "3.0"}


def test_pins_that_were_met_already_hold_too(shop, library):
    install(shop)
    add(shop, "lib<3")
    Path("node.txt").write_text("lib>=2\n")
    assert add(shop, "--for", "node.txt").json["status"] == "unchanged"
    assert "node.txt needs lib>=2" in add(shop, "lib==1.0", status=1).err
    Path("node.txt").write_text("lib<2\n")
    add(shop, "--for", "node.txt")
    assert "node.txt needs lib<2" in add(shop, "lib==2.0", status=1).err
    assert run(shop, "undo", "--yes").status == 0


def test_an_embedded_python(shop, library):
    """No venv: the interpreter's own folder is its prefix."""
    library, real = Path(f"embedded/lib/python{PYTHON}"), Path(sys.executable).resolve()
    (library / "site-packages").mkdir(parents=True)
    for part in Path(sysconfig.get_path("stdlib")).iterdir():
        if part.name not in ("site-packages", "EXTERNALLY-MANAGED", "__pycache__"):
            (library / part.name).symlink_to(part)
    (python := Path("embedded/bin/python")).parent.mkdir()
    shutil.copy(real, python)
    shop.wheel("plugin", requires=["lib<3"], files=code("plugin", "import lib"))
    before = fingerprint(Path("embedded"))
    assert add(shop, "plugin", "--env", python).json["imported"] == ["plugin"]
    assert "embedded" in shop.python("import plugin; print(plugin.__file__)", "embedded")
    assert run(shop, "undo", "--yes", "--env", python).status == 0
    assert fingerprint(Path("embedded")) == before


def test_the_plan_for_a_windows_embedded_python(shop, library):
    Path("python_embeded/Lib/site-packages").mkdir(parents=True)
    for name in ("python.exe", "python3.dll", "python311.dll"):
        Path("python_embeded", name).touch()
    Path("python_embeded/python311._pth").write_text("import site\n")
    shop.wheel("plugin", requires=["lib; sys_platform == 'win32'", "absent; os_name == 'posix'"])
    planned = add(shop, "plugin", "--env", "python_embeded/python.exe", "--dry-run")
    assert planned.changes == {("add", "plugin"), ("add", "lib")}


@pytest.mark.parametrize("forge", TOOLS[:1], indirect=True)
def test_what_conda_installed_stays(shop, forge, library):
    forge.lock([forge.distribution("lib", "2.0")])
    shop.apply("conda-lock.yml", "--no-verify")
    shop.wheel("plugin", requires=["lib"], files=code("plugin", "import lib"))
    refused = add(shop, "lib==1.0", status=1)
    assert list_proposal(refused) == [("lib", "1.0", "2.0")]
    assert re.search(r"conda install -p .+ lib==1.0$", refused.json["findings"][0]["fix"])
    assert add(shop, "plugin").changes == {("add", "plugin")}
    assert run(shop, "undo", "--yes").status == 0
    assert shop.installed() == {"lib": "2.0"}


def test_a_known_limit_moves_an_installed_package_in_the_first_plan(shop):
    for version in ("2.3.8", "3.0.0"):
        shop.wheel("werkzeug", version)
    shop.wheel("flask", "2.0.3", requires=["werkzeug"])
    install(shop, "werkzeug")
    planned = add(shop, "flask", "--dry-run")
    assert planned.changes == {("add", "flask"), ("change", "werkzeug")}


def test_a_file_can_be_added_twice(shop):
    install(shop)
    make_wheel(Path("wheels"), "own", "1.0")
    Path("node.txt").write_text(f"./{next(Path('wheels').glob('*.whl'))}\n")
    assert add(shop, "--for", "node.txt").changes == {("add", "own")}
    assert add(shop, "--for", "node.txt").json["status"] == "unchanged"


def test_an_import_that_failed_before_stops_nothing(shop, library):
    shop.wheel("host", files=code("host", "import gone"))
    install(shop, "host")
    assert add(shop, "lib").json["status"] == "applied"


def test_a_second_variant_is_not_written_over_the_first(shop):
    for name in ("opencv-python", "opencv-python-headless"):
        shop.wheel(name, "4.9", files=code("cv2", f"kind = {name!r}"))
    shop.wheel("plugin", requires=["opencv-python>=4"], files=code("plugin", "import cv2"))
    lock_and_apply(shop, "opencv-python-headless")
    assert add(shop, "plugin", "opencv-python").changes == {("add", "plugin")}
    assert shop.python("import cv2; print(cv2.kind)") == "opencv-python-headless"
    assert list_locked() == shop.installed()


def test_a_variant_with_more_modules_takes_the_place_of_the_installed_one(shop):
    for name in ("python", "python-headless", "contrib-python", "contrib-python-headless"):
        for version in ("4.9", "4.10"):
            shop.wheel(f"opencv-{name}", version, files=code("cv2", f"kind = {name!r}"))
    shop.wheel("host", requires=["opencv-python-headless==4.9"], files=code("host", "import cv2"))
    lock_and_apply(shop, "host")
    add(shop, "opencv-contrib-python")
    after = {"host": "1.0", "opencv-contrib-python-headless": "4.9"}
    assert shop.installed() == list_locked() == after
    assert run(shop, "undo", "--yes").status == 0
    assert shop.python("import cv2; print(cv2.kind)") == "python-headless"


def test_onnxruntime_gpu_takes_the_place_of_onnxruntime(shop):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        shop.wheel(name, "1.16.3", files=code("onnxruntime", f"kind = {name!r}"))
    shop.wheel("host", requires=["onnxruntime"], files=code("host", "import onnxruntime"))
    install(shop, "host")
    add(shop, "onnxruntime-gpu")
    assert shop.installed() == {"host": "1.0", "onnxruntime-gpu": "1.16.3"}


def test_the_lock_follows_add_resolve_and_undo(shop):
    shop.wheel("lib", "1.0")
    lock_and_apply(shop, "lib<3")
    original = Path("pylock.toml").read_bytes()
    shop.wheel("lib", "2.0")
    shop.wheel("lib", "3.0")
    shop.wheel("plugin", requires=["lib"])
    assert "requirements.txt:1 needs lib<3" in add(shop, "lib==3.0", status=1).err
    added = add(shop, "plugin")
    assert added.json["lock"] == "pylock.toml"
    assert "Repeating" not in added.err
    assert list_locked() == shop.installed() == {"lib": "1.0", "plugin": "1.0"}
    assert run(shop, "resolve").status == 0
    assert list_locked() == shop.installed()
    shop.apply("--env", "other", *AMPERE)
    assert shop.installed("other") == shop.installed()
    assert run(shop, "undo", "--yes").status == 0
    assert shop.installed() == {"lib": "1.0"}
    assert Path("pylock.toml").read_bytes() == original


def test_the_lock_goes_back_with_an_addition_that_was_killed(shop):
    shop.wheel("lib")
    shop.wheel("plugin")
    lock_and_apply(shop, "lib")
    original = Path("pylock.toml").read_bytes()
    dying = (
        "import os; from gpufix.cli.main import main;"
        "from gpufix.transactions.transaction import Transaction;"
        "Transaction.keep_for_undo = lambda *_: os._exit(9); main(['add', '--yes', 'plugin'])"
    )
    assert subprocess.run([sys.executable, "-c", dying], capture_output=True).returncode == 9
    assert "plugin" in list_locked()
    assert run(shop, "undo", "--yes").status == 0
    assert shop.installed() == {"lib": "1.0"}
    assert Path("pylock.toml").read_bytes() == original


def test_an_edited_lock_is_never_overwritten(shop, library):
    shop.wheel("plugin")
    lock_and_apply(shop, "lib")
    lock = Path("pylock.toml")
    lock.write_text(edited := lock.read_text() + "# mine\n")
    assert "--no-lock" in add(shop, "plugin", status=2).err
    add(shop, "plugin", "--no-lock")
    assert lock.read_text() == edited


def test_the_extension_for_the_installed_torch(shop):
    for torch, vision in (("2.4.1", "0.19.1"), ("2.5.1", "0.20.1")):
        shop.wheel("torch", torch)
        shop.wheel("torchvision", vision, requires=[f"torch=={torch}"])
    shop.wheel("plugin", requires=["torchvision"])
    install(shop, "torch==2.4.1")
    words = ["--source", "pypi"]
    refused = add(shop, "torch==2.5.1", *words, status=1)
    assert list_proposal(refused) == [("torch", "2.5.1", "2.4.1")]
    add(shop, "plugin", *words)
    assert shop.installed() == {"torch": "2.4.1", "torchvision": "0.19.1", "plugin": "1.0"}


def test_a_clash_is_never_solved_without_the_installed_stack(shop, library, monkeypatch):
    drafts = []
    monkeypatch.setattr(dependents, "find_plain_versions", lambda *a, **k: drafts.append(a) or {})
    shop.wheel("torch", "2.4.1")
    shop.wheel("host", requires=["lib>=2", "torch"])
    install(shop, "host", "lib==2.0")
    refused = add(shop, "lib==1.0", "--source", "pypi", status=1)
    assert (list_proposal(refused), drafts) == ([("lib", "1.0", "2.0")], [])


def test_onnxruntime_gpu_serves_for_onnxruntime(shop):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        shop.wheel(name, "1.19.2", files=code("onnxruntime", ""))
    shop.wheel("plugin", requires=["onnxruntime"])
    install(shop, "onnxruntime-gpu")
    assert add(shop, "plugin", "onnxruntime>=1.17").changes == {("add", "plugin")}


@pytest.mark.parametrize(
    "words", [[], ["lib", "--env", "nowhere"], ["--for", "absent.txt"], ["lib=1"]]
)
def test_bad_input(shop, words):
    install(shop)
    assert "Traceback" not in add(shop, *words, status=2).err
