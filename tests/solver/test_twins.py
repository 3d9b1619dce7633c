"""Twins that only an index shows, placeholders, and notes on source packages, with real uv."""

import pytest
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.cli.main import main
from gpufix.indexes.client import Indexes
from gpufix.project.files import read_project
from gpufix.solver.pip.lock import lock_pip
from gpufix.solver.resolve import solve_project
from gpufix.stack.model import Choice, Resolution
from gpufix.stack.request import StackSettings
from support import locking, stacks
from support.sdists import make_sdist
from support.servers import dead_url, lay_out_pypi
from support.wheels import make_wheel

AMPERE = replace(locking.target(), gpus=stacks.target("A100", "535").gpus, driver="535")
STUB = '[build-system]\nrequires = ["wheel-stub"]\nbuild-backend = "wheel_stub.buildapi"\n'
REFUSAL = "This is only a placeholder project. Run pip install nvidia-pyindex."


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with locking.site_in(tmp_path_factory.mktemp("twins") / "site") as site:

        def sdist(name, version, files, *requires):
            facts = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"
            facts += "".join(f"Requires-Dist: {line}\n" for line in requires)
            path = make_sdist(site.root / "made", name, version, {"PKG-INFO": facts, **files})
            lay_out_pypi(site.root, [path])

        for name in ("kernels-cu12", "kernels-cu13", "six", "transformer-engine-cu12"):
            site.add(name, "1.0")
        extras = {"base": 12, "cu12": 12, "cu13": 13, "gpu": 13}
        lines = [f"kernels-cu{cuda}; extra == '{extra}'" for extra, cuda in extras.items()]
        site.add("offer", "1.0", requires=lines)
        site.add("trainer", "1.0", requires=["kernels-cu12"])
        site.add("trainer", "2.0", requires=["kernels-cu13"])
        site.add("both", "1.0", requires=["kernels-cu12"])
        site.add("both", "2.0", requires=["kernels-cu12", "kernels-cu13"])
        site.add("arrays", "1.0")
        site.add("arrays", "2.0", requires=[f"six>1; extra == '{e}'" for e in ("cuda", "docs")])
        parts = [f"part{n}-cu12" for n in range(6)]
        site.add("suite", "1.0", requires=parts)
        site.add(parts[0], "1.0")
        for name in parts:
            sdist(name, "2.0", {"pyproject.toml": STUB})
        site.add("late", "1.0")
        site.add("late", "2.0", requires=["kernels-cu13"])
        site.add("held-cu12", "0.0.0a0", files={"held_cu12/__init__.py": ""})
        site.add("held-cu12", "2.0", requires=["six>1"])
        site.add("blank", "0.0.1", files={"blank/__init__.py": ""})
        licence = "# A line of a long licence.\r\n" * 80
        sdist("wordy", "1.0", {"setup.py": "", "wordy/__init__.py": f"{licence}import os"}, "six")
        site.add("alias-cu12", "0.0.1", requires=["six"], files={})
        sdist("sent", "1.0", {"ERROR.txt": REFUSAL, "setup.py": "raise", "info.py": "a = 1"})
        site.add("loader", "1.0")
        sdist("loader", "2.0", {"pyproject.toml": STUB}, "six")
        real = make_wheel(site.root / "made/nvidia", "loader", "2.0", requires=["six"])
        lay_out_pypi(site.root / "nvidia", [real])
        lay_out_pypi(site.root, [make_sdist(site.root, "bare", "1.0", {"pyproject.toml": STUB})])
        sdist("moved-cu12", "1.0", {"ERROR.txt": REFUSAL, "setup.py": "raise", "info.py": "a = 1"})
        site.add("moved-cu12", "2.0")
        site.add("faiss-gpu-cu11", "1.0")
        site.add("faiss-gpu-cu12", "2.0")
        sdist("novel", "1.0", {"src/k.cu": "//", "setup.py": ""}, "six")
        site.add("transformer-engine-cu13", "1.0")
        sdist("transformer-engine-torch", "1.0", {"setup.py": ""}, "transformer_engine_cu13==1.0")
        yield site


@pytest.fixture
def solve(site, tmp_path, monkeypatch):
    locking.isolate(monkeypatch, tmp_path)

    def solve(line, nvidia=None, sources=None, on=AMPERE):
        indexes = Indexes({"pypi": f"{site.url}/simple", "nvidia": nvidia or down})
        project, settings = read_project([], line.split()), StackSettings(sources=sources)
        return solve_project(project, on, settings, indexes, relax=False)

    with dead_url() as down:
        yield solve


@pytest.mark.parametrize("extra", ["cu13", "gpu"])
def test_the_metadata_gives_the_twin_of_an_extra(solve, extra):
    answer, lock = solve(f"offer[{extra}]==1.0")
    assert [(change.after, change.kind) for change in answer.changes] == [
        ("offer[cu12]==1.0", "spelling")
    ]
    assert locking.versions(lock) == {"offer": "1.0", "kernels-cu12": "1.0"}


@pytest.mark.parametrize(
    ("name", "version"), [("trainer", "1.0"), ("late", "2.0"), ("both", "2.0")]
)
def test_a_dependent_goes_back_only_to_a_release_with_the_twin(solve, name, version):
    assert locking.versions(solve(name)[1])[name] == version


