"""A screened package that does not fit moves, or its torch does."""

import pytest

import gpufix
from gpufix.catalog import lookup as catalogs
from gpufix.fit import PLUG_IN
from gpufix.lockfiles.files import read_lock
from gpufix.solver import screened_releases
from support.compilers import c_library, cuda_library
from support.locking import isolate, site_in, versions
from support.stacks import build, catalog

NATIVE = "py3-none-manylinux_2_17_x86_64"
CUBLAS = "nvidia-cublas-cu12"


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    """Libraries by what they hold or link. The GPU is an A100, and has only CUDA 12."""
    folder = tmp_path_factory.mktemp("binaries")
    runtime = c_library(folder / "libcudart.so.12")
    made = {
        arch: cuda_library(folder / arch / "_C.so", [arch], links=[runtime])
        for arch in ("sm_75", "sm_80", "sm_90", "compute_75")
    }
    for name in ("libcudart.so.13", "libcublas.so.12", "libtorch_cpu.so"):
        made[name] = c_library(folder / f"with-{name}" / "_C.so", links=[c_library(folder / name)])
    nccl = c_library(folder / "libnccl.so.2")
    made[nccl.name] = cuda_library(folder / "with-nccl" / "_C.so", ["sm_80"], links=[nccl])
    return {name: path.read_bytes() for name, path in made.items()}


