"""Weaker evidence may add to the dependency files or narrow them, but never contradict them."""

from importlib import import_module
from pathlib import Path

import pytest

from gpufix.project.files import READERS, read_project
from gpufix.project.merge import merge
from gpufix.project.model import Origin, Selection, Strength
from gpufix.project.readers.conda_lines import read_spec
from gpufix.project.readers.requirements import IncludeScope, read_lines
from gpufix.project.statements import ReaderContext, make_constraints

FILE = Origin("requirements.txt", 9)
README = Origin("README.md", 20, Strength.SUGGESTED)
CODE = Origin("train.py", 3, Strength.INFERRED)
WHEEL = "torch @ https://files.example/torch-2.1.0-py3-none-any.whl"


def pip(origin, *lines):
    scope = IncludeScope(ReaderContext(Path(), None, Selection()), Path())
    return list(read_lines([(origin, line) for line in lines], scope))


def list_overruled(project):
    return [(c.before, c.reason) for c in project.changes if "overrules" in c.reason]


@pytest.mark.parametrize(
    ("strong", "weak", "kept", "overruled"),
    [
        (pip(FILE, "torch==2.1"), "tqdm", ["torch==2.1", "tqdm"], False),
        (pip(FILE, "torch==2.1"), "Torch", ["torch==2.1"], False),
        (pip(FILE, "torch==2.1"), "torch>=2", ["torch==2.1"], False),
        (pip(FILE, "torch==2.1"), "torch==1.7", ["torch==2.1"], True),
        (pip(FILE, "torch==2.1"), WHEEL, ["torch==2.1"], True),
        (pip(FILE, "torch>=2"), "torch==2.1", ["torch>=2", "torch==2.1"], False),
        (pip(FILE, "torch>=2"), "torch==1.7", ["torch>=2"], True),
        (pip(FILE, "torch>=2", "torch<2.1"), "torch!=2.0.*", ["torch>=2", "torch<2.1"], True),
        (pip(FILE, WHEEL), "torch==2.1.0", [WHEEL], False),
        (pip(FILE, "tool @ git+https://h/t"), "tool==1", ["tool @ git+https://h/t"], True),
        (list(read_spec("pytorch>=2", FILE)), "torch", ["pytorch>=2"], False),
        (list(read_spec("pytorch>=2", FILE)), "torch==2.1", ["pytorch>=2"], True),
        (list(make_constraints(pip(FILE, "numpy<2"))), "numpy", ["numpy"], False),
        (list(make_constraints(pip(FILE, "numpy<2"))), "numpy==2.1", ["numpy"], True),
    ],
)
def test_a_weaker_entry_beside_a_stronger_one(strong, weak, kept, overruled):
    report = [(weak, "requirements.txt:9 overrules it (README.md:20)")] * overruled
    for statements in (strong + pip(README, weak), pip(README, weak) + strong):
        project = merge(statements, Path())
        assert [entry.text for entry in project.entries] == kept
        assert list_overruled(project) == report


def test_weak_evidence_never_makes_a_conflict_of_its_own():
    project = merge(pip(CODE, "torch<1") + pip(README, "torch==1.7", "torch==1.8"), Path())
    assert [(entry.text, entry.origin) for entry in project.entries] == [("torch==1.7", README)]
    assert list_overruled(project) == [
        ("torch==1.8", "README.md:20 overrules it (README.md:20)"),
        ("torch<1", "README.md:20 overrules it (train.py:3)"),
    ]


def test_dependency_files_do_not_overrule_each_other():
    project = merge(pip(FILE, "torch==2.1") + pip(Origin("dev.txt", 1), "torch==1.7"), Path())
    assert [entry.text for entry in project.entries] == ["torch==2.1", "torch==1.7"]
    assert project.changes == ()


@pytest.mark.parametrize(
    ("strong", "weak", "field", "value", "overruled"),
    [
        ("python>=3.9", "python==3.10", "python", ">=3.9,==3.10.*", []),
        ("python>=3.9", "python==3.7", "python", ">=3.9", ["python==3.7.*"]),
        ("torch", "-i https://b/", "index_url", "https://b/", []),
        ("-i https://a/", "-i https://b/", "index_url", "https://a/", ["https://b/"]),
        ("-f https://a/", "-f https://b/", "find_links", ("https://a/", "https://b/"), []),
    ],
)
def test_a_weaker_setting_beside_a_stronger_one(strong, weak, field, value, overruled):
    project = merge(pip(README, weak) + pip(FILE, strong), Path())
    assert getattr(project, field) == value
    assert [before for before, _ in list_overruled(project)] == overruled


def test_every_row_of_the_table_names_a_reader():
    for module, _, _ in READERS:
        assert callable(import_module(f"gpufix.project.readers.{module}").read)


def test_a_file_that_two_files_include_counts_once(tmp_path):
    (tmp_path / "base.txt").write_text("sklearn\n")
    (tmp_path / "a.txt").write_text("-r base.txt\n")
    (tmp_path / "b.txt").write_text("-r base.txt\ntqdm\n")
    project = read_project([tmp_path / "a.txt", tmp_path / "b.txt"])
    assert [entry.text for entry in project.entries] == ["scikit-learn", "tqdm"]
    assert len(project.changes) == 1


def test_an_extra_gets_a_file_that_another_extra_includes_too(tmp_path):
    (tmp_path / "base.txt").write_text("torch\n")
    (tmp_path / "a.txt").write_text("-r base.txt\n")
    (tmp_path / "b.txt").write_text("-r base.txt\ntqdm\n")
    cfg = tmp_path / "setup.cfg"
    cfg.write_text("[options.extras_require]\na = file: a.txt\nb = file: b.txt\n")
    project = read_project([cfg], selection=Selection(("b",)))
    assert [entry.text for entry in project.entries] == ["torch", "tqdm"]
