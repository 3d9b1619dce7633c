import json
import re
import shlex

import pytest

from gpufix.catalog.rules import load_api_breaks
from gpufix.catalog.symptoms import load_symptoms_by_title
from gpufix.explanation import explain
from support.cli import gpufix
from support.clinic import Clinic

SITE = "/work/venv/lib/python3.10/site-packages"
NO_CACHE = "ImportError: cannot import name 'EncoderDecoderCache' from 'transformers'"
GPU_ADVICE = re.compile(r"CUDA|LD_LIBRARY_PATH|nvcc|GPU")


def trace(*files, error, function="<module>", site=SITE):
    frames = (f'  File "{site}/{file}", line 7, in {function}\n    go()\n' for file in files)
    start = 'Traceback (most recent call last):\n  File "run.py", line 1, in <module>\n    go()\n'
    return f"{start}{''.join(frames)}{error}\n"


def explain_one(text, **known):
    (finding,) = explain(text, **known).findings
    assert not GPU_ADVICE.search(finding.summary + finding.fix)
    return finding


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (trace("peft/model.py", error=NO_CACHE), "'peft<0.14', or else 'transformers>=4.43'"),
        (NO_CACHE, "'transformers>=4.43'. If it is peft that asks"),
        ("ModuleNotFoundError: No module named 'triton.ops'", "bitsandbytes 0.45.1 or newer"),
        ("TypeError: Descriptors cannot not be created directly.", "'protobuf<3.21'"),
        ("it says numpy.dtype size changed, may indicate binary incompatibility", "'numpy<2'"),
        ("AttributeError: module 'scipy.linalg' has no attribute 'tril'", "'scipy<1.13'"),
        ("webapp 1.0 requires pydantic<2.0.0, but you have pydantic 2.7.1", "'pydantic<2.0.0'"),
        ("a 1 has requirement b!=2.1,>=2, but you'll have b 1.9", "'b!=2.1,>=2'. Or move a "),
        ("ImportError: Using the Trainer requires `accelerate>=0.21.0`", "'accelerate>=0.21.0'"),
        ("ImportError: Numba needs NumPy 1.21 or less", "'numpy==1.21.*'"),
        (
            trace(
                "flask/app.py",
                error="ImportError: cannot import name 'url_quote' from 'werkzeug.urls'",
            ),
            "'werkzeug<3', or else 'flask>=2.2.4'",
        ),
        (
            trace(
                "gradio/api.py",
                function="f",
                error="TypeError: argument of type 'bool' is not iterable",
            ),
            "'pydantic<2.11'",
        ),
    ],
)
def test_the_fix_names_a_package_and_a_version(text, named):
    finding = explain_one(text)
    assert finding.cause == "package-mismatch"
    assert named in finding.fix


def test_a_known_limit_is_not_offered_where_it_holds_already():
    error = "ValueError: numpy.dtype size changed"
    assert "numpy<2" not in explain(f"numpy==1.26.4\n{error}").findings[0].fix


def test_a_common_message_takes_no_limit_of_a_package_that_is_not_there():
    text = trace("shop/cart.py", error="TypeError: unhashable type: 'dict'")
    assert "starlette" not in explain_one(text).fix


def test_an_unknown_clash_names_both_sides_and_the_whole_command():
    error = f"ImportError: cannot import name 'mix' from 'paint' ({SITE}/paint/__init__.py)"
    finding = explain_one(trace("studio/__init__.py", "easel/a.py", error=error), log="my log")
    assert finding.packages == ("paint", "easel")
    assert finding.fix.endswith("gpufix apply --repair --env /work/venv --log 'my log'")


@pytest.mark.parametrize("site", ["/usr/lib/python3.8/site-packages", "/a/$(x)/Lib/site-packages"])
def test_no_system_python_and_no_odd_path_is_put_into_the_command(site):
    assert "--env" not in explain_one(trace("peft/a.py", error=NO_CACHE, site=site)).fix


