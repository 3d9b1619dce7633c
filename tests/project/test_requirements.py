from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.project.discovery import describe_recipes, find_recipe
from gpufix.project.files import read_project
from support.servers import serve

TORCH = "https://download.pytorch.org/whl/cu121"
WHEEL = f"{TORCH}/torch-2.1.0%2Bcu121-cp310-cp310-linux_x86_64.whl"
REPO = "git+https://code.example/a/b.git@v1"


def texts(entries):
    return [entry.text for entry in entries]


@pytest.mark.parametrize(
    ("line", "name", "specifier"),
    [
        ("Torch == 2.1.0+cu121", "torch", "==2.1.0+cu121"),
        ("fair_esm[esmfold]>=2,<3 ; os_name == 'posix'", "fair-esm", "<3,>=2"),
        ("zope.zip", None, None),
        (WHEEL, "torch", "==2.1.0+cu121"),
        (f"torch @ {WHEEL}#sha256=ab ; sys_platform == 'linux'", "torch", "==2.1.0+cu121"),
        ("wheels/my_lib-1.0-py3-none-any.whl[fast]", "my-lib", "==1.0"),
        (f"-e {REPO}#egg=My_Lib&subdirectory=x", "my-lib", ""),
        (f"{REPO}#egg=lib-1.0", "lib", ""),
        (f"lib[a] @ {REPO}", "lib", ""),
        ("git+ssh://git@code.example/a/b.git", None, None),
        ("-e .[dev]", None, None),
        ("-e lib", None, None),
        ("libs/my lib", None, None),
    ],
)
def test_a_line_is_understood_and_kept(read, line, name, specifier):
    project = read(f"# first\n\n  {line}\t# why\n")
    (entry,) = project.entries
    assert (entry.text, entry.name, str(entry.origin)) == (line, name, "requirements.txt:3")
    assert (entry.requirement and str(entry.requirement.specifier)) == specifier
    assert project.changes == ()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch>=1.7.*", "torch>=1.7"),
        ("torch<=1.7.*", "torch<1.8"),
        ("torch~=1.7.*", "torch~=1.7.0"),
        ("torch==1.7*", "torch==1.7.*"),
        ("torch>=1.7.1+cu110", "torch>=1.7.1"),
        ("torch>=1.7<2", "torch>=1.7,<2"),
        ("pytz>=2011k", "pytz>=2011"),
        ("sklearn==0.0", "scikit-learn"),
        ('PyTorch==1.4.0; os_name == "nt"', 'torch==1.4.0; os_name == "nt"'),
        ("pkg_resources==0.0.0", ""),
        ("six @ file:///tmp/build/80754af9/six_1644875935023/work", "six"),
        ("six @ file:///croot/six_1644875935023/work/dist/six-1.0-py3-none-any.whl", "six==1.0"),
    ],
)
def test_a_line_that_cannot_install_is_replaced_and_reported(read, before, after):
    project = read(before)
    assert texts(project.entries) == ([after] if after else [])
    assert [(change.before, change.after) for change in project.changes] == [(before, after)]
    assert "requirements.txt:1" in project.changes[0].reason


def test_a_python_line_chooses_the_python(read):
    project = read("python==3.8\n")
    assert (project.python, project.entries, len(project.changes)) == ("==3.8.*", (), 1)


def test_options_count_wherever_they_stand(read):
    Path("my wheels").mkdir()
    project = read(
        f"-ihttps://a.example/simple\ntorch --index-url={TORCH} --no-deps\n--pre jax\n"
        "--extra-index 'https://b.example'\n-f \"my wheels\"\n--no-binary :all:\n"
    )
    assert texts(project.entries) == ["torch", "jax"]
    assert project.index_url == "https://a.example/simple"
    assert project.extra_index_urls == (TORCH, "https://b.example")
    assert project.find_links == (str(Path("my wheels").resolve()),)
    assert project.pip_options == ("--pre", "--no-binary :all:")
    assert [change.before for change in project.changes] == ["--no-deps"]


def test_hashes_and_continuations(read):
    project = read("a==1 \\\n  --hash=sha256:AB \\ \n  --hash sha256:cd\n  # via b \\\nb \\")
    assert [(e.text, e.hashes, str(e.origin)[-1]) for e in project.entries] == [
        ("a==1", ("sha256:ab", "sha256:cd"), "1"),
        ("b", (), "5"),
    ]


def test_includes_are_read_in_place_and_once(read):
    Path("sub").mkdir()
    Path("sub/base.txt").write_text("b\n-c limits.txt\n-e .", encoding="utf-16")
    Path("sub/limits.txt").write_text("numpy<2")
    project = read("a\n-r sub/base.txt\nc\n-r ./sub/../sub/base.txt")
    assert texts(project.entries) == ["a", "b", "-e .", "c"]
    assert [(e.text, str(e.origin)) for e in project.constraints] == [
        ("numpy<2", "sub/limits.txt:1")
    ]
    assert len(project.files) == 3


