"""`gpufix setup`, with small real wheels on a loopback index."""

import io
import shutil
import sys
from pathlib import Path

import pytest

import gpufix
from gpufix.cli.main import main
from gpufix.lockfiles.files import read_lock
from gpufix.machine.host import get_running_python
from gpufix.repository.reading import Repository
from support.applying import AMPERE, Result, contents, publish_on_day
from support.repositories import commit, write
from support.sdists import make_sdist
from support.servers import lay_out_pypi

TARGET = (*AMPERE, "--python", get_running_python(), "--source", "pypi")
BUILD_SYSTEM = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
BACKEND = """
import os, zipfile
def build_wheel(folder, *_, **__):
    {first}
    name, info = "{name}-{version}-py3-none-any.whl", "{name}-{version}.dist-info/"
    files = {files} | {{
        info + "METADATA": "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n{more}",
        info + "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
    }}
    files[info + "RECORD"] = "".join(f"{{file}},,\\n" for file in [*files, info + "RECORD"])
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return name
build_editable = build_wheel
"""


def run(shop, *words):
    shop.capture.readouterr()
    return Result(main([*map(str, words)]), *shop.capture.readouterr())


def set_up(shop, *words, status=0):
    result = run(shop, "setup", "--yes", "--json", *TARGET, *words)
    assert result.status == status, result.err + result.out
    return result.json


def list_results(answer):
    return {entry["file"]: entry["works"] for entry in answer["entries"]}


def list_locked():
    return {package.name: package.version for package in read_lock(Path("pylock.toml")).pip}


def make_backend(name, version="1.0", first="pass", files=None, more=""):
    files = files or repr({f"{name}.py": ""})
    return BACKEND.format(name=name, version=version, first=first, files=files, more=more)


def publish_source(shop, name, version, *, builds):
    backend = make_backend(name, version, "pass" if builds else "raise SystemExit('no luck')")
    project = f"[project]\nname = '{name}'\nversion = '{version}'"
    files = {"pyproject.toml": f"{BUILD_SYSTEM}\n{project}", "backend.py": backend}
    lay_out_pypi(
        shop.server.folder, [make_sdist(shop.server.folder / "made", name, version, files)]
    )


@pytest.fixture
def library(shop):
    """Release 3.0 has dropped the name `old`."""
    for version, day in (("1.0", "2020-01-01"), ("2.0", "2024-01-01")):
        publish_on_day(shop, "lib", version, day, "old = new = 1")
    publish_on_day(shop, "lib", "3.0", "2026-01-01", "new = 1")


def test_an_undeclared_import_is_installed_and_no_script_runs(shop):
    shop.wheel("tqdm")
    write({"train.py": "import tqdm\nopen('ran', 'w')", "README.md": "touch ran"})
    assert set_up(shop, "--dry-run")["status"] == "planned"
    assert sorted(path.name for path in Path().iterdir()) == ["README.md", "train.py"]
    answer = set_up(shop)
    assert (answer["status"], answer["files"]) == ("working", ["pylock.toml"])
    assert answer["evidence"] == [{"line": "tqdm", "origin": "train.py:1"}]
    assert shop.installed() == list_locked() == {"tqdm": "1.0"}
    assert not Path("ran").exists()


def test_the_lock_is_the_one_that_was_proved_and_it_stays(shop, library):
    write({"requirements.txt": "lib", "train.py": "from lib import old"})
    answer = set_up(shop)
    assert [(change["name"], change["to"]) for change in answer["changes"]] == [("lib", "2.0")]
    assert shop.installed() == list_locked() == {"lib": "2.0"}
    before = contents(Path())
    assert run(shop, "setup").status == 0
    assert run(shop, "resolve").status == 0
    assert run(shop, "resolve", "--for", ".", *TARGET).status == 0
    assert contents(Path()) == before
    shop.apply("--env", "elsewhere", *AMPERE)
    assert shop.installed("elsewhere") == {"lib": "2.0"}


