"""Tells what a loaded file is: its version, and the build that it amounts to."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpufix.binaries.fatbin import read_sized_containers
from gpufix.binaries.image import Unreadable
from gpufix.catalog.builds import Build, Code
from gpufix.catalog.libraries import get_core_role, parse_library
from gpufix.fit import Verdict, judge_build
from gpufix.loader.model import LoadedFile, SearchStep
from gpufix.measurement.binary import find_general_archs
from gpufix.target import Target

_CUDNN_VERSION = re.compile(
    rb"#define CUDNN_MAJOR (\d+)\s+#define CUDNN_MINOR (\d+)\s+#define CUDNN_PATCHLEVEL (\d+)"
)


class LoadedLibrary(Struct, frozen=True, kw_only=True):
    """A CUDA or cuDNN library that would be loaded."""

    name: str
    path: Path
    version: str
    """As exact as its file's name or cuDNN's header tells; at the least, that in its soname."""
    found_by: SearchStep
    outside: bool
    """It lies outside the environment. Always true for a native program's."""


def make_library(file: LoadedFile, *, outside: bool) -> LoadedLibrary:
    version = find_version(file)
    return LoadedLibrary(
        name=file.name, path=file.path, version=version, found_by=file.step, outside=outside
    )


def find_version(file: LoadedFile) -> str:
    real = file.path.resolve()
    name = parse_library(real.name) or parse_library(file.name)
    if name is None:
        return ""
    if name.stem.startswith("cudnn") and "." not in name.version:
        for header in ("cudnn_version.h", "cudnn.h"):
            with suppress(OSError):
                text = (real.parent.parent / "include" / header).read_bytes()
                if (found := _CUDNN_VERSION.search(text)) and found[1].decode() == name.version:
                    return b".".join(found.groups()).decode()
    return name.version.strip(".")


def _read_code(file: LoadedFile) -> tuple[Code, ...]:
    with suppress(Unreadable):
        if containers := read_sized_containers(file.path):
            role = get_core_role(file.name) or "kernels"
            return (Code(library=file.name, role=role, archs=find_general_archs(containers)),)
    return ()


def make_build(file: LoadedFile, target: Target, cuda: str | None = None) -> Build:
    role, code = get_core_role(file.name), _read_code(file)
    version = find_version(file) if file.native.format == "elf" or role == "cudnn" else ""
    return Build(
        name=file.name,
        version=version or "0",
        source="",
        platform=target.platform,
        evidence="measured",
        cite=str(file.path),
        cuda=cuda,
        cudnn=version if role == "cudnn" else None,
        code=code,
        carries=(role,) if role else (),
    )


def judge_file(build: Build, target: Target, subject: str) -> Verdict:
    """Judge a build from `make_build`. Its sentences call it `subject`, such as its path."""
    return judge_build(replace(build, name=subject, version=""), target)
