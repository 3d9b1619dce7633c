from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("written", "python"),
    [
        ("3.10\n", "==3.10.*"),
        ("\ufeff# pyenv\r\n3.9.18\r\n3.12\r\n", "==3.9.*"),
        ("cpython@3.12", "==3.12.*"),
        ("my-env\n", ""),
        ("3.5.2\n", ""),
        ("", ""),
    ],
)
def test_the_file_beside_a_project_names_its_python(read, written, python):
    Path(".python-version").write_text(written, encoding="utf-8")
    assert read("torch\n").python == python


def test_the_projects_own_limit_outranks_it(read):
    Path(".python-version").write_text("3.8\n")
    text = '[project]\nname = "a"\nrequires-python = ">=3.10"\ndependencies = ["torch"]\n'
    project = read(text, "pyproject.toml")
    assert project.python == ">=3.10"
    assert [(change.before, change.reason) for change in project.changes] == [
        ("python==3.8.*", "pyproject.toml:3 overrules it (.python-version:1)")
    ]