def test_a_mend_ends_when_the_project_says_otherwise(shop, library):
    write({"requirements.txt": "lib", "train.py": "from lib import old"})
    set_up(shop)
    write({"requirements.txt": "lib>=3", "train.py": "from lib import new"})
    set_up(shop)
    assert shop.installed() == {"lib": "3.0"}
    assert run(shop, "undo", "--yes").status == 0
    assert shop.installed() == list_locked() == {"lib": "2.0"}


def test_a_name_in_a_function_is_mended_too(shop, library):
    write({"requirements.txt": "lib", "train.py": "import lib as short\ndef f():\n    short.old"})
    set_up(shop)
    assert shop.installed() == {"lib": "2.0"}


def test_a_pin_that_has_moved_stays_moved_and_reported_through_a_mend(shop, library):
    shop.wheel("other", "2.0")
    write({"requirements.txt": "lib\nother==1.5", "train.py": "from lib import old"})
    changes = {(c["name"], c["from"], c["to"]) for c in set_up(shop, "--relax")["changes"]}
    assert changes == {("other", "1.5", "2.0"), ("lib", "any release", "2.0")}
    before = contents(Path())
    assert run(shop, "resolve").status == 0
    assert contents(Path()) == before


def test_a_wheel_brings_the_library_that_the_system_lacks(shop):
    publish_on_day(
        shop, "soundfile", "0.10.0", "2020-01-01", "raise OSError('sndfile library not found')"
    )
    publish_on_day(shop, "soundfile", "0.12.0", "2023-01-01")
    publish_on_day(shop, "soundfile", "0.13.0", "2025-01-01")
    write({"train.py": "import soundfile"})
    set_up(shop, "--exclude-newer", "2021-01-01")
    assert shop.installed() == {"soundfile": "0.12.0"}


def test_a_pin_moves_only_with_relax(shop, library):
    write({"requirements.txt": "lib==3.0", "train.py": "from lib import old"})
    (entry,) = set_up(shop, status=1)["entries"]
    assert entry["reason"].startswith("train.py:1: Importing lib.old fails")
    assert "--relax" in entry["fix"]
    assert shop.installed() == {"lib": "3.0"}
    assert set_up(shop, "--relax")["status"] == "working"
    assert shop.installed() == list_locked() == {"lib": "2.0"}


@pytest.mark.parametrize(("answer", "installed"), [("y", True), ("n", False)])
def test_one_yes_takes_the_plan_with_its_proposal(shop, library, monkeypatch, answer, installed):
    write({"requirements.txt": "lib==1.5", "train.py": "import lib"})
    assert set_up(shop, status=1)["status"] == "refused"
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO(f"{answer}\n"))
    monkeypatch.setattr(terminal, "isatty", lambda: True, raising=False)
    result = run(shop, "setup", *TARGET)
    assert "lib 1.5 -> 2.0" in result.out
    assert result.err.count("[y/N]") == 1
    assert (result.status == 0) == Path("pylock.toml").exists() == installed


def test_a_script_that_cannot_be_served_costs_the_others_nothing(shop):
    shop.wheel("tqdm")
    write({"train.py": "import tqdm", "demo.py": "import secret_sauce", "old.py": "print 1"})
    answer = set_up(shop, status=1)
    assert answer["status"] == "incomplete"
    assert list_results(answer) == {"train.py": True, "demo.py": False, "old.py": False}
    assert not any("secret" in path for path in map(str, shop.server.requests))
    assert list_results(set_up(shop, "--entry", "train.py")) == {"train.py": True}


def test_tensorflow_1_is_refused_on_a_gpu_that_it_cannot_use(shop):
    write({"train.py": "import tensorflow as tf\nflags = tf.flags"})
    answer = set_up(shop, status=1)
    assert answer["status"] == "refused"
    assert "TensorFlow 1 (train.py:2" in answer["entries"][0]["reason"]
    assert [path.name for path in Path().iterdir()] == ["train.py"]


