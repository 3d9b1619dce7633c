"""A CUDA that is chosen by a package's name, an extra or a maker's tag follows the stack."""

import pytest

from gpufix.project.files import read_project
from gpufix.solver.pins.moves import amend_project
from support.stacks import builds, moves, resolve, target

ADA = target("RTX 4090", "550")
PYG = "torch==1.13.1+cu117 torch-scatter==2.1.0+pt113cu117"


def lines(request, resolution):
    return [
        entry.text for entry in amend_project(read_project([], request.split()), resolution).entries
    ]


def test_a_name_is_kept_if_it_fits_and_leads_the_rest():
    answer = resolve("cupy-cuda11x torch", ADA)
    assert (answer.changes, builds(answer)["torch"].cuda) == ((), "11.8")


def test_a_name_that_does_not_fit_is_swapped_with_its_pin():
    request = "cupy-cuda11x==13.3.0 torch==2.8.0"
    answer = resolve(request, ADA)
    assert (answer.status, moves(answer)) == ("resolved", {"cupy-cuda11x": "cupy-cuda12x==13.3.0"})
    assert lines(request, answer) == ["cupy-cuda12x==13.3.0", "torch==2.8.0"]
    assert "cupy-cuda11x" not in builds(answer)


def test_an_extra_that_does_not_fit_is_swapped():
    answer = resolve("jax[cuda13]", target("V100", "580", "3.12"))
    assert moves(answer) == {"jax": "jax[cuda12]"}
    assert builds(answer)["nvidia-cudnn-cu12"].version == "9.10.2.21"


def test_a_makers_wheel_moves_with_torch():
    answer = resolve(PYG, target("RTX 5090", "580"), relax=True)
    assert moves(answer) == {"torch": "2.7.0", "torch-scatter": "2.1.2"}
    assert builds(answer)["torch-scatter"].local == "pt27cu128"


def test_without_its_maker_a_package_is_compiled_from_its_plain_release():
    answer = resolve(PYG, ADA, sources=("pypi",))
    assert lines(PYG, answer)[1] == "torch-scatter==2.1.0"
    assert any("has to be compiled" in note for note in answer.notes)


@pytest.mark.parametrize(
    ("request_", "on", "spelled"),
    [
        ("jax", ADA, "jax[cuda12]"),
        ("jax jaxlib", target("RTX 5090", "580", "3.12"), "jax[cuda13]"),
        ("jax==0.4.25 jaxlib==0.4.25", ADA, "jax[cuda12]==0.4.25"),
        ("jax torch", ADA, "jax[cuda12]"),
    ],
)
def test_plain_jax_gets_its_gpu_support(request_, on, spelled):
    answer = resolve(request_, on)
    assert (answer.status, moves(answer)) == ("resolved", {"jax": spelled})
    assert any(name.startswith("jax-cuda") for name in builds(answer))
    assert not any("but the stack has" in note for note in answer.notes)


def test_plain_jax_alone_is_never_left_on_the_cpu():
    answer = resolve("jax==0.4.13", ADA, sources=("pypi",))
    assert (answer.status, answer.findings[0].cause) == ("impossible", "cpu-only-build")
    assert "--source" in answer.notes[0]
    relaxed = resolve("jax==0.4.13", ADA, sources=("pypi",), relax=True)
    assert "jax-cuda12-plugin" in builds(relaxed)


@pytest.mark.parametrize(
    "request_", ["jax==0.4.30 torch==2.4.1", "jax==0.4.30 jax-cuda12-plugin==0.4.30", "jax[cpu]"]
)
def test_jax_stays_as_written_in_a_freeze_or_where_the_project_has_chosen(request_):
    answer = resolve(request_, ADA)
    assert (answer.status, answer.changes) == ("resolved", ())


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        ("tensorflow==1.5.0", "tensorflow-gpu==1.5.0"),
        ("tensorflow==1.13.1", "tensorflow-gpu==1.13.1"),
    ],
)
def test_old_tensorflow_keeps_its_pin_under_the_name_of_its_gpu_build(written, spelled):
    answer = resolve(written, target("GTX 1080 Ti", "470", "3.6"), conda=True)
    assert (answer.status, moves(answer)) == ("resolved", {"tensorflow": spelled})


def test_a_proposal_keeps_the_projects_spelling_where_both_move_as_far():
    answer = resolve("tensorflow==2.1.0", target("RTX 3090", "550", "3.7"))
    assert "tensorflow-gpu" not in str(moves(answer))


