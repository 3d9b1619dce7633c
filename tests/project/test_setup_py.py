from pathlib import Path

import pytest

from gpufix.errors import InputError
from gpufix.project.files import read_project
from gpufix.project.model import Selection

SCRIPT = '''\
import pathlib, setuptools
pathlib.Path("ran").touch()
CORE: list = ["torch>=2.1", "numpy"]
MORE = ("sklearn",)
PLOTS = """
    matplotlib  # for figures
"""
facts = dict(name="Demo", python_requires=">=3.9", version=version())
if __name__ == "__main__":
    setuptools.setup(
        install_requires=CORE + [*MORE, "tqdm"],
        extras_require={
            "plots": PLOTS,
            "all": ["demo[plots]"],
            ":os_name == 'nt'": ["colorama"],
            "dev": open("dev.txt").readlines(),
        },
        **facts,
    )
'''


def with_extra(name):
    return read_project([Path("setup.py")], selection=Selection((name,)))


def test_plain_values_are_read_and_nothing_runs(read):
    project = read(SCRIPT, "setup.py")
    assert [(entry.text, str(entry.origin)) for entry in project.entries] == [
        ("torch>=2.1", "setup.py:3"),
        ("numpy", "setup.py:3"),
        ("scikit-learn", "setup.py:4"),
        ("tqdm", "setup.py:11"),
        ("colorama ; os_name == 'nt'", "setup.py:15"),
    ]
    assert project.python == ">=3.9"
    assert str(with_extra("all").entries[-1].origin) == "setup.py:6"
    with pytest.raises(InputError, match=r"setup\.py:16: it works out the extra dev"):
        with_extra("dev")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "lines",
    [
        "needs = ['a']\nneeds.append('torch')",
        "needs = ['a']\nif cuda: needs += ['torch']",
        "needs = ['a']\nneeds[0] = 'torch'",
        "needs = ['a']\nadd_torch(needs)",
        "needs = ['a']\nsame = needs\nsame.append('torch')",
        "needs = ['a']\nfrom other import needs",
        "if cuda: needs = ['torch']",
        "needs = ['torch' if cuda else 'a']",
        "needs = ['torch' + '==2.1']",
        "needs = [f'torch=={version}']",
        "needs = needs",
        "a0 = ['a']\n" + "".join(f"a{n + 1} = a{n} + a{n}\n" for n in range(60)) + "needs = a60",
    ],
    ids=lambda lines: lines[-24:],
)
def test_a_list_that_may_be_partial_is_refused(read, lines):
    with pytest.raises(InputError, match="works out its dependencies"):
        read(f"{lines}\nsetup(install_requires=needs)", "setup.py")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\nprint 'old'", "setup.py:2: not Python 3"),
        ("setup(name='a')", "no dependencies"),
        ("setup(install_requires=['a'], **more())", "works out"),
        ("if a: setup(install_requires=['a'])\nelse: setup()", "2 calls"),
    ],
)
def test_other_scripts_are_refused(read, text, problem):
    with pytest.raises(InputError, match=problem):
        read(text, "setup.py")


def test_computed_extras_are_reported(read):
    project = read("setup(install_requires=['a'], extras_require=extras())", "setup.py")
    assert [change.name for change in project.changes] == ["extras_require"]