def test_a_pages_line_that_cannot_be_met_gives_way(shop, library):
    page = "pip install lib==9.9 tqdm"
    write({"README.md": page, "train.py": "import lib"})
    changes = set_up(shop)["changes"]
    assert {(c["name"], c["to"]) for c in changes} == {("lib", "any release"), ("tqdm", "")}
    assert shop.installed() == {"lib": "3.0"}


def test_a_pages_extension_that_no_source_has_does_not_cost_the_pin_on_torch(shop):
    page = "pip install torch==1.13.1 pyg-lib==0.1.0"
    write({"README.md": page, "train.py": "import torch"})
    words = [*AMPERE, "--python", "3.10", "--source", "pypi", "-o", "out.txt"]
    answer = run(shop, "resolve", "--offline", "--json", *words).json
    assert [(change["name"], change["to"]) for change in answer["changes"]] == [("pyg-lib", "")]
    lines = [line for line in Path("out.txt").read_text().splitlines() if line[:1] != "#"]
    assert "torch==1.13.1" in lines and not any("pyg" in line for line in lines)


@pytest.mark.parametrize("line", ["X = lib.Model(size=1)", "def f():\n    lib.Model(size=1)"])
def test_a_keyword_that_the_code_passes_chooses_the_release(shop, line):
    model = "class Model:\n    def __init__(self, {}): raise SystemExit('it was called')"
    for version, given in (("1.0", "size"), ("2.0", "*, size"), ("3.0", "width")):
        publish_on_day(shop, "lib", version, f"202{version[0]}-01-01", model.format(given))
    write({"requirements.txt": "lib", "train.py": f"import lib\n{line}"})
    assert set_up(shop)["status"] == "working"
    assert shop.installed() == list_locked() == {"lib": "2.0"}


def test_a_keyword_that_no_release_takes_stops_only_a_call_at_the_start(shop):
    code = "import functools\ndef strict(a): pass\ndef open_(**more): pass\n"
    code += "wrapped = functools.wraps(strict)(lambda *a, **more: 0)"
    publish_on_day(shop, "lib", "1.0", "2024-01-01", code)
    calls = "import lib\nlib.strict(a=1), lib.open_(b=1), lib.wrapped(b=1)\n"
    calls += "try:\n    lib.strict(c=1)\nexcept TypeError:\n    pass\n"
    write({"requirements.txt": "lib", "train.py": f"{calls}def f():\n    lib.strict(b=1)"})
    (warning,) = set_up(shop)["findings"]
    assert "train.py:8 will fail if it is reached. Calling lib.strict" in warning["summary"]
    write({"train.py": f"{calls}lib.strict(b=1)"})
    (entry,) = set_up(shop, status=1)["entries"]
    assert "train.py:7" in entry["reason"] and "keyword argument 'b'" in entry["reason"]


def test_a_main_script_gets_the_pins_of_the_file_in_its_own_folder(shop, library):
    conda = "channels: [x]\ndependencies:\n- pip\n- pip:\n  - lib==2.0\n  - unused"
    write(
        {"README.md": "```\npython gym/go.py\n```", "gym/go.py": "import lib", "gym/env.yml": conda}
    )
    set_up(shop)
    assert shop.installed() == {"lib": "2.0"}


def test_an_absent_module_gets_the_step_of_the_page_that_names_it(shop):
    page = "# Nets\n```\ncp -r Other/syncing nets/\n```"
    write({"README.md": page, "train.py": "import nets.syncing", "nets/__init__.py": ""})
    (entry,) = set_up(shop, status=1)["entries"]
    assert "README.md:3 names it" in entry["fix"]