def test_a_requirements_file_inside_a_constraints_file_is_installed_as_by_pip(read):
    Path("limits.txt").write_text("numpy<2\n-r base.txt")
    Path("base.txt").write_text("b")
    project = read("a\n-c limits.txt")
    assert (texts(project.entries), texts(project.constraints)) == (["a", "b"], ["numpy<2"])


def test_includes_by_url(tmp_path):
    (tmp_path / "outer.txt").write_text("a\n-r inner.txt")
    (tmp_path / "inner.txt").write_text("b")
    with serve(tmp_path) as server:
        project = read_project([], [f"-r {server.url}/outer.txt"], fetch=Indexes().fetch_content)
    assert texts(project.entries) == ["a", "b"]


def test_paths_keep_their_meaning_across_folders(tmp_path):
    files = [tmp_path / folder / "r.txt" for folder in ("first", "second")]
    for file in files:
        file.parent.mkdir()
        file.write_text("-e .[dev]")
    project = read_project([find_recipe("torch"), *files], ["tqdm"])
    assert project.folder == tmp_path / "first"
    assert texts(project.entries)[-3:] == ["-e .[dev]", f"-e {tmp_path / 'second'}[dev]", "tqdm"]


def test_secrets_stay_in_their_variables(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    monkeypatch.setenv("LINE", "git+https://secret@code.example/c")
    monkeypatch.setenv("PIN", "2.1")
    lines = ["a @ git+https://${TOKEN}@code.example/a", "${LINE}", "torch==${PIN}"]
    project = read("\n".join([*lines, "-i https://me:${TOKEN}@a.example"]))
    assert texts(project.entries) == [*lines[:2], "torch==2.1"]
    assert "secret" not in repr(project).replace(str(Path.cwd()), "")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("torch torchvision", "not a requirement"),
        ("numpy=1.19.2", "not a requirement"),
        ("pip install git+https://me:secret@code.example/a", "not a requirement"),
        ("a @ https://me:secret@a.example/a.zip ; nonsense", "not a requirement"),
        ("torch==${UNSET_PIN}", "UNSET_PIN} is not set"),
        ("--frobnicate", "unknown option"),
        ("-r", "has no value"),
        ("--hash=sha256:ab", "follows no requirement"),
        ("a --hash=ab", "malformed"),
        ("-r gone.txt", "gone.txt: cannot read"),
        ("-r ./requirements.txt", "includes itself"),
        pytest.param("a" * 5000, "limit", id="long"),
    ],
)
def test_a_bad_line_is_named(read, line, problem):
    with pytest.raises(InputError, match=problem) as caught:
        read(f"tqdm\n{line}\n")
    assert caught.value.where == "requirements.txt:2"
    assert caught.value.remedy
    assert "secret" not in str(caught.value)


def test_an_endless_file_is_refused(read):
    with pytest.raises(InputError, match="200,000 lines"):
        read("a\n" * 200_001)


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("requirements.txt", "", "p{}==1\n"),
        ("requirements.txt", "# packages in environment at /opt:\n", "p{} 1 py_0\n"),
        ("environment.yml", "dependencies:\n", "- p{}=1\n"),
    ],
)
def test_reading_stops_at_the_limit_on_requirements(read, name, head, line):
    with pytest.raises(InputError, match="10,000 requirements"):
        read(head + "".join(map(line.format, range(11_000))) + line.format("!!"), name)


def test_other_formats_are_not_mistaken_for_requirements(read):
    with pytest.raises(InputError, match="does not read this format"):
        read("import torch", "train.py")


PIECES = [*"a1.*=<>~!,;@#/\\[]()'\" :%", "-e ", "-f ", "--pre", "https://", "file:", ".whl", "egg="]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_line_is_refused_or_reads_back_the_same(line):
    with suppress(InputError):
        first = texts(read_project([], [line]).entries)
        assert texts(read_project([], first).entries) == first


def test_every_recipe_is_described_and_reads():
    assert "torch" in describe_recipes()
    for name, description in describe_recipes().items():
        assert description
        assert read_project([find_recipe(name.upper())]).entries
    with pytest.raises(InputError, match="unknown recipe"):
        find_recipe("../pyproject")


def test_a_dot_in_a_folder_of_requirements_is_the_project(read, tmp_path):
    Path("requirements").mkdir()
    Path("setup.py").touch()
    project = read("--no-require-hashes\n-e .[dev]\n-e ..", "requirements/dev.txt")
    assert [entry.text for entry in project.entries] == [f"-e {tmp_path}[dev]", "-e .."]
