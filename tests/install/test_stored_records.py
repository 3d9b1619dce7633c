"""What the first release left in an environment is still taken back.

undo_format_1.json holds the files of one venv as commit 007ab12 wrote them: before an apply, in
the middle of it, and after it. undo_0_2.json has the same from commit 41b736d, and its import hook.
Never write them again with newer code.
"""

import json
import os
from pathlib import Path

import pytest

from gpufix.cli.main import main
from gpufix.environment.layout import read_environment
from gpufix.environment.preload import read_hooked_libraries

STORED = {
    name: json.loads(Path(__file__).with_name(f"undo_{name}.json").read_text())
    for name in ("format_1", "0_2")
}
VENV = {"pyvenv.cfg": "version = 3.11.7\n", "bin/python": ""}


def lay_out(prefix, files):
    for name, text in (VENV | files).items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)


@pytest.fixture
def usual_modes():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.mark.parametrize(("state", "status"), [("applied", "undone"), ("killed", "recovered")])
@pytest.mark.parametrize("release", STORED)
def test_undo_data_of_format_1(release, state, status, tmp_path, usual_modes, capsys):
    lay_out(tmp_path, STORED[release][state])
    assert main(["undo", "--yes", "--json", "--env", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["status"] == status
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    found = {str(f.relative_to(tmp_path)): f.read_text() for f in files}
    assert found == VENV | STORED[release]["before"]


def test_the_import_hook_of_0_2(tmp_path):
    site = "lib/python3.11/site-packages"
    lay_out(tmp_path, {f"{site}/{name}": text for name, text in STORED["0_2"]["hook"].items()})
    (loaded,) = read_hooked_libraries(read_environment(tmp_path)).items()
    assert (loaded[0], len(loaded[1])) == ("onnxruntime-gpu", 5)
    assert loaded[1][0] == tmp_path / site / "nvidia/cudnn/libcudnn.so.9"
