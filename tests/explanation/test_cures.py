import re

import pytest

from gpufix.catalog.symptoms import load_symptoms
from gpufix.versions import parse_requirement
from support.explaining import fix

CURED = [symptom for symptom in load_symptoms() if symptom.cures]
FRAMES = """\
Traceback (most recent call last):
  File "/work/venv/Lib/site-packages/studio/a.py", line 7, in run
    go()
  File "/work/venv/Lib/site-packages/paint/b.py", line 7, in go
    dip()
"""


@pytest.mark.parametrize("symptom", CURED, ids=lambda symptom: symptom.phrases[0])
def test_each_phrase_of_a_cure_outranks_general_symptoms(symptom):
    for requirement in symptom.cures:
        parse_requirement(requirement)
    for phrase in symptom.phrases:
        message = re.sub(r"\*|\.\.\.", " 2 ", phrase).strip("$")
        assert symptom.cures[0].removeprefix("python").strip("<=>") in fix(
            f"{FRAMES}AttributeError: {message}"
        ), phrase


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("AttributeError: module 'tensorflow' has no attribute 'Session'", "'tensorflow<2.0'"),
        ("AttributeError: module 'tensorflow' has no attribute 'app'", "up to Python 3.7."),
        ("AttributeError: 'csr_matrix' object has no attribute 'A'", "'scipy<1.14'"),
        (">  - Can't parse 'pt1'. Sequence item with index 0 has a wrong type", "python<4.5.2'"),
        ("NameError: name 'xrange' is not defined", "Use Python 2.7."),
        ("AttributeError: module 'umap' has no attribute 'UMAP'", "Uninstall umap. Install umap-l"),
        ("ImportError: cannot import name 'tree_leaves' from 'jax'", "'jax<0.6'"),
        ('ImportError: cannot import name "cached_download" from `huggingface_hub.', "<0.26'"),
        ("AttributeError: module 'cv2' has no attribute 'TrackerCSRT_create'", "opencv-contrib"),
        ("OSError: Symbol not found: _torch_library_impl", "exactly this framework"),
        ("ModuleNotFoundError: No module named 'regex._regex'", "Uninstall regex, and install it"),
        ("ImportError: cannot import name '_imaging' from 'PIL'", "Uninstall pillow, and install"),
        (
            "Cannot find DGL C++ graphbolt library at /e/libgraphbolt_pytorch_2.2.2.so",
            "torch<2.2.2",
        ),
        ("Warning: Trying to unpickle estimator SVC from version 1.0.2 when using", "learn==1.0.2"),
        ("ERROR: No matching distribution found for paint==0.3.dev58", "Install paint==0.3."),
        (
            "ERROR: Could not find a version that satisfies the requirement paint==1.2 "
            "(from versions: 0.9, 1.3rc1, 1.3.1, 2.0)",
            "paint==1.3.1.",
        ),
        ("It throws the error 'Odd input' with librosa 0.9.1", "'librosa<0.9.1'"),
        ("AssertionError: Please install mmcv>=[1, 1, 4], <=[1, 2, 0].", "'mmcv>=1.1.4,<=1.2.0'"),
        ("The program crashes with pandas 2.0.0", "'pandas<2.0.0'"),
        ("KeyError: 'qwen2'", "pip install --upgrade transformers"),
        ("A NumPy version >=1.18.5 and <1.25.0 is required for this version of SciPy", "<1.25.0'"),
        (
            "VersionError: Detected incompatible Protobuf Gencode/Runtime versions when loading "
            "a.proto: gencode 6.31.1 runtime 5.29.5. Runtime version cannot be older than that.",
            "'protobuf>=6.31.1'",
        ),
    ],
)
def test_a_message_as_it_is_printed_gets_its_cure(text, step):
    assert step in fix(text)


def test_a_cure_that_is_installed_already_is_not_offered():
    error = "ValueError: Unable to avoid copy while creating an array as requested."
    assert "numpy<2" in fix(f"[pip3] numpy==2.1.0\n{error}")
    assert "numpy<2" not in fix(f"[pip3] numpy==1.26.4\n{error}")