@pytest.fixture
def site(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUFIX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(catalogs, "locate_shipped", lambda _: tmp_path / "known")
    held = {"provides": ["libcudart.so.12"]}
    known = [build("torch", f"2.{n}.0", "12.6", "sm_80", **held) for n in (1, 2, 3)]
    known += [build(CUBLAS, "12.6.1", "12", provides=["libcublas.so.12"])]
    known += [build("nvidia-nccl-cu13", "2.30.0", "13")]
    catalog(tmp_path / "known", *known)
    with site_in(tmp_path / "site") as site:
        for one in known:
            site.add(one.name, one.version)
        yield site


@pytest.fixture
def publish(site, binaries):
    def add(name, release, kind, requires=(), file="_C.so"):
        files = {f"{name}/{file}": binaries[kind], f"{name}/__init__.py": f"v = {release!r}"}
        site.add(name, release, tag=NATIVE, files=files, requires=requires)

    return add


@pytest.fixture
def read(monkeypatch):
    """The releases whose wheels the search has asked for."""
    found, screen = [], screened_releases.screen_wheel

    def spy(file, *rest):
        found.append(file.filename.split("-")[1])
        return screen(file, *rest)

    monkeypatch.setattr(screened_releases, "screen_wheel", spy)
    return found


def resolve(site, specs, **options):
    on = {"gpu": "A100", "driver": "535", "python": "3.11", "source": "pypi", **options}
    answer = gpufix.resolve(*specs.split(), mirror=[f"pypi={site.url}/simple"], **on)
    return answer.resolution, versions(read_lock(answer.written)) if answer.written else {}


def test_the_newest_release_that_fits_is_found_without_reading_each(site, publish, read):
    for n in range(1, 25):
        publish("kernels", f"{n}.0", "sm_75" if n < 4 else "sm_80" if n < 16 else "libcudart.so.13")
    answer, locked = resolve(site, "torch kernels")
    assert (answer.status, locked) == ("resolved", {"torch": "2.3.0", "kernels": "15.0"})
    assert len(read) < 9
    [note] = [note for note in answer.notes if "kernels" in note]
    assert "kernels 24.0" in note and "CUDA 13" in note


def test_metadata_rules_a_release_out_before_its_bytes_are_read(site, publish, read):
    publish("kernels", "1.0", "sm_80")
    for n in range(2, 6):
        publish("kernels", f"{n}.0", "libcudart.so.13", ["nvidia-nccl-cu13"] * (n < 5))
    assert resolve(site, "torch kernels")[1]["kernels"] == "1.0"
    assert read == ["1.0"]


def test_the_answer_says_when_the_search_reached_its_bound(site, publish, read, monkeypatch):
    monkeypatch.setattr(screened_releases, "MOST_WHEELS", 1)
    for n in range(1, 6):
        publish("kernels", f"{n}.0", "sm_80" if n == 1 else "sm_90")
    answer, locked = resolve(site, "torch kernels")
    assert (answer.status, locked, read) == ("impossible", {}, ["4.0"])
    assert any("Not every release was checked" in note for note in answer.notes)


def test_few_older_releases_are_read_where_the_gpu_is_too_new(site, publish, read):
    for n in range(1, 13):
        publish("kernels", f"{n}.0", "sm_75")
    answer, _ = resolve(site, "torch kernels")
    assert (answer.status, read) == ("impossible", ["11.0", "9.0", "5.0"])
    assert answer.findings[0].cause == "gpu-arch-unsupported"


def test_the_last_release_with_ptx_serves_a_gpu_that_is_too_new(site, publish):
    for n in range(1, 11):
        publish("kernels", f"{n}.0", "compute_75" if n < 6 else "sm_75")
    assert resolve(site, "torch kernels", driver="580")[1]["kernels"] == "5.0"


def test_a_release_without_gpu_code_is_no_way_out(site, publish):
    site.add("kernels", "1.0")
    publish("kernels", "2.0", "sm_90")
    answer, _ = resolve(site, "torch kernels")
    assert answer.status == "impossible"
    assert any("Its release 1.0 has no compiled part" in note for note in answer.notes)


def test_a_note_tells_of_an_old_release_that_the_stack_forces(site):
    site.add("server", "1.0", requires=["torch"])
    site.add("server", "2.0", requires=["torch==2.9.0"])
    answer, locked = resolve(site, "torch server")
    assert locked["server"] == "1.0"
    assert any("2.0 requires torch==2.9.0" in note for note in answer.notes)


@pytest.mark.parametrize(
    ("code", "is_placeholder"),
    [("# Sorry.\nraise ImportError('see the README')", True), ("if 0:\n    raise OSError", False)],
)
def test_a_first_release_that_only_raises_is_a_placeholder(site, code, is_placeholder):
    site.add("comms", "0.0.1", files={"comms/__init__.py": code})
    pinned, unpinned = (resolve(site, f"torch comms{pin}")[0] for pin in ("==0.0.1", ""))
    assert pinned.status == "resolved"
    assert any("placeholder" in note for note in pinned.notes) == is_placeholder
    assert (unpinned.status == "impossible") == is_placeholder
    assert not any("placeholder" in note for note in unpinned.notes)


@pytest.mark.parametrize("pinned", ["1.0", "4.0"])
def test_a_pin_moves_only_as_a_proposal(site, publish, pinned):
    for n, kind in enumerate(["sm_75", "sm_80", "sm_80", "sm_90"], 1):
        publish("kernels", f"{n}.0", kind)
    nearest = {"1.0": "2.0", "4.0": "3.0"}[pinned]
    answer, locked = resolve(site, f"torch kernels=={pinned}")
    assert (answer.status, locked) == ("impossible", {})
    [change] = answer.changes
    assert (change.name, change.before, change.after) == ("kernels", pinned, nearest)
    assert "has no code for the A100" in change.reason
    relaxed, locked = resolve(site, f"torch kernels=={pinned}", relax=True)
    assert (relaxed.changes, locked["kernels"]) == (answer.changes, nearest)


def test_a_dependent_goes_back_with_its_kernels_and_gets_its_own_torch(site, publish):
    site.add("server", "0.1", requires=["torch"])
    for n, kind in enumerate(["sm_80", "sm_80", "libcudart.so.13"], 1):
        publish("kernels", f"{n}.0", kind)
        site.add("server", f"{n}.0", requires=[f"kernels=={n}.0", f"torch==2.{n}.0"])
    assert resolve(site, "server")[1] == {"server": "2.0", "kernels": "2.0", "torch": "2.2.0"}


@pytest.fixture
def graphs(publish):
    """Each release holds a library for one torch, and the newest torch has none."""
    for n in (1, 2):
        publish("graphs", f"{n}.0", "libtorch_cpu.so", file=f"libgraphs_pytorch_2.{n}.0.so")


@pytest.mark.parametrize(
    ("specs", "pair"),
    [
        ("torch graphs", ("2.2.0", "2.0")),
        ("torch graphs==1.0", ("2.1.0", "1.0")),
        ("torch==2.1.0 graphs", ("2.1.0", "1.0")),
    ],
)
def test_an_extension_and_torch_become_the_newest_pair(site, graphs, specs, pair):
    answer, locked = resolve(site, specs)
    assert (answer.status, locked["torch"], locked["graphs"]) == ("resolved", *pair)


def test_a_pin_on_torch_moves_for_an_extension_only_as_a_proposal(site, graphs):
    answer, locked = resolve(site, "torch==2.3.0 graphs")
    assert (answer.status, locked) == ("impossible", {})
    [change] = answer.changes
    assert (change.name, change.after) == ("torch", "2.2.0")
    assert "graphs 2.0" in change.reason and "graphs 2.0" in answer.findings[0].summary
    assert resolve(site, "torch==2.3.0 graphs", relax=True)[1]["torch"] == "2.2.0"


@pytest.mark.parametrize("other", ["atoms", "trees"])
def test_two_extensions_meet_at_a_torch_that_both_have(site, graphs, publish, other):
    publish(other, "1.0", "libtorch_cpu.so", file="libops_pytorch_2.1.0.so")
    assert resolve(site, f"graphs {other} torch")[1] == {
        "torch": "2.1.0",
        "graphs": "1.0",
        other: "1.0",
    }


def test_no_named_package_goes_back_for_the_torch_of_one_that_comes_with_it(site, graphs):
    site.add("server", "1.0", requires=["graphs", "torch==2.2.0"])
    site.add("server", "2.0", requires=["graphs", "torch==2.3.0"])
    answer, locked = resolve(site, "server")
    assert locked == {"server": "2.0", "graphs": "2.0", "torch": "2.3.0"}
    assert [(f.severity, f.packages[0]) for f in answer.findings] == [("warning", "graphs")]


def test_an_open_torch_that_nobody_names_follows_a_brought_extension(site, graphs):
    site.add("trainer", "1.0", requires=["graphs", "torch"])
    assert resolve(site, "trainer")[1]["torch"] == "2.2.0"


@pytest.mark.parametrize(
    ("name", "own", "status"),
    [
        ("bindings", "libcublas.so.12", "impossible"),
        ("simulator-gpu", "sm_80", "impossible"),
        ("server", "sm_80", "resolved"),
    ],
)
def test_brought_kernels_refuse_a_package_that_rests_on_them(site, publish, name, own, status):
    publish("kernels", "1.0", "sm_90")
    publish(name, "1.0", own, ["kernels"])
    answer, _ = resolve(site, f"torch {name}")
    assert (answer.status, answer.findings[0].packages) == (status, ("kernels",))


def test_a_library_that_a_wheel_links_and_does_not_require_is_added(site, publish):
    publish("solver", "1.0", "libcublas.so.12")
    answer, locked = resolve(site, "solver")
    assert (answer.status, locked) == ("resolved", {"solver": "1.0", CUBLAS: "12.6.1"})


@pytest.mark.parametrize(("driver", "suggested"), [("580", True), ("535", False)])
def test_a_name_for_a_newer_cuda_is_suggested_where_code_lacks(site, publish, driver, suggested):
    publish("kernels-cu12", "1.0", "sm_75")
    answer, _ = resolve(site, "kernels-cu12", driver=driver)
    assert answer.status == "impossible"
    assert any("A name like kernels-cu13" in note for note in answer.notes) == suggested


@pytest.mark.parametrize(
    ("marker", "status"), [("; extra == 'cuda'", "resolved"), ("", "impossible")]
)
def test_a_back_end_whose_libraries_are_an_extra_is_optional(
    site, binaries, tmp_path, marker, status
):
    plain = c_library(tmp_path / "libcpu.so").read_bytes()
    files = {"chat/libgpu.so": binaries["sm_90"], "chat/libcpu.so": plain}
    site.add("chat", "1.0", tag=NATIVE, files=files, requires=[CUBLAS + marker])
    assert resolve(site, "torch chat")[0].status == status


def test_no_release_is_read_under_a_name_whose_cuda_cannot_run(site, publish, read):
    for n in range(1, 4):
        publish("kernels-cu13", f"{n}.0", "libcudart.so.13")
    assert (resolve(site, "torch kernels-cu13")[0].status, read) == ("impossible", [])


def test_a_cap_on_torch_and_libraries_of_an_older_cuda_are_both_followed(site, publish, tmp_path):
    nccl = {"provides": ["libnccl.so.2"]}
    known = [build("torch", "2.3.0", "12.6", "sm_80", provides=["libcudart.so.12"])]
    known += [build("torch", f"2.{n}.0", "13.0", "sm_80", **nccl) for n in (4, 5)]
    known += [build("nvidia-nccl-cu12", "2.30.0", "12", **nccl)]
    catalog(tmp_path / "known", *known)
    for one in known[1:]:
        site.add(one.name, one.version)
    publish("server", "1.0", "libnccl.so.2", ["torch<2.5", "nvidia-nccl-cu12"])
    answer, locked = resolve(site, "torch server", driver="580")
    assert (answer.status, locked.get("torch")) == ("resolved", "2.3.0")


def add_hosts(site, tmp_path, cudas):
    """More releases of torch, from 2.4.0 on."""
    known = [build("torch", f"2.{n}.0", cuda, "sm_80") for n, cuda in enumerate(cudas, 4)]
    catalog(tmp_path / "known", *known)
    for one in known:
        site.add(one.name, one.version)


def test_an_older_pair_is_taken_where_the_newest_differs_in_cuda(site, tmp_path):
    add_hosts(site, tmp_path, ["13.0", "13.0"])
    links = [c_library(tmp_path / name) for name in ("libtorch_cpu.so", "libcudart.so.12")]
    ops = c_library(tmp_path / "ops.so", links=links).read_bytes()
    for n in (2, 3, 4):
        site.add("atoms", f"{n}.0", tag=NATIVE, files={f"atoms/ops_torch2.{n}.so": ops})
    assert resolve(site, "torch atoms", driver="580")[1] == {"torch": "2.3.0", "atoms": "3.0"}


@pytest.fixture
def shapes(site, binaries, tmp_path):
    """Its kernels need no torch. Each release has a plug-in for one."""
    kernels = cuda_library(tmp_path / "kernels.so", ["sm_80"]).read_bytes()
    for n in (1, 2):
        files = {"shapes/libshapes.so": kernels, "shapes/more.so": kernels}
        files[f"shapes/ops_torch2.{n}.so"] = binaries["libtorch_cpu.so"]
        site.add("shapes", f"{n}.0", tag=NATIVE, files=files)


def test_an_open_torch_follows_a_plug_in(site, shapes):
    answer, locked = resolve(site, "torch shapes")
    assert (locked, answer.findings) == ({"torch": "2.2.0", "shapes": "2.0"}, ())


@pytest.mark.parametrize(
    ("specs", "driver", "torch"),
    [
        ("torch==2.1.0", "535", "2.1.0"),
        ("torch trainer", "535", "2.3.0"),
        ("torch", "580", "2.4.0"),
    ],
)
def test_a_plug_in_costs_no_pin_release_or_cuda(site, shapes, tmp_path, specs, driver, torch):
    add_hosts(site, tmp_path, ["13.0"])
    site.add("trainer", "1.0", requires=["torch"])
    site.add("trainer", "2.0", requires=["torch>=2.3"])
    answer, locked = resolve(site, f"{specs} shapes", driver=driver)
    assert (answer.status, locked["torch"], locked["shapes"]) == ("resolved", torch, "2.0")
    assert [f.severity for f in answer.findings if f.rule == PLUG_IN] == ["warning"]


@pytest.mark.parametrize(("requires", "named"), [([], True), (["tbb"], False)])
def test_the_package_of_a_system_library_is_named(site, tmp_path, requires, named):
    links = [c_library(tmp_path / name) for name in ("libsndfile.so.1", "libtbb.so.12")]
    files = {"audio/_C.so": cuda_library(tmp_path / "_C.so", ["sm_80"], links=links).read_bytes()}
    site.add("tbb", "1.0")
    site.add("audio", "1.0", tag=NATIVE, files=files, requires=requires)
    [note] = [note for note in resolve(site, "audio")[0].notes if "from the system" in note]
    assert note.endswith("apt-get install libsndfile1" + " libtbb12" * named)


def test_a_refusal_leaves_out_what_follows_from_a_build_that_cannot_run(site, tmp_path):
    links = [c_library(tmp_path / name) for name in ("libtorch_cpu.so", "libcudart.so.13")]
    ops = cuda_library(tmp_path / "ops.so", ["sm_90"], links=links).read_bytes()
    site.add("cache", "1.0", tag=NATIVE, files={"cache/ops_torch2.9.so": ops})
    answer, _ = resolve(site, "torch cache")
    assert [finding.cause for finding in answer.findings] == ["gpu-arch-unsupported"]


@pytest.mark.parametrize(
    ("line", "requires", "status"),
    [
        ("ops-jax-cu12", ["core"], "impossible"),
        ("arrays[cuda]", ["core; extra == 'cuda'"], "impossible"),
        ("maths[cuda]", ["core; extra == 'cuda'", "more; extra == 'cuda'"], "resolved"),
        ("trainer[fast]", ["core; extra == 'fast'"], "resolved"),
    ],
)
def test_a_request_for_the_gpu_needs_the_kernels_that_it_brings(
    site, publish, line, requires, status
):
    publish("core", "1.0", "sm_90")
    publish("more", "1.0", "sm_80")
    site.add(line.partition("[")[0], "1.0", requires=requires)
    answer, _ = resolve(site, f"torch {line}")
    assert answer.status == status
    assert [(f.cause, f.packages) for f in answer.findings] == [("gpu-arch-unsupported", ("core",))]


@pytest.mark.parametrize(("archs", "fits"), [("sm_80", True), ("sm_90", False)])
def test_kernels_for_jax_bring_its_gpu_support(site, publish, tmp_path, archs, fits):
    requires = ["jax-cuda12-plugin==0.6.0; extra == 'cuda12'"]
    plugin = build("jax-cuda12-plugin", "0.6.0", "12.6", archs)
    catalog(tmp_path / "known", build("jax", "0.6.0", requires=requires), plugin)
    site.add("jax", "0.6.0", requires=requires)
    site.add(plugin.name, "0.6.0")
    site.add("layers", "1.0", requires=["jax"])
    publish("attention", "1.0", "sm_80", ["jax"])
    answer, locked = resolve(site, "torch attention")
    assert (answer.status, answer.changes, plugin.name in locked) == ("resolved", (), fits)
    says = "jax[cuda12] is added" if fits else "jax will run on the CPU only"
    assert any(says in note for note in answer.notes)
    assert plugin.name not in resolve(site, "torch layers", output="layers.txt")[1]


def test_a_refusal_of_kernels_for_jax_does_not_blame_jax(site, publish):
    site.add("jax", "0.6.0")
    publish("attention", "1.0", "sm_90", ["jax"])
    answer, _ = resolve(site, "torch attention")
    assert answer.status == "impossible"
    assert not [note for note in answer.notes if "jax" in note]


def test_no_other_package_is_searched_once_the_lock_is_refused(site, publish, read):
    publish("first", "1.0", "sm_90", ["second"])
    for release in ("1.0", "2.0"):
        publish("second", release, "sm_90")
    assert resolve(site, "torch first")[0].status == "impossible"
    assert read == []
