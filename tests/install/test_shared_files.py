"""An edit in one environment reaches no other environment, no cache and no undo record."""

import os
import subprocess
import sys
from pathlib import Path

from gpufix.cli.main import main
from support.forge import SITE

FILES = {"a/__init__.py": "x = 1", "a/table.py": "x = 1\n" * 300_000, "a/big.so": b"\0" * 2**21}


def edit(env, *names):
    for name in names:
        with Path(env, SITE, name).open("a") as file:
            file.write("\nedited = True")


def is_edited(env, name):
    return "edited = True" in Path(env, SITE, name).read_text()


def test_wheels_and_the_new_venvs_pip(shop):
    shop.lock(shop.wheel("a", files=FILES))
    shop.apply()
    edit(".venv", *(names := ["a/__init__.py", "a/table.py", "pip/__init__.py"]))
    shop.apply("--env", "second")
    assert not any(is_edited("second", name) for name in names)
    assert Path("second", SITE, "a/big.so").samefile(Path(".venv", SITE, "a/big.so"))


def test_conda_packages(shop, forge):
    forge.lock([forge.distribution("six", "1.0")])
    shop.apply()
    edit(".venv", "six/__init__.py")
    shop.apply("--env", "./second")
    assert not is_edited("second", "six/__init__.py")


def with_uv_alone(shop, env):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
    shop.uv("install", "--link-mode=hardlink", "a==1.0", env=env)


def test_undo_data_of_a_venv_that_uv_linked_to_another(shop):
    shop.wheel("a", "1.0", files=FILES)
    with_uv_alone(shop, ".venv")
    with_uv_alone(shop, "other")
    shop.lock(shop.wheel("a", "2.0"))
    shop.apply()
    edit("other", "a/__init__.py", "a/table.py")
    assert main(["undo", "--yes"]) == 0
    assert not is_edited(".venv", "a/__init__.py") and not is_edited(".venv", "a/table.py")


def test_an_edit_that_has_reached_uvs_cache_is_not_installed(shop):
    shop.lock(shop.wheel("a", files=FILES))
    shop.apply("--env", "first")
    cached = next(Path(os.environ["UV_CACHE_DIR"]).glob("archive-*/*/a/__init__.py"))
    cached.write_text("edited = True")  # As through a venv that uv alone made.
    refused = shop.run("--yes", "--offline")
    assert refused.status == 3 and "a/__init__.py" in refused.err
    shop.apply()
    assert not is_edited(".venv", "a/__init__.py")


def test_a_file_that_another_wheel_writes_over_is_not_taken_for_an_edit(shop):
    shop.lock(*(shop.wheel(n, files={f"both/{k}.py": n for k in range(40)}) for n in "ab"))
    shop.apply("--env", "first")
    for cached in Path(os.environ["UV_CACHE_DIR"]).glob("archive-*/*/both/*.py"):
        os.utime(cached)  # As if it had been unpacked after the other wheel.
    assert shop.run("--yes", "--offline").status == 0
