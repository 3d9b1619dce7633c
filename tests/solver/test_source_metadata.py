"""Sdists lock from what they state, and their build scripts run only if they state nothing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from gpufix.indexes.client import Indexes
from gpufix.indexes.uv import get_requested
from gpufix.solver.lock import lock_project
from gpufix.solver.pip.sdists import read_metadata, read_texts
from gpufix.solver.pip.uv_compile import fails_to_build, find_plain_versions
from support.locking import BACKEND, isolate, project, resolution, site_in, target
from support.sdists import make_sdist
from support.servers import lay_out_pypi

NEEDS_TORCH = {"setup.py": "import torch\nsetup(install_requires=work_it_out())"}
STATEMENTS = {
    "egg-info": NEEDS_TORCH
    | {
        "src/ext.egg-info/PKG-INFO": "",
        "src/ext.egg-info/requires.txt": 'a\n\n[:os_name=="nt"]\nwin\n\n[More:os_name!="nt"]\nb\n',
    },
    "PKG-INFO": NEEDS_TORCH
    | {
        "PKG-INFO": "Metadata-Version: 2.1\nName: ext\nVersion: 1.0\nRequires-Dist: a\n"
        "Requires-Dist: b; extra == 'more'\n"
    },
    "setup.cfg": {
        "setup.py": "import torch\nsetup()",
        "setup.cfg": "[options]\ninstall_requires =\n a\n[options.extras_require]\nmore = b\n",
    },
    "pyproject.toml": NEEDS_TORCH
    | {
        "pyproject.toml": '[project]\nname = "ext"\ndynamic = ["version"]\ndependencies = ["a"]\n'
        '[project.optional-dependencies]\nmore = ["b"]\n'
    },
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with site_in(tmp_path / "site") as site:
        for name in ("a", "b"):
            site.add(name, "1.0")
        yield site


def locked(site, *lines):
    return find_plain_versions(project(site.root.parent, *lines), target(), site.indexes())


@pytest.mark.parametrize("where", STATEMENTS)
def test_an_sdist_that_imports_torch_locks_from_what_it_states(site, where):
    lay_out_pypi(site.root, [make_sdist(site.root / "made", "ext", "1.0", STATEMENTS[where])])
    assert set(locked(site, "ext")) == {"ext", "a"}
    assert set(locked(site, "ext[more]")) == {"ext", "a", "b"}


def test_a_namesake_on_the_default_index_does_not_speak_for_a_private_sdist(site):
    for root, needs in ((site.root, "a"), (site.root / "private", "b")):
        files = NEEDS_TORCH | {"ext.egg-info/requires.txt": needs}
        lay_out_pypi(root, [make_sdist(root / "made", "ext", "1.0", files)])
    assert set(locked(site, "ext")) == {"ext", "a"}
    assert set(locked(site, f"--extra-index-url {site.url}/private/simple", "ext")) == {"ext", "b"}


def test_an_sdist_in_a_folder_is_read_again(site):
    for needs in ("a", "b"):
        files = NEEDS_TORCH | {"ext.egg-info/requires.txt": needs}
        folder = make_sdist(site.root / "made" / "own", "ext", "1.0", files).parent
        assert set(locked(site, f"--find-links {folder}", "ext")) == {"ext", needs}


def test_a_second_lock_needs_no_sdist(site):
    lay_out_pypi(site.root, [make_sdist(site.root / "made", "ext", "1.0", STATEMENTS["egg-info"])])
    first = locked(site, "ext")
    next(site.root.glob("packages/*/*/*/ext-*")).unlink()
    assert locked(site, "ext") == first


def test_it_works_beside_the_users_own_uv_settings(site, tmp_path, monkeypatch):
    lay_out_pypi(site.root, [make_sdist(site.root / "made", "ext", "1.0", STATEMENTS["egg-info"])])
    site.add("a", "2.0")
    monkeypatch.delenv("UV_NO_CONFIG")
    (tmp_path / "own.toml").write_text('resolution = "lowest"\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "own.toml"))
    assert locked(site, "ext") == {"ext": "1.0", "a": "1.0"}


def test_one_that_states_nothing_is_built_with_what_its_script_lacks(site):
    site.add("setuptools", "80.0", files={"pkg_resources.py": ""})
    site.add("setuptools", "90.0")
    system = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "b"\nbackend-path = ["."]'
    backend = "import pkg_resources\n" + BACKEND.format(name="old", version="1.0")
    files = {"pyproject.toml": system, "b.py": backend}
    lay_out_pypi(site.root, [make_sdist(site.root / "made", "old", "1.0", files)])
    assert locked(site, "old") == {"old": "1.0"}


@pytest.mark.parametrize("by_url", [False, True])
def test_a_backend_that_downloads_the_wheel_runs_only_as_a_last_resort(site, tmp_path, by_url):
    """Also once another sdist had to be built."""
    ran = tmp_path / "ran"
    backend = f"open({str(ran)!r}, 'w').close()\n" + BACKEND.format(name="big", version="1.0")
    site.add("wheel-stub", "1.0", files={"wheel_stub/buildapi.py": backend})
    system = '[build-system]\nrequires = ["wheel-stub"]\nbuild-backend = "wheel_stub.buildapi"'
    stub = make_sdist(site.root / "made", "big", "1.0", {"pyproject.toml": system})
    lay_out_pypi(site.root, [stub])
    system = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "b"\nbackend-path = ["."]'
    backend = BACKEND.format(name="old", version="1.0").replace(
        '1.0\\n"\n', '1.0\\nRequires-Dist: big"\n'
    )
    files = {"pyproject.toml": system, "b.py": backend}
    lay_out_pypi(site.root, [make_sdist(site.root / "made", "old", "1.0", files)])
    site.add("setuptools", "80.0")
    found = locked(site, f"big @ {stub.as_uri()}" if by_url else "old")
    assert (found, ran.exists()) == (
        ({}, True) if by_url else ({"old": "1.0", "big": "1.0"}, False)
    )


@pytest.mark.parametrize(
    ("files", "requires"),
    [
        ({"setup.py": "setup(name='ext')"}, ()),
        (NEEDS_TORCH | {"ext.egg-info/PKG-INFO": ""}, ()),
        (NEEDS_TORCH, None),
        ({"setup.py": "setup(**facts)"}, None),
        (NEEDS_TORCH | {"vendored/other.egg-info/requires.txt": "a"}, None),
        (NEEDS_TORCH | {"ext.egg-info/requires.txt": "not a requirement"}, None),
        ({"pyproject.toml": '[project]\ndynamic = ["dependencies"]'}, None),
        ({"pyproject.toml": "[[["}, None),
    ],
)
def test_silence_means_no_requirements_only_where_it_can_mean_nothing_else(
    tmp_path, files, requires
):
    stated = read_metadata(read_texts(make_sdist(tmp_path, "ext", "1.0", files)), "ext", "1.0")
    assert (stated and stated.requires_dist) == requires


def test_a_damaged_archive_states_nothing(tmp_path):
    path = make_sdist(tmp_path, "ext", "1.0", STATEMENTS["egg-info"])
    path.write_bytes(path.read_bytes()[:40])
    assert read_metadata(read_texts(path), "ext", "1.0") is None


@given(st.text("ab[]:;=<1 \n\"'"))
def test_any_requires_file_gives_valid_requirements_or_none(text):
    stated = read_metadata({"ext.egg-info/requires.txt": text}, "ext", "1.0")
    assert stated is None or all(map(Requirement, stated.requires_dist))


@pytest.mark.network
def test_real_sdists_that_import_torch_or_pkg_resources(tmp_path):
    lines = ("torch-scatter==2.1.2", "visdom==0.1.8.9")
    found = find_plain_versions(project(tmp_path, *lines), target(), Indexes())
    assert {"torch-scatter", "visdom", "tornado"} <= set(found)
    assert "torch" not in found


def test_what_an_sdist_has_stated_does_not_hide_that_its_build_fails(site):
    files = {"setup.py": "raise SystemExit('no libavformat')", "ext.egg-info/requires.txt": "a"}
    lay_out_pypi(site.root, [make_sdist(site.root / "made", "ext", "1.0", files)])
    site.add("setuptools", "80.0")
    indexes = site.indexes()
    lock = lock_project(project(site.root.parent, "ext"), resolution(), indexes, conda=False)
    assert fails_to_build([p for p in lock.pip if p.name == "ext"], target(), indexes)


@pytest.mark.network
def test_a_second_run_of_uv_does_not_ask_its_own_index_again(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    first, second = Indexes(), Indexes()
    if not first.is_default_built_in:
        pytest.skip("a setting of this machine names the default index")
    for indexes in (first, second):
        assert "six" in find_plain_versions(project(tmp_path, "six"), target(), indexes)
    assert get_requested(first) and not get_requested(second)
