"""`apply --repair --log` mends a call that fails only while the program runs."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.indexes.uv_settings import find_uv

WRAPS = """
import functools
def checked(function):
    return functools.wraps(function)(lambda *given, **named: function(*given, **named))
"""


@pytest.fixture(autouse=True)
def venv(shop):
    subprocess.run([find_uv(), "venv", "-q", "-p", sys.executable], check=True)


def publish(shop, name, version, code, *requires, inner="_core"):
    files = {f"{name}/__init__.py": f"from .{inner} import *", f"{name}/{inner}.py": code}
    shop.wheel(name, version, requires=requires, files=files)


def run_script(code):
    Path("train.py").write_text(code)
    done = subprocess.run([".venv/bin/python", "train.py"], capture_output=True, text=True)
    Path("run.log").write_text(done.stderr)
    return done.returncode


@pytest.mark.parametrize(
    ("good", "bad", "use"),
    [
        ("def load(path, safe=0): pass", "def load(path): pass", "base.load(1, safe=1)"),
        ("def load(path): pass", "def load(path, how): pass", "base.load(1)"),
        ("def load(a, b=0): pass", "def load(a, *, b=0): pass", "base.load(1, 2)"),
        (
            "class Table:\n def append(self): pass",
            "class Table: pass",
            "table = base.Table()\ntable.append()",
        ),
        (
            "class Table:\n def __init__(self): self.rows = 0",
            "class Table: pass",
            "base.Table().rows",
        ),
        (
            f"{WRAPS}class Trainer:\n @checked\n def __init__(self, gpus=0): pass",
            f"{WRAPS}class Trainer:\n @checked\n def __init__(self): pass",
            "base.Trainer(gpus=1)",
        ),
    ],
)
@pytest.mark.parametrize(("installed", "cured"), [("3.0", "2.1"), ("1.0", "2.0")])
def test_the_nearest_release_that_takes_the_call_is_found(shop, good, bad, use, installed, cured):
    for version, code in (("1.0", bad), ("2.0", good), ("2.1", good), ("3.0", bad)):
        publish(shop, "base", version, code, inner=f"_v{version[0]}")
    shop.uv("install", f"base=={installed}")
    assert run_script(f"import base\n{use}") == 1
    done = shop.run("--log", "run.log", "--yes")
    assert (done.status, shop.installed()["base"]) == (0, cured), done.out
    assert "The call itself was not run." in " ".join(done.out.split())
    assert run_script(f"import base\n{use}") == 0


@pytest.fixture
def twins(shop):
    """Two packages have a Client that has lost the keyword `proxies`."""
    for name in ("web", "mail"):
        publish(shop, name, "1.0", "class Client:\n def __init__(self, proxies=0): pass")
        publish(shop, name, "2.0", "class Client:\n def __init__(self): pass")
    publish(shop, "chat", "1.0", "import web\ndef start():\n web.Client(proxies=1)", "web")
    shop.uv("install", "chat", "mail")


def test_the_callers_imports_tell_whose_class_it_is_in_a_log_from_elsewhere(shop, twins):
    run_script("import chat\nchat.start()")
    log = Path("run.log").read_text().replace(str(Path(".venv").absolute()), "C:\\elsewhere")
    Path("run.log").write_text(log)
    assert shop.run("--log", "run.log", "--yes").status == 0
    assert shop.installed() == {"chat": "1.0", "mail": "2.0", "web": "1.0"}


def test_no_package_moves_on_a_guess(shop, twins):
    Path("run.log").write_text("Client.__init__() got an unexpected keyword argument 'proxies'")
    answer = shop.apply("--log", "run.log").json
    assert answer["status"] == "unchanged"
    assert any("does not show which Client.__init__" in line for line in answer["unknown"])


def test_a_typo_changes_nothing(shop, twins):
    run_script("import web\nweb.Client(porxies=1)")
    done = shop.run("--log", "run.log", "--yes")
    assert (done.status, shop.installed()["web"]) == (1, "2.0")
    assert "web 1.0: the same error" in done.out


def test_a_call_during_an_import_may_be_cured_by_the_caller(shop):
    publish(shop, "web", "2.0", "def open_link(): pass")
    publish(shop, "chat", "1.0", "import web\nweb.open_link(proxies=1)", "web")
    publish(shop, "chat", "2.0", "import web\nweb.open_link()", "web")
    shop.uv("install", "chat==1.0")
    run_script("import chat")
    assert (shop.run("--log", "run.log", "--yes").status, shop.installed()["chat"]) == (0, "2.0")
