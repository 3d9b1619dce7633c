"""Recognises an environment in a folder, by its files, in the Linux and Windows layouts."""

import os
import re
from pathlib import Path
from typing import cast, get_args

from msgspec.structs import replace

from gpufix.environment.model import Environment, Kind
from gpufix.errors import InputError
from gpufix.machine.host import get_host_platform
from gpufix.system.textfiles import read_or_empty
from gpufix.target import Platform, Target

_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_ELF_MACHINES = {62: "linux-64", 183: "linux-aarch64", 21: "linux-ppc64le", 3: "linux-32"}


def read_environment(prefix: Path, interpreter: Path | None = None) -> Environment | None:
    """The environment whose top folder is `prefix`, or None if that is not one."""
    prefix = Path(os.path.abspath(prefix))  # noqa: PTH100 (keeps the links that the user named)
    # A venv's interpreter is a link, and counts even when its target is gone.
    candidates = (prefix / name for name in _INTERPRETERS)
    interpreter = interpreter or next(filter(os.path.lexists, candidates), None)
    kind = _detect_kind(prefix)
    python = _detect_python(prefix, interpreter) if interpreter else None
    if kind == "system" and not python:
        return None
    sites = _find_sites(prefix, kind, interpreter, python) if interpreter and python else []
    return Environment(
        prefix=prefix,
        kind=kind,
        interpreter=interpreter,
        python=python,
        site_packages=sites[0] if sites else None,
        other_sites=tuple(site for site in sites[1:] if site.is_dir()),
        platform=_detect_platform(interpreter) if interpreter else None,
        is_relocatable=read_venv_settings(prefix).get("relocatable", "").lower() == "true",
    )


def read_interpreter_environment(interpreter: Path) -> Environment | None:
    """The environment that running `interpreter` gives."""
    interpreter = Path(os.path.abspath(interpreter))  # noqa: PTH100 (a venv's is a link)
    if _detect_kind(_find_prefix(interpreter)) == "system":
        interpreter = _follow_links(interpreter)
    if not interpreter.name.lower().startswith(("python", "pypy")):
        return None
    return read_environment(_find_prefix(interpreter), interpreter)


def read_venv_settings(prefix: Path) -> dict[str, str]:
    """The keys of pyvenv.cfg; empty if there is none."""
    path = prefix / "pyvenv.cfg"
    lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _follow_links(path: Path) -> Path:
    """`Path.resolve` raises where python and python3 are links to each other."""
    return Path(os.path.realpath(path))


def _find_prefix(interpreter: Path) -> Path:
    folder = interpreter.parent
    return folder.parent if folder.name.lower() in ("bin", "scripts") else folder


def _detect_kind(prefix: Path) -> Kind:
    if (prefix / "conda-meta").is_dir():
        return "conda"
    return "venv" if (prefix / "pyvenv.cfg").is_file() else "system"


def _detect_python(prefix: Path, interpreter: Path) -> str | None:
    settings = read_venv_settings(prefix)
    signs = [
        (r"(\d)\.(\d+)", [settings.get("version", ""), settings.get("version_info", "")]),
        (r"python-(\d)\.(\d+)\.", _list_names(prefix, "conda-meta/python-[23].*.json")),
        (r"python(\d)\.(\d+)", [_follow_links(interpreter).name]),
        (r"python(\d)(\d+)t?\.dll", _list_names(prefix, "python3*.dll")),
        (r"python(\d)\.(\d+)", _list_names(prefix, "lib/python3.*")),
    ]
    for pattern, texts in signs:
        for text in texts:
            if found := re.match(pattern, text):
                return f"{found[1]}.{found[2]}"
    return None


def _list_names(prefix: Path, pattern: str) -> list[str]:
    return sorted(path.name for path in prefix.glob(pattern))


def _find_sites(prefix: Path, kind: Kind, interpreter: Path, python: str) -> list[Path]:
    if interpreter.suffix.lower() == ".exe":
        return [prefix / "Lib" / "site-packages"]
    threaded = f"python{python}t"
    free_threaded = (prefix / "lib" / threaded / "site-packages").is_dir()
    name = threaded if free_threaded and kind != "system" else f"python{python}"
    own = prefix / "lib" / name / "site-packages"
    if kind != "system":
        return [own]
    if (debian := prefix / "lib/python3/dist-packages").is_dir() and not own.is_dir():
        return [prefix / "local/lib" / name / "dist-packages", debian]
    if (fedora := prefix / "lib64" / name / "site-packages").is_dir() and prefix == Path("/usr"):
        local = [prefix / "local" / lib / name / "site-packages" for lib in ("lib", "lib64")]
        return [*local, fedora, own]
    return [own]


def _detect_platform(interpreter: Path) -> str | None:
    if interpreter.suffix.lower() == ".exe":
        return "win-64"
    head = read_or_empty(interpreter, 20)
    is_elf = head.startswith(b"\x7fELF")
    return _ELF_MACHINES.get(int.from_bytes(head[18:20], "little")) if is_elf else None


def make_target_of(env: Environment, machine: Target) -> Target:
    """The GPUs and the driver of `machine`, with the Python and the platform of `env`."""
    return replace(machine, python=env.python, platform=get_platform(env))


def get_platform(env: Environment) -> Platform:
    if env.platform and env.platform not in get_args(Platform):
        raise InputError(f"gpufix does not cover {env.platform}", where=str(env.prefix))
    return cast(Platform, env.platform or get_host_platform() or "linux-64")
