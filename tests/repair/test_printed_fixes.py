"""A fix that doctor prints works: broken venvs are drawn, and each fix is run as it stands."""

import json
import os
import random
import shlex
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

FLAGS = (*AMPERE, "--source", "pypi")
LIBRARIES = {"nccl": "libnccl.so.2", "cudnn": "libcudnn.so.9", "cusparselt": "libcusparseLt.so.0"}
STRAYS = (*(f"nvidia-{name}-cu13" for name in LIBRARIES), "nvidia-nvtx", "nvidia-nvjitlink")
SEEDS = int(os.environ.get("GPUFIX_EXAMPLES", "12"))


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries")
    made = {
        (name, cuda): c_library(folder / cuda / file, f"int data[{cuda}00] = {{1}};")
        for name, file in LIBRARIES.items()
        for cuda in ("12", "13")
    }
    search = ":".join(f"$ORIGIN/../../nvidia/{name}/lib" for name in LIBRARIES)
    links = [made[name, "12"] for name in LIBRARIES]
    core = c_library(folder / "libtorch_cuda.so", links=links, flags=[f"-Wl,-rpath,{search}"])
    return {key: path.read_bytes() for key, path in {**made, "torch": core}.items()}


@pytest.fixture
def healthy(shop, binaries):
    """torch 99.1 for CUDA 12 with its libraries and torchvision, and what can go wrong with it."""

    def publish(name, version, files=None, requires=(), **fields):
        public, _, local = version.partition("+")
        teach(name, public, local=local, requires=tuple(requires), **fields)
        shop.wheel(name, version, requires=requires, **({"files": files} if files else {}))

    for name, file in LIBRARIES.items():
        for cuda in ("12", "13"):
            files = {f"nvidia/{name}/lib/{file}": binaries[name, cuda]}
            publish(f"nvidia-{name}-cu{cuda}", "99.0", files, cuda=cuda, provides=(file,))
    for name in STRAYS[-2:]:
        publish(name, "99.0", cuda="13")
    files = {"torch/__init__.py": "", "torch/lib/libtorch_cuda.so": binaries["torch"]}
    pins = [f"nvidia-{name}-cu12==99.0" for name in LIBRARIES]
    for minor, arch in enumerate(("sm_70", "sm_86")):
        gpu = {"cuda": "12.1", "code": (Code(library="kernels", archs=(arch,)),)}
        publish("torch", f"99.{minor}+a", files, pins, needs=tuple(LIBRARIES.values()), **gpu)
        publish("torchvision", f"99.{minor}+a", None, [f"torch==99.{minor}"], **gpu)
    shop.wheel("trainer", requires=["torch==99.0"])
    subprocess.run([find_uv(), "venv", "-q", "-p", sys.executable], check=True)
    shop.uv("install", "torch==99.1+a", "torchvision==99.1+a")
    return shop


def doctor(shop, flags=FLAGS):
    shop.capture.readouterr()
    main(["doctor", "--json", *flags])
    return json.loads(shop.capture.readouterr().out)["findings"]


def follow(shop, fix):
    status = main([*shlex.split(fix)[1:], "--yes"])
    said = shop.capture.readouterr()
    assert status == 0, said.out + said.err


def put(shop, *specs):
    shop.uv("install", "--no-deps", "--link-mode=copy", *specs)


def library_file(draw):
    name, file = draw.choice(sorted(LIBRARIES.items()))
    return Path(".venv", SITE, f"nvidia/{name}/lib/{file}")


def cut(path):
    if path.exists():
        start = path.read_bytes()[:100]
        path.unlink()  # It may be a link into uv's cache.
        path.write_bytes(start)


def come_and_go(shop, name):
    put(shop, name)
    shop.uv("uninstall", name)


MISHAPS = (
    lambda shop, draw: put(shop, *draw.sample(STRAYS, draw.randint(1, 5))),
    lambda shop, draw: come_and_go(shop, draw.choice(STRAYS)),
    lambda shop, draw: library_file(draw).unlink(missing_ok=True),
    lambda shop, draw: cut(library_file(draw)),
    lambda shop, draw: cut(Path(".venv", SITE, "torch/lib/libtorch_cuda.so")),
    lambda shop, draw: shop.uv("uninstall", f"nvidia-{draw.choice(sorted(LIBRARIES))}-cu12"),
    lambda shop, draw: shop.uv("uninstall", "torch"),
    lambda shop, draw: put(shop, "torch==99.0+a"),
    lambda shop, draw: put(shop, "torchvision==99.0+a"),
    lambda shop, draw: Path(".venv", SITE, "torch/__init__.py").unlink(missing_ok=True),
)


@pytest.mark.parametrize("seed", sorted({*range(SEEDS), 25, 34}))
def test_the_printed_fix_cures_a_drawn_fault(healthy, seed):
    draw = random.Random(seed)
    for mishap in draw.sample(MISHAPS, draw.randint(1, 3)):
        mishap(healthy, draw)
    if findings := doctor(healthy):
        for finding in findings:
            assert finding["fix"].startswith("gpufix apply --repair"), json.dumps(findings)
        follow(healthy, findings[0]["fix"])
    assert doctor(healthy) == []


def test_wheels_that_a_killed_pip_left_go_and_what_they_overwrote_returns(healthy, binaries):
    before = healthy.installed()
    put(healthy, *STRAYS)
    follow(healthy, doctor(healthy)[0]["fix"])
    assert healthy.installed() == before
    restored = Path(".venv", SITE, "nvidia/nccl/lib/libnccl.so.2").read_bytes()
    assert restored == binaries["nccl", "12"]


def test_a_wheel_for_another_cuda_stays_if_a_package_requires_it(healthy):
    healthy.wheel("profiler", requires=["nvidia-nvtx"])
    put(healthy, "profiler", *STRAYS)
    follow(healthy, doctor(healthy)[0]["fix"])
    assert healthy.installed().keys() & set(STRAYS) == {"nvidia-nvtx"}


def test_a_package_that_blocks_the_repair_is_named_in_its_place(healthy):
    put(healthy, "torch==99.0+a", "torchvision==99.0+a", "trainer")
    step, _, command = doctor(healthy)[0]["fix"].partition(", then run: ")
    assert step == "Upgrade or remove trainer (it requires torch==99.0)"
    healthy.uv("uninstall", "trainer")
    follow(healthy, command)
    assert doctor(healthy) == []


def test_without_a_gpu_the_fix_asks_for_one(healthy):
    library_file(random.Random(0)).unlink()
    step, _, command = doctor(healthy, ("--source", "pypi"))[0]["fix"].partition(": ")
    assert "--gpu NAME" in step
    follow(healthy, f"{command} {shlex.join(AMPERE)}")
    assert doctor(healthy) == []
