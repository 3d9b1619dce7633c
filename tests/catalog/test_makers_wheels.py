"""Extensions of torch, and the pages on which their makers publish wheels."""

import shutil
from urllib.parse import quote

import pytest
from packaging.requirements import Requirement

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.sources import locate
from gpufix.indexes.client import Indexes
from gpufix.measurement.learner import Learner
from gpufix.output import pins
from gpufix.solver.lock import lock_project
from gpufix.stack.model import Choice
from support import locking
from support.compilers import cuda_library
from support.learning import learn_spec
from support.stacks import SHIPPED, builds, resolve, target
from support.wheels import make_wheel

ADA = target("RTX 4090", "550")
FLASH = "flash_attn-2.7.4.post1+cu12torch2.6cxx11abiFALSE-cp310-cp310-linux_x86_64.whl"
SCATTER = "torch_scatter-2.1.0+pt113cu117-cp310-cp310-linux_x86_64.whl"
MMCV = "mmcv-2.2.0-cp310-cp310-manylinux1_x86_64.whl"

# For each source: a wheel, its index, its core file, its torch, its host, and the paths of the
# source's root, of the page and of the wheel's folder.
LAYOUTS = {
    "flash-attn": (
        (FLASH, "v2.7.4.post1", "flash_attn_2_cuda.cpython-310-x86_64-linux-gnu.so", "2.6"),
        ("github.com", "Dao-AILab/flash-attention/releases"),
        ("expanded_assets/v2.7.4.post1", "download/v2.7.4.post1"),
    ),
    "pyg": (
        (SCATTER, "torch-1.13.0+cu117", "torch_scatter/_scatter_cuda.so", "1.13"),
        ("data.pyg.org", "whl"),
        ("torch-1.13.0+cu117.html", "torch-1.13.0+cu117"),
    ),
    "openmmlab": (
        (MMCV, "cu121/torch2.4.0", "mmcv/_ext.cpython-310-x86_64-linux-gnu.so", "2.4"),
        ("download.openmmlab.com", "mmcv/dist"),
        ("cu121/torch2.4.0/index.html", "cu121/torch2.4.0"),
    ),
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    locking.isolate(monkeypatch, tmp_path)
    with locking.site_in(tmp_path / "site") as site:
        yield site


def publish(site, source, files=None):
    """Lay out the source's wheel and page. Returns indexes that reach it, and the wheel's URL."""
    (filename, *_), (_, root), (page, folder) = LAYOUTS[source]
    name, version, tag = filename.removesuffix(".whl").split("-", 2)
    # FlashAttention renames its wheels, so their metadata has no local tag.
    inside = version.partition("+")[0] if source == "flash-attn" else version
    made = make_wheel(site.root / "made", name, inside, tag=tag, files=files)
    (site.root / root / folder).mkdir(parents=True)
    shutil.move(made, site.root / root / folder / filename)
    link = quote(f"/{root}/{folder}/{filename}")
    (site.root / root / page).parent.mkdir(exist_ok=True)
    (site.root / root / page).write_text(f'<a href="{link}">{filename}</a>')
    return Indexes({**site.indexes().mirrors, source: f"{site.url}/{root}"}), site.url + link


def documented(source):
    (filename, index, *_), *_ = LAYOUTS[source]
    name, version = filename.lower().split("-")[:2]
    known = SHIPPED.builds(name.replace("_", "-"), "linux-64")
    (build,) = (b for b in known if (b.full_version, b.index) == (version, index))
    return build


def stack_of(build):
    return locking.resolution(Choice(build, "It fits."), on=locking.target("3.10"))


@pytest.mark.parametrize("source", LAYOUTS)
def test_the_offline_pin_is_the_real_address(source, tmp_path):
    (filename, index, *_), (host, root), (page, folder) = LAYOUTS[source]
    build = documented(source)
    project = locking.project(tmp_path, build.name)
    lines, _ = pins.list_pip_lines(project, stack_of(build), Indexes(offline=True), tmp_path)
    url = f"https://{host}/{root}/{quote(f'{folder}/{filename}')}"
    assert lines == [f"{build.name} @ {url}"]
    assert locate(url) == locate(f"https://{host}/{root}/{page}") == (source, index)


@pytest.mark.parametrize("source", LAYOUTS)
def test_a_lock_takes_the_wheel_from_its_page(source, site, tmp_path):
    indexes, url = publish(site, source)
    build = documented(source)
    project = locking.project(tmp_path, build.name)
    (package,) = lock_project(project, stack_of(build), indexes, conda=False).pip
    assert [(wheel.url, len(wheel.sha256)) for wheel in package.wheels] == [(url, 64)]


@pytest.mark.parametrize("source", LAYOUTS)
def test_a_measured_wheel_replaces_its_record_and_keeps_its_torch(source, site, tmp_path):
    (_, index, core, torch), *_ = LAYOUTS[source]
    library = cuda_library(tmp_path / "core.so", ["sm_80", "sm_90"])
    indexes, _ = publish(site, source, {core: library.read_bytes()})
    learner, listed = Learner(indexes, tmp_path / "knowledge"), documented(source)
    learner.learn_listed(Requirement(listed.name), source, "linux-64", index)
    (build,) = learner.added
    assert build.key == listed.key
    assert build.released == listed.released != ""
    assert build.requires == listed.requires == (f"torch=={torch}.*",)
    assert build.code[0].archs == ("sm_80", "sm_90")


def test_a_wheel_with_a_library_for_each_cuda_is_several_builds(site, tmp_path):
    archs = {"118": "sm_80", "118_nocublaslt": "sm_75", "121": "sm_90"}
    files = {
        f"bitsandbytes/libbitsandbytes_cuda{name}.so": cuda_library(
            tmp_path / f"{name}.so", [arch]
        ).read_bytes()
        for name, arch in archs.items()
    }
    site.add("bitsandbytes", "0.41.0", files=files)
    root = tmp_path / "knowledge"
    for _ in ("measured", "known"):
        found = learn_spec("bitsandbytes==0.41.0", "linux-64", site.indexes(), root)
        assert found == list(Catalog([root]).builds("bitsandbytes", "linux-64"))
        assert {b.cuda: b.code[0].archs for b in found} == {
            "11.8": ("sm_75", "sm_80"),
            "12.1": ("sm_90",),
        }
    (elsewhere,) = learn_spec("bitsandbytes==0.41.0", "win-64", site.indexes(), root)
    assert elsewhere.cuda is None


@pytest.mark.parametrize(
    ("wanted", "torch", "cuda"),
    [
        ("bitsandbytes==0.40.0", "2.", ("11.8", "12.1")),
        ("xformers==0.0.25.post1", "2.2.2", ("12.1",)),
        ("vllm==0.7.3", "2.5.1", ("12.4",)),
        ("torch-scatter==2.1.0+pt113cu117", "1.13.1", ("11.7",)),
        ("flash-attn==2.5.8", "2.3.1", ("12.1",)),
        ("mmcv==2.1.0", "2.1.2", ("12.1",)),
        ("torchtext==0.18.0", "2.3.1", ("12.1",)),
    ],
)
def test_an_extension_holds_a_floating_torch(wanted, torch, cuda):
    chosen = builds(resolve(wanted, ADA))["torch"]
    assert chosen.version.startswith(torch)
    assert chosen.cuda in cuda


@pytest.mark.parametrize(("torch", "word"), [("2.6.0+cu124", "false"), ("2.6.0+cu126", "true")])
def test_flash_attn_has_the_abi_of_its_torch(torch, word):
    chosen = builds(resolve(f"torch=={torch} flash-attn==2.7.4.post1", ADA))
    assert chosen["flash-attn"].local == f"cu12torch2.6cxx11abi{word}"


def test_optional_kernels_do_not_keep_xformers_from_turing():
    assert resolve("xformers==0.0.25.post1", target("RTX 2080 Ti", "550")).status == "resolved"


@pytest.mark.parametrize(
    ("wanted", "driver", "platform", "file"),
    [
        ("torch torch-scatter", "581", "win-64", "torch_scatter-2.1.2+pt212cu130"),
        ("torch==2.11.0 torch-cluster", "575", "win-64", "torch_cluster-1.6.3+pt211cu128"),
        # Its Windows wheels have only PTX for Ada, which a driver older than their CUDA refuses.
        ("torch torch-sparse", "552", "win-64", "torch_sparse-0.6.18+pt27cu118"),
        ("torch==2.8.0 torch-spline-conv", "570", "linux-64", "torch_spline_conv-1.2.2+pt28cu128"),
        ("torch==2.13.0 pyg-lib", "580", "linux-64", "pyg_lib-0.8.0+pt213cu130"),
        ("torch==2.9.1 flash-attn", "570", "linux-64", "flash_attn-2.8.3+cu12torch2.9cxx11abitrue"),
    ],
)
def test_a_recent_torch_gets_its_makers_wheel(wanted, driver, platform, file):
    chosen = builds(resolve(wanted, target("RTX 4090", driver, "3.12", platform)))
    build = chosen[wanted.split()[1]]
    assert f"{build.name.replace('-', '_')}-{build.full_version}" == file


def test_mmcv_is_not_compiled_on_windows(tmp_path):
    resolution = resolve("torch mmcv", target("RTX 4090", "552", "3.11", "win-64"))
    project = locking.project(tmp_path, "mmcv")
    lines, _ = pins.list_pip_lines(project, resolution, Indexes(offline=True), tmp_path)
    folder = "https://download.openmmlab.com/mmcv/dist/cu121/torch2.3.0"
    assert f"mmcv @ {folder}/mmcv-2.2.0-cp311-cp311-win_amd64.whl" in lines
