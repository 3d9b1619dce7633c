"""What a repository's code and pages add to its dependency file."""

import json
import random
from pathlib import Path

import pytest

from gpufix.errors import InputError
from gpufix.repository import tree
from gpufix.repository.reading import Repository
from support.repositories import write


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(files, *entries):
    write(files)
    return Repository(Path(), entries, [Path()])


def list_weak(files, *entries):
    project = read(files, *entries).read_project()
    return {e.text: str(e.origin) for e in project.entries if e.origin.is_weak}


def list_limits(files):
    return {entry.text for entry in read(files).read_project().constraints}


def test_imports_are_followed_through_own_modules():
    files = {
        "train.py": "import os\nfrom utils import load\nimport datasets.coco",
        "utils.py": "\nimport yaml",
        "datasets/__init__.py": "from .base import *",
        "datasets/base.py": "from PIL import Image",
        "datasets/coco.py": "from sklearn.metrics import f1_score",
        "unused/old.py": "import theano",
    }
    assert list_weak(files) == {
        "pyyaml": "utils.py:2",
        "pillow": "datasets/base.py:1",
        "scikit-learn": "datasets/coco.py:1",
    }


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import wandb\nexcept ImportError:\n    wandb = None",
        "try:\n    import wandb\nexcept:\n    pass",
        "if args.log:\n    import wandb",
        "if TYPE_CHECKING:\n    import wandb",
        "def log():\n    import wandb",
        "with contextlib.suppress(ImportError):\n    import wandb",
        "'import wandb'",
    ],
)
def test_a_guarded_import_is_optional(code):
    assert list_weak({"train.py": f"import numpy\n{code}"}).keys() == {"numpy"}


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import wandb\nexcept ImportError:\n    raise SystemExit('install it')",
        "try:\n    import wandb\nexcept KeyError:\n    pass",
        "if __name__ == '__main__':\n    import wandb",
        "def main():\n    import wandb",
        "class Logger:\n    import wandb",
    ],
)
def test_an_import_that_always_runs_is_needed(code):
    assert list_weak({"train.py": code}).keys() == {"wandb"}


def test_a_folder_of_logs_does_not_hide_the_package_of_its_name():
    files = {"train.py": "import wandb", "wandb/run-1/files/code/train.py": ""}
    assert list_weak(files).keys() == {"wandb"}


def test_no_name_is_guessed():
    assert list_weak({"train.py": "import some_private_helper"}) == {}
    page = "Run `pip install some-private-helper` first."
    assert list_weak({"README.md": page}) == {"some-private-helper": "README.md:1"}


@pytest.mark.parametrize(
    "line", ["pip install helper -i https://own.example/simple", "conda install -c own helper"]
)
def test_an_unknown_name_from_another_index_is_not_taken_from_the_default_one(line):
    assert list_weak({"train.py": "import helper", "README.md": line}) == {}


@pytest.mark.parametrize(
    ("declared", "module"),
    [
        ("opencv-contrib-python-headless", "cv2"),
        ("mmcv-full", "mmcv"),
        ("tensorflow-gpu", "tensorflow"),
        ("cupy-cuda11x", "cupy"),
        ("git+https://example.org/openai/whisper.git", "whisper"),
    ],
)
def test_a_variant_that_is_declared_serves_its_module(declared, module):
    assert list_weak({"requirements.txt": declared, "train.py": f"import {module}"}) == {}


def test_a_registry_imports_every_module_of_its_folder():
    files = {
        "train.py": "from layers import *",
        "layers/__init__.py": "from glob import glob\n__all__ = [f[:-3] for f in glob('*.py')]",
        "layers/attention.py": "import einops",
    }
    assert list_weak(files).keys() == {"einops"}


def test_a_script_at_the_side_gets_no_second_framework():
    files = {
        "train.py": "import torch",
        "export.py": "import tensorflow, onnx",
        "plot.py": "import matplotlib",
    }
    assert list_weak(files).keys() == {"torch", "matplotlib"}
    assert list_weak(files, "export.py").keys() == {"tensorflow", "onnx"}