@pytest.mark.parametrize(("name", "has_twin"), [("both", True), ("late", False)])
def test_a_brought_name_whose_cuda_cannot_run_is_told(solve, name, has_twin):
    [note] = [note for note in solve(name)[0].notes if "requires kernels-cu13" in note]
    assert ("also has kernels-cu12" in note) == has_twin


def test_a_release_from_before_a_gpu_extra_does_not_stand_for_it(solve):
    answer, lock = solve("arrays[cuda]")
    assert (answer.status, lock) == ("impossible", None)
    assert "arrays 1.0 is passed over, since it has no extra [cuda]." in answer.notes


@pytest.mark.parametrize("line", ["arrays[cuda]==1.0", "arrays[docs]", "arrays[gpu]"])
def test_a_pinned_release_or_another_extra_may_be_lacking(solve, line):
    assert locking.versions(solve(line)[1]).keys() == {"arrays"}


def test_a_name_that_runs_stays_if_its_twin_lacks_the_pinned_release(solve):
    on = replace(AMPERE, gpus=stacks.target("RTX 5090", "580").gpus, driver="580")
    answer, lock = solve("faiss-gpu-cu11==1.0", on=on)
    assert (answer.changes, locking.versions(lock)) == ((), {"faiss-gpu-cu11": "1.0"})
    assert any("faiss-gpu-cu12==1.0 does not lock" in note for note in answer.notes)


def test_a_look_alike_is_suggested_and_not_locked(solve, site, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = ["--gpu", "A100", "--driver", "535", "--mirror", f"pypi={site.url}/simple", "--json"]
    main(["resolve", "kernels-cu13", "--python", locking.PYTHON, *words])
    assert "kernels-cu12 is unconfirmed" in capsys.readouterr().out
    assert "kernels-cu12" not in (tmp_path / "pylock.toml").read_text()


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("held-cu12<1", "Release 2.0 has a wheel. To get it, remove your pin held-cu12<1."),
        ("sent", "--extra-index-url https://pypi.nvidia.com"),
        ("bare", "--mirror nvidia=URL"),
        ("loader==2.0", "--mirror nvidia=URL"),
    ],
)
def test_a_placeholder_is_refused_with_the_way_out(solve, line, says):
    answer, lock = solve(line)
    assert (answer.status, lock) == ("impossible", None)
    assert says in answer.findings[0].fix


def test_a_pin_is_never_moved_to_a_placeholder(solve):
    answer, _ = solve("moved-cu12==0.9")
    assert [change.after for change in answer.changes] == ["2.0"]


@pytest.mark.parametrize("line", ["blank", "alias-cu12"])
def test_an_empty_package_that_may_be_meant_so_still_locks(solve, line):
    assert line in locking.versions(solve(line)[1])


def test_a_stub_gives_way_to_its_real_wheel(solve, site):
    lock = solve("loader", f"{site.url}/nvidia/simple")[1]
    loader = next(package for package in lock.pip if package.name == "loader")
    assert (loader.version, loader.sdist, loader.by_name) == ("2.0", None, False)
    assert "/nvidia/" in loader.wheels[0].url and "six" in locking.versions(lock)


@pytest.mark.parametrize("sources", [None, ("pypi",)])
def test_without_its_index_a_stub_is_passed_over(solve, sources):
    answer, lock = solve("loader", sources=sources)
    assert locking.versions(lock) == {"loader": "1.0"}
    assert any("only downloads its real wheel" in note for note in answer.notes)


def test_many_stubs_are_refused_after_one_trial(solve, caplog):
    caplog.set_level("INFO", "gpufix")
    assert solve("suite", sources=("pypi",))[0].status == "impossible"
    assert caplog.messages.count("Locking the pip packages with uv") == 2


def test_an_unknown_sdist_with_cuda_sources_is_named(solve):
    assert any("novel is built from source, and holds CUDA" in n for n in solve("novel")[0].notes)


def test_a_source_package_gets_the_twin_for_its_hosts_cuda(solve, site):
    facts = {"source": "conda-forge", "platform": "linux-64", "evidence": "measured"}
    torch = Choice(Build(name="torch", version="2.8.0", cuda="12.8", **facts), "")
    stack = Resolution(status="resolved", target=AMPERE, stack=(torch,))
    locked = lock_pip(read_project([], ["transformer-engine-torch"]), stack, site.indexes(), {})
    assert "transformer-engine-cu12" in [package.name for package in locked]


def test_a_package_that_no_index_has_is_refused_with_its_repository(solve):
    answer, lock = solve("six detectron2")
    assert (answer.status, lock) == ("impossible", None)
    assert "`detectron2 @ git+https://" in answer.findings[0].fix


def test_a_proposal_to_leave_it_out_names_its_repository(solve):
    answer = solve("six nvdiffrast==0.3.1")[0]
    assert [change.name for change in answer.changes] == ["nvdiffrast"]
    assert any("`nvdiffrast @ git+https://" in note for note in answer.notes)


def test_many_comment_lines_with_windows_endings_are_read_at_once(solve):
    assert "wordy" in locking.versions(solve("wordy")[1])
