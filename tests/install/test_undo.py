import io
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.cli.main import main
from gpufix.transactions import record
from gpufix.transactions.transaction import Transaction
from support.applying import Result, contents
from support.forge import SITE

PACKAGES = Path(".venv", SITE)
SITE_CACHE = Path(SITE, "__pycache__")


@pytest.fixture
def undo(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))

    def run(*words):
        capsys.readouterr()
        return Result(main(["undo", *words]), *capsys.readouterr())

    return run


def losses(undo):
    return {(x["what"], Path(x["name"]).name) for x in undo("--dry-run", "--json").json["losses"]}


def test_it_restores_every_byte_offline_after_the_new_packages_have_run(shop, before, undo):
    shop.python("import pip")  # The bytecode of a package that stays is not for undo to remove.
    before = contents(".venv")
    shop.apply()
    shop.python("import a.only_2.part, clash, pip")
    assert shop.apply().json["status"] == "unchanged"
    shop.server.requests.clear()
    result = undo("--yes", "--json")
    assert result.changes == {("change", "a"), ("remove", "b")}
    # The bytecode of clash.py was replaced when the other clash.py ran, so it is gone.
    restored = {path: v for path, v in before.items() if SITE_CACHE not in (path, path.parent)}
    assert (contents(".venv"), shop.server.requests) == (restored, [])
    assert undo("--yes", "--json").json["status"] == "nothing"


def test_a_large_package_goes_and_comes_back_around_the_files_of_others(shop, undo, tmp_path):
    def release(version, *more):
        names = (f"big/{part}/{n}.py" for part in (f"v{version}", *more) for n in range(260))
        return shop.wheel("big", version, files=dict.fromkeys(names, version))

    shop.lock(release("1", "both", "noted", "linked"))
    shop.apply("--no-undo")
    (note := PACKAGES / "big/noted/notes.txt").write_text("mine")
    (PACKAGES / "big/linked").symlink_to((PACKAGES / "big/linked").rename(tmp_path / "elsewhere"))
    before, outside = contents(".venv"), contents(tmp_path / "elsewhere")
    shop.lock(release("2", "both"))
    shop.apply()
    assert list(note.parent.iterdir()) == [note] and not (PACKAGES / "big/v1").exists()
    assert undo("--yes").status == 0
    assert (contents(".venv"), contents(tmp_path / "elsewhere")) == (before, outside)


@pytest.mark.parametrize(("words", "status"), [((), 2), (("--dry-run",), 0)])
def test_without_consent_it_only_shows_the_plan(shop, before, undo, words, status):
    shop.apply()
    applied, result = contents(".venv"), undo(*words)
    assert (result.status, contents(".venv")) == (status, applied) and "2.0 -> 1.0" in result.out


def test_later_packages_that_need_what_goes_are_named(shop, before, undo):
    shop.apply()
    shop.wheel("late", requires=["a>=2", "b", "never-installed"])
    shop.wheel("easy", requires=["a>=1"])
    shop.uv("install", "--no-deps", "late", "easy")
    assert undo("--dry-run", "--json").json["breaks"] == ["late needs a>=2", "late needs b"]
    assert "late needs a>=2" in undo("--yes").out


def test_an_environment_that_apply_made_is_removed(shop, undo):
    shop.lock(shop.wheel("a"))
    shop.apply("--env", "deep/env")
    shop.python("import a, pip", "deep/env")
    assert "undo removes it" in undo("--yes", "--env", "deep/env").out
    assert not Path("deep").exists()


def edit_keeping_size_and_time(path):
    found = path.stat()
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda _: edit_keeping_size_and_time(PACKAGES / "clash.py"), ("edited", "clash.py")),
        (lambda _: (PACKAGES / "clash.py").unlink(), ("deleted", "clash.py")),
        (lambda s: (s.wheel("a", "3.0"), s.uv("install", "a==3.0")), ("installed", "a 3.0")),
    ],
    ids=["edit", "deletion", "upgrade"],
)
def test_later_work_is_named_and_lost_only_by_force(shop, before, undo, change, named):
    shop.apply()
    change(shop)
    changed = contents(".venv")
    assert losses(undo) == {named}
    assert (undo("--yes").status, contents(".venv")) == (2, changed)
    assert undo("--force").status == 0
    assert {p: x for p, x in contents(".venv").items() if p.name != ".lock"} == {
        p: x for p, x in before.items() if p.name != ".lock"
    }


