"""Finds the CUDA compilers of this machine, and their releases, without running them."""

import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from gpufix.system.textfiles import read_or_empty

_NAME = "nvcc.exe" if sys.platform == "win32" else "nvcc"
USUAL_HOME = Path("/usr/local/cuda")
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d+\.\d+)")
_WRAPPED = re.compile(rb"""\A#!.*?exec +["']?(/[^\s"']*/nvcc)\b""", re.DOTALL)


def find_nvcc(prefix: Path, environ: Mapping[str, str]) -> Path | None:
    """The one that torch.utils.cpp_extension picks, with the environment `prefix` active."""
    if home := environ.get("CUDA_HOME") or environ.get("CUDA_PATH"):
        places = [Path(home, "bin", _NAME)]
    else:
        places = _list_default_places(prefix, environ)
    return next(filter(Path.is_file, places), None)


def list_nvccs(prefix: Path, environ: Mapping[str, str]) -> list[Path]:
    """The nvcc that torch would pick, then those of the other installed toolkits."""
    others = sorted(USUAL_HOME.parent.glob(f"{USUAL_HOME.name}-*/bin/{_NAME}"), reverse=True)
    places = [find_nvcc(prefix, environ), *_list_default_places(prefix, environ), *others]
    return list(dict.fromkeys(_unwrap(place) for place in places if place and place.is_file()))


def read_nvcc_release(nvcc: Path) -> str | None:
    banner = _RELEASE.search(read_or_empty(_unwrap(nvcc)))
    return banner[1].decode() if banner else None


def _list_default_places(prefix: Path, environ: Mapping[str, str]) -> list[Path]:
    on_path = shutil.which(_NAME, path=environ.get("PATH", ""))
    return [prefix / "bin" / _NAME, Path(on_path or USUAL_HOME / "bin" / _NAME)]


def _unwrap(nvcc: Path) -> Path:
    """Distributions put a link or a script on PATH that leads to the toolkit's own."""
    wrapped = _WRAPPED.search(read_or_empty(nvcc, 4096))
    return (Path(wrapped[1].decode()) if wrapped else nvcc).resolve()
