"""What doctor reads of the packages outside the GPU stack, with a GPU or without."""

import os

import pytest

from gpufix.catalog import learnt
from gpufix.catalog.rules import UnstatedLimit
from support.clinic import AMPERE, causes, errors

WARNED = [("warning", "package-mismatch")]
TENSOR = "from torchvision.transforms.functional_tensor import rgb_to_grayscale\n"


def examine(clinic):
    return clinic.examine("--env", clinic.prefix)


@pytest.mark.parametrize(
    ("user", "source", "held", "module"),
    [
        ("diffusers 0.24.0", "import cached_download", "huggingface-hub 0.26.0", "diffusers"),
        ("peft 0.14.0", "import EncoderDecoderCache", "transformers 4.39.3", "peft"),
        ("basicsr 1.4.2", TENSOR, "torchvision 0.17.1", "basicsr"),
        ("opencv-python 4.6.0.66", "", "numpy 2.0.0", "cv2"),
    ],
)
def test_a_known_limit_is_named_with_a_gpu_or_without(clinic, user, source, held, module):
    clinic.install(*user.split(), {f"{module}/__init__.py": source})
    clinic.install(*held.split())
    for answer in (examine(clinic), clinic.doctor()):
        (found,) = (f for f in errors(answer) if "works only with" in f["summary"])
        assert user in found["summary"] and held in found["summary"]
        assert "apply --repair" in found["fix"] and found["fix"].endswith(f"--import {module}")


def test_the_limit_of_a_rule_is_named_without_a_gpu(clinic):
    for name, version in (("jax", "0.4.20"), ("jaxlib", "0.4.20"), ("scipy", "1.13.0")):
        clinic.install(name, version)
    assert "jax-scipy-1.13" in [finding["rule"] for finding in examine(clinic)["findings"]]


def test_a_package_that_the_user_has_patched_gets_no_error(clinic):
    clinic.install("flask", "2.2.2", {"flask/__init__.py": "from werkzeug.urls import url_quote"})
    clinic.install("werkzeug", "3.0.0")
    assert errors(examine(clinic))
    source = clinic.site / "flask/__init__.py"
    source.write_text("from urllib.parse import quote as url_quote")
    assert causes(examine(clinic)) == WARNED
    source.write_text("from urllib.parse import quote")
    assert causes(examine(clinic)) == []


def test_a_limit_on_one_feature_is_a_warning(clinic):
    clinic.install("gym", "0.26.2")
    clinic.install("numpy", "2.0.0")
    answer = examine(clinic)
    assert causes(answer) == WARNED
    assert answer["findings"][0]["fix"].endswith("'numpy<2'")


def test_a_learnt_limit_counts(clinic, monkeypatch, tmp_path):
    monkeypatch.setattr(learnt, "get_learnt_path", lambda: tmp_path / "learnt")
    clinic.install("app", "1.0")
    clinic.install("base", "2.0")
    limit = {"versions": "==1.0", "hold": "base<2", "symptom": "boom", "module": "app"}
    learnt.remember_limits([UnstatedLimit(packages=("app",), seen=(), **limit)])
    (found,) = errors(examine(clinic))
    assert "base<2 (learnt by a repair" in found["summary"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("numpy<1.24", "requires numpy<1.24, and 1.26.4 is installed"),
        ("NumPy[x] (>=1.0, <1.24) ; python_version >= '3'", "requires numpy>=1.0,<1.24, and"),
        ("Some_Thing", "requires some-thing, and it is not installed"),
        ("numpy>=1.20", ""),
        ("numpy==1.26.4+mkl", ""),
        ("numpy @ https://example.org/numpy.whl", ""),
        ("absent; extra == 'more'", ""),
        ("absent; sys_platform == 'win32'", ""),
        ("numpy (>=1.x.*)", ""),
        ("absent; no such marker", ""),
    ],
)
def test_an_unmet_requirement_is_only_a_warning(clinic, line, said):
    clinic.install("numpy", "1.26.4")
    clinic.install("app", "1.0")
    with (clinic.site / "app-1.0.dist-info/METADATA").open("a", newline="\r\n") as file:
        file.write(f"Requires-Dist: {line}\n")
    answer = examine(clinic)
    assert causes(answer) == (WARNED if said else [])
    for finding in answer["findings"]:
        assert said in finding["summary"]
        assert any("np.float" in item for item in finding["evidence"]) == ("numpy" in said)


def test_the_kept_answer_follows_the_files(clinic):
    clinic.install("app", "1.0", requires=["base<2"])
    clinic.install("base", "2.0")
    for file in clinic.site.glob("*.dist-info/*"):
        os.utime(file, (1e9, 1e9))
    assert causes(examine(clinic)) == causes(examine(clinic)) == WARNED
    metadata = clinic.site / "app-1.0.dist-info/METADATA"
    metadata.write_text(metadata.read_text().replace("<2", "<3"))
    assert causes(examine(clinic)) == []


def test_wheels_that_only_share_a_namespace_or_stray_files_are_fine(clinic):
    for name in ("one", "three"):
        marker = f"# {name}\n__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
        clinic.install(f"space-{name}", "1", {"space/__init__.py": marker, f"space/{name}.py": ""})
        own = {f"{name}/{file}.py": "" for file in ("__init__", "a")}
        clinic.install(name, "1", {**own, "tests/__init__.py": f"import {name}"})
    assert causes(examine(clinic)) == []


def test_two_projects_with_one_module_name_are_left_to_the_user(clinic):
    for name in ("jwt", "pyjwt"):
        own = {f"jwt/{name}_{part}.py": "" for part in "ab"}
        clinic.install(name, "1", {**own, "jwt/__init__.py": f"import {name}"})
    (found,) = examine(clinic)["findings"]
    assert "The files of pyjwt are in place" in found["summary"]
    assert found["fix"].endswith(" jwt pyjwt") and "--repair" not in found["fix"]


def test_it_never_passes_for_an_import_check(clinic):
    clinic.install("numpy", "1.26.4")
    check = f"gpufix verify --env {clinic.prefix} --import"
    for form in ((), ("--markdown",)):
        said = clinic.run("--env", clinic.prefix, *AMPERE, *form)[1]
        assert "No import was run" in said and "No fault found" not in said
    assert clinic.doctor()["import_check"] == check


@pytest.mark.parametrize(
    ("other", "version", "needs_gpu"),
    [("numpy", "2.0.0", False), ("torchvision", "0.17.2", False), ("", "", True)],
)
def test_a_fix_asks_for_a_gpu_only_if_the_repair_needs_one(clinic, other, version, needs_gpu):
    clinic.install("torch", "2.1.0")
    if other:
        clinic.install(other, version)
    else:
        (clinic.site / "torch/__init__.py").unlink()
    finding = errors(examine(clinic))[0]
    assert other in finding["summary"] and "gpufix apply --repair" in finding["fix"]
    assert ("--gpu" in finding["fix"]) == needs_gpu
