import pytest

from gpufix.conflicts import BuildsUnavailable, LockConflict
from gpufix.solver.lock import lock_project
from support.locking import TAG, choice, isolate, project, resolution, site_in, versions

FOR_TESTS = 'checker; extra == "tests"'


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with site_in(tmp_path / "site") as site:
        for name in ("six", "checker", "unrecorded"):
            site.add(name, "1.0")
        yield site


@pytest.fixture
def lock(site, tmp_path):
    def lock(*lines):
        torch = choice("torch", "2.2.2", evidence="measured", requires=("six>=1",))
        wanted = project(tmp_path, "torch", *lines)
        return versions(lock_project(wanted, resolution(torch), site.indexes(), conda=False))

    return lock


def test_uv_runs_once_if_the_wheel_says_what_was_recorded(site, lock):
    site.add("torch", "2.2.2", tag=TAG, requires=["Six (>=1)", FOR_TESTS])
    assert lock().keys() == {"torch", "six"}
    assert site.server.paths.count("/simple/six/") == 1


def test_the_wheel_outranks_the_record(site, lock):
    site.add("torch", "2.2.2", tag=TAG, requires=["unrecorded"])
    assert lock().keys() == {"torch", "unrecorded"}
    assert "/simple/six/" in site.server.paths  # The early run asked.


def test_a_conflict_with_the_record_alone_is_none(site, lock):
    site.add("six", "0.9")
    site.add("torch", "2.2.2", tag=TAG, requires=["six"])
    assert lock("six==0.9")["six"] == "0.9"


@pytest.mark.parametrize("extra", ["tests", "rare"])
def test_a_dependent_gets_an_extra_that_was_not_recorded(site, lock, extra):
    site.add("torch", "2.2.2", tag=TAG, requires=["six>=1", f'checker; extra == "{extra}"'])
    site.add("trainer", "1.0", requires=[f"torch[{extra}]"])
    assert lock("trainer").keys() == {"torch", "six", "trainer", "checker"}


def test_a_real_conflict_is_reported(site, lock):
    site.add("six", "0.9")
    site.add("torch", "2.2.2", tag=TAG, requires=["six>=1"])
    with pytest.raises(LockConflict, match="six"):
        lock("six==0.9")


def test_a_build_that_the_index_lacks_is_reported(lock):
    with pytest.raises(BuildsUnavailable):
        lock()
