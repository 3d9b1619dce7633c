"""The imports that a log asks for."""

import pytest

from gpufix.imports.logs import read_log_imports

SITE = "/other/lib/python3.10/site-packages"
ERROR = "ImportError: cannot import name 'gone' from 'base'"


def make_log(*frames, error=ERROR):
    lines = ["Traceback (most recent call last):"]
    for file, function, code in frames:
        lines += [f'  File "{file}", line 3, in {function}', f"    {code}"]
    return "\n".join([*lines, error, ""])


def in_script(code):
    return "/work/train.py", "<module>", code


IN_APP = (f"{SITE}/app/models.py", "<module>", "from base import gone")
PLAIN = make_log(in_script("import utils"), ("utils.py", "<module>", "from app import Net"), IN_APP)
NOTEBOOK = f"""
ImportError                               Traceback (most recent call last)
Cell In[2], line 2
      1 import os
----> 2 from app import Net

File {SITE}/app/models.py:3
----> 3 from base import gone

{ERROR}
"""


@pytest.fixture
def read(site):
    site.add("app")
    site.add("base")
    return lambda log: list(map(str, read_log_imports(log, site.inventory)))


@pytest.mark.parametrize(
    "log",
    [
        PLAIN,
        NOTEBOOK,
        f"step 1\n{PLAIN}\nstep 2\n{PLAIN}",
        "".join(f"12:00:{n:02} [rank0]: {line}\n" for n, line in enumerate(PLAIN.splitlines())),
        "\n".join(map(str.strip, PLAIN.splitlines())),
        "\n".join(f"> {line}" for line in PLAIN.splitlines()),
        PLAIN.partition("\n")[2],
        PLAIN.replace("File", "\x1b[35mFile\x1b[0m").replace("from", "\x1b[1;31mfrom\x1b[0m"),
        PLAIN.replace(SITE, "C:/Python/Lib/site-packages").replace("/", "\\"),
    ],
    ids=["plain", "notebook", "twice", "prefix", "flat", "quote", "headless", "colour", "windows"],
)
def test_the_users_own_statement_is_what_has_to_work(read, log):
    assert read(log) == ["app.Net"]


@pytest.mark.parametrize("code", ["from app import (", "model = load()"])
def test_without_a_whole_statement_it_is_the_module_that_was_being_imported(read, code):
    assert read(make_log(in_script(code), IN_APP)) == ["app.models"]


def test_without_either_it_is_what_the_error_names(read):
    error = "AttributeError: module 'base' has no attribute 'old'"
    assert read(make_log(in_script("x = b.old"), error=error)) == read(error) == ["base.old"]


def test_an_error_that_was_handled_is_not_asked_for(read):
    first = make_log(in_script("import cv2"), error="ImportError: No module named 'cv2'")
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"
    assert read(first + link + PLAIN) == ["app.Net"]


@pytest.mark.parametrize(("module", "expected"), [("cv2", ["cv2"]), ("my_models", [])])
def test_an_absent_module_counts_only_if_it_is_not_the_projects_own(read, module, expected):
    error = f"ModuleNotFoundError: No module named '{module}'"
    assert read(make_log(in_script(f"import {module}"), error=error)) == expected


def test_a_log_with_no_import_error_gives_nothing(read):
    assert read(make_log(in_script("1 / 0"), error="ZeroDivisionError: division by zero")) == []


@pytest.mark.parametrize(
    "log",
    [
        "Step 3 failed: module 'base' has no attribute 'gone'",
        "cannot import name 'gone' from 'base'",
        "It stops with `ImportError: cannot import name 'gone' from 'base'` here",
    ],
)
def test_a_message_without_its_traceback_still_names_what_is_missing(read, log):
    assert read(log) == ["base.gone"]


@pytest.mark.parametrize(
    "names", ["\u2018gone\u2018 from \u2018base. ", '"gone" from "base"', "`gone' from base"]
)
def test_quotes_may_be_curly_mixed_or_unclosed(read, names):
    assert read(f"ImportError: cannot import name {names}") == read(ERROR) != []


def test_a_wrapper_that_hides_the_error_still_names_the_module(read):
    assert read("ImportError: Could not import app python package. Please install it.") == ["app"]
