import os

import pytest

from gpufix.environment.discovery import find_environment
from gpufix.environment.inventory import Inventory
from gpufix.errors import InputError


def lay_out(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    return top


VENV = {"pyvenv.cfg": "version = 3.6.15\n", "bin/python": ""}
CONDA = {"conda-meta/python-3.10.4-h0.json": "{}", "bin/python": "", "lib/python3.1/x": ""}
WINDOWS_VENV = {"pyvenv.cfg": "version_info = 3.12.1\r\n", "Scripts/python.exe": ""}
EMBEDDED = {"python.exe": "", "python3.dll": "", "python311.dll": ""}
DEBIAN = {"bin/python3": "", "lib/python3.11/os.py": "", "lib/python3/dist-packages/x": ""}


@pytest.mark.parametrize(
    ("files", "interpreter", "kind", "python", "site"),
    [
        (VENV, "bin/python", "venv", "3.6", "lib/python3.6/site-packages"),
        (CONDA, "bin/python", "conda", "3.10", "lib/python3.10/site-packages"),
        (WINDOWS_VENV, "Scripts/python.exe", "venv", "3.12", "Lib/site-packages"),
        (EMBEDDED, "python.exe", "system", "3.11", "Lib/site-packages"),
        (DEBIAN, "bin/python3", "system", "3.11", "local/lib/python3.11/dist-packages"),
    ],
)
def test_a_folder_and_its_interpreter_name_one_environment(
    tmp_path, files, interpreter, kind, python, site
):
    env = find_environment(str(lay_out(tmp_path, files)))
    assert (env.kind, env.python, env.site_packages) == (kind, python, tmp_path / site)
    assert find_environment(str(tmp_path / interpreter)) == env


def test_the_default_is_the_active_one_that_path_favours_then_dot_venv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_environment(None) is None
    local = lay_out(tmp_path / ".venv", VENV)
    assert find_environment(None).prefix == local
    venv, conda = lay_out(tmp_path / "v", VENV), lay_out(tmp_path / "c", CONDA)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("CONDA_PREFIX", str(conda))
    for first, second in ((venv, conda), (conda, venv)):
        monkeypatch.setenv("PATH", f"{first}/bin{os.pathsep}{second}/bin")
        assert find_environment(None).prefix == first


def test_a_conda_name(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_ENVS_PATH", str(tmp_path))
    prefix = lay_out(tmp_path / "training", CONDA)
    assert find_environment("training").prefix == prefix
    assert find_environment("no-such-environment") is None


def test_a_file_that_is_no_interpreter_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a Python interpreter"):
        find_environment(str(lay_out(tmp_path, {"notes.txt": ""}) / "notes.txt"))


def test_distributions_of_every_age_and_state(tmp_path):
    env = find_environment(str(lay_out(tmp_path, VENV)))
    files = {
        "A_b-1.0+cu1.dist-info/METADATA": "Name: A_b\r\nVersion: 1.0+cu1\r\n\r\nVersion: 9\n",
        "A_b-1.0+cu1.dist-info/INSTALLER": "pip\n",
        "A_b-1.0+cu1.dist-info/direct_url.json": '{"url": "file:///a", "dir_info": {}}',
        "cut-2.0.dist-info/direct_url.json": "{",
        "old-3.0-py3.6.egg-info": "Name: old\nVersion: 3.0\n",
        "~orch-1.0.dist-info/METADATA": "Name: torch\nVersion: 1.0\n",
    }
    lay_out(env.site_packages, files)
    found = [
        (d.name, d.version, d.installer, d.direct_url and d.direct_url.url)
        for d in Inventory(env).distributions
    ]
    assert found == [
        ("a-b", "1.0+cu1", "pip", "file:///a"),
        ("cut", "2.0", "", None),
        ("old", "3.0", "", None),
    ]