@pytest.mark.parametrize(
    "frame",
    [
        f'File "{SITE}/peft/a.py", line 3, in <module>\nfrom transformers import x',
        f"File {SITE}/peft/a.py:3\n      2 import os\n----> 3 from transformers import x\n",
        f"{SITE}/peft/a.py in <module>\n---> 30 from transformers import x\n     31 go()",
        f"\u2502 {SITE}/peft/a.py:3 in <module>   \u2502\n\u2502 \u2771 3 import x \u2502",
        f"{SITE}/peft/a.py:3: in <module>\n    from transformers import x",
        '[rank3]:   File "C:\\v\\Lib\\site-packages\\peft\\a.py", line 3, in <module>\r',
    ],
)
def test_the_asker_is_found_however_the_frames_are_printed(frame):
    assert explain_one(f"{frame}\n{NO_CACHE}").packages == ("transformers", "peft")


def test_a_wrong_count_of_arguments_between_packages_is_no_gpu_failure():
    error = "TypeError: cuda_scan() takes exactly 3 arguments (4 given)"
    finding = explain_one(trace("server/a.py", "kernels/b.py", function="run", error=error))
    assert "from server fails in kernels" in finding.summary
    assert "--log" not in finding.fix  # No import shows it again.


def test_a_missing_module_gets_its_package_or_its_repository():
    assert "Install opencv-python " in explain_one("No module named 'cv2'").fix
    assert "'setuptools<81'" in explain_one("No module named 'pkg_resources'").fix
    assert explain_one("No module named 'clip'").fix.endswith("github.com/openai/CLIP")


def test_a_system_library_gets_the_systems_package():
    error = "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
    assert explain_one(trace("cv2/__init__.py", error=error)).fix.endswith("apt-get install libgl1")


def test_without_env_no_file_that_the_log_names_is_read(tmp_path):
    site = tmp_path / "site-packages"
    (site / "easel").mkdir(parents=True)
    (site / "easel" / "a.py").write_text("from httpx import Client")
    error = "TypeError: Client.__init__() got an unexpected keyword argument 'colour'"
    assert explain_one(trace("easel/a.py", error=error, site=site)).packages == ("easel",)


def test_a_slip_in_the_users_own_code_is_no_clash():
    for error in (
        "TypeError: f() takes 1 positional argument",
        "ImportError: cannot import name 'a' from 'my_utils'",
    ):
        assert not explain(trace(error=error)).findings


def test_no_package_is_guessed_from_a_modules_name():
    assert "knows no package" in explain_one("ModuleNotFoundError: No module named 'ldm9'").fix


def test_an_import_that_was_caught_does_not_hide_the_error_that_ended_the_run():
    last = trace("torch/a.py", function="f", error="RuntimeError: CUDNN_STATUS_INTERNAL_ERROR")
    assert explain(trace("peft/a.py", error=NO_CACHE) + last).findings[0].cause == "out-of-memory"


def test_with_env_the_installed_packages_are_named_and_the_command_is_complete(tmp_path, capsys):
    clinic = Clinic(tmp_path, capsys)
    clinic.install("py-paint", "2.0", {"paint/__init__.py": b""})
    log = tmp_path / "run.log"
    log.write_text("ImportError: cannot import name 'mix' from 'paint'")
    words = ["--env", str(clinic.prefix), "--gpu", "8.6", "--driver", "550"]
    (finding,) = json.loads(gpufix("explain", log, *words, "--json").stdout)["findings"]
    assert "py-paint 2.0" in finding["summary"]
    assert finding["fix"].endswith(shlex.join(["apply", "--repair", *words, "--log", str(log)]))


@pytest.mark.parametrize(
    "known", [known for known in load_api_breaks() if known.phrases], ids=lambda k: k.phrases[0]
)
def test_a_message_of_a_release_that_broke_older_code_gives_its_bound(known):
    for phrase in known.phrases:
        text = re.sub(r"\*|\.\.\.", " 2 ", phrase).strip("$")
        assert f"'{known.packages[0]}<{known.version}'" in explain(text).findings[0].fix


