import pytest

from gpufix.catalog.interfaces import load_interface, load_measured_packages
from gpufix.explanation import explain
from gpufix.versions import version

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