def test_a_pin_that_moves_and_is_respelled_shows_its_version_once():
    answer = resolve("jax==0.4.13", ADA, relax=True, sources=("pypi",))
    shown = [(change.before, change.after) for change in answer.changes if change.name == "jax"]
    assert [before for before, _ in shown] == ["0.4.13", "jax"]
    assert shown[1][1].startswith("jax[cuda")
    assert not any("the newest" in note or "jaxlib" in note for note in answer.notes)


@pytest.mark.parametrize(("python", "status"), [("3.10", "resolved"), ("3.11", "impossible")])
def test_a_floor_of_the_measured_wheel_does_not_bind_older_pythons(python, status):
    on = target("RTX 4090", "550", python)
    assert resolve("onnxruntime-gpu==1.16.3 numpy==1.23.5", on).status == status


def test_an_unpinned_package_that_needs_a_newer_python_gets_one_reason():
    on = target("RTX 5090", "580", "3.8")
    (finding,) = resolve("torchvision", on, sources=("pypi", "conda-forge")).findings
    assert "nothing for Python 3.8 fits" in finding.summary
    assert "For Python 3.9 there is torch 2." in finding.summary


def test_only_moved_pins_are_carried_into_the_project():
    request = "torch==2.0.1 onnxruntime onnxruntime-gpu"
    answer = resolve(request, target("RTX 5090", "575"), relax=True, sources=("pypi",))
    assert "onnxruntime" in moves(answer)
    assert lines(request, answer) == request.split()


AMPERE = target("A100", "535", "3.12")
BLACKWELL = target("RTX 5090", "580", "3.12")


@pytest.mark.parametrize(
    ("request_", "on", "locked"),
    [
        ("cudf-cu13==26.10.0 cuml-cu13", AMPERE, "cudf-cu12==26.10.0 cuml-cu12"),
        ("cudf", AMPERE, "cudf-cu12"),
        ("cudf", BLACKWELL, "cudf-cu13"),
        ("nvidia-dali-cuda130", AMPERE, "nvidia-dali-cuda120"),
        ("nvidia-dali-cuda130", target("GTX 1080 Ti", "580"), "nvidia-dali-cuda120"),
        ("numba-cuda[cu13,test]", AMPERE, "numba-cuda[cu12,test]"),
        ("faiss-gpu-cu11", BLACKWELL, "faiss-gpu-cu12"),
        ("spconv-cu118 torch==2.6.0", AMPERE, "spconv-cu124 torch==2.6.0"),
        ("cupy", AMPERE, "cupy-cuda12x"),
        ("cupy==13.3.0 torch==2.0.1", ADA, "cupy-cuda11x==13.3.0 torch==2.0.1"),
    ],
)
def test_a_twin_takes_the_place_of_a_name_that_does_not_fit(request_, on, locked):
    answer = resolve(request_, on, sources=("pypi",))
    assert (answer.status, lines(request_, answer)) == ("resolved", locked.split())
    assert [c.after for c in answer.changes] == [w for w in locked.split() if "torch" not in w]
    assert not any("is built for CUDA" in finding.summary for finding in answer.findings)


@pytest.mark.parametrize("line", ["cudf-cu12", "novel-cu12", "novel[cuda12]"])
def test_a_named_cuda_that_fits_stays_and_steers_an_open_torch(line):
    answer = resolve(f"{line} torch", BLACKWELL)
    assert (answer.changes, builds(answer)["torch"].cuda[:3]) == ((), "12.")


def test_torch_follows_the_twin_of_a_name_that_is_too_old():
    answer = resolve("spconv-cu118 torch", BLACKWELL)
    assert moves(answer) == {"spconv-cu118": "spconv-cu126"}
    assert builds(answer)["torch"].cuda.startswith("12.")


@pytest.mark.parametrize("line", ["novel-cu13", "cupy==5.0.0", "cudf-cu13@https://h.test/c.zip"])
def test_no_name_is_guessed_and_no_address_or_pin_is_given_up(line):
    answer = resolve(line, AMPERE)
    assert (answer.status, answer.changes) == ("resolved", ())


def test_a_refusal_names_the_extra_that_a_pinned_release_lacks():
    (finding,) = resolve("jax[cuda12]==0.4.2", ADA).findings
    assert finding.cause == "cpu-only-build" and "has no extra [cuda12]" in finding.summary