@pytest.mark.parametrize(("call", "package"), [("pd.io.read", "pandas"), ("cv2.read", "opencv")])
def test_a_refused_call_in_the_users_code_names_the_package_that_is_called(call, package):
    text = trace(error="TypeError: read() got an unexpected keyword argument 'sep'")
    finding = explain_one(text.replace("go()", f"table = {call}(path, sep=1)"))
    assert finding.confidence == "possible"
    assert f"Use the {package}" in finding.fix
    assert package not in explain(text.replace("go()", f"self.{call}(path)")).findings[0].fix


def test_a_package_that_lacks_a_part_of_itself_is_installed_again():
    error = "ImportError: cannot import name 'Brush' from 'paint.tools'"
    assert "uninstall paint" in explain_one(trace("paint/__init__.py", error=error)).fix


def test_a_retyped_message_is_read_in_any_letter_case():
    assert "Install opencv-python " in explain_one("it says NO MODULE NAMED cv2").fix


def test_a_missing_part_shows_that_its_package_is_installed():
    assert "the installed paint lacks" in explain_one("No module named 'paint.tools'").summary


def test_a_refused_argument_counts_for_more_than_a_harmless_warning():
    error = trace(error="TypeError: Easel.__init__() got an unexpected keyword argument 'tilt'")
    first = explain(f"TF-TRT Warning: Could not find TensorRT\n{error}").findings[0]
    assert (first.confidence, "--repair --log" in first.fix) == ("possible", True)


@pytest.mark.parametrize("error", ["KeyError: 'mask'", "ValueError: too many values to unpack"])
def test_a_slip_between_two_packages_at_run_time_ends_in_the_packages_of_the_projects_day(error):
    finding = explain_one(trace("studio/a.py", "paint/b.py", function="f", error=error))
    assert "from studio fails in paint" in finding.summary
    assert finding.fix.endswith("gpufix setup")


@pytest.mark.parametrize(
    ("error", "package"),
    [
        ("AttributeError: 'OwlForCausalLM' object has no attribute '_peck'", "transformers"),
        ("TypeError: KTOTrainer.__init__() got an unexpected keyword argument 'tilt'", "trl"),
    ],
)
def test_a_well_known_class_shows_its_package(error, package):
    assert explain_one(error).packages == (package,)


def test_an_install_that_the_message_asks_for_is_passed_on_only_for_a_known_package():
    told = "ImportError: This needs a newer helper: `pip install -U {}`"
    assert "pip install --upgrade accelerate" in explain_one(told.format("accelerate")).fix
    assert not any("acelerate" in f.fix for f in explain(told.format("acelerate")).findings)


def test_a_frame_that_was_copied_as_a_link_is_read():
    frame = f"[{SITE}/peft/a.py](https://localhost:8080/#) in <module>"
    assert explain_one(f"{frame}\n{NO_CACHE}").packages == ("transformers", "peft")


def test_code_that_came_with_a_model_gets_the_models_transformers():
    file = "transformers_modules/owl/modeling.py"
    text = trace(file, site="/cache", function="f", error="ValueError: too many values to unpack")
    assert "transformers_version" in explain(text).findings[0].fix


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[Bug] AssertionError: Please install numba>=0.5, <0.6.", "'numba>=0.5,<0.6'"),
        ("AttributeError: jax.core.Brush was removed in JAX v0.6.0.", "'jax<0.6.0'"),
        (
            trace("studio/a.py", "paint/b.py", function="f", error="OSError: no longer supported"),
            "an older paint, or change the code as the message says. Or upgrade studio",
        ),
        (trace("peft/a.py", error=NO_CACHE).replace("\n", " "), "'peft<0.14', or else"),
        (">>> from scipy.misc import mix\nImportError: cannot import name mix", "the scipy that"),
        ("ERROR: No matching distribution found for easel==1", "--relax"),
        ("DLL load failed: The operating system cannot run %1.", "folder on PATH"),
        ("ERROR: Failed building wheel for flash_attn", "a torch for which its makers"),
    ],
)
def test_the_message_itself_tells_which_way_to_move(text, named):
    assert named in explain(text).findings[0].fix


