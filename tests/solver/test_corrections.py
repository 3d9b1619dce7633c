"""What a source really has outranks what the knowledge base documents."""

import pytest
from msgspec.structs import replace

import gpufix
from gpufix.catalog import lookup as catalogs
from gpufix.errors import SourceUnreachable
from gpufix.lockfiles.files import read_lock
from support.locking import isolate, site_in, versions
from support.servers import dead_url
from support.stacks import build, catalog

ADA = {"gpu": "RTX 4090", "driver": "550", "python": "3.11"}
BLACKWELL = {"gpu": "RTX 5090", "driver": "575", "python": "3.11"}


def torch(version, cuda, archs="sm_86", **fields):
    index = f"cu{cuda.replace('.', '')}"
    place = {"source": "pytorch", "index": index, "local": index, "evidence": "documented"}
    return build(fields.pop("name", "torch"), version, cuda, archs, **place, **fields)


def nccl(version):
    return build("nvidia-nccl-cu12", version, "12")


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    with site_in(tmp_path / "site") as site:
        yield site


@pytest.fixture
def know(tmp_path, monkeypatch):
    """Makes the builds that it is given the only known ones."""
    monkeypatch.setattr(catalogs, "locate_shipped", lambda _: tmp_path / "known")
    return lambda *builds: catalog(tmp_path / "known", *builds)


def resolve(site, *specs, pytorch=None, **options):
    mirrors = [f"pypi={site.url}/simple", f"pytorch={pytorch or site.url + '/whl'}"]
    answer = gpufix.resolve(*specs, mirror=mirrors, **options)
    return answer.resolution, versions(read_lock(answer.written)) if answer.written else {}


@pytest.mark.parametrize("documented", [[], ["nvidia-nccl-cu12==2.32.7"]])
def test_a_wheels_real_pins_replace_the_documented_ones(site, know, documented):
    other = build("cupy-cuda12x", "13.0.0", "12.6", "sm_86", requires=["nvidia-nccl-cu12>=2.18"])
    know(torch("2.9.0", "12.6", requires=documented), other, nccl("2.29.3"), nccl("2.32.7"))
    site.add("torch", "2.9.0+cu126", "cu126", requires=["nvidia-nccl-cu12==2.29.3", "six"])
    site.add("cupy-cuda12x", "13.0.0", requires=other.requires)
    for name, version in [("nvidia-nccl-cu12", "2.29.3"), ("nvidia-nccl-cu12", "2.32.7")]:
        site.add(name, version)
    site.add("six", "1.0")
    answer, locked = resolve(site, "torch", "cupy-cuda12x", **ADA)
    assert (answer.status, locked["nvidia-nccl-cu12"]) == ("resolved", "2.29.3")


def test_a_real_pin_on_a_release_that_is_not_known_locks(site, know):
    know(torch("2.9.0", "12.6", requires=["nvidia-nccl-cu12==2.29.3"]), nccl("2.29.3"))
    site.add("torch", "2.9.0+cu126", "cu126", requires=["nvidia-nccl-cu12==2.29.4"])
    site.add("nvidia-nccl-cu12", "2.29.4")
    assert resolve(site, "torch", **ADA)[1]["nvidia-nccl-cu12"] == "2.29.4"


def test_a_makers_wheel_stays_tied_to_its_torch(site, know):
    scatter = torch("2.1.2", "12.6", name="torch-scatter", requires=["torch==2.8.*"])
    know(torch("2.8.0", "12.6"), torch("2.9.0", "12.6"), scatter)
    site.add("torch", "2.8.0+cu126", "cu126")
    site.add("torch", "2.9.0+cu126", "cu126")
    site.add("torch-scatter", "2.1.2+cu126", "cu126", requires=["torch"])
    assert resolve(site, "torch", "torch-scatter", **ADA)[1]["torch"] == "2.8.0+cu126"


def with_vision(*builds):
    vision = (replace(b, name="torchvision", requires=(f"torch=={b.version}",)) for b in builds)
    return (*builds, *(replace(b, version=f"0.{b.version[2:]}") for b in vision))


@pytest.mark.parametrize("spec", ["torch==2.20.0", "torch"])
def test_a_build_that_only_the_index_lists_is_found(site, know, spec):
    know(*with_vision(torch("2.19.0", "12.9", "sm_120"), torch("2.20.0", "13.0", "sm_120")))
    for release in ("19.0", "20.0"):
        site.add("torch", f"2.{release}+cu129", "cu129")
        site.add("torchvision", f"0.{release}+cu129", "cu129", requires=[f"torch==2.{release}"])
    answer, locked = resolve(site, spec, "torchvision", **BLACKWELL)
    assert locked == {"torch": "2.20.0+cu129", "torchvision": "0.20.0+cu129"}
    assert any("gpufix learn torch==2.20.0+cu129" in note for note in answer.notes)


