"""pyproject.toml, setup.cfg, Pipfile and the locks of other tools."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.markers import Marker

from gpufix import api
from gpufix.errors import InputError
from gpufix.project.files import read_project
from gpufix.project.model import Selection
from gpufix.project.syntax.markers import evaluate_extras
from gpufix.project.syntax.poetry_specs import (
    make_platform_marker,
    make_python_marker,
    translate_constraint,
)
from support.cli import gpufix

WHEELS = "https://download.pytorch.org/whl"
UV = """
[project]
name = "demo"
requires-python = ">=3.10"
dependencies = ["torch==2.5.1", "numpy<2", "lib"]
[project.optional-dependencies]
cpu = ["torch"]
cu118 = ["torch"]
cu124 = ["torch"]
plots = ["matplotlib"]
all = ["Demo[plots,all]; os_name == 'posix'"]
[dependency-groups]
lint = ["ruff"]
dev = [{include-group = "lint"}, "pytest"]
[tool.uv]
conflicts = [[{extra = "cpu"}, {extra = "cu118"}, {extra = "cu124"}]]
constraint-dependencies = ["six<2"]
override-dependencies = ["numpy==2.1"]
[tool.uv.sources]
lib = {git = "https://code.example/lib", tag = "v1", subdirectory = "py"}
torch = [{index = "cpu", extra = "cpu"}, {index = "a", extra = "cu118"},
  {index = "b", extra = "cu124"}]
""" + "".join(
    f'[[tool.uv.index]]\nname = "{name}"\nurl = "{WHEELS}/{tag}"\nexplicit = true\n'
    for name, tag in (("cpu", "cpu"), ("a", "cu118"), ("b", "cu124"))
)


def texts(project):
    return [entry.text for entry in project.entries]


def indexes(project):
    return {entry.name: entry.index for entry in project.entries if entry.index}


def selected(name, extras="", groups=""):
    return read_project([Path(name)], selection=Selection.parse([extras], [groups]))


def test_uv_takes_the_gpu_extra_with_its_index(read):
    project = read(UV, "pyproject.toml")
    assert (indexes(project), project.extra_index_urls) == ({"torch": f"{WHEELS}/cu124"}, ())
    assert set(texts(project)) == {
        *("torch==2.5.1", "torch", "numpy==2.1"),
        "lib @ git+https://code.example/lib@v1#subdirectory=py",
    }
    limits = [(entry.text, entry.overrides) for entry in project.constraints]
    assert limits == [("six<2", False), ("numpy==2.1", True)]
    assert [(c.before, c.after) for c in project.changes] == [("numpy<2", "numpy==2.1")]
    assert str(project.entries[0].origin) == "pyproject.toml:5"


def test_extras_and_groups_are_chosen_by_name(read):
    read(UV, "pyproject.toml")
    project = selected("pyproject.toml", "CU118, all", "dev")
    assert indexes(project) == {"torch": f"{WHEELS}/cu118"}
    assert {'matplotlib ; os_name == "posix"', "ruff", "pytest"} <= set(texts(project))
    for extras, problem in (("cpu cu118", "exclude each other"), ("gone", "no extra 'gone'")):
        with pytest.raises(InputError, match=problem):
            selected("pyproject.toml", extras)


def test_dynamic_dependencies_and_workspaces(read, tmp_path):
    member = tmp_path / "libs" / "core"
    member.mkdir(parents=True)
    (member / "pyproject.toml").write_text('[project]\nname = "core"\ndependencies = ["near"]')
    (tmp_path / "needs.in").write_text("# Ours\ncore\nsklearn\n")
    project = read(
        '[project]\nname = "a"\ndynamic = ["dependencies"]\n'
        '[tool.setuptools.dynamic]\ndependencies = {file = ["needs.in"]}\n'
        '[tool.uv.workspace]\nmembers = ["libs/*"]\n'
        '[tool.uv.sources]\ncore = {workspace = true}\nnear = {path = "near"}',
        "pyproject.toml",
    )
    named = [(entry.name, entry.text) for entry in project.entries]
    assert named == [("core", f"-e {member}"), ("scikit-learn", "scikit-learn")]
    assert texts(read_project([member])) == [f"near @ {tmp_path / 'near'}"]


def test_poetry_1(read):
    project = read(
        f"""
[tool.poetry.dependencies]
python = "^3.9"
torch = [{{version = "~2.1", source = "gpu", platform = "linux"}},
  {{version = "2.1.2", python = ">=3.9 <3.11"}}]