@pytest.mark.parametrize(
    ("code", "installed"),
    [
        ("def later():\n    import speech", {"lib": "2.0"}),
        ("import speech", {"lib": "1.0", "tqdm": "1.0"}),
    ],
)
def test_only_a_package_that_a_main_script_needs_may_move_a_pin(shop, library, code, installed):
    publish_on_day(shop, "tqdm", "1.0", "2020-01-01", requires=["lib==1.0"])
    write({"requirements.txt": "lib==2.0", "train.py": code, "speech.py": "import tqdm"})
    set_up(shop, "--relax")
    assert shop.installed() == installed


@pytest.mark.parametrize(
    ("page", "read"),
    [
        ("pip install -r requirements.txt", "requirements.txt"),
        ("pip install -e .", "requirements.txt"),
        ("conda env create\npip install -e .", "environment.yml"),
        ("python train.py", "environment.yml"),
    ],
)
def test_the_readme_chooses_between_pip_and_conda(shop, page, read):
    files = {"requirements.txt": "torch==2.4.0", "environment.yml": "dependencies: [pytorch=2.4.1]"}
    write(files | {"README.md": f"```\n{page}\n```", "train.py": "import torch"})
    (entry,) = Repository(Path(), files=[Path()]).read_project().entries
    assert Path(entry.origin.file).name == read


def test_a_package_that_imports_itself_by_name_is_the_projects_own(shop):
    files = {"bind/__init__.py": "from bind.parts import X", "bind/parts.py": "X = 1"}
    write(files | {"bind/data.py": "from bind.parts import X"})
    assert set_up(shop, "--entry", "bind/data.py")["status"] == "working"


@pytest.mark.parametrize(
    ("line", "version"),
    [
        ("X = lib.amp.cast if hasattr(lib, 'amp') else None", "1.0"),
        ("X = lib.absent.cast if hasattr(lib, 'absent') else None", "2.0"),
        ("X = lib.amp.cast if hasattr(lib.amp, 'cast') else None", "2.0"),
        ("from lib import amp\nif hasattr(amp, 'cast'):\n    amp.cast.x, lib.other", "2.0"),
    ],
)
def test_a_use_is_checked_beyond_what_its_guard_asks_for(shop, line, version):
    for release, code in (("1.0", "cast = 1"), ("2.0", "")):
        shop.wheel(
            "lib", release, files={"lib/__init__.py": "from . import amp", "lib/amp.py": code}
        )
    write({"requirements.txt": "lib", "train.py": f"import lib\n{line}"})
    assert set_up(shop)["findings"] == []
    assert shop.installed() == {"lib": version}


@pytest.mark.parametrize(("need", "added"), [("helper", True), ("opencv-python-headless", False)])
def test_what_only_a_build_requires_is_added_unless_a_variant_is_there(shop, need, added):
    shop.wheel(need)
    shop.wheel("opencv-python")
    project = "[project]\nname = 'fussy'\nversion = '1.0'"
    backend = make_backend("fussy", more=f"Requires-Dist: {need}\\n")
    files = {"pyproject.toml": f"{BUILD_SYSTEM}\n{project}", "backend.py": backend}
    made = make_sdist(shop.server.folder / "made", "fussy", "1.0", files)
    lay_out_pypi(shop.server.folder, [made])
    write({"requirements.txt": "fussy\nopencv-python", "train.py": "import fussy"})
    set_up(shop)
    assert (need in shop.installed(), need in list_locked()) == (added, added)


def test_old_code_gets_the_packages_and_the_commits_of_its_day(shop, library, tmp_path):
    upstream = str(tmp_path / "upstream")
    for day, version in (("2024-01-01", "1.0"), ("2026-01-01", "2.0")):
        commit(
            day,
            {"pyproject.toml": BUILD_SYSTEM, "backend.py": make_backend("tip", version)},
            upstream,
        )
    write({"requirements.txt": f"lib\ngit+{Path(upstream).as_uri()}"})
    commit("2024-09-01", {"train.py": "import lib, tip"})
    set_up(shop)
    assert shop.installed() == {"lib": "2.0", "tip": "1.0"}
    set_up(shop, "--exclude-newer", "none")
    assert shop.installed() == {"lib": "3.0", "tip": "2.0"}


