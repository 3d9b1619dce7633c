"""pylock.toml against its specification: what gpufix writes, and what other tools write."""

import msgspec
import pytest
from packaging.pylock import Pylock

from gpufix.errors import InputError
from gpufix.lockfiles.files import read_lock
from gpufix.lockfiles.model import Lock, PipPackage
from gpufix.output.files import write_lock
from gpufix.output.header import make_header
from gpufix.project.files import read_project
from gpufix.project.model import Selection
from support.locking import resolution, target, versions

DIGEST, COMMIT = "ab" * 32, "c" * 40


def package(name, *lines, hashes=f'sha256 = "{DIGEST}"'):
    wheel = f'{{url = "https://a.test/{name}-1.0-py3-none-any.whl", hashes = {{{hashes}}}}}'
    head = ["[[packages]]", f'name = "{name}"', 'version = "1.0"', f"wheels = [{wheel}]"]
    return "\n".join([*head, *lines])


@pytest.fixture
def foreign(tmp_path):
    def written(*lines, version="1.0"):
        path = tmp_path / "pylock.toml"
        path.write_text("\n".join([f'lock-version = "{version}"', 'created-by = "other"', *lines]))
        return path

    return written


def test_a_commit_has_no_version_of_its_own(tmp_path):
    cloned = PipPackage(name="a", version="2.0", direct=f"a @ git+https://a.test/a@{COMMIT}")
    lock = Lock(header=make_header(resolution()), pip=(cloned,))
    write_lock(path := tmp_path / "pylock.toml", lock)
    (valid,) = Pylock.from_dict(msgspec.toml.decode(path.read_text())).packages
    assert (valid.version, valid.vcs.commit_id) == (None, COMMIT)
    assert read_lock(path) == lock


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (package("a", 'requires-python = ">=3.13"'), "a needs Python >=3.13, not 3.12"),
        (package("a", 'directory = {path = "a"}'), "a has more than one source"),
        (package("a", "marker = \"extra == 'x'\""), "cannot use 'extra'"),
        ('[[packages]]\nname = "a"\nvcs = {type = "git", url = "https://a.test/a"}', "commit-id"),
        ('[[packages]]\nname = "a"\ndirectory = {editable = true}', "a url or a path"),
        (
            '[[packages]]\nname = "a"\narchive = {url = "https://a.test/a", subdirectory = "b"}',
            "SHA-256",
        ),
    ],
)
def test_what_an_installer_must_refuse(foreign, text, problem):
    with pytest.raises(InputError, match=problem):
        read_lock(foreign(text), target("3.12"))


@pytest.mark.parametrize("python", ["==3.12", "==3.12.4", ">=3.10,<3.12.5"])
def test_a_patch_release_is_of_the_targets_python(foreign, python):
    path = foreign(f'requires-python = "{python}"', package("a"))
    assert versions(read_lock(path, target("3.12"))) == {"a": "1.0"}
    with pytest.raises(InputError, match="needs Python"):
        read_lock(path, target("3.13"))


def test_a_hash_may_be_in_capitals(foreign):
    path = foreign(package("a", hashes=f'SHA256 = "{DIGEST.upper()}"'))
    assert read_lock(path, target()).pip[0].wheels[0].sha256 == DIGEST


def test_markers_choose_the_extras_and_groups(foreign):
    path = foreign(
        'extras = ["plots"]\ndependency-groups = ["dev"]\ndefault-groups = ["default"]',
        package("a", "marker = \"'default' in dependency_groups\""),
        package("b", "marker = \"'Dev' in dependency_groups and os_name == 'posix'\""),
        package("c", "marker = \"'plots' in extras\""),
        package("d", "marker = \"'plots' not in extras\""),
    )

    def lines(*chosen):
        return [e.text for e in read_project([path], selection=Selection(*chosen)).entries]

    assert list(versions(read_lock(path, target()))) == ["a", "d"]
    assert lines() == ["a==1.0", "d==1.0"]
    assert lines(("plots",), ("dev",)) == ["a==1.0", 'b==1.0 ; os_name == "posix"', "c==1.0"]


def test_a_newer_major_version_is_no_project_either(foreign):
    assert read_project([foreign(package("a"), version="1.1")]).entries
    with pytest.raises(InputError, match="lock-version 1"):
        read_project([foreign(package("a"), version="2.0")])