@pytest.mark.parametrize(
    "symptom",
    load_symptoms_by_title()["Clashes that show only while a program runs"],
    ids=lambda symptom: symptom.phrases[0],
)
def test_a_known_clash_at_run_time_is_not_hidden_by_a_general_one(symptom):
    for phrase in symptom.phrases:
        message = re.sub(r"\*|\.\.\.", " 2 ", phrase).strip("$")
        text = trace("studio/a.py", "paint/b.py", function="f", error=f"TypeError: {message}")
        assert symptom.step in explain(text).findings[0].fix


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ("ValueError: Sharding requires PyTorch >= 2.1.0", "'torch>=2.1.0'"),
        ("ValueError: You need a version of `peft` that is greater than 0.6.0", "'peft>0.6.0'"),
        ("RuntimeError: timm 0.9 or newer is required", "'timm>=0.9'"),
        ("ImportError: It requires version '2.8.4' or newer of 'numexpr'", "'numexpr>=2.8.4'"),
        ("Going on, though PyTorch >= 2.1 is required but found 2.0.1", "'torch>=2.1'"),
        ("ImportError:\nOwl requires the SentencePiece library", "pip install sentencepiece"),
        ("ImportError: Missing optional dependency 'openpyxl'.", "pip install openpyxl"),
        ("ImportError: Please run `pip install transformers[torch]`", "'transformers[torch]'"),
        (trace("paint/a.py", error="ImportError: Run pip install brush-kit"), "install brush-kit"),
        ("ModuleNotFoundError: No module named 'imp'", "Python 3.11 or older"),
        (
            "jaxlib is version 0.4.1, but this version of jax requires version >= 0.4.9.",
            "b>=0.4.9'",
        ),
        ("jaxlib version 0.5.3 is newer than and incompatible with jax version 0.5.1.", "<=0.5.1'"),
        ("PackagesNotFoundError: The following packages are not available", "--relax"),
        (trace("paint/a.py", function="f", error="AssertionError: no colour"), "an older paint"),
        ("ImportError: cannot import name 'Self' from 'typing'", "Python 3.11 or newer"),
    ],
)
def test_what_a_message_needs_is_named_however_it_is_worded(message, named):
    assert named in explain_one(message).fix


@pytest.mark.parametrize(
    "text",
    [
        trace("paint/a.py", error='  File "/usr/lib/python3.9/enum.py", line 1, in f\nKeyError: 3'),
        'File "a.py", line 1, in f\n import timm\nFile "/src/timm/b.py", line 1, in g\nKeyError: 3',
        "RuntimeError: Failed to import diffusers.models because of the following error:\nodd",
        "ImportError: cannot import name 'mix' from 'paint'",
        trace("mmcv/a.py", error="ImportError: libcudart.so.11.0: cannot open shared object file"),
    ],
)
def test_any_error_that_stops_an_import_gets_the_repair_with_its_log(text):
    assert explain(text, log="run.log").findings[0].fix.endswith("--log run.log")


def test_a_module_that_runs_as_a_program_is_not_taken_for_an_import():
    text = trace("studio/cli.py", error="KeyError: 3").replace("go()", "main()")
    assert not any("--log" in finding.fix for finding in explain(text).findings)


def test_pips_build_environment_is_not_repaired():
    site = "/tmp/pip-build-env-x/overlay/lib/python3.10/site-packages"
    text = trace("setuptools/a.py", error="ModuleNotFoundError: No module named 'torch'", site=site)
    assert explain_one(text).fix.endswith("--no-build-isolation.")


def test_versions_in_the_text_are_held_against_the_known_limits():
    text = "pandas  2.0.3\nnumpy  2.1.0\n" + trace("pandas/a.py", error="SystemError: odd")
    assert "'numpy<2'" in explain_one(text).fix


def test_a_wrong_shape_far_from_any_gpu_gets_no_cuda_advice():
    findings = explain("ValueError: the shape of the indices is wrong").findings
    assert "CUDA" not in findings[0].fix