@pytest.mark.parametrize(
    "text",
    [
        "AttributeError: 'Net' object has no attribute 'generator'",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "AttributeError: module 'numpy' has no attribute 'integrate'",
        "KeyError: 'accuracy_top5'",
        "ValueError: too many values to unpack (expected 4)",
        "IndexError: invalid index to scalar variable.",
        "RuntimeError: The size of tensor a (3) must match the size of tensor b (4)",
        "RuntimeError: Too many open files. Communication with the workers is no longer possible.",
        "UserWarning: DGLGraph.register_message_func is deprecated. Please directly call",
        "    x = [1, 2\n    ^\nSyntaxError: invalid syntax",
        "    print(f'{a}' b)\n    ^\nSyntaxError: invalid syntax. Perhaps you forgot a comma?",
        "There is no error with librosa 0.9.1",
        "Loaded /env/dgl/libgraphbolt_pytorch_2.2.1.so",
        "Successfully installed paint==0.3.dev58",
        "Downloading numpy-1.19.5.zip\nSuccessfully installed numpy-1.19.5",
    ],
)
def test_an_everyday_slip_gets_no_version(text):
    assert not re.search(r"[<>=]\d|Python \d", fix(text))


@pytest.mark.parametrize(
    ("text", "requirement"),
    [
        ("DGLError: DGLGraph.from_networkx is deprecated. Please call the following", "dgl<=0.4.3"),
        (
            "AttributeError: The index2word attribute has been replaced by\n"
            "index_to_key since Gensim 4.0.0.",
            "gensim<=3.8.3",
        ),
    ],
)
def test_what_a_package_says_is_gone_gets_the_last_release_with_it(text, requirement):
    assert requirement in fix(text)


@pytest.mark.parametrize(
    ("text", "pythons"),
    [
        ("ERROR: No matching distribution found for tensorflow==1.15", "3.7 or older"),
        ("ERROR: No matching distribution found for TTS", "3.9 to 3.11"),
        ("Using cached numpy-1.19.5.zip\nERROR: Failed building wheel for numpy", "3.6 to 3.9"),
        (
            "Downloading scipy-1.5.4.tar.gz\nDownloading numba-0.60.0.tar.gz (2.7 MB)\n"
            "Getting requirements to build wheel did not run successfully.",
            "3.9 to 3.12",
        ),
        ("ERROR: Package 'paint' requires a different Python: 3.8.10 not in '>=3.9'", ">=3.9"),
        ("Cannot install on Python version 3.12.1; only versions >=3.8,<3.12 are", ">=3.8,<3.12"),
        (
            "ERROR: Ignored the following versions: 0.2 Requires-Python >=3.9,<3.12\n"
            "ERROR: Could not find a version that satisfies the requirement paint "
            "(from versions: none)",
            ">=3.9,<3.12",
        ),
    ],
)
def test_a_failed_install_gets_the_python_that_it_needs(text, pythons):
    assert f"Python {pythons}," in fix(text)


def test_a_python_that_has_a_wheel_is_not_blamed():
    error = "ERROR: No matching distribution found for tensorflow==2.15.0"
    assert "64-bit" in fix(f"Python version: 3.12.1\n{error}")
    assert "64-bit" not in fix(f"Python version: 3.11.4\n{error}")


def test_a_build_of_another_index_is_not_blamed_on_python():
    assert "64-bit" not in fix("ERROR: No matching distribution found for torch==1.7.1+cu110")


@pytest.mark.parametrize(
    ("code", "python"),
    [
        ("print [key for key in keys]", "2.7"),
        ("except OSError, error:", "2.7"),
        ("x = x.cuda(async=True)", "3.6 or older"),
        ('print(f"Loss: {loss}")', "3.6 or newer"),
        ("def run(steps: int):", "3.6 or newer"),
        ("if (found := search()):", "3.8 or newer"),
        ("match kind:", "3.10 or newer"),
    ],
)
def test_syntax_of_another_python_names_that_python(code, python):
    text = f'  File "run.py", line 3\n    {code}\n        ^\nSyntaxError: invalid syntax'
    assert f"Use Python {python}." in fix(text)


@pytest.mark.parametrize("between", [" ", "\n"])
def test_two_errors_get_both_cures(between):
    first = "ImportError: cannot import name 'triu' from 'scipy.linalg'"
    second = "AttributeError: The vocab attribute was removed from KeyedVector in Gensim 4.0.0."
    step = fix(first + between + second)
    assert "scipy<1.13" in step
    assert "gensim<" in step
    assert "another error" not in fix(f"{first}\n{first}")


def test_a_package_that_the_text_shows_is_not_installed_again():
    error = (
        "ImportError: Could not import sentence_transformers python package. "
        "Please install it with `pip install sentence_transformers`."
    )
    assert "pip install sentence-transformers" in fix(error)
    step = fix(f"sentence-transformers==2.2.2\n{error}")
    assert "pip install" not in step
    assert "'huggingface-hub<0.26'" in step
    assert "import sentence_transformers" in fix(f"sentence-transformers==5.0.0\n{error}")