def test_a_listed_build_has_no_gpu_that_its_release_dropped(site, know):
    know(torch("2.19.0", "12.9", "sm_70 sm_120"), torch("2.20.0", "13.0", "sm_120"))
    site.add("torch", "2.19.0+cu129", "cu129")
    site.add("torch", "2.20.0+cu129", "cu129")
    assert resolve(site, "torch", **BLACKWELL | {"gpu": "V100"})[1] == {"torch": "2.19.0+cu129"}


@pytest.fixture
def two_sources(site, know):
    know(build("torch", "2.8.0", "12.8", "sm_86"), torch("2.9.0", "12.6"))
    site.add("torch", "2.8.0")
    site.add("torch", "2.9.0+cu126", "cu126")


def test_without_a_source_that_is_down_the_others_answer(site, two_sources):
    with dead_url() as url:
        answer, locked = resolve(site, "torch", pytorch=url, **ADA)
    assert (answer.status, locked) == ("resolved", {"torch": "2.8.0"})
    assert any("cannot reach the source pytorch" in note for note in answer.notes)


@pytest.mark.parametrize(
    ("spec", "source"), [("torch", "pypi,pytorch"), ("torch==2.9.0", None)], ids=["named", "pinned"]
)
def test_a_source_that_is_needed_and_down_is_a_failure(site, two_sources, spec, source):
    with dead_url() as url, pytest.raises(SourceUnreachable):
        resolve(site, spec, pytorch=url, source=source, relax=True, **ADA)


def test_an_outage_does_not_move_a_lock(site, two_sources, tmp_path):
    assert resolve(site, "torch", **ADA)[1] == {"torch": "2.9.0+cu126"}
    with dead_url() as url, pytest.raises(SourceUnreachable):
        resolve(site, "torch", pytorch=url, **ADA)
    assert versions(read_lock(tmp_path / "pylock.toml")) == {"torch": "2.9.0+cu126"}


@pytest.mark.parametrize("spec", ["torchtext", "corpus"])
@pytest.mark.parametrize(
    ("gpu", "right"), [("A100", ("2.3.1", "0.18.0")), ("RTX 5090", ("2.9.0", "0.6.0"))]
)
def test_no_lock_holds_a_release_that_breaks_beside_its_torch(site, know, spec, gpu, right):
    releases = [
        build("torch", "2.3.1", "12.1", "sm_80"),
        build("torch", "2.9.0", "12.8", "sm_80 sm_120"),
        build("torchtext", "0.6.0", requires=["torch"]),
        build("torchtext", "0.18.0", requires=["torch>=2.3.0"]),
    ]
    know(*releases)
    for release in releases:
        site.add(release.name, release.version, requires=release.requires)
    site.add("corpus", "1.0", requires=["torchtext"])
    site.add("numpy", "1.26.4")
    locked = resolve(site, "torch", spec, source="pypi", **BLACKWELL | {"gpu": gpu})[1]
    assert (locked["torch"], locked["torchtext"]) == right


def test_a_proposal_that_does_not_lock_is_not_made(site, know):
    know(build("torch", "2.3.1", "12.1", "sm_80"), build("torch", "2.9.0", "12.8", "sm_120"))
    site.add("torch", "2.9.0")
    site.add("trainer", "1.0", requires=["torch<2.4"])
    answer, _ = resolve(site, "torch==2.3.1", "trainer", source="pypi", **BLACKWELL)
    assert (answer.status, answer.changes) == ("impossible", ())
    assert "trainer" in str(answer.findings)


@pytest.mark.parametrize(
    ("spec", "status"),
    [("booster", "resolved"), ("booster==2.0", "relaxed"), ("newcomer", "impossible")],
)
def test_a_release_that_brings_a_library_for_another_cuda_is_passed_over(site, know, spec, status):
    know(nccl("2.29.3"), build("nvidia-nccl-cu13", "2.32.7", "13"))
    site.add("nvidia-nccl-cu12", "2.29.3")
    site.add("nvidia-nccl-cu13", "2.32.7")
    site.add("booster", "1.0", requires=["nvidia-nccl-cu12"])
    site.add("booster", "2.0", requires=["nvidia-nccl-cu13"])
    site.add("newcomer", "1.0", requires=["nvidia-nccl-cu13"])
    answer, locked = resolve(site, spec, source="pypi", relax=True, **ADA)
    assert answer.status == status
    if locked:
        assert locked == {"booster": "1.0", "nvidia-nccl-cu12": "2.29.3"}
    else:
        assert answer.findings[0].cause == "driver-too-old"