@pytest.mark.parametrize(("answer", "version"), [("y", "1.0"), ("", "2.0")])
def test_a_terminal_is_asked_about_losses_despite_yes(shop, before, answer, version):
    shop.apply()
    (PACKAGES / "clash.py").write_text("mine")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    subprocess.run([sys.executable, "-m", "gpufix", "undo", "--yes"], stdin=terminal)
    assert shop.installed()["a"] == version


def test_an_unrelated_package_survives_even_in_a_folder_that_apply_made(shop, before, undo):
    shop.lock(shop.wheel("one", files={"space/__init__.py": "", "space/one.py": ""}))
    shop.apply()
    shop.wheel("two", files={"space/__init__.py": "", "space/two.py": ""})
    shop.uv("install", "two")
    assert undo("--yes").status == 0
    assert {path.name for path in (PACKAGES / "space").iterdir()} == {"__init__.py", "two.py"}
    assert shop.installed() == {"a": "1.0", "other": "1.0", "two": "1.0"}


@pytest.mark.parametrize("later", ["nothing", "edit", "upgrade"])
def test_a_file_that_two_versions_share(shop, undo, later):
    versions = [shop.wheel("a", v, files={"a/same.py": "x = 1" * 999}) for v in ("1.0", "2.0")]
    shop.lock(versions[0])
    shop.apply("--no-undo")
    before = contents(PACKAGES)
    shop.lock(versions[1])
    shop.apply()
    if later == "edit":
        (PACKAGES / "a/same.py").write_text("mine")
    elif later == "upgrade":
        shop.wheel("a", "3.0")
        shop.uv("install", "a==3.0")
    assert undo("--yes" if later == "nothing" else "--force").status == 0
    assert contents(PACKAGES) == before


def test_an_old_binary_that_was_edited_through_another_link_is_not_restored(shop, undo):
    shop.lock(shop.wheel("a", "1.0", files={"big.so": b"\0a" * 2**20}))
    shop.apply()
    os.link(PACKAGES / "big.so", "twin")
    shop.lock(shop.wheel("a", "2.0"))
    shop.apply()
    edit_keeping_size_and_time(Path("twin"))
    applied, result = contents(".venv"), undo("--force")
    assert (result.status, contents(".venv")) == (3, applied) and "big.so" in result.err
    assert undo("--drop", "--yes").status == 0 and not Path(".venv/.gpufix").exists()


def test_a_patch_from_before_the_apply_comes_back(shop, before, undo):
    path = PACKAGES / "a/__init__.py"
    path.write_bytes(path.read_bytes().swapcase())
    os.link(path, "twin")
    patched = contents(".venv")
    shop.apply()
    Path("twin").unlink()
    assert (undo("--yes").status, contents(".venv")) == (0, patched)


def test_files_that_a_record_or_their_times_vouch_for_are_not_hashed(shop, undo, monkeypatch):
    shop.lock(shop.wheel("a", "1.0", files={"big.so": "1"}))
    shop.apply("--no-undo")
    shop.lock(shop.wheel("a", "2.0", files={"big.so": "2"}))
    hashed, sha256 = [], record.sha256
    monkeypatch.setattr(record, "sha256", lambda path: hashed.append(path) or sha256(path))
    shop.apply()
    assert undo("--yes").status == 0 and (PACKAGES / "big.so").read_text() == "1"
    assert hashed and not any(path.endswith("big.so") for path in hashed)


