"""Says what to do about a suspected cause, as exactly as the facts allow."""

import re
import shlex
from pathlib import Path

from msgspec import Struct

from gpufix.catalog import cuda
from gpufix.catalog.jetson import FOR_ITS_JETPACK, FROM_JETPACK, is_jetson
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.symptoms import context
from gpufix.explanation.facts import Facts
from gpufix.explanation.scores import Suspect
from gpufix.explanation.situation import Situation
from gpufix.fit import gpu_label
from gpufix.target import Platform
from gpufix.versions import numbers

_LIBRARY_FILE = r"\blib[\w-]{1,40}\.so(?:\.\d{1,3}){1,2}|\b[\w-]{1,40}\.dll"


class Place(Struct, frozen=True):
    """What a suggested command works on."""

    env: str
    flags: tuple[str, ...]
    files: tuple[Path, ...]


def next_step(suspect: Suspect, situation: Situation, place: Place) -> str:
    """A command alone, or sentences that may end in a command."""
    advice, facts, fault = context().causes[suspect.cause], situation.facts, suspect.likely_fault
    own = suspect.meaning.step if suspect.meaning else ""
    general = next((case.step for case in advice.case if situation.meets(case)), advice.step)
    if _on_jetson(facts) and suspect.cause == "driver-too-old":
        own, general = "", f"{FOR_ITS_JETPACK}, or flash a newer JetPack."
    elif _on_jetson(facts) and suspect.cause == "driver-broken":
        own = f"{own or general} {FROM_JETPACK} Only flashing JetPack replaces it."
    if advice.cured_by == "program":
        return own or general
    other_builds_cure = advice.cured_by == "stack" and bool(fault and fault.packages)
    if own and not other_builds_cure:
        return own
    step = f"{fault.fix if fault else general} {_particulars(suspect, facts)}".strip()
    if place.env:
        where = ("--env", place.env, *place.flags)
        repair, doctor = _command("apply", "--repair", *where), _command("doctor", *where)
        return repair if other_builds_cure else f"{step} To check: {doctor}"
    if other_builds_cure and (wanted := _wanted(facts, place)):
        if target := _target_flags(facts):
            return _command("resolve", *wanted, *target)
        command = _command("resolve", *wanted)
        return f"{step} To find builds that fit, run this on the machine that fails: {command}"
    return f"{step} To check, run this in the environment that fails: gpufix doctor"


def _on_jetson(facts: Facts) -> bool:
    gpus = [gpu for readings in facts.gpus for gpu in readings]
    return all(map(is_jetson, gpus)) if gpus else facts.jetson


def _particulars(suspect: Suspect, facts: Facts) -> str:
    """The versions or packages that a general step comes to here, if they are known."""
    fault = suspect.likely_fault
    if suspect.cause == "gpu-arch-unsupported" and not (fault and fault.rule):
        return _cuda_for_gpu(facts)
    if suspect.cause == "driver-too-old" and not (fault or _on_jetson(facts)):
        return _cuda_for_driver(facts)
    if suspect.cause == "missing-library":
        lines = " ".join(sign.line for sign in suspect.signs[:1])
        # The loader names the file that it was asked for, and then the one that is absent.
        names = reversed(re.findall(_LIBRARY_FILE, lines))
        return next(filter(None, (_holders(name, facts) for name in names)), "")
    return ""


def _cuda_for_gpu(facts: Facts) -> str:
    gpus = {gpu.compute_capability: gpu for readings in facts.gpus for gpu in readings}
    if len(gpus) != 1:
        return ""
    (gpu,) = gpus.values()
    known = cuda.capabilities().get(gpu.compute_capability)
    if not known or known.desktop_code:  # A Jetson needs builds of its own, whatever the CUDA.
        return ""
    first = cuda.generations()[known.generation].libraries
    rest = f"to {known.last}, and some builds drop it sooner" if known.last else "or newer"
    return f"The {gpu_label(gpu)} needs CUDA {first} {rest}."


def _cuda_for_driver(facts: Facts) -> str:
    of_driver = facts.driver and cuda.driver_ceiling(facts.driver, facts.platform or "linux-64")
    ceiling = facts.driver_ceiling or of_driver
    return f"This driver runs any build for CUDA {ceiling} or older." if ceiling else ""


def _holders(library: str, facts: Facts) -> str:
    """The wheels that hold the file `library`, or else the conda packages."""
    catalog = Catalog()
    platform: Platform = "win-64" if library.endswith(".dll") else facts.platform or "linux-64"
    builds = [
        build
        for name in catalog.providers(library, platform)
        for build in catalog.builds(name, platform)
        if library in build.provides
    ]
    wheels = [build for build in builds if not build.conda]
    releases: dict[str, list[str]] = {}
    for build in sorted(wheels or builds, key=lambda build: (build.name, numbers(build.version))):
        releases.setdefault(build.name, []).append(".".join(build.version.split(".")[:2]))
    spans = (f"{name} {' to '.join(dict.fromkeys([r[0], r[-1]]))}" for name, r in releases.items())
    installer = "pip" if wheels else "conda"
    return f"{library} is in {installer}'s {', and in '.join(spans)}." if builds else ""


def _wanted(facts: Facts, place: Place) -> list[str]:
    return [word for file in place.files for word in ("--for", str(file))] or [
        name + mention.specifier
        for name, mention in facts.packages.items()
        if name in packages() and not is_library(name)
    ]


def _target_flags(facts: Facts) -> list[str]:
    """None at all unless the facts name the whole machine."""
    if not facts.driver or not facts.gpus or any(len(readings) > 1 for readings in facts.gpus):
        return []
    options = [("--gpu", cc) for cc in dict.fromkeys(g.compute_capability for (g,) in facts.gpus)]
    options += [("--driver", facts.driver), ("--platform", facts.platform or "linux-64")]
    options += [("--python", facts.python)] if facts.python else []
    return [word for option in options for word in option]


def _command(*words: str) -> str:
    return shlex.join(["gpufix", *words])
