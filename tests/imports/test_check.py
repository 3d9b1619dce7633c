"""The import check, in real environments of the oldest Python at hand and of this one."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpufix.catalog.import_errors import load_import_errors, match_import_error
from gpufix.environment.discovery import find_environment
from gpufix.environment.inventory import Inventory
from gpufix.imports import bytecode
from gpufix.imports.bytecode import get_bytecode_dir
from gpufix.imports.check import ImportCheck
from gpufix.imports.model import Import, Overlay
from support.applying import contents
from support.wheels import make_wheel

OLD_PYTHONS = sorted(Path.home().glob(".pyenv/versions/3.6*/bin/python"))[:1]


def unpack(folder, name, version, files):
    with zipfile.ZipFile(make_wheel(folder.parent / "wheels", name, version, files=files)) as wheel:
        wheel.extractall(folder)
    return folder


@pytest.fixture(params=[sys.executable, *OLD_PYTHONS], ids=lambda path: Path(path).parts[-3])
def make_check(request, tmp_path):
    def make(packages, **options):
        subprocess.run([request.param, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
        env = find_environment(str(tmp_path / "env"))
        for name, files in packages.items():
            unpack(env.site_packages, name, "2.0", files)
        return ImportCheck(Inventory(env), **options)

    return make


def summarise(failures):
    return [(str(f.wanted), f.kind, f.asker, f.supplier, f.missing) for f in failures]


def test_each_failure_names_who_asked_and_who_should_supply(make_check):
    check = make_check(
        {
            "the-base": {"base/__init__.py": "new = 1", "base/part.py": ""},
            "alpha": {"alpha/__init__.py": "import alpha.fine, base.gone", "alpha/fine.py": ""},
            "beta": {"beta.py": "import alpha.fine"},
            "gamma": {"gamma.py": "import base\nbase.old"},
            "delta": {"delta.py": "import forgotten"},
        }
    )
    names = ["alpha", "beta", "gamma", "delta", "base.part", "base.new.real", "base.float"]
    assert summarise(check.run(map(Import.parse, names))) == [
        ("alpha", "missing-name", "alpha", "the-base", "base.gone"),
        ("beta", "missing-name", "alpha", "the-base", "base.gone"),
        ("gamma", "missing-name", "gamma", "the-base", "base.old"),
        ("delta", "missing-module", "delta", "", "forgotten"),
        ("base.float", "missing-name", "", "the-base", "base.float"),
    ]


def test_a_use_is_followed_only_through_modules(make_check):
    check = make_check({"base": {"base.py": "FLAGS = object()"}})
    typed, used = Import("base", "FLAGS.rate"), Import("base", "FLAGS.rate", is_use=True)
    assert [failure.wanted for failure in check.run([typed, used])] == [typed]


def test_the_cause_of_a_wrapped_error_counts(make_check):
    lazy = "try:\n import beta\nexcept Exception as e:\n raise RuntimeError('Failed') from e"
    check = make_check({"alpha": {"alpha.py": lazy}, "beta": {"beta.py": "import forgotten"}})
    (failure,) = check.run([Import("alpha")])
    assert (failure.packages, failure.missing) == (("beta", "alpha"), "forgotten")


def test_it_goes_on_after_a_crash_a_hang_and_an_exit(make_check):
    sources = {
        "fine": "",
        "crashes": "import os; os.abort()",
        "hangs": "import time; time.sleep(600)",
        "exits": "raise SystemExit('no')",
        "last": "1 / 0",
    }
    check = make_check({name: {f"{name}.py": text} for name, text in sources.items()}, limit=3)
    found = [(f.kind, f.asker) for f in check.run(map(Import, sources))]
    assert found == [("crash", "crashes"), ("hang", "hangs"), ("other", "exits"), ("other", "last")]


def test_an_overlay_replaces_a_release_whole_and_changes_nothing(make_check, tmp_path):
    installed = {"shared/base/__init__.py": "", "newer.py": ""}
    packages = {"base": installed, "other": {"shared/other.py": ""}}
    check = make_check(packages)
    older = unpack(tmp_path / "older", "base", "1.0", {"shared/base/__init__.py": "old = 1"})
    imports = [Import("shared.base", "old"), Import("shared.other"), Import("newer")]
    before = contents(tmp_path / "env")
    assert [f.wanted for f in check.run(imports)] == imports[:1]
    assert [f.wanted for f in check.run(imports, Overlay((older,)))] == imports[2:]
    assert contents(tmp_path / "env") == before
    assert list(get_bytecode_dir().glob("*newer.py.*"))


def test_an_error_may_name_a_file_that_is_not_unicode(make_check):
    check = make_check({"base": {"base.py": "raise ImportError('caf\\udce9')"}})
    assert [f.headline for f in check.run([Import("base")])] == ["ImportError: caf\\udce9"]


def test_a_huge_time_limit_is_no_crash(make_check):
    assert not make_check({"base": {"base.py": ""}}, limit=1e18).run([Import("base")])


def test_the_oldest_bytecode_goes_beyond_the_bound_once_a_day(make_check, monkeypatch):
    monkeypatch.setattr(bytecode, "SIZE_BOUND", 2500)
    check, files = make_check({}), [get_bytecode_dir() / name for name in ("numba/a", "b", "c")]
    files[0].parent.mkdir(parents=True)
    for day, file in enumerate(files):
        file.write_bytes(bytes(1000))
        os.utime(file, (day, day))
    check.run([Import("sys")])
    assert [file.exists() for file in files] == [False, True, True]
    files[0].write_bytes(bytes(1000))
    check.run([Import("sys")])
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("error", load_import_errors(), ids=lambda error: error.example[:40])
def test_each_pattern_is_the_first_to_match_its_example(error):
    assert match_import_error(error.example)[0] == error
