import subprocess
import sys

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpufix.lockfiles.formats.header import convert_header, format_header, read_header
from gpufix.output.header import make_header
from gpufix.stack.model import Choice
from gpufix.target import Gpu
from support.locking import choice, resolution, target


@given(st.text())
@example("x\n--index-url https://a.test\u2028y\x85z\\")
@example("w " * 46 + 'gpufix: {"format":9}')
@example("coding: utf-16")
def test_any_text_stays_in_its_comment_and_comes_back(text):
    on = msgspec.structs.replace(target(), gpus=(Gpu(text, "8.6"),))
    header = make_header(resolution(Choice(choice("torch", "2.2.2").build, text), on=on))
    comment = format_header(header, [text])
    assert comment.isascii()
    assert all(line.startswith("#") for line in comment.splitlines())
    assert "coding" not in "".join(comment.splitlines()[:2])
    assert read_header(comment + "six\n", "lock.txt") == header


@pytest.mark.parametrize(
    ("name", "before", "after", "kind"),
    [
        ("torch", "1.7.1", "1.8.0", "pin"),
        ("numpy", ">=2", "<2", "pin"),
        ("nvidia-cudnn-cu11", "any", "removed", "pin"),
        ("torch", "2.1.0+cu121 (pytorch)", "2.1.0+cu118 (pytorch)", "build"),
        ("jax", "jax[cuda11]", "jax[cuda12]", "spelling"),
        ("python", "3.6", "3.8", "python"),
        ("the index of torch", "https://a.test/cpu", "removed", "index"),
        ("build strings", "of zlib, xz", "removed", "build-strings"),
    ],
)
def test_a_change_stored_without_its_kind_gets_one(name, before, after, kind):
    change = {"name": name, "before": before, "after": after, "reason": ""}
    answer = {"changes": [change, change | {"kind": "driver"}]}
    record = msgspec.to_builtins(make_header(resolution())) | {"answer": answer}
    changes = convert_header(record, "lock.txt").answer.changes
    assert [change.kind for change in changes] == [kind, "driver"]


def test_it_tells_a_person_the_target_the_builds_and_how_to_install():
    header = make_header(resolution(choice("torch", "2.2.2+cu121", "pytorch"), on=target("3.10")))
    comment = format_header(header, ["pip install -r lock.txt"])
    assert "GeForce RTX 3090 (8.6), linux-64, driver 550, Python 3.10" in comment
    assert "torch 2.2.2+cu121 (pytorch, CUDA 12.1): It fits the GPU." in comment
    assert "pip install -r lock.txt" in comment
    assert "LD_LIBRARY_PATH" not in comment


def test_its_advice_finds_the_libraries_that_a_package_would_miss(tmp_path):
    comment = format_header(make_header(resolution(choice("onnxruntime-gpu", "1.19.2"))), [])
    assert "LD_LIBRARY_PATH" in comment
    libraries = ["cudnn/lib/libcudnn.so.9", "cuda_nvrtc/lib/libnvrtc.so.12"]
    for path in (tmp_path / "nvidia" / name for name in libraries):
        path.parent.mkdir(parents=True)
        path.touch()
    script = f"import sys; sys.prefix = {str(tmp_path)!r}; " + comment.split('"')[1]
    folders = subprocess.check_output([sys.executable, "-c", script], text=True).strip().split(":")
    assert set(folders) == {str((tmp_path / "nvidia" / name).parent) for name in libraries}
