import os
import re
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpufix.binaries.image import WINDOW, Image, Import, NativeFile, Span, Unreadable, map_file
from gpufix.binaries.native import open_symbols, read_imports, read_native
from support.compilers import c_library, run_tool, windows_library

VERSIONED = """
int old_answer(void) { return 1; }
int new_answer(void) { return 2; }
int other(void) { return 3; }
__asm__(".symver old_answer,answer@LINK_12.0");
__asm__(".symver new_answer,answer@@LINK_12.4");
"""
USER = """
int answer(void), anywhere(void);
__attribute__((weak)) int optional(void);
static int hidden(void) { return optional(); }
int use(void) { return answer() + anywhere() + hidden(); }
"""


@pytest.fixture
def versioned(tmp_path):
    script = tmp_path / "versions"
    script.write_text("LINK_12.0 { global: answer; other; local: *; }; LINK_12.4 { answer; };")
    return c_library(
        tmp_path / "liblink.so.12", VERSIONED, flags=[f"-Wl,--version-script={script}"]
    )


@pytest.mark.parametrize(("option", "field"), [("disable", "rpath"), ("enable", "runpath")])
def test_reads_what_the_loader_reads(tmp_path, option, field):
    links = [c_library(tmp_path / name) for name in ("libz.so.9", "liba.so.11.0")]
    flags = ["-nostdlib", f"-Wl,--{option}-new-dtags", "-Wl,-rpath,$ORIGIN/../lib:/opt/é"]
    library = read_native(c_library(tmp_path / "libmain.so.1", links=links, flags=flags))
    assert (library.format, library.machine) == ("elf", os.uname().machine)
    assert (library.soname, library.needed) == ("libmain.so.1", ("libz.so.9", "liba.so.11.0"))
    assert (
        getattr(library, field) == library.rpath + library.runpath == ("$ORIGIN/../lib", "/opt/é")
    )


def test_program_loaded_at_a_fixed_address(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    run_tool("gcc", "-no-pie", tmp_path / "main.c", "-o", tmp_path / "main")
    program = read_native(tmp_path / "main")
    assert (program.soname, program.needed) == ("", ("libc.so.6",))


def test_library_without_sections_loads_but_its_symbols_are_unknown(tmp_path):
    path = c_library(tmp_path / "libbare.so")
    data = bytearray(path.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)  # e_shoff; e_shnum and e_shstrndx
    path.write_bytes(data)
    assert read_native(path).soname == "libbare.so"
    with pytest.raises(Unreadable, match="sections"):
        read_imports(path)


def defined_in(path):
    """Without the symbols that stand for the versions themselves."""
    with open_symbols(path) as table:
        return {(name, version) for name, version in table.list_defined() if name != version}


def test_defined_symbols_have_each_of_their_versions(versioned):
    with open_symbols(versioned) as table:
        assert set(table.own_versions.values()) == {"LINK_12.0", "LINK_12.4"}
    assert defined_in(versioned) == {
        ("answer", "LINK_12.0"),
        ("answer", "LINK_12.4"),
        ("other", "LINK_12.0"),
    }


def test_undefined_symbols_name_their_version_and_library(tmp_path, versioned):
    user = c_library(tmp_path / "libuser.so", USER, links=[versioned])
    assert defined_in(user) == {("use", "")}
    assert read_imports(user) == {
        Import("answer", "LINK_12.4", "liblink.so.12"),
        Import("anywhere", "", ""),
    }


def test_symbols_of_a_large_library_agree_with_nm():
    path = run_tool("gcc", "-print-file-name=libstdc++.so.6").strip()
    rows = re.findall(r"(\w) ([^@\s]+)@+(\S+)$", run_tool("nm", "-D", path), re.MULTILINE)
    defined = defined_in(Path(path))
    assert len(defined) > 1000
    assert defined == {(name, version) for kind, name, version in rows if kind not in "Uwv"}
    assert {found[:2] for found in read_imports(Path(path)) if found.version} == {
        (name, version) for kind, name, version in rows if kind == "U"
    }


@pytest.mark.parametrize("before_the_edge", range(0, 16, 3))
def test_a_search_finds_a_whole_match_across_its_windows(tmp_path, before_the_edge):
    (tmp_path / "data").write_bytes(bytes(WINDOW - before_the_edge) + b"cudnn.so.123" + bytes(9))
    with map_file(tmp_path / "data") as data:
        search = Image(data).search
        assert search(re.compile(rb"cudnn\.so\.(\d+)"), Span(0, len(data))) == (b"123",)
        assert search(re.compile(rb"(cublas)"), Span(0, len(data))) is None


def test_reads_a_dll(tmp_path):
    runtime = windows_library(tmp_path / "cudart64_12.dll", exports=["cudaMalloc", "cudaFree"])
    path = windows_library(tmp_path / "user.dll", exports=["run"], imports={runtime: ["cudaFree"]})
    assert read_native(path) == NativeFile(
        format="pe", machine="x86_64", soname="user.dll", needed=("cudart64_12.dll",)
    )
    assert defined_in(runtime) == {("cudaMalloc", ""), ("cudaFree", "")}
    assert read_imports(path) == {Import("cudaFree", "", "cudart64_12.dll")}


@pytest.mark.network
def test_reads_an_extension_built_by_microsofts_compiler(tmp_path):
    target = ["--python-platform=windows", "--python-version=3.11", "--only-binary=:all:"]
    run_tool(find_uv_bin(), "pip", "install", *target, "--target", tmp_path, "markupsafe==2.1.5")
    (path,) = tmp_path.rglob("*.pyd")
    assert read_native(path).needed[:3] == ("python311.dll", "KERNEL32.dll", "VCRUNTIME140.dll")
    assert defined_in(path) == {("PyInit__speedups", "")}
    assert Import("PyModule_Create2", "", "python311.dll") in read_imports(path)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "not a file"),
        (os.mkfifo, "not a file"),
        (lambda path: path.symlink_to(path), "does not exist"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("INPUT(libreal.so.1)"), "neither an ELF nor a PE"),
        (lambda path: path.write_bytes(b"\x7fELF\1\1" + bytes(99)), "not a 64-bit"),
        (lambda path: path.write_bytes(b"MZ" + bytes(999)), "not a 64-bit"),
    ],
)
def test_anything_else_is_unreadable(tmp_path, make, reason):
    make(tmp_path / "lib.so")
    with pytest.raises(Unreadable, match=f"lib.so: .*{reason}"):
        read_native(tmp_path / "lib.so")