NOTEBOOK = json.dumps({"cells": [{"source": ["!pip install -q einops==0.3\n"]}]}, indent=1)


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("README.md", "```sh\n$ pip3 install -U \\\n  'einops==0.3'  # or later\n```", 2),
        ("README.rst", "Install::\n\n    python -m pip install einops == 0.3", 3),
        ("INSTALL.md", "1. Run `cd x && uv pip install einops==0.3`.", 1),
        ("docs/install.md", "mim install einops==0.3", 1),
        ("setup_env.sh", "conda install -y -c conda-forge einops==0.3", 1),
        ("Dockerfile", "FROM ubuntu\nRUN pip install --no-cache-dir einops==0.3+cu111", 2),
        ("demo.ipynb", NOTEBOOK, 5),
    ],
)
def test_install_lines_are_read_with_their_place(file, text, line):
    assert list_weak({"train.py": "import einops", file: text}) == {"einops==0.3": f"{file}:{line}"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_read_alike_however_they_were_saved(encoding):
    Path("ReadMe.MD").write_bytes("Setup\r\n\r\n  pip install einops==0.3 \r\n".encode(encoding))
    Path("train.py").write_bytes("import einops\r\nimport yaml\r\n".encode(encoding))
    assert list_weak({}) == {"einops==0.3": "ReadMe.MD:3", "pyyaml": "train.py:2"}


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("The code was tested with PyTorch 1.7.", {"torch==1.7.*"}),
        ("- [PyTorch >= 1.7](https://example.org)", {"torch>=1.7"}),
        ("* TensorFlow 2.4.1 (or later)", {"tensorflow>=2.4.1"}),
        ("It requires torch 1.5+ and torchvision 0.6+", {"torch>=1.5", "torchvision>=0.6"}),
        ("It is twice as fast as the one in PyTorch 1.4", set()),
        ("pip install torch==2.1+rocm5.6", set()),
    ],
)
def test_versions_in_prose(text, limits):
    assert list_limits({"train.py": "import torch", "README.md": text}) == limits


def test_cog_gives_versions_only_where_no_dependency_file_does():
    cog = 'build:\n  python_version: "3.9"\n  python_packages:\n    - "numpy==1.21.1"\n'
    files = {"train.py": "import numpy", "cog.yaml": cog}
    assert list_limits(files) == {"numpy==1.21.1"}
    assert read(files).suggestions.python[0] == "3.9"
    assert list_limits(files | {"requirements.txt": "numpy"}) == set()


def test_a_page_never_overrules_a_pin():
    files = {
        "requirements.txt": "numpy==1.26",
        "train.py": "",
        "README.md": "pip install numpy==1.1",
    }
    project = read(files).read_project()
    assert [entry.text for entry in (*project.entries, *project.constraints)] == ["numpy==1.26"]


def test_the_readme_chooses_the_dependency_file_inside_the_repository(tmp_path):
    (tmp_path / "secret.txt").write_text("outside")
    page = "pip install -r ../secret.txt\npip install -r envs/gpu.txt"
    write({"inner/README.md": page, "inner/envs/gpu.txt": "numpy"})
    project = Repository(Path("inner"), (), [Path("inner")]).read_project()
    assert [entry.text for entry in project.entries] == ["numpy"]


def test_the_main_scripts_are_those_that_the_readme_runs():
    guard = "if __name__ == '__main__':\n    pass"
    files = {
        "README.md": "python tools/fit.py\ntorchrun --nproc 2 -m pkg.cli\nbash go.sh",
        "go.sh": "CUDA_VISIBLE_DEVICES=0 python other.py",
        **dict.fromkeys(["tools/fit.py", "pkg/cli.py", "other.py", "tools/plot.py"], guard),
        "tests/test_all.py": guard,
        "predict.py": "import cog",
    }
    found = {script.file: script.is_main for script in read(files).scripts}
    main = dict.fromkeys(["tools/fit.py", "pkg/cli.py", "other.py"], True)
    assert found == main | {"tools/plot.py": False, "predict.py": False}