def test_no_undo_keeps_nothing_and_ends_the_earlier_record(shop, before, undo):
    shop.apply()
    shop.lock(shop.wheel("c"))
    shop.apply("--no-undo")
    assert not Path(".venv/.gpufix").exists()
    assert undo("--yes", "--json").json["status"] == "nothing"


def test_a_copy_of_the_environment_can_be_undone(shop, before, undo):
    shop.apply()
    shutil.copytree(".venv", "copy", symlinks=True)
    assert (undo("--yes", "--env", "copy").status, contents("copy")) == (0, before)


FORMAT_1 = """{"format": 1, "started": 1, "created": null, "packages": [],
 "steps": [{"action": "change", "name": "a", "installer": "pip", "from": "1", "to": "2",
            "size": null, "reason": ""}],
 "paths": {"a.py": [
   [33188, "cba06b5736faf67e54b07b561eae94395e774c517a7d910a54369e1263ccfbd4", 3, 1, 1],
   [33188, "11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437", 3, 1, 1],
   "snapshot/0000"]}}"""


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        (FORMAT_1, 0, "2 -> 1"),
        (FORMAT_1.replace('"format": 1', '"format": 2'), 2, "newer gpufix"),
        (FORMAT_1[:99], 2, "damaged"),
    ],
    ids=["format 1", "newer", "cut"],
)
def test_a_stored_record(tmp_path, undo, text, status, said):
    files = {"pyvenv.cfg": "", "a.py": "new", ".gpufix/0001/snapshot/0000/a.py": "old"}
    for name, content in {**files, ".gpufix/0001/record.json": text}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o644)
    result = undo("--yes", "--env", str(tmp_path))
    assert result.status == status and said in result.out + result.err
    assert (tmp_path / "a.py").read_text() == ("new" if status else "old")


def test_a_swap_between_pip_and_conda_keeps_only_their_files(shop, forge, undo, monkeypatch):
    wheel = shop.wheel("torch", "99.0", files={"torch/__init__.py": "", "torch/x": ""})
    forge.lock([forge.distribution("six", "1.0")], [wheel])
    shop.apply("--no-undo")
    before = contents(".venv")
    notice = {"bin/.kit-post-link.sh": 'echo "A licence." >> "$PREFIX/.messages.txt"\n'}
    kit = forge.locked(forge.channel.add("kit", "1", files=notice), ())
    newer = [forge.distribution("pytorch", "99.0", pypi="torch"), forge.distribution("six", "2.0")]
    forge.lock([kit, *newer])
    monkeypatch.delattr(Transaction, "protect_everything")
    shop.apply()
    shop.python("import torch, six")
    assert (undo("--yes").status, contents(".venv")) == (0, before)


def test_what_a_link_script_does_is_undone(shop, forge, undo):
    forge.lock([forge.distribution("six", "1.0")])
    shop.apply("--no-undo")
    before = contents(".venv")
    script = f'echo "# more" >> "$PREFIX/{SITE}/six/__init__.py"\nmkdir "$PREFIX/made"\n'
    path = forge.channel.add("busy", "1", files={"bin/.busy-post-link.sh": script})
    forge.lock([forge.locked(path, ())])
    shop.apply()
    assert Path(".venv/made").is_dir()
    assert (undo("--yes").status, contents(".venv")) == (0, before)


def test_condas_later_revisions_stay_in_its_history(shop, forge, undo):
    forge.lock([forge.distribution("six", "1.0")])
    shop.apply()
    history = Path(".venv/conda-meta/history")
    past, later = history.read_text(), "==> 2030-01-01 00:00:00 <==\n+forge::other-1-0\n"
    forge.lock([forge.distribution("six", "2.0")])
    shop.apply()
    history.write_text(history.read_text() + later)
    assert (undo("--yes").status, history.read_text()) == (0, past + later)


def test_applying_again_asks_no_server_for_a_cached_wheel(shop, before, undo):
    shop.apply()
    undo("--yes")
    shop.server.requests.clear()
    shop.apply()
    assert shop.installed()["a"] == "2.0" and not shop.server.requests
