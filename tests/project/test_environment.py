from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufix.errors import InputError
from gpufix.project.model import Origin
from gpufix.project.syntax.conda_specs import parse_conda_entry

FILE = """\
name: demo
channels: [pytorch, conda-forge]
dependencies:
  - python=3.10
  - _libgcc_mutex=0.1=main
  - pytorch=1.7.0  # the paper's
  - pip:
    - -r file:more.txt
    - --extra-index-url https://a.example
  - pip:
  - pip:
    - lib@git+https://code.example/lib
prefix: /home/someone/demo
"""


@pytest.mark.parametrize(("name", "space"), [("environment.yml", " "), ("env.txt", "\xa0")])
def test_a_whole_file(read, name, space, caplog):
    caplog.set_level("INFO", "gpufix")
    Path("more.txt").write_text("sklearn")
    project = read(FILE.replace(" ", space), name)
    assert (project.name, project.python, project.conda) == ("demo", "==3.10.*", True)
    assert project.channels == ("pytorch", "conda-forge")
    assert project.extra_index_urls == ("https://a.example",)
    assert [(e.installer, e.name, e.text, str(e.origin)) for e in project.entries] == [
        ("conda", "_libgcc_mutex", "_libgcc_mutex=0.1=main", f"{name}:5"),
        ("conda", "torch", "pytorch=1.7.0", f"{name}:6"),
        ("pip", "scikit-learn", "scikit-learn", "more.txt:1"),
        ("pip", "lib", "lib @ git+https://code.example/lib", f"{name}:12"),
    ]
    assert "`prefix:`" in caplog.text


@pytest.mark.parametrize(
    ("spec", "specifier", "channel", "build"),
    [
        ("PyTorch = 1.7", "==1.7.*", "", ""),
        ("pytorch==1.7", "==1.7", "", ""),
        ("pytorch 1.7", "==1.7", "", ""),
        ("pytorch 1.7* *cuda*", "==1.7.*", "", "*cuda*"),
        ("pytorch=1.7.1=py3.7_cuda11.0.221_0", "==1.7.1", "", "py3.7_cuda11.0.221_0"),
        ("pytorch=*=*cuda*", "", "", "*cuda*"),
        ("pytorch >= 1.7 , < 2", "<2,>=1.7", "", ""),
        ("pytorch>=1.7.*", ">=1.7", "", ""),
        ("pytorch/linux-64::pytorch=2.5", "==2.5.*", "pytorch", ""),
        ("nvidia/label/cuda-11.8.0::pytorch", "", "nvidia/label/cuda-11.8.0", ""),
        ("pytorch[version='>=2, <3', build=cuda*]", "<3,>=2", "", "cuda*"),
        (
            "https://a.example/c/linux-64/pytorch-2.1-h_0.conda",
            "==2.1",
            "https://a.example/c",
            "h_0",
        ),
    ],
)
def test_match_specs(spec, specifier, channel, build):
    entry = parse_conda_entry(spec, Origin("here"))
    assert (entry.name, str(entry.requirement.specifier)) == ("torch", specifier)
    assert (entry.channel, entry.build) == (channel, build)


versions = st.lists(st.integers(0, 2).map(str), min_size=3, max_size=3).map(".".join)


@given(
    st.sampled_from(["=", "==", " ", ">=", "<", "!=", "~="]),
    st.sampled_from(["1.1", "1.1.1", "1.0", "2.0.1"]),
    versions,
)
def test_versions_mean_what_they_mean_to_conda(operator, pinned, version):
    rattler = pytest.importorskip("rattler")
    entry = parse_conda_entry(f"demo{operator}{pinned}", Origin("here"))
    record = rattler.PackageRecord("demo", version, rattler.BuildString("h_0"), 0, "linux-64")
    expected = rattler.MatchSpec(entry.text).matches(record)
    assert entry.requirement.specifier.contains(version) == expected


def test_every_alternative_counts(read):
    project = read("dependencies:\n- python 3.8.*|3.9.*\n- tqdm 3|4", "e.yml")
    assert (project.python, project.changes) == ("==3.8.*|==3.9.*", ())
    assert (
        parse_conda_entry("demo (1.0|2.0),<3|4.0", Origin("here")).specifier
        == "<3,==1.0|==4.0|<3,==2.0"
    )
    assert project.entries[0].text == "tqdm 3|4"


BOMB = "a: &a [x]\n" + "".join(f"b{n}: [{'*a,' * 40}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "where", "problem"),
    [
        ("", "e.yml", "no `dependencies:`"),
        ("dependencies:\n\t- numpy", "e.yml:2", "not YAML"),
        ("dependencies: numpy", "e.yml:1", "expected a list"),
        ("dependencies:\n- numpy scipy", "e.yml:2", "not a conda package"),
        ("dependencies:\n- pip\n  - tqdm", "e.yml:2", "not a conda package"),
        ("dependencies:\n- git+https://code.example/a", "e.yml:2", "not a conda package"),
        ("dependencies:\n- numpy: 1.19", "e.yml:2", "unknown section"),
        ("dependencies:\n- pip:\n  - a b", "e.yml:3", "not a requirement"),
        ("dependencies:\n- a\npip:\n- b", "e.yml:4", "outside"),
        ("dependencies: &a [*a]", "e.yml:1", "one line of text"),
        ("dependencies:\n- !!map text", "e.yml:2", "keys and values"),
        pytest.param(BOMB, "e.yml:2", "aliases", id="bomb"),
        pytest.param("[" * 100_000, "e.yml:1", "nesting", id="deep"),
    ],
)
def test_a_bad_file_is_named(read, text, where, problem):
    with pytest.raises(InputError, match=problem) as caught:
        read(text, "e.yml")
    assert caught.value.where == where
