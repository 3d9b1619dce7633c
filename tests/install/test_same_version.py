"""What a file asks for can change while the file, or the package's version, stays the same."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from gpufix.lockfiles.direct import DirectReference
from gpufix.lockfiles.model import PipPackage
from support.wheels import make_wheel

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "alpha"
version = "1.0"
"""
BACKEND = """
import os, pathlib, zipfile
def build_wheel(folder, *_, **__):
    os.makedirs("build", exist_ok=True)
    with open("build/log", "a") as log:
        log.write("x")
    files = {
        "alpha.py": pathlib.Path("code/alpha.py").read_text(),
        "alpha-1.0.dist-info/METADATA": "Metadata-Version: 2.1\\nName: alpha\\nVersion: 1.0\\n",
        "alpha-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
    }
    files["alpha-1.0.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in files)
    with zipfile.ZipFile(os.path.join(folder, "alpha-1.0-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "alpha-1.0-py3-none-any.whl"
build_editable = build_wheel
"""


def folder(shop, value):
    if not Path("lib").exists():
        Path("lib/code").mkdir(parents=True)
        Path("lib/pyproject.toml").write_text(PYPROJECT)
        Path("lib/backend.py").write_text(BACKEND)
    Path("lib/code/alpha.py").write_text(f"value = {value}")
    return "./lib"


def wheel(shop, value):
    return f"./{make_wheel('wheels', 'alpha', '1.0', files={'alpha.py': f'value = {value}'})}"


def served_wheel(shop, value):
    path = make_wheel(shop.server.folder, "alpha", "1.0", files={"alpha.py": f"value = {value}"})
    return shop.locked("alpha", "1.0", path)


def sdist(shop, value):
    with tarfile.open("alpha-1.0.tar.gz", "w:gz") as archive:
        archive.add(folder(shop, value), "alpha-1.0")
    return "./alpha-1.0.tar.gz"


def nested_sdist(shop, value):
    path = shop.server.folder / "all.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder(shop, value), "all/part")
    file = shop.locked("alpha", "1.0", path).sdist
    place = DirectReference(name="alpha", url=file.url, sha256=file.sha256, subdirectory="part")
    return PipPackage(name="alpha", version="1.0", direct=place.line())


def branch(shop, value):
    git = ["git", "-C", folder(shop, value), "-c", "user.name=a", "-c", "user.email=a@a"]
    for words in (["init", "-qb", "work"], ["add", "."], ["commit", "-qm", "more"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return f"alpha @ git+{Path('lib').absolute().as_uri()}@work"


def value_in(shop, env=".venv"):
    return shop.python("import alpha; print(alpha.value)", env)


def test_a_variable_in_a_pin_is_read_on_each_run(shop, monkeypatch):
    shop.wheel("alpha", "1.0"), shop.wheel("alpha", "2.0")
    Path("requirements.txt").write_text("alpha==${RELEASE}\n")
    for version in ("1.0", "2.0", "1.0"):
        monkeypatch.setenv("RELEASE", version)
        shop.apply("requirements.txt")
        assert shop.installed() == {"alpha": version}


@pytest.mark.parametrize("source", [folder, wheel, sdist, branch])
def test_new_content_under_the_same_version_is_installed(shop, source):
    Path("requirements.txt").write_text(source(shop, 1))
    shop.apply("requirements.txt")
    assert shop.apply("requirements.txt").json["status"] == "unchanged"
    source(shop, 2)
    assert shop.apply("requirements.txt").changes == {("change", "alpha")}
    assert value_in(shop) == "2"
    assert shop.apply("requirements.txt").json["status"] == "unchanged"


@pytest.mark.parametrize("source", [served_wheel, nested_sdist])
def test_a_lock_with_another_hash_at_the_same_address(shop, source):
    for value in (1, 2):
        shop.lock(source(shop, value))
        shop.apply()
        assert value_in(shop) == str(value) and shop.apply().json["status"] == "unchanged"


def test_a_folder_is_built_once_for_each_state_whatever_the_environment(shop):
    Path("requirements.txt").write_text(folder(shop, 1))
    shop.apply("requirements.txt")
    shop.apply("requirements.txt", "--env", "same")
    assert Path("lib/build/log").read_text() == "x"
    folder(shop, 2)
    shop.apply("requirements.txt", "--env", "later", "--offline")
    assert value_in(shop, "later") == "2"


@pytest.mark.parametrize("source", [folder, wheel])
def test_what_another_installer_took_from_there_earlier_is_replaced(shop, source):
    shop.lock()
    shop.apply()
    shop.uv("install", source(shop, 1))
    Path("requirements.txt").write_text(source(shop, 2))
    shop.apply("requirements.txt")
    assert value_in(shop) == "2"


def test_a_local_wheel_replaces_the_same_version_from_the_index(shop):
    shop.lock()
    shop.apply()
    shop.wheel("alpha", "1.0")
    shop.uv("install", "alpha")
    Path("requirements.txt").write_text(wheel(shop, 2))
    shop.apply("requirements.txt")
    assert value_in(shop) == "2"


def test_an_editable_is_built_again_for_compiled_code_but_not_for_python(shop):
    Path("requirements.txt").write_text(f"-e {folder(shop, 1)}")
    shop.apply("requirements.txt")
    os.utime("lib/code/alpha.py", (1, 1))
    assert shop.apply("requirements.txt").json["status"] == "unchanged"
    Path("lib/code/kernel.cu").touch()
    assert shop.apply("requirements.txt").changes == {("change", "alpha")}
    assert Path("lib/build/log").read_text() == "xx"
