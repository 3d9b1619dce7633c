"""The model against the real loader."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.binaries.image import Import, ImportFilter
from gpufix.binaries.native import read_imports
from gpufix.loader.linux import LinuxSearch, read_cache
from gpufix.loader.process import Process
from gpufix.loader.symbols import SymbolTables
from gpufix.machine.host import get_host_platform
from support.compilers import c_library, run_tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")

OPENER = "#include <dlfcn.h>\nint load(char *name) { return !dlopen(name, RTLD_NOW); }"
MAIN = "int load(char *); int main(int n, char **words) { return load(words[1]); }"
FOLDERS = "abcd"


def search_flags(rng, root):
    forms = ("$ORIGIN/../{}", "${{ORIGIN}}/../{}", f"{root}/{{}}")
    folders = [rng.choice(forms).format(f) for f in rng.sample(FOLDERS, rng.randint(0, 4))]
    tags = rng.choice(["--enable-new-dtags", "--disable-new-dtags"])
    return [f"-Wl,{tags},-rpath,{':'.join(folders)}"] if folders else []


def program(path, opener, flags=()):
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".c").write_text(MAIN)
    unchecked = "-Wl,--allow-shlib-undefined"
    run_tool("gcc", "-o", path, path.with_suffix(".c"), opener, unchecked, *flags)
    return path


def really(command, environ):
    """The files that were initialised, and the name that was not found."""
    done = subprocess.run(command, env=environ | {"LD_DEBUG": "libs"}, capture_output=True)
    log = done.stderr.decode()
    files = {Path(path).resolve() for path in re.findall(r"calling init: (\S+)", log)}
    return files, re.findall(r"find library=(\S+)", log)[-1] if done.returncode else None


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOADER_LAYOUTS", "16"))))
def test_random_layouts_load_as_under_glibc(tmp_path, seed):
    rng, names = random.Random(seed), [f"lib{n}.so.1" for n in range(4)]
    made = []
    for name in names:
        for folder in rng.sample(FOLDERS, rng.randint(2, 3)):
            earlier = {file.name: file for file in made if file.name != name}
            links = rng.sample(list(earlier.values()), min(len(earlier), 2))
            flags = search_flags(rng, tmp_path)
            made.append(c_library(tmp_path / folder / name, links=links, flags=flags))
    flags = search_flags(rng, tmp_path)
    opener = c_library(tmp_path / "a/libopener.so", OPENER, links=[made[0], "-ldl"], flags=flags)
    main = program(tmp_path / "bin/main", opener, search_flags(rng, tmp_path))
    foreign = rng.choice(made[1:])
    data = bytearray(foreign.read_bytes())
    at, value = rng.choice([(4, 1), (18, 21)])  # 32 bits, or PowerPC
    data[at] = value
    foreign.write_bytes(data)

    for _ in range(12):
        folders = [str(tmp_path / f) for f in rng.sample(FOLDERS, rng.randint(0, 3))]
        environ = {"LD_LIBRARY_PATH": rng.choice(":;").join(folders)}
        if rng.random() < 0.5:
            environ["LD_PRELOAD"] = f"{opener} {made[0]}"
        wanted = rng.choice([*names[2:], str(made[-1])])
        files, failed = really([main, wanted], environ)

        process = Process.on(get_host_platform(), environ)
        opening = process.start(main)
        if not opening.absent:
            opening = process.open(wanted, process.get_loaded(opener.name))
        assert bool(opening.absent) == bool(failed)
        if not failed:
            assert {file.path.resolve() for file in process.files[1:]} == files
        elif "/" not in opening.absent[0].name:
            assert opening.absent[0].name == failed


def test_tokens_expand_as_under_glibc(tmp_path):
    for lib in ("lib64", "lib", f"lib/{os.uname().machine}-linux-gnu"):
        c_library(tmp_path / lib / "libopener.so", OPENER, links=["-ldl"])
    main = program(tmp_path / "main", tmp_path / "lib/libopener.so", ["-Wl,-rpath,$ORIGIN/$LIB"])
    (link := tmp_path / "lib/link").symlink_to(main)
    process = Process.on(get_host_platform(), {})
    process.start(link)
    assert {file.path.resolve() for file in process.files[1:]} == really([link, "libc.so.6"], {})[0]


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_the_cache_comes_after_the_variable(tmp_path, layout):
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or pytest.skip("no ldconfig")
    cached, listed = (c_library(tmp_path / f / "libx.so.1") for f in ("cached", "listed"))
    cache = tmp_path / "ld.so.cache"
    run_tool(ldconfig, "-X", "-i", "-c", layout, "-C", cache, "-f", os.devnull, cached.parent)
    printed = re.findall(r"\t(\S+) \([^:\n]*\) => (\S+)", run_tool(ldconfig, "-p", "-C", cache))
    assert {(n, path) for n, paths in read_cache(cache).items() for path in paths} == set(printed)
    for environ, expected in (({}, cached), ({"LD_LIBRARY_PATH": str(listed.parent)}, listed)):
        process = Process(LinuxSearch(os.uname().machine, environ, tmp_path))
        assert process.open("libx.so.1").files[0].path == expected
    cache.write_bytes(cache.read_bytes()[:100])
    assert read_cache(cache) == {}


def test_a_damaged_file_ends_the_search(tmp_path):
    good, bad = (c_library(tmp_path / f / "libx.so.1") for f in ("good", "bad"))
    bad.write_bytes(bad.read_bytes()[:40])
    process = Process.on(get_host_platform(), {"LD_LIBRARY_PATH": f"{bad.parent}:{good.parent}"})
    assert str(bad) in process.open("libx.so.1").absent[0].damage


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_symbols_are_looked_up_with_their_versions(tmp_path, style):
    def provider(folder, numbers, script):
        (tmp_path / "map").write_text(script)
        source = "".join(f"void f{n}(void) {{}}" for n in numbers)
        flags = [f"-Wl,--hash-style={style},--version-script={tmp_path / 'map'}"]
        return c_library(tmp_path / folder / "libp.so", source, flags=flags)

    new = provider("new", range(300), "V1 { f*; }; V2 { f0; };")
    old = provider("old", range(0, 300, 2), "V1 { f*; }; V2 { f1; };")
    calls = "".join(f"void f{n}(void); void g{n}(void) {{ f{n}(); }}" for n in range(300))
    user = c_library(tmp_path / "libuser.so", calls, links=[new])
    lost = {Import("f0", "V2", "libp.so")} | {
        Import(f"f{n}", "V1", "libp.so") for n in range(1, 300, 2)
    }
    assert lost <= read_imports(user)
    for library, expected in ((new, set()), (old, lost)):
        files = (
            Process.on(get_host_platform(), {"LD_LIBRARY_PATH": str(library.parent)})
            .open(user)
            .files
        )
        imports = read_imports(user, ImportFilter(frozenset({"libp.so"})))
        assert set(SymbolTables().find_unresolved(imports, files)) == expected