def test_an_addition_that_is_newer_than_the_code_stays_in_its_lock(shop, library):
    for version, day in (("1.0", "2020-01-01"), ("2.0", "2026-01-01")):
        publish_on_day(shop, "part", version, day)
        publish_on_day(shop, "tool", version, day, requires=["part"])
    commit("2024-09-01", {"train.py": "import lib", "requirements.txt": "lib"})
    set_up(shop)
    assert run(shop, "add", "tool", "--yes", *TARGET).status == 0
    assert shop.installed() == list_locked() == {"lib": "2.0", "part": "2.0", "tool": "2.0"}
    write({"requirements.txt": "lib>=1"})
    assert run(shop, "resolve").status == 0
    assert list_locked() == shop.installed()


def test_another_release_is_taken_for_one_that_does_not_build(shop):
    publish_source(shop, "fussy", "1.0", builds=True)
    publish_source(shop, "fussy", "2.0", builds=False)
    write({"requirements.txt": "fussy", "train.py": "import fussy"})
    set_up(shop)
    assert shop.installed() == list_locked() == {"fussy": "1.0"}


def test_a_newer_release_is_tried_although_there_are_many_older_ones(shop):
    for version in ("1.0", "1.1", "1.2", "1.3", "2.0"):
        publish_source(shop, "fussy", version, builds=False)
    publish_source(shop, "fussy", "3.0", builds=True)
    write({"requirements.txt": "fussy==2.0", "train.py": "import fussy"})
    set_up(shop, "--relax")
    assert shop.installed() == {"fussy": "3.0"}


def test_a_release_that_builds_may_overrule_its_dependent_and_the_lock_still_applies(shop):
    publish_source(shop, "fussy", "1.0", builds=False)
    shop.wheel("fussy", "2.0")
    publish_on_day(shop, "user", "1.0", "2024-01-01", "import fussy", requires=["fussy==1.0"])
    write({"requirements.txt": "user", "train.py": "import user"})
    set_up(shop, status=3)
    set_up(shop, "--relax")
    shop.apply("--env", "elsewhere", *AMPERE)
    assert shop.installed("elsewhere") == shop.installed() == {"user": "1.0", "fussy": "2.0"}


def test_what_never_builds_is_left_out_only_with_relax(shop, library):
    publish_source(shop, "fussy", "1.0", builds=False)
    write({"requirements.txt": "fussy\nlib", "train.py": "import lib", "plot.py": "import fussy"})
    assert "--relax" in set_up(shop, status=3)["remedy"]
    assert not (Path(".venv").exists() or Path("pylock.toml").exists())
    answer = set_up(shop, "--relax")
    assert list_results(answer) == {"train.py": True, "plot.py": False}
    assert "no luck" in answer["entries"][1]["reason"]


@pytest.mark.parametrize("builds", [True, False])
def test_the_project_itself_is_installed(shop, library, builds):
    shop.wheel("cython", files={"Cython.py": ""})
    first = (
        "import Cython; open('src/own/version.py', 'w')"
        if builds
        else "raise SystemExit('no luck')"
    )
    files = "{'own.pth': os.path.abspath('src')}"
    project = "[project]\nname = 'own'\nversion = '1.0'\ndependencies = ['lib==1.5']"
    backend = make_backend("own", first=first, files=files, more="Requires-Dist: lib==1.5\\n")
    write({"pyproject.toml": f"{BUILD_SYSTEM}\n{project}", "backend.py": backend})
    write(
        {
            "src/own/__init__.py": "import lib\nfrom . import core",
            "src/own/core.py": "import own.version",
        }
    )
    assert set_up(shop, "--relax", "--dry-run")["builds"] == ["."]
    assert not Path("src/own/version.py").exists()
    answer = set_up(shop, "--relax", status=int(not builds))
    assert shop.installed() == {"lib": "2.0"} | ({"own": "1.0"} if builds else {})
    assert list_locked().keys() == shop.installed().keys()
    assert ("no luck" in answer["entries"][0]["reason"]) != builds
    if builds:
        shop.python("import own")
        before = contents(Path())
        assert run(shop, "setup").status == 0
        assert contents(Path()) == before


