"""Toolkits, drivers and GPU generations, from `knowledge/cuda.toml`."""

from collections.abc import Iterable
from functools import cache
from typing import Literal

from gpufix.catalog.files import Record, read
from gpufix.target import Platform
from gpufix.versions import admits, numbers

Reach = Literal["native", "ptx"]


class Drivers(Record, frozen=True, kw_only=True):
    linux: str
    windows: str

    def on(self, platform: Platform) -> str:
        return self.windows if platform == "win-64" else self.linux


class Generation(Record, frozen=True, kw_only=True):
    libraries: str
    last_driver: str = ""


class Capability(Record, frozen=True, kw_only=True):
    generation: str
    first: str
    last: str = ""
    desktop_code: str = ""


class _Cudnn(Record, frozen=True, kw_only=True):
    versions: str
    capabilities: str


class _Tables(Record, frozen=True, kw_only=True):
    cite: dict[str, str]
    toolkits: dict[str, Drivers]
    majors: dict[str, Drivers]
    generations: dict[str, Generation]
    capabilities: dict[str, Capability]
    cudnn: tuple[_Cudnn, ...]


@cache
def _tables() -> _Tables:
    return read("cuda.toml", _Tables)


def capabilities() -> dict[str, Capability]:
    return _tables().capabilities


def generations() -> dict[str, Generation]:
    return _tables().generations


def toolkits() -> dict[str, Drivers]:
    """Each toolkit, oldest first, with the driver that it was released with."""
    return _tables().toolkits


def at_least(driver: str, floor: str) -> bool:
    """Whether `driver` is `floor` or newer. A bare "550" counts as that branch's last release."""
    have = numbers(driver)
    return have >= numbers(floor)[: len(have)]


def driver_ceiling(driver: str, platform: Platform) -> str | None:
    """The newest CUDA that `driver` announces, as nvidia-smi prints it."""
    newest_first = reversed(toolkits().items())
    return next((cuda for cuda, own in newest_first if at_least(driver, own.on(platform))), None)


@cache
def least_driver(cuda: str, platform: Platform, *, ptx: bool = False) -> str | None:
    """The oldest driver that runs a build for `cuda`, or None if that is not known.

    A driver cannot compile the PTX of a newer toolkit, so PTX forgoes minor-version compatibility.
    """
    major = cuda.partition(".")[0]
    own = toolkits().get(cuda)
    if cuda == major and (ptx or major not in _tables().majors):
        # The minor matters and is not known: only the last one of the major is safe.
        own = next((d for c, d in reversed(toolkits().items()) if c.startswith(f"{major}.")), None)
    floors = [own] if ptx else [own, _tables().majors.get(major)]
    return min((floor.on(platform) for floor in floors if floor), key=numbers, default=None)


@cache
def line(cuda: str) -> str:
    """The group of toolkits whose libraries are interchangeable: "12" for 12.4, "10.1" for 10.1."""
    major = cuda.partition(".")[0]
    return major if major in _tables().majors else cuda


def cudnn_serves(cudnn: str, capability: str) -> bool:
    """Whether NVIDIA supports this compute capability in `cudnn`, which names at least a minor."""
    rows = (row for row in _tables().cudnn if admits(row.versions, cudnn))
    return all(admits(row.capabilities, capability) for row in rows)


@cache
def reach(archs: tuple[str, ...], capability: str, cuda: str | None = None) -> Reach | None:
    """How code for `archs`, built with `cuda`, runs on a GPU; None if it does not."""
    gpu = numbers(capability)
    known = capabilities().get(capability)
    since = known.desktop_code if known else ""
    exact = since == "never" or (bool(since) and numbers(cuda or "0") < numbers(since or "0"))
    found: Reach | None = None
    for arch in archs:
        ptx, built, suffix = _parsed(arch)
        if suffix == "a" or (exact and not ptx):
            runs = built == gpu
        else:
            runs = built <= gpu and (built[0] == gpu[0] or (ptx and not suffix))
        if runs and not ptx:
            return "native"
        if runs:
            found = "ptx"
    return found


def describe_archs(archs: Iterable[str]) -> str:
    """Such as "sm_70, sm_75 and PTX 75"."""
    ordered = sorted(archs, key=_parsed)
    names = [arch.replace("compute_", "PTX ") for arch in ordered] or ["none"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@cache
def _parsed(arch: str) -> tuple[bool, tuple[int, int], str]:
    """Whether it is PTX, the capability, and the suffix: "sm_90a" is (False, (9, 0), "a")."""
    kind, _, rest = arch.partition("_")
    digits = rest.rstrip("af")
    return kind == "compute", divmod(int(digits), 10), rest[len(digits) :]
