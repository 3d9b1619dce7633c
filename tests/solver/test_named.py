"""A package that the project names outranks the newest stack."""

import pytest

import gpufix
from gpufix.catalog import lookup as catalogs
from gpufix.lockfiles.files import read_lock
from gpufix.solver.rules import dependents
from support.locking import isolate, site_in, versions
from support.stacks import build, catalog

CUBLAS = "nvidia-cublas-cu12"


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogs, "locate_shipped", lambda _: tmp_path / "known")
    known = [build("torch", release, "12.6", "sm_86") for release in ("2.7.0", "2.8.0", "2.9.0")]
    known += [build("torch", "2.10.0", "13.0", "sm_86")]
    known += [build("cupy-cuda12x", "13.0.0", "12.6", "sm_86", needs=["libcublas.so.12"])]
    known += [build(CUBLAS, v, "12", provides=["libcublas.so.12"]) for v in ("12.6.1", "12.6.2")]
    catalog(tmp_path / "known", *known)
    with site_in(tmp_path / "site") as site:
        for one in known:
            site.add(one.name, one.version)
        site.add("server", "1.0", requires=["torch"])
        site.add("server", "2.0", requires=["torch==2.8.0"])
        site.add("server", "3.0", requires=["torch==2.10.0"])
        yield site


def resolve(site, *specs):
    on = {"gpu": "RTX 3090", "driver": "550", "python": "3.11"}
    answer = gpufix.resolve(*specs, mirror=[f"pypi={site.url}/simple"], source="pypi", **on)
    return answer.resolution, versions(read_lock(answer.written))


@pytest.mark.parametrize("specs", ["server", "torch server", "server torch>=2.7"])
def test_the_newest_release_that_fits_gets_its_own_torch(site, specs):
    answer, locked = resolve(site, *specs.split())
    assert (answer.status, locked) == ("resolved", {"server": "2.0", "torch": "2.8.0"})
    assert sum("newest server" in note for note in answer.notes) == 1


def test_a_pin_on_torch_outranks_an_open_package(site):
    assert resolve(site, "torch==2.9.0", "server")[1] == {"server": "1.0", "torch": "2.9.0"}


def test_no_draft_is_made_where_uv_keeps_its_first_choices(site, monkeypatch):
    site.add("trainer", "1.0", requires=["torch"])
    site.add("trainer", "2.0", requires=["torch"])
    monkeypatch.setattr(dependents, "make_draft", pytest.fail)
    assert resolve(site, "torch", "trainer")[1] == {"trainer": "2.0", "torch": "2.9.0"}


def test_a_brought_package_takes_the_library_that_its_dependent_pins(site, monkeypatch):
    site.add("learner", "1.0", requires=["cupy-cuda12x"])
    site.add("learner", "2.0", requires=["cupy-cuda12x", f"{CUBLAS}==12.6.1"])
    monkeypatch.setattr(dependents, "make_draft", pytest.fail)
    locked = resolve(site, "learner")[1]
    assert (locked["learner"], locked[CUBLAS]) == ("2.0", "12.6.1")


@pytest.mark.parametrize(
    ("line", "name"), [("cupy", "cupy-cuda12x"), ("cupy<13", "cupy")], ids=["wheel", "none"]
)
def test_a_dependent_of_plain_cupy_gets_the_wheel_of_a_release_that_it_accepts(site, line, name):
    site.add_sdist("cupy", "5.0.0")
    site.add_sdist("cupy", "13.0.0")
    site.add("filter", "1.0", requires=[line])
    answer, locked = resolve(site, "filter")
    assert [found for found in locked if "cupy" in found] == [name]
    assert not answer.changes
    assert any(f"{name} stands in for cupy" in note for note in answer.notes) == (name != "cupy")
