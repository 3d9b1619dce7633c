"""What uv stages is what the lock says, whatever the user's uv settings and Python's layout."""

import base64
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpufix.cli.main import main
from gpufix.environment.discovery import find_environment
from gpufix.environment.distribution import read_origin
from gpufix.environment.inventory import Inventory
from gpufix.environment.record import read_rows
from gpufix.lockfiles.model import PipPackage
from support.applying import contents
from support.forge import SITE
from support.locking import source_tree
from support.sdists import make_sdist

TOOL = {
    "tool.py": "import sys\ndef main(): print(sys.prefix)\n",
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
}
# With it, sysconfig answers as Fedora's and RHEL's Pythons do.
LIB64 = "import sys, sysconfig; sysconfig.get_config_vars()['platlibdir'] = 'lib64'\n"


def distribution(name):
    return next(
        dist for dist in Inventory(find_environment(".venv")).distributions if dist.name == name
    )


def assert_record_is_true(dist):
    rows = read_rows(dist.path)
    assert len({row[0] for row in rows}) == len(rows)
    for name, digest, _ in (row for row in rows if row[1]):
        found = hashlib.sha256((dist.path.parent / name).read_bytes()).digest()
        assert digest == f"sha256={base64.urlsafe_b64encode(found).decode().rstrip('=')}"


def test_uv_variables_that_contradict_the_lock_are_overruled(shop, monkeypatch):
    for name in ("COMPILE_BYTECODE", "NO_EDITABLE", "NO_INSTALLER_METADATA", "NO_VERIFY_HASHES"):
        monkeypatch.setenv(f"UV_{name}", "1")
    monkeypatch.setenv("UV_VENV_SEED", "1")
    monkeypatch.setenv("UV_TORCH_BACKEND", "none-that-uv-accepts")
    folder = source_tree(shop.folder / "lib", "own", "1.0")
    shop.lock(shop.wheel("a"), PipPackage(name="own", version="", direct=f"-e {folder.as_uri()}"))
    assert "warning" not in shop.apply().err
    assert shop.installed() == {"a": "1.0", "own": "1.0"}
    assert shop.apply().json["status"] == "unchanged"


def test_a_venv_gets_its_pip_where_hashes_are_required(shop, monkeypatch):
    monkeypatch.setenv("UV_REQUIRE_HASHES", "1")
    shop.lock(shop.wheel("a"))
    shop.apply()
    shop.python("import a, pip")


def test_a_setting_that_sends_packages_elsewhere_is_an_error(shop, tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text(f"[pip]\ntarget = '{tmp_path / 'elsewhere'}'\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    shop.lock(shop.wheel("a"))
    result = shop.run("--yes")
    assert result.status == 3 and "your uv settings" in result.err
    assert not Path(".venv").exists()


def test_the_scripts_of_a_relocatable_venv_run_wherever_it_goes(shop, monkeypatch):
    monkeypatch.setenv("UV_VENV_RELOCATABLE", "1")
    shop.lock(shop.wheel("tool", files=TOOL))
    shop.apply()
    assert_record_is_true(distribution("tool"))
    moved = (shop.folder / ".venv").rename(shop.folder / "moved")
    assert subprocess.check_output([moved / "bin/tool"], text=True).strip() == str(moved)


def test_pure_and_compiled_wheels_share_a_folder_where_python_has_a_lib64(shop):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    Path(".venv", SITE, "fedora.pth").write_text(LIB64)
    before = contents(".venv")
    pure = shop.wheel("pure", files={"space/pure.py": ""})
    native = shop.wheel("native", files={"space/native.py": ""}, tag="py3-none-linux_x86_64")
    shop.lock(pure, native)
    shop.apply()
    shop.python("import space.pure, space.native")
    assert main(["undo", "--yes"]) == 0 and contents(".venv") == before


def test_a_wheel_that_uv_has_installed_by_name_is_not_fetched_again(shop):
    shop.lock(replace(shop.wheel("b"), by_name=True), file="locked.txt")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    shop.uv("install", "b", env="other")
    shop.server.requests.clear()
    shop.apply()
    assert [request for request in map(str, shop.server.requests) if ".whl" in request] == []
    assert read_origin(distribution("b"))[0].endswith("/b-1.0-py3-none-any.whl")


def test_an_archive_that_changes_at_its_address_is_installed_again(shop, tmp_path):
    def lock(note):
        tree = source_tree(tmp_path / note, "b", "1.0", prelude=f"# {note}\n")
        files = {path.name: path.read_text() for path in tree.iterdir()}
        archive = shop.locked("b", "", make_sdist(shop.server.folder, "b", "1.0", files))
        Path("pylock.toml").write_text(
            'lock-version = "1.0"\ncreated-by = "other"\n[[packages]]\nname = "b"\n'
            f'archive = {{url = "{archive.sdist.url}", hashes.sha256 = "{archive.sdist.sha256}"}}\n'
        )

    lock("first")
    shop.apply("pylock.toml")
    assert_record_is_true(dist := distribution("b"))
    assert dist.direct_url and not (dist.path / "provenance_url.json").exists()
    lock("second")
    assert shop.apply("pylock.toml").changes == {("change", "b")}


def test_the_older_form_of_a_hash_in_direct_url_is_read(shop):
    shop.lock(shop.wheel("a"))
    shop.apply()
    (distribution("a").path / "provenance_url.json").unlink()
    record = {"url": "file:///a.whl", "archive_info": {"hash": "sha256=12ab"}}
    (distribution("a").path / "direct_url.json").write_text(json.dumps(record))
    assert read_origin(distribution("a")) == ("file:///a.whl", "12ab")


@pytest.mark.parametrize(("installer", "status"), [("rpm", 2), ("pip", 0)])
def test_only_an_interrupted_install_is_replaced_without_a_record(shop, installer, status):
    shop.lock(shop.wheel("a", "1.0"))
    shop.apply()
    (distribution("a").path / "RECORD").unlink()
    (distribution("a").path / "INSTALLER").unlink()
    (distribution("a").path / "INSTALLER").write_text(f"{installer}\n")
    shop.lock(shop.wheel("a", "2.0"))
    assert shop.run("--yes").status == status


def test_a_venv_whose_python_has_been_upgraded_under_it_is_refused(shop):
    (shop.folder / ".venv/bin").mkdir(parents=True)
    (shop.folder / "python3.12").touch()
    (shop.folder / ".venv/bin/python").symlink_to(shop.folder / "python3.12")
    (shop.folder / ".venv/pyvenv.cfg").write_text("version = 3.10.12\n")
    shop.lock(shop.wheel("a"), python="3.10")
    result = shop.run("--yes")
    assert result.status == 2 and "Python 3.10 that" in result.err
