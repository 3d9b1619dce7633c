"""Repairs of faults that only the files show, and those that change a package's name."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.catalog.builds import Code
from gpufix.cli.main import main
from gpufix.indexes.uv_settings import find_uv
from support.applying import AMPERE, teach
from support.compilers import c_library
from support.forge import SITE
from support.repairing import fingerprint

REPAIR = ("--repair", *AMPERE, "--source", "pypi")
CODE = (Code(library="kernels", archs=("sm_86",)),)
JAX = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")
LINK, SPARSE = "nvidia-nvjitlink-cu12", "nvidia-cusparse-cu12"


@pytest.fixture(autouse=True)
def venv(shop):
    subprocess.run([find_uv(), "venv", "-q", "-p", sys.executable], check=True)


def publish(shop, name, version, requires=(), files=None, **fields):
    teach(name, version, requires=tuple(requires), **fields)
    shop.wheel(name, version, requires=requires, **({"files": files} if files else {}))


def install(shop, **versions):
    shop.uv("install", "--no-deps", *(f"{name}=={text}" for name, text in versions.items()))


def repaired(shop, *words):
    """What is installed after a repair, which doctor asks for and undo takes back."""
    before, doctor = fingerprint(".venv"), ["doctor", *AMPERE, *words]
    assert main(doctor) == 1
    assert "Fix: gpufix apply --repair" in shop.capture.readouterr().out
    shop.apply(*REPAIR, *words)
    after = shop.installed()
    assert main(doctor) == 0
    assert main(["undo", "--yes"]) == 0
    assert fingerprint(".venv") == before
    return after


@pytest.fixture
def jax(shop):
    for version in ("98.0", "99.0"):
        extras = [f"jax-cuda{n}-plugin=={version}; extra == 'cuda{n}'" for n in (12, 13)]
        publish(shop, "jax", version, [f"jaxlib=={version}", *extras])
        publish(shop, "jaxlib", version)
        for major in (12, 13):
            pjrt, fields = f"jax-cuda{major}-pjrt", {"cuda": f"{major}.0", "code": CODE}
            publish(shop, pjrt, version)
            publish(shop, f"jax-cuda{major}-plugin", version, [f"{pjrt}=={version}"], **fields)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("99 99 98 98", "99 99 99 99"),
        ("99 98 98 98", "98 98 98 98"),
        ("98 99 99 99", "99 99 99 99"),
        ("99 98 99 99", "99 99 99 99"),
        ("99 99 99 98", "99 99 99 99"),
        ("98 98 98 --", "98 98 98 98"),
        ("98 -- 98 98", "98 98 98 98"),
        ("98 98 -- --", "98 98 98 98"),
        ("99 98 -- --", "99 99 99 99"),
    ],
)
def test_the_fewest_parts_of_jax_move_into_step(shop, jax, before, after):
    def versions(text):
        return {name: f"{v}.0" for name, v in zip(JAX, text.split(), strict=True) if v != "--"}

    install(shop, **versions(before))
    assert repaired(shop) == versions(after)


def test_a_jax_from_before_the_plugin_moves_with_its_jaxlib(shop, jax):
    def extra(name, specifier):
        return f"{name}{specifier}; extra == 'cuda12'"

    publish(shop, "jax", "97.0", [extra("jaxlib", "==97.0")])
    publish(shop, "jax", "97.5", ["jaxlib>=97,<=97.5", extra("jax-cuda12-plugin", "==97.5")])
    for version in ("97.0", "97.5"):
        publish(shop, "jaxlib", version)
    publish(shop, "jax-cuda12-plugin", "97.5", cuda="12.0", code=CODE)
    install(shop, jax="97.0", jaxlib="97.0")
    assert repaired(shop) == dict.fromkeys(JAX[:3], "97.5")


def test_jax_stays_where_another_package_needs_it(shop, jax):
    shop.wheel("flax", requires=["jax>=99"])
    install(shop, **dict.fromkeys(JAX, "98.0") | {"jax": "99.0", "flax": "1.0"})
    assert repaired(shop) == dict.fromkeys(JAX, "99.0") | {"flax": "1.0"}


def test_a_plugin_for_a_newer_driver_gives_way_to_that_of_another_cuda(shop, jax):
    install(shop, **{name.replace("12", "13"): "99.0" for name in JAX})
    assert repaired(shop) == dict.fromkeys(JAX, "99.0")


@pytest.mark.parametrize("required", [False, True])
def test_cupy_changes_its_name_unless_a_package_requires_that(shop, required):
    for major in (12, 13):
        files = {"cupy/__init__.py": f"cuda = {major}"}
        publish(shop, f"cupy-cuda{major}x", "99.0", files=files, cuda=f"{major}.0", code=CODE)
    shop.wheel("user", requires=["cupy-cuda13x"] * required)
    install(shop, **{"cupy-cuda13x": "99.0", "user": "1.0"})
    if required:
        assert shop.run(*REPAIR, "--yes").status == 1
    else:
        assert repaired(shop) == {"cupy-cuda12x": "99.0", "user": "1.0"}


def test_a_cpu_package_that_lost_its_files_to_an_uninstall_is_installed_afresh(shop):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        shop.wheel(name, files={"onnxruntime/__init__.py": "whole = 1"})
        install(shop, **{name: "1.0"})
    shop.uv("uninstall", "onnxruntime-gpu")
    Path(".venv", SITE, "onnxruntime/__init__.py").unlink(
        missing_ok=True
    )  # pip does, and uv may not.
    assert repaired(shop) == {"onnxruntime": "1.0"}


@pytest.fixture
def torch_with(shop, tmp_path):
    """Each cuSPARSE needs a symbol of the nvJitLink of its version, and later ones keep it."""

    def linked(folder, name, source, to):
        flags = [f"-Wl,-rpath,$ORIGIN/{to[1]}"]
        return c_library(tmp_path / folder / name, source, links=[to[0]], flags=flags)

    (tmp_path / "map").write_text("libnvJitLink.so.12 { *; };")
    versioned = [f"-Wl,--version-script={tmp_path / 'map'}"]
    for minor in (1, 2, 3):
        version, symbols = f"99.{minor}", [f"__nvJitLinkAdd_{n}" for n in range(1, minor + 1)]
        source = "".join(f"void {symbol}(void) {{}}" for symbol in symbols)
        link = c_library(tmp_path / version / "libnvJitLink.so.12", source, flags=versioned)
        source = f"void {symbols[-1]}(void); void sparse(void) {{ {symbols[-1]}(); }}"
        sparse = linked(version, "libcusparse.so.12", source, (link, "../../nvjitlink/lib"))
        for name, file, needs in ((LINK, link, ()), (SPARSE, sparse, (LINK,))):
            files = {f"nvidia/{name.split('-')[1]}/lib/{file.name}": file.read_bytes()}
            publish(shop, name, version, needs, files, cuda="12", provides=(file.name,))
    first = linked("t", "libtorch_global_deps.so", "int t;", (sparse, "../../nvidia/cusparse/lib"))

    def make(requires, link, sparse):
        files = {f"torch/lib/{first.name}": first.read_bytes()}
        fields = {"cuda": "12.1", "code": CODE, "needs": ("libcusparse.so.12",), "local": "a"}
        teach("torch", "99.0", requires=tuple(requires), **fields)
        shop.wheel("torch", "99.0+a", requires=requires, files=files)
        install(shop, **{"torch": "99.0+a", LINK: link, SPARSE: sparse})

    return make


@pytest.mark.parametrize(
    ("pins", "before", "after"),
    [
        ((f"{LINK}==99.2", f"{SPARSE}==99.2"), ("99.1", "99.2"), ("99.2", "99.2")),
        ((f"{SPARSE}==99.2",), ("99.1", "99.2"), ("99.3", "99.2")),
        ((f"{LINK}==99.2", f"{SPARSE}==99.2"), ("99.2", "99.3"), ("99.2", "99.2")),
        ((f"{LINK}==99.2", f"{SPARSE}==99.2"), ("99.1", "99.3"), ("99.2", "99.2")),
    ],
    ids=["to its pin", "to the newest", "its user ran ahead", "both strayed"],
)
def test_a_library_that_lacks_symbols_is_cured(shop, torch_with, pins, before, after):
    torch_with(pins, *before)
    assert repaired(shop) == {"torch": "99.0+a", LINK: after[0], SPARSE: after[1]}


@pytest.mark.parametrize("gone", [[LINK], [LINK, SPARSE]], ids=["one", "all"])
def test_a_required_library_that_was_uninstalled_comes_back(shop, torch_with, gone):
    torch_with([f"{LINK}==99.2", f"{SPARSE}==99.2"], "99.2", "99.2")
    shop.uv("uninstall", *gone)
    assert repaired(shop) == {"torch": "99.0+a", LINK: "99.2", SPARSE: "99.2"}


def test_a_library_that_another_package_holds_back_is_a_refusal(shop, torch_with):
    torch_with([f"{SPARSE}==99.2"], "99.1", "99.2")
    shop.wheel("holder", requires=[f"{LINK}==99.1"])
    install(shop, holder="1.0")
    result = shop.run(*REPAIR, "--yes", "--json")
    assert (result.status, result.json["status"]) == (1, "refused")
    assert LINK in result.json["findings"][0]["summary"]
