"""`apply --repair --log` mends a call that fails only while the program runs."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.indexes.uv_settings import find_uv
from support.applying import publish_on_day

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


def test_a_constructor_that_is_running_is_not_blamed_by_an_old_python(shop, twins):
    bot = "import web\nclass Bot(web.Client):\n def __init__(self):\n  super().__init__(proxies=1)"
    publish(shop, "bots", "1.0", bot, "web")
    shop.uv("install", "bots")
    run_script("import bots\nbots.Bot()")
    Path("run.log").write_text(Path("run.log").read_text().replace("Client.__init__", "__init__"))
    assert shop.run("--log", "run.log", "--yes").status == 0
    assert run_script("import bots\nbots.Bot()") == 0


def test_a_class_may_have_a_second_name(shop):
    for version, takes in (("1.0", "missing=0"), ("2.0", "")):
        code = f"class String:\n def __init__(self, {takes}): pass\nStr = String\n"
        publish(shop, "base", version, code)
    shop.uv("install", "base")
    run_script("import base\nbase.Str(missing=1)")
    Path("run.log").write_text(Path("run.log").read_text().replace("String.__init__", "__init__"))
    assert (shop.run("--log", "run.log", "--yes").status, shop.installed()["base"]) == (0, "1.0")


def test_a_name_may_be_in_an_inner_module_of_the_older_release(shop):
    old = {"base/__init__.py": "", "base/engine.py": "class Engine:\n def execute(self): pass"}
    shop.wheel("base", "1.0", files=old)
    publish(shop, "base", "2.0", "class Engine: pass", inner="engine")
    shop.uv("install", "base")
    assert run_script("import base.engine\nbase.engine.Engine().execute()") == 1
    assert (shop.run("--log", "run.log", "--yes").status, shop.installed()["base"]) == (0, "1.0")


@pytest.mark.parametrize("start", ["def", "class Other: pass\nasync def"])
def test_the_failing_line_tells_one_of_many_functions_of_a_name(shop, start):
    for version, takes in (("1.0", "safe=0"), ("2.0", "")):
        files = {f"base/m{n}.py": "def load(): pass" for n in range(12)}
        files |= {"base/__init__.py": "", "base/m7.py": f"{start} load({takes}): pass"}
        shop.wheel("base", version, files=files)
    shop.uv("install", "base")
    error = "TypeError: load() got an unexpected keyword argument 'safe'"
    Path("run.log").write_text(error)
    assert "does not show which load" in shop.apply("--log", "run.log").json["unknown"][-1]
    frame = 'File "C:\\work\\train.py", line 3, in <module>\n  base.m7.load(safe=1)'
    Path("run.log").write_text(f"{frame}\n{error}")
    assert (shop.run("--log", "run.log", "--yes").status, shop.installed()["base"]) == (0, "1.0")


@pytest.mark.parametrize(
    "line",
    [
        "TypeError: Table.__init__() got an unexpected keyword argument \u2018rows\u2019",
        "TypeError: Table.**init**() got an unexpected keyword argument 'rows'",
        "Error: 'Table' object has no attribute 'rows'",
    ],
)
def test_a_message_is_read_as_forums_and_programs_print_it(shop, line):
    publish(shop, "base", "1.0", "class Table:\n def __init__(self, rows=0): self.rows = rows")
    publish(shop, "base", "2.0", "class Table:\n def __init__(self): pass")
    shop.uv("install", "base")
    Path("run.log").write_text(line, "utf-8")
    assert (shop.run("--log", "run.log", "--yes").status, shop.installed()["base"]) == (0, "1.0")


@pytest.mark.parametrize(
    "script", ["class Config: pass\nConfig().lr", "import argparse\nargparse.Namespace().lr"]
)
def test_a_class_of_the_user_or_of_python_moves_no_package(shop, script):
    for version, body in (("1.0", "lr = 1"), ("2.0", "pass")):
        publish(shop, "base", version, f"class Config: {body}\nclass Namespace: {body}")
    shop.uv("install", "base")
    run_script(script)
    assert shop.apply("--log", "run.log").json["status"] == "unchanged"


def test_a_call_that_is_not_found_is_named(shop, twins):
    run_script("def mine(): pass\nmine(x=1)")
    assert "no installed mine that fails" in shop.apply("--log", "run.log").json["unknown"][-1]


def test_a_release_that_does_not_import_is_not_taken_for_a_cure(shop):
    publish_on_day(shop, "arrays", "1.0", "2020-01-01", "old = 1")
    publish_on_day(shop, "arrays", "2.0", "2024-01-01")
    plain, appending = "class Table: pass", "class Table:\n def append(self): pass"
    for version, day, code in (
        ("1.0", "2021-01-01", f"from arrays import old\n{appending}"),
        ("2.0", "2022-01-01", f"from arrays import old\n{plain}"),
        ("3.0", "2024-06-01", plain),
    ):
        publish_on_day(shop, "base", version, day, code, requires=["arrays"])
    shop.uv("install", "base")
    run_script("import base\nbase.Table().append()")
    assert shop.run("--log", "run.log", "--yes").status == 0
    assert shop.installed() == {"arrays": "1.0", "base": "1.0"}


def test_a_package_that_has_to_move_holds_no_other_back(shop):
    for version, limit in (("1.0", "<2"), ("2.0", ">=2")):
        shop.wheel("wire", version)
        shop.wheel("core", version, requires=[f"wire{limit}"])
        shop.wheel("web", version, requires=[f"core{limit}"])
    publish(shop, "base", "1.0", "def load(safe=0): pass", "web<2")
    publish(shop, "base", "2.0", "def load(): pass", "web>=2")
    shop.uv("install", "base")
    run_script("import base\nbase.load(safe=1)")
    assert shop.run("--log", "run.log", "--yes").status == 0
    assert set(shop.installed().values()) == {"1.0"}


def test_a_call_during_an_import_may_be_cured_by_the_caller(shop):
    publish(shop, "web", "2.0", "def open_link(): pass")
    publish(shop, "chat", "1.0", "import web\nweb.open_link(proxies=1)", "web")
    publish(shop, "chat", "2.0", "import web\nweb.open_link()", "web")
    shop.uv("install", "chat==1.0")
    run_script("import chat")
    assert (shop.run("--log", "run.log", "--yes").status, shop.installed()["chat"]) == (0, "2.0")