rich = {{version = "*", optional = true}}
lib = {{git = "git@code.example:me/lib.git", rev = "abc"}}
[tool.poetry.extras]
nice = ["rich"]
[tool.poetry.group.test.dependencies]
pytest = "^0.4.1"
[[tool.poetry.source]]
name = "gpu"
url = "{WHEELS}/cu121"
priority = "explicit"
""",
        "pyproject.toml",
    )
    assert (project.python, indexes(project)) == ("<4,>=3.9", {"torch": f"{WHEELS}/cu121"})
    assert texts(project) == [
        'torch<2.2,>=2.1 ; sys_platform == "linux"',
        'torch==2.1.2 ; python_version < "3.11" and python_version >= "3.9"',
        "lib @ git+ssh://git@code.example/me/lib.git@abc",
    ]
    assert texts(selected("pyproject.toml", "nice", "test"))[3:] == ["pytest<0.5,>=0.4.1", "rich"]


def test_poetry_2_ties_sources_to_extras(read):
    project = read(
        f"""
[project]
dependencies = ["tqdm (>=4)"]
optional-dependencies = {{cpu = ["torch (==2.7.1)"], cuda = ["torch (==2.7.1+cu126)"]}}
[tool.poetry]
source = [{{name = "c", url = "{WHEELS}/cpu", priority = "explicit"}},
  {{name = "g", url = "{WHEELS}/cu126", priority = "explicit"}}]
dependencies.torch = [{{markers = "extra == 'cpu' and extra != 'cuda'", source = "c"}},
  {{markers = "extra == 'cuda' and extra != 'cpu'", source = "g"}}]
""",
        "pyproject.toml",
    )
    assert [str(e.requirement) for e in project.entries] == ["tqdm>=4", "torch==2.7.1+cu126"]
    assert indexes(project) == {"torch": f"{WHEELS}/cu126"}


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        *[("^1.2.3", "<2,>=1.2.3"), ("^0.2.3", "<0.3,>=0.2.3"), ("^0.0.3", "<0.0.4,>=0.0.3")],
        *[("^0.0", "<0.1,>=0.0"), ("^0", "<1,>=0"), ("~1.2.3", "<1.3,>=1.2.3"), ("~1", "<2,>=1")],
        *[("1.*", "==1.*"), ("~=1.2", "~=1.2"), ("> 1, != 1.5", "!=1.5,>1"), ("*", "")],
        *[("^2.0.1+cu118", "<3,>=2.0.1"), ("2.0.1+cu118", "==2.0.1+cu118")],
    ],
)
def test_poetry_constraints(constraint, specifier):
    assert translate_constraint(constraint, "here") == [specifier]


def test_setup_cfg(read):
    project = read(
        "[options]\npython-requires = >=3.8\ninstall_requires =\n  # A comment\n  torch>=2,<2.4\n"
        "  six; os_name == 'nt'\n[options.extras_require]\na = rich; tqdm\nall =\n  %(a)s\n  b",
        "setup.cfg",
    )
    assert (texts(project), project.python) == (["torch>=2,<2.4", "six; os_name == 'nt'"], ">=3.8")
    assert str(project.entries[0].origin) == "setup.cfg:5"
    assert sorted(texts(selected("setup.cfg", "all"))[2:]) == ["b", "rich", "tqdm"]


def test_pipfile_and_its_lock(read):
    project = read(
        '[[source]]\nname = "main"\nurl = "https://a.example/simple"\n'
        '[[source]]\nname = "own"\nurl = "https://b.example/simple"\n'
        '[packages]\nsix = "*"\nlib = {version = "==1", index = "own", os_name = "== \'nt\'"}\n'
        '[dev-packages]\npytest = "*"\n[requires]\npython_version = "3.8"',
        "Pipfile",
    )
    assert (texts(project), project.python) == (["six", "lib==1 ; os_name == 'nt'"], "==3.8.*")
    assert indexes(project) == {"lib": "https://b.example/simple"}
    assert (project.index_url, project.extra_index_urls) == ("https://a.example/simple", ())
    lock = '{"_meta": {}, "default": {"six": {"version": "==1.16.0", "hashes": []}}, "develop": {}}'
    assert texts(read(lock, "Pipfile.lock")) == ["six==1.16.0"]


def test_uv_lock_follows_the_gpu_extra(read):
    usual = 'source = { registry = "https://a.example/simple" }'
    project = read(
        f"""
version = 1
conflicts = [[{{package = "my-app", extra = "cpu"}}, {{package = "my-app", extra = "gpu"}}]]
[[package]]
name = "my-app"
source = {{ virtual = "." }}
dependencies = [
  {{name = "torch", version = "2.5.1+cpu", marker = "extra == 'extra-6-my-app-cpu'"}},
  {{name = "torch", version = "2.5.1+cu124", marker = "extra == 'extra-6-my-app-gpu'"}}]