@pytest.mark.parametrize(
    ("page", "main"), [("", {"api", "extra"}), (">>> from lib import api, Thing", {"api"})]
)
def test_a_librarys_main_modules_are_those_that_its_users_import(page, main):
    files = dict.fromkeys(["lib/__init__.py", "lib/api.py", "lib/extra.py"], "")
    scripts = read(files | {"README.md": page, "setup.py": "setup(name='lib')"}).scripts
    assert {Path(script.file).stem for script in scripts if script.is_main} == {"__init__", *main}


def test_an_entry_that_does_not_exist_is_named_with_a_near_one():
    with pytest.raises(InputError, match=r"no script trian\.py") as caught:
        list_weak({"train.py": ""}, "trian.py")
    assert "train.py" in caught.value.remedy


@pytest.mark.parametrize(
    ("code", "need"),
    [
        ("import tensorflow as tf\nflags = tf.app.flags", ("tensorflow", "<2", True)),
        ("import tensorflow as tf\ndef f():\n    tf.Session()", ("tensorflow", "<2", False)),
        ("import tensorflow.compat.v1 as tf\ntf.Session()", None),
        ("import timm\nassert timm.__version__ == '0.3.2'", ("timm", "==0.3.2", True)),
        ("from collections import Mapping", ("python", "<3.10", True)),
        ("def f(x: int | None): pass", ("python", ">=3.10", True)),
        ("from __future__ import annotations\ndef f(x: int | None): pass", None),
    ],
)
def test_code_shows_the_versions_that_it_needs(code, need):
    (script,) = read({"train.py": code}).scripts
    assert [(n.package, n.versions, n.at_start) for n in script.needs] == [need] * bool(need)


def test_python_2_is_recognised():
    (script,) = read({"train.py": "import model", "model.py": "\nprint 'loss'"}).scripts[:1]
    assert script.faults[0].startswith("model.py:2 is written for Python 2")


def test_dotted_names_are_kept_unless_the_code_guards_or_sets_them():
    code = """import numpy as np
np.bool = bool
def f(torch):
    return np.float(1), np.bool, torch.anything, np.int if hasattr(np, "int") else int
import torch
"""
    (script,) = read({"train.py": code}).scripts
    assert list(map(str, script.later)) == ["numpy.float"]


def test_data_and_environments_are_passed_over(monkeypatch):
    files = {"venv/pyvenv.cfg": "", "venv/a.py": "", ".git/b.py": "", "deep/a/b/c.py": ""}
    files |= {f"images/{n}/labels.txt": "" for n in range(50)}
    write(files)
    assert tree.Tree(Path()).files == {"deep/a/b/c.py"}
    monkeypatch.setattr(tree, "MOST_FILES", 0)
    with pytest.raises(InputError, match="more than 0 files"):
        tree.Tree(Path())


@pytest.mark.parametrize("seed", range(20))
def test_no_page_or_script_makes_reading_fail(seed):
    words = [
        "pip install", "conda create", "-r", "-e", ".[a", "==", "torch", "'", "`", "\\", "\n", "\n",
        "git+https://", "@", "$X", "python", "-m", "a.py", "import", "from", ".", "a", "*", "\t",
        "PyTorch", "1.7", "<", "../", "=", ";", "[", "é", "--file",
    ]  # fmt: skip
    choose = random.Random(seed).choices
    files = {name: " ".join(choose(words, k=300)) for name in ("README.md", "a.py", "Dockerfile")}
    project = read(files | {"train.py": "import numpy"}).read_project()
    assert "numpy" in {entry.name for entry in project.entries}


def test_a_module_that_is_imported_later_gets_its_cheap_packages():
    files = {
        "train.py": "def build(kind):\n    import network\n    if kind:\n        import run_engine",
        "network.py": "import einops",
        "run_engine.py": "import pycuda\nimport yaml",
    }
    assert list_weak(files) == {"einops": "network.py:1"}