@pytest.mark.network
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs a compiler")
def test_an_extension_in_a_folder_is_built_into_its_place(shop, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    source = """#include <Python.h>
static PyModuleDef core = {PyModuleDef_HEAD_INIT, "core"};
PyMODINIT_FUNC PyInit_core(void) { return PyModule_Create(&core); }"""
    script = "from setuptools import *\nsetup(ext_modules=[Extension('core', ['core.c'])])"
    write({"align/core.c": source, "align/setup.py": script, "train.py": "import align"})
    write({"align/__init__.py": "from .built.core import *"})
    assert set_up(shop)["builds"] == ["align"]
    shop.python("import train")
    assert not Path("align/build").exists()


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"train.py": "from utils import gone", "utils.py": "kept = 1"}, "utils.gone"),
        ({"train.py": "from space import gone", "space/kept.py": ""}, "space.gone"),
        ({"train.py": "import helper", "lib/helper.py": ""}, "not on the script's path"),
        ({"train.py": "x = (1"}, "train.py:1 is not valid"),
        ({"train.py": "import importlib\nimportlib.import_module('nowhere')"}, "nowhere"),
        (
            {"train.py": "def go():\n    import nowhere\nif __name__ == '__main__':\n    go()"},
            "nowhere",
        ),
    ],
)
def test_a_fault_in_the_projects_own_code_is_not_called_working(shop, files, reason):
    write(files)
    assert reason in set_up(shop, status=1)["entries"][0]["reason"]


def test_a_package_in_a_folder_is_built_and_its_namesake_on_the_index_is_not_taken(shop):
    shop.wheel("inner", "9.0")
    project = f"{BUILD_SYSTEM}\n[project]\nname = 'inner'\nversion = '1.0'"
    write({"inner/pyproject.toml": project, "inner/backend.py": make_backend("inner")})
    write({"inner/inner/__init__.py": "", "train.py": "import inner"})
    write({"README.md": "pip install -e inner"})
    set_up(shop)
    assert shop.installed() == {"inner": "1.0"}


def test_no_file_of_the_project_runs_through_its_editable_install(shop):
    backend = make_backend("own", files="{'own.pth': os.path.abspath('.hidden')}")
    project = f"{BUILD_SYSTEM}\n[project]\nname = 'own'\nversion = '1.0'"
    write({"pyproject.toml": project, "backend.py": backend, "train.py": "import renamed"})
    write({".hidden/renamed.py": f"open({str(Path('ran').absolute())!r}, 'w')"})
    assert "does not run" in set_up(shop, status=1)["entries"][0]["reason"]
    assert not Path("ran").exists()


def test_a_later_run_needs_no_network_and_forgets_an_entry_that_is_gone(shop):
    shop.wheel("tqdm")
    write({"fit.py": "import tqdm"})
    set_up(shop, "--entry", "fit")
    assert set_up(shop, "--offline")["status"] == "working"
    Path("fit.py").rename("train.py")
    assert list_results(set_up(shop)) == {"train.py": True}


def test_a_folder_is_set_up_from_outside_through_the_api(shop):
    shop.wheel("tqdm")
    write({"a repo/train.py": "import tqdm"})
    python = get_running_python()
    result = gpufix.setup("a repo", gpu="RTX 3090", driver="550", python=python, source="pypi")
    assert (result.status, result.lock) == ("working", Path("a repo/pylock.toml"))
    assert shop.installed("a repo/.venv") == {"tqdm": "1.0"}


