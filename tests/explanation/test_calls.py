import pytest

from gpufix.catalog.interfaces import load_interface, load_measured_packages
from gpufix.explanation import explain
from gpufix.versions import version
from support.explaining import fix

SITE = "/work/venv/lib/python3.10/site-packages"
UNEXPECTED = "TypeError: {}() got an unexpected keyword argument '{}'"


def frame(file, code="go()"):
    return f'  File "{file}", line 7, in run\n    {code}\n'


@pytest.mark.parametrize(
    ("text", "requirement"),
    [
        (UNEXPECTED.format("LlamaRotaryEmbedding.forward", "seq_len"), "transformers<=4.38.2"),
        (UNEXPECTED.format("mean_squared_error", "squared"), "<=1.5.2"),
        (UNEXPECTED.format("load_dataset", "storage_options"), "datasets>=2.11"),
        ("AttributeError: 'LlamaAttention' object has no attribute 'num_heads'", "<=4.47.1"),
        ("'OwlForCausalLM' object has no attribute '_validate_model_class'", "transformers"),
        ("TypeError: make_metavar() missing 1 required positional argument: 'ctx'", "click<=8.1.8"),
        (
            frame("app.py", "gr.Audio(source='upload')") + UNEXPECTED.format("__init__", "source"),
            "gradio<=3.",
        ),
    ],
)
def test_a_refused_call_gets_the_releases_that_accept_it(text, requirement):
    (finding,) = explain(text).findings
    assert finding.fix.startswith("Install ")
    assert requirement in finding.fix


def test_a_package_that_passes_a_new_argument_to_other_code_goes_back():
    text = frame(f"{SITE}/transformers/generation/utils.py")
    text += UNEXPECTED.format("Owl.forward", "logits_to_keep")
    assert "'transformers<=4.48.3'" in explain(text).findings[0].fix


def test_a_package_that_misses_a_new_attribute_of_its_own_class_goes_back():
    text = frame(f"{SITE}/transformers/models/llama/modeling_llama.py")
    text += "AttributeError: 'LlamaConfig' object has no attribute 'mlp_bias'"
    assert "'transformers<=4.40.2'" in explain(text).findings[0].fix


def test_a_class_of_one_word_alone_makes_only_a_guess():
    (finding,) = explain("AttributeError: 'Series' object has no attribute 'nonzero'").findings
    assert (finding.confidence, finding.packages) == ("possible", ("pandas",))


def test_no_release_is_offered_that_is_installed_already():
    error = UNEXPECTED.format("load_dataset", "storage_options")
    assert "datasets>=" not in explain(f"datasets 3.0.0\n{error}").findings[0].fix


@pytest.mark.parametrize(
    "error",
    [
        "AttributeError: 'Net' object has no attribute 'fc1'",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "TypeError: forward() takes 2 positional arguments but 3 were given",
        UNEXPECTED.format("train", "mode"),
        UNEXPECTED.format("forward", "attention_mask"),
        UNEXPECTED.format("__init__", "num_classes"),
    ],
)
def test_a_common_name_in_the_users_code_blames_no_package(error):
    assert not any(f.packages for f in explain(frame("train.py") + error).findings)


@pytest.mark.parametrize("package", load_measured_packages())
def test_each_listed_package_is_measured_oldest_release_first(package):
    releases = list(load_interface(package).releases)
    assert len(releases) > 3
    assert releases == sorted(releases, key=version)


NO_LOSS = "AttributeError: 'GradientBoostingClassifier' object has no attribute '_loss'"


@pytest.mark.parametrize(
    ("before", "requirement"),
    [
        ("", "<=1.0.2"),
        ("scikit-learn 1.2.0\n", "<=1.0.2"),
        ("scikit-learn 0.24.2\n", ">=1.1"),
        (frame("train.py", "print(model._loss)").replace("train", f"{SITE}/paint/a"), ">=1.1"),
    ],
)
def test_a_private_attribute_that_its_own_package_misses_is_from_an_old_file(before, requirement):
    assert f"scikit-learn{requirement}" in fix(before + NO_LOSS)


@pytest.mark.parametrize(
    ("named", "error", "requirement"),
    [
        ("I use librosa", "TypeError: stft() takes 1 positional argument but 2", "librosa<"),
        ("With Scanpy", UNEXPECTED.format("leiden", "flavor"), "scanpy>=1.10"),
        ("scipy==1.3.1", UNEXPECTED.format("__init__", "rmatmat"), "scipy>=1.4"),
        ("jax 0.3.25", "AttributeError: 'Config' object has no attribute 'odd'", "jax<0.3.25"),
    ],
)
def test_a_package_that_the_text_names_tells_whose_name_it_is(named, error, requirement):
    assert requirement in fix(f"{named}\n{error}")


@pytest.mark.parametrize(
    "error",
    [
        UNEXPECTED.format("load", "mmap"),
        UNEXPECTED.format("train", "mode"),
        UNEXPECTED.format("__init__", "num_classes"),
        "TypeError: forward() takes 2 positional arguments but 3 were given",
        "AttributeError: 'Tensor' object has no attribute 'astype'",
    ],
)
def test_the_usual_packages_of_a_report_are_not_blamed_for_a_slip(error):
    listed = "torch 2.4.0\ntorchvision 0.19.0\nnumpy 1.26.4\ntransformers 4.44.0\ntimm 1.0.9\n"
    assert not any(f.packages for f in explain(listed + frame("train.py") + error).findings)


@pytest.mark.parametrize(
    ("name", "is_offered"), [("Accelerator", True), ("Compose", True), ("Tensor", False)]
)
def test_a_repair_is_offered_unless_only_gpu_packages_have_the_class(name, is_offered):
    assert ("--log" in fix(f"AttributeError: '{name}' object has no attribute 'odd'")) == is_offered


def test_the_module_in_a_class_name_outranks_a_namesake():
    error = "AttributeError: 'open3d.geometry.PointCloud' object has no attribute 'voxel_down'"
    assert explain(error).findings[0].packages == ("open3d",)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("```ValueError: peft>=0.15.0 is required, but found peft==0.13.2.```", "peft>=0.15.0"),
        ("> This version of Some Package requires TensorFlow version >= 2.12", "tensorflow>=2.12"),
        ("cannot import name 'cached_download' from ' huggingface_hub", "huggingface-hub<0.26"),
    ],
)
def test_a_message_is_read_as_people_paste_it(text, wanted):
    assert wanted in fix(text)