def test_a_link_to_the_known_home_of_an_imported_module_supplies_it():
    page = "- [Apex](https://github.com/nvidia/apex#quick-start)\n- https://github.com/openai/CLIP"
    found = list_weak(
        {"README.md": f"{page}\n- https://github.com/ann/tools", "train.py": "import apex, tools"}
    )
    assert found == {"git+https://github.com/NVIDIA/apex": "README.md:1"}
    command = "pip install git+https://github.com/NVIDIA/apex@1603407"
    assert list(list_weak({"README.md": f"{page}\n```\n{command}\n```"})) == [command.split()[-1]]


@pytest.mark.parametrize(
    ("word", "is_read"),
    [
        *((word, True) for word in ("swin", "docker", "machine", "input", "latest", "amd64")),
        *((word, False) for word in ("win", "win64", "macOS", "docs", "npu", "cpu", "amd")),
    ],
)
def test_only_a_whole_word_shows_that_a_file_is_for_another_use(word, is_read):
    name = f"requirements_{word}.txt"
    files = {name: "einops==0.3", "train.py": "import einops"}
    for page in ("", f"pip install -r {name}"):
        (entry,) = read(files | {"README.md": page}).read_project().entries
        assert entry.text == ("einops==0.3" if is_read else "einops")


STARTS = "if __name__ == '__main__':\n    pass"
LIBRARY = {"setup.py": "setup(name='lib')", "lib/__init__.py": "# Do not import much here."}
PARTS = dict.fromkeys(["lib/nets/__init__.py", "lib/nets/big.py", "lib/nets/small.py"], "")


@pytest.mark.parametrize(
    ("files", "main"),
    [
        (
            {"README.md": "python -m submit jobs/fit.py --with jobs/base.py"}
            | {"submit.py": STARTS, "jobs/fit.py": STARTS, "jobs/base.py": "rate = 1"},
            {"submit", "fit"},
        ),
        ({"README.md": "torch.hub.load(HERE, 'x')", "hubconf.py": "", "a.py": ""}, {"hubconf"}),
        ({"README.md": "python a.py", "hubconf.py": "", "a.py": ""}, {"a"}),
        (LIBRARY | PARTS | {"lib/nets/big_test.py": "", "lib/tests/a.py": ""}, {"big", "small"}),
        (LIBRARY | PARTS | {"docs/v1/a.ipynb": '  "from lib.nets import big\\n",'}, {"big"}),
    ],
    ids=["launcher", "hub", "no hub", "only packages inside", "a notebook"],
)
def test_what_a_user_would_run_is_main(files, main):
    assert {Path(s.file).stem for s in read(files).scripts if s.is_main} - {"__init__"} == main


def test_a_wide_table_is_read_at_once():
    page = f"| PyTorch{' ' * 3000}|\n" * 5 + "It requires PyTorch >= 1.7"
    assert list_limits({"train.py": "import torch", "README.md": page}) == {"torch>=1.7"}


def test_the_cuda_of_a_readmes_command_is_left_to_the_stack():
    page = "conda install pytorch torchvision cudatoolkit=11.3 -c pytorch"
    found = list_weak({"README.md": page, "train.py": "import torch"})
    assert found.keys() == {"torch", "torchvision"}


@pytest.mark.parametrize(("module", "found"), [("st_keys", {"web-keys"}), ("os", set())])
def test_an_unknown_module_gets_the_unknown_packages_of_an_extra_that_a_page_installs(
    module, found, caplog
):
    project = "[project]\nname = 'own'\ndependencies = ['numpy']\n[project.optional-dependencies]\n"
    project += "web = ['web-keys', 'pandas']\nfast = ['private-thing']\ndev = ['odd-linter']"
    page = "pip install -e '.[web]'\npip install -e .[fast] --extra-index-url https://own.example"
    files = {"pyproject.toml": project, "README.md": page, "train.py": f"import {module}"}
    with caplog.at_level("INFO"):
        assert list_weak(files).keys() == found
    assert caplog.text.count("Left out") == 1