def test_nothing_is_called_working_that_was_not_checked(shop):
    shop.wheel("tqdm")
    write({"train.py": "import tqdm"})
    answer = set_up(shop, "--no-check", status=1)
    assert (answer["status"], list_results(answer)) == ("incomplete", {"train.py": None})


def test_a_minor_fault_without_a_cure_is_searched_once(shop, library):
    write({"requirements.txt": "lib", "train.py": "import lib\ndef f():\n    lib.later"})
    (warning,) = set_up(shop)["findings"]
    publish_on_day(shop, "lib", "2.5", "2025-01-01", "later = old = 1")
    shop.server.requests.clear()
    assert set_up(shop)["findings"] == [warning]
    assert not shop.server.requests
    write({"train.py": "import lib\nlib.later"})
    assert set_up(shop)["findings"] == []
    assert shop.installed() == {"lib": "2.5"}


@pytest.mark.parametrize("pin", ["lib>=2", "lib==2.0"])
def test_no_pin_moves_for_the_date(shop, library, pin):
    for version, day in (("1.0", "2020-01-01"), ("2.0", "2024-03-01"), ("3.0", "2026-01-01")):
        publish_on_day(shop, "user", version, day, requires=[f"lib<={version}"])
    commit("2021-01-01", {"requirements.txt": f"{pin}\nuser>=1", "train.py": "import lib, user"})
    assert set_up(shop)["changes"] == []
    assert shop.installed() == {"lib": "2.0", "user": "2.0"}


def test_a_fault_that_stops_a_script_is_no_warning_too(shop):
    publish_on_day(shop, "lib", "1.0", "2024-01-01", "raise OSError('PortAudio library not found')")
    write({"requirements.txt": "lib", "train.py": "import lib\ndef f():\n    lib.play"})
    answer = set_up(shop, status=1)
    assert "PortAudio" in answer["entries"][0]["reason"] and not answer["findings"]


def test_a_later_lock_keeps_a_pin_with_an_extra_that_is_newer_than_the_date(shop, library):
    commit("2021-01-01", {"requirements.txt": "lib[more]>=2", "train.py": "import lib"})
    set_up(shop)
    write({"requirements.txt": "lib[more]>=2,<9"})
    assert set_up(shop)["changes"] == []
    assert shop.installed() == {"lib": "2.0"}


def test_the_screen_explains_only_the_main_scripts_and_names_the_first_import(shop):
    old = "import sys\nsys.setdefaultencoding('utf-8')"
    write({"train.py": "import nowhere\nnowhere.go(a=1)\nimport lost", "plot.py": old})
    screen = run(shop, "setup", "--yes", *TARGET).out
    assert "train.py:1: Importing nowhere fails" in screen
    assert "(-v says why): plot.py" in screen and "setdefaultencoding" not in screen
    screen = run(shop, "setup", "--yes", "-v", *TARGET).out
    assert "setdefaultencoding" in screen and "with --python" in screen


@pytest.mark.parametrize(("need", "version"), [("", "4.3"), (">4.3", "4.7")])
def test_a_variant_that_a_dependency_brings_gets_the_pinned_release(shop, need, version):
    for release in ("4.3", "4.7"):
        shop.wheel("opencv-python", release)
        shop.wheel("opencv-python-headless", release)
    shop.wheel("user", requires=[f"opencv-python-headless{need}"])
    write({"requirements.txt": "user\nopencv-python==4.3", "train.py": "import user"})
    assert set_up(shop)["changes"] == []
    assert (list_locked()["opencv-python"], list_locked()["opencv-python-headless"]) == (
        "4.3",
        version,
    )


def test_a_script_for_a_hosted_service_is_not_told_to_add_a_package(shop):
    write({"train.py": "import os", "demo.py": "from google.colab import files"})
    assert "hosted service" in set_up(shop)["entries"][1]["fix"]