optional-dependencies = {{cpu = [], gpu = []}}
dev-dependencies = {{dev = [{{name = "pytest"}}]}}
[[package]]
name = "torch"
version = "2.5.1+cpu"
source = {{ registry = "{WHEELS}/cpu" }}
[[package]]
name = "torch"
version = "2.5.1+cu124"
source = {{ registry = "{WHEELS}/cu124" }}
dependencies = [{{name = "sympy"}}]
[[package]]
name = "sympy"
version = "1.13.1"
{usual}
dependencies = [{{name = "sympy"}}]
[[package]]
name = "pytest"
version = "8"
{usual}
""",
        "uv.lock",
    )
    assert (texts(project), indexes(project)) == (
        ["torch==2.5.1+cu124"],
        {"torch": f"{WHEELS}/cu124"},
    )
    assert [entry.text for entry in project.constraints] == ["sympy==1.13.1"]


def test_poetry_lock(read):
    project = read(
        f'[[package]]\nname = "torch"\nversion = "2.1.0+cu118"\ngroups = ["main"]\n'
        f'[package.source]\ntype = "legacy"\nurl = "{WHEELS}/cu118"\n'
        '[[package]]\nname = "pytest"\nversion = "8"\ncategory = "dev"\n'
        '[metadata]\npython-versions = "~3.10"',
        "poetry.lock",
    )
    assert (texts(project), project.python) == (["torch==2.1.0+cu118"], "<3.11,>=3.10")
    assert indexes(project) == {"torch": f"{WHEELS}/cu118"}


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("pyproject.toml", "[project]\nname = ", "pyproject.toml.*cannot be read"),
        ("pyproject.toml", "[project]\ndependencies = 3", "project.dependencies"),
        ("pyproject.toml", '[project]\n\ndependencies = ["a b"]', "toml:3: not a requirement"),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]', "build backend"),
        ("pyproject.toml", "[tool.black]", "no dependencies"),
        ("pyproject.toml", '[project]\nrequires-python = "new"', "Python versions"),
        ("pyproject.toml", "[dependency-groups]\na_b = []\nA-b = []", "two groups named a-b"),
        ("pdm.lock", '[[package]]\nname = "a"\nversion = "1"', "does not read this format"),
        ("pyproject.toml", '[tool.poetry.dependencies]\na = "^new"', "version constraint"),
        ("pyproject.toml", '[tool.uv.sources]\na = {index = "b"}', "unknown index"),
        pytest.param("pyproject.toml", "a = " + "[" * 100_000, "cannot be read", id="deep"),
        ("setup.cfg", "[options]\ntorch", "setup.cfg:2"),
        ("Pipfile", "packages = 3", "cannot be read"),
    ],
)
def test_a_bad_file_is_named(read, name, text, problem):
    with pytest.raises(InputError, match=problem):
        read(text, name)


CLAUSES = ["extra == 'a'", "extra != 'a'", "'b' == extra", "os_name == 'nt'", "'x' not in os_name"]
MARKERS = st.recursive(
    st.sampled_from(CLAUSES),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{} and {}", "{} or {}", "({} or {})"]), inner, inner
    ),
    max_leaves=8,
)


@given(MARKERS, st.sampled_from("abc"), st.sampled_from(["nt", "posix"]))
def test_settling_extras_keeps_what_a_marker_means(marker, extra, system):
    left = evaluate_extras(marker, {extra})
    assert "extra" not in (left or "")
    holds = left is not None and (not left or Marker(left).evaluate({"os_name": system}))
    assert holds == Marker(marker).evaluate({"os_name": system, "extra": extra})


def test_a_fork_of_a_uv_lock_limits_only_its_own_python(read):
    project = read(
        'version = 1\n[[package]]\nname = "app"\nsource = { virtual = "." }\n'
        'dependencies = [{name = "a"}]\n'
        '[[package]]\nname = "a"\nversion = "1"\nsource = { registry = "https://a.example" }\n'
        'dependencies = [{name = "b", version = "1"}, {name = "b", version = "2"}]\n'
        + "".join(
            f'[[package]]\nname = "b"\nversion = "{n}"\nsource.registry = "https://a.example"\n'
            f"resolution-markers = [\"python_version == '3.1{n}'\"]\n"
            for n in (1, 2)
        ),
        "uv.lock",
    )
    assert [entry.text for entry in project.constraints][1:] == [
        f"b=={n} ; python_version == '3.1{n}'" for n in (1, 2)
    ]


CUDAS = """
[project]
name = "demo"
[project.optional-dependencies]
cpu = ["torch"]
cu118 = ["torch==2.7.1"]
cu12 = ["torch==2.8.0"]
cu130 = ["torch==2.9.1"]
"""


@pytest.mark.parametrize(
    ("gpu", "driver", "torch"),
    [("A100", 580, "2.9.1"), ("V100", 580, "2.8.0"), ("A100", 550, "2.8.0"), ("T4", 470, "2.7.1")],
)
def test_the_extra_is_of_a_cuda_that_the_target_runs(read, gpu, driver, torch):
    read(CUDAS, "pyproject.toml")
    answer = api.resolve(gpu=gpu, driver=str(driver), python="3.12", offline=True, dry_run=True)
    assert answer.resolution.stack[0].build.version == torch


def test_an_extra_with_the_gpu_package_is_pointed_out(read, caplog):
    caplog.set_level("INFO", "gpufix")
    read('[project]\ndependencies=["a"]\noptional-dependencies.fold=["jax>=0.5"]', "pyproject.toml")
    assert "fold (has jax)" in caplog.text


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ('{include-group = "bad"}', "bad includes itself"),
        ('{include-group = "Gone"}', "gone does not exist"),
        ('{path = "lib"}', "no requirement and no include-group"),
    ],
)
def test_a_faulty_group_stops_only_those_who_use_it(read, item, problem):
    groups = f'good = ["b"]\nbad = [{item}]\nall = [{{include-group = "bad"}}]'
    read(f'[project]\ndependencies = ["a"]\n[dependency-groups]\n{groups}', "pyproject.toml")
    assert texts(selected("pyproject.toml", groups="good")) == ["a", "b"]
    with pytest.raises(InputError, match=problem):
        selected("pyproject.toml", groups="all")


def test_a_group_of_poetry_includes_others(read):
    text = '[tool.poetry.group.test.dependencies]\na = "*"\n'
    read(text + '[tool.poetry.group.dev]\ninclude-groups = ["Test"]', "pyproject.toml")
    assert texts(selected("pyproject.toml", groups="dev")) == ["a"]


def test_markers_mean_what_they_mean_to_poetry():
    """The values are those of poetry-core."""
    late = {"python_version": "3.9", "python_full_version": "3.9.5"}
    holds = [Marker(make_python_marker(c, "")).evaluate(late) for c in (">3.9", "<=3.9", "3.9")]
    assert holds == [True, False, True]
    assert make_platform_marker("a || b") == 'sys_platform == "a" or sys_platform == "b"'
    assert make_platform_marker("!=a,!=b") == 'sys_platform != "a" and sys_platform != "b"'
    assert make_platform_marker("*") == ""
    assert translate_constraint("^1!1.2 || >1!=1.5", "") == ["<1!2,>=1!1.2", "!=1.5,>1"]


@pytest.mark.parametrize("table", ["tool.uv.sources", "tool.poetry.dependencies"])
def test_an_archive_keeps_its_subdirectory(read, table):
    source = 'a = {url = "https://a.test/a.zip", subdirectory = "py"}'
    project = read(f'[project]\ndependencies = ["a"]\n[{table}]\n{source}', "pyproject.toml")
    assert texts(project) == ["a @ https://a.test/a.zip#subdirectory=py"]


def test_the_sources_of_pdm(read):
    sources = (("pypi", "index"), ("lab", "index"), ("page", "find_links"))
    tables = (
        f'[[tool.pdm.source]]\nname = "{name}"\nurl = "https://{name}.test"\ntype = "{kind}"\n'
        for name, kind in sources
    )
    project = read('[project]\ndependencies = ["a"]\n' + "".join(tables), "pyproject.toml")
    found = (project.index_url, *project.extra_index_urls, *project.find_links)
    assert found == tuple(f"https://{name}.test" for name, _ in sources)


def test_a_pipfile_names_places_in_its_own_ways(read):
    packages = (
        'e1839a8 = {path = ".", editable = true}',
        '4ac3d1e = {file = "https://a.test/tool-1.0-py3-none-any.whl"}',
        'old = {hg = "https://a.test/old", ref = "v1"}',
    )
    project = read("\n".join(["[packages]", *packages]), "Pipfile")
    assert [(entry.name, entry.text) for entry in project.entries] == [
        (None, "-e ."),
        ("tool", "https://a.test/tool-1.0-py3-none-any.whl"),
        ("old", "old @ hg+https://a.test/old@v1"),
    ]


def test_names_to_import_and_pips_versions_become_packages(read):
    assert texts(read("cv2==4.1\nPIL\nskimage")) == ["opencv-python", "pillow", "scikit-image"]
    project = read("dependencies: [opencv-python==4.8.0.74]", "environment.yml")
    assert texts(project) == ["py-opencv==4.8.0"]


def test_the_case_of_its_name_does_not_hide_a_projects_tool(read):
    read('[project]\ndependencies = ["torch==2.1.0"]\n[tool.uv]\n', "PyProject.TOML")
    target = ["--gpu", "RTX 4090", "--driver", "550", "--python", "3.10"]
    done = gpufix("resolve", "--for", "PyProject.TOML", "--offline", "--stack-only", *target)
    assert "merge into pyproject.toml" in done.stdout
