"""A damaged file is read or is `Unreadable`: no other error, and no endless loop."""

import contextlib
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufix.binaries.image import Import, Unreadable
from gpufix.binaries.native import open_symbols, read_imports, read_native
from support.compilers import c_library, cuda_library, windows_library
from support.fatbins import read_containers


def read_symbols(path):
    with open_symbols(path) as table:
        return table.list_defined(), table.select_lacking(frozenset({Import("answer", "V1", "")}))


READERS = (read_native, read_imports, read_symbols, read_containers)
FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
FIELDS = st.sampled_from([bytes(8), bytes(4), b"\xff" * 8, b"\xff" * 2, b"\xff\xff\xff\x7f"])


def elf(folder):
    (folder / "versions").write_text("V1 { answer; }; V2 { };")
    return c_library(folder / "lib.so", flags=[f"-Wl,--version-script={folder / 'versions'}"])


def elf_with_gpu_code(folder):
    return cuda_library(
        folder / "lib.so", ["sm_80", "compute_80"], flags=["-Xfatbin=-compress-all"]
    )


def dll(folder):
    needed = windows_library(folder / "needed.dll", exports=["first", "second"])
    return windows_library(folder / "lib.dll", exports=["run"], imports={needed: ["first"]})


@pytest.fixture(scope="module", params=[elf, elf_with_gpu_code, dll])
def sample(request, tmp_path_factory):
    """A path to write to, and the bytes of a sound library."""
    path = request.param(tmp_path_factory.mktemp("sample"))
    for read in READERS:
        read(path)
    return path, path.read_bytes()


@given(data=st.data())
def test_truncated_file_is_unreadable(sample, data):
    path, sound = sample
    path.write_bytes(sound[: data.draw(st.integers(0, len(sound) - 1))])
    for read in READERS:
        with pytest.raises(Unreadable):
            read(path)


@settings(max_examples=400)
@given(data=st.data())
def test_overwritten_fields_raise_nothing_else(sample, data):
    path, sound = sample
    used = st.sampled_from([at for at in range(0, len(sound), 2) if sound[at]])  # Not padding.
    damaged = bytearray(sound)
    edits = st.lists(st.tuples(used, FIELDS | st.binary(min_size=1, max_size=8)), min_size=1)
    for at, value in data.draw(edits):
        damaged[at : at + len(value)] = value
    path.write_bytes(damaged)
    for read in READERS:
        with contextlib.suppress(Unreadable):
            read(path)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return elf_with_gpu_code(tmp_path_factory.mktemp("kernels")).read_bytes()


@pytest.mark.parametrize(
    ("offset", "value"),
    [(0, b"junk"), (6, bytes(10)), (8, b"\xff" * 8), (20, bytes(12)), (24, b"\xff" * 8)],
    ids=["magic", "empty container", "long container", "empty entry", "long entry"],
)
def test_damaged_container_is_not_mistaken_for_less_code(tmp_path, kernels, offset, value):
    at = kernels.index(FATBIN_MAGIC) + offset
    (tmp_path / "lib.so").write_bytes(kernels[:at] + value + kernels[at + len(value) :])
    with pytest.raises(Unreadable, match="GPU code is corrupt"):
        read_containers(tmp_path / "lib.so")


def test_names_that_run_together_are_refused_before_they_fill_memory(tmp_path):
    path = c_library(tmp_path / "lib.so", "".join(f"int name_{n};" for n in range(3000)))
    path.write_bytes(path.read_bytes().replace(b"\0name_", b"_name_"))
    with pytest.raises(Unreadable, match="names"):
        read_symbols(path)
