"""The next step for a suspected cause, with the versions and commands that the facts allow."""

import re

from gpufix.catalog import cuda
from gpufix.catalog.gpus import FOR_ITS_JETPACK, FROM_JETPACK, is_jetson
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.explanation.bounds import list_partners
from gpufix.explanation.clashes import Clash
from gpufix.explanation.commands import (
    CommandContext,
    advise_repair,
    format_command,
    list_resolve_arguments,
    list_target_flags,
)
from gpufix.explanation.facts import Facts
from gpufix.explanation.scores import Suspect
from gpufix.explanation.stacks import Situation
from gpufix.fit import OTHER_HOST, describe_gpu
from gpufix.target import Platform, Target
from gpufix.versions import parse_numbers, read_name

_LIBRARY_FILE = r"\blib[\w-]{1,40}\.so(?:\.\d{1,3}){1,2}|\b[\w-]{1,40}\.dll"


def advise_next_step(
    suspect: Suspect, situation: Situation, place: CommandContext, clash: Clash | None
) -> str:
    """What to do about `suspect`: a command, or sentences that may end in one."""
    advice = load_explain_tables().causes[suspect.cause]
    facts, fault = situation.facts, suspect.likely_fault
    own = suspect.meaning.step if suspect.meaning else ""
    general = next((case.step for case in advice.case if situation.meets(case)), advice.step)
    if _is_on_jetson(facts) and suspect.cause == "driver-too-old":
        own, general = "", f"{FOR_ITS_JETPACK}, or flash a newer JetPack."
    elif _is_on_jetson(facts) and suspect.cause == "driver-broken":
        own = f"{own or general} {FROM_JETPACK} Only flashing JetPack replaces it."
    if advice.cured_by == "program":
        return own or general
    other_builds_cure = advice.cured_by == "stack" and bool(fault and fault.packages)
    is_mismatch = suspect.cause == "package-mismatch"
    partners = _describe_partners(suspect, situation, clash) if is_mismatch else ""
    is_guess = suspect.fault and suspect.fault.is_guess
    if own and is_guess and suspect.meaning and len(suspect.meaning.causes) == 1:
        other_builds_cure, partners = False, ""  # The message says more than a guessed build.
    if own and not other_builds_cure:
        step = add_other_cures(f"{own} {partners}".strip(), suspect, suspect.signs[0].line)
    else:
        general = _advise_open_rule(suspect, situation) or general
        details = partners or _describe_details(suspect, facts)
        step = f"{fault.fix if fault else general} {details}".strip()
    is_curable = is_mismatch or (suspect.cause == "missing-library" and not own)
    if is_curable and clash and clash.on_import:
        return f"{step if step.endswith('.') else f'{step}.'} {advise_repair(place, clash)}"
    if own and not other_builds_cure:
        return step
    if place.env:
        where = ("--env", place.env, *place.flags)
        if other_builds_cure:
            return format_command("apply", "--repair", *where)
        return f"{step} To check: {format_command('doctor', *where)}"
    if other_builds_cure and is_mismatch:
        return f"{step} {advise_repair(place)}"
    if other_builds_cure and (wanted := list_resolve_arguments(facts, place)):
        if target := list_target_flags(facts):
            return format_command("resolve", *wanted, *target)
        command = format_command("resolve", *wanted)
        return f"{step} To find builds that fit, run this on the machine that fails: {command}"
    if advice.cured_by == "stack":
        return f"{step} {advise_repair(place)}"
    return f"{step} To check, run this in the environment that fails: gpufix doctor"


def add_other_cures(step: str, suspect: Suspect, line: str) -> str:
    """`step` is for the error in `line`. A text can have more errors of the same cause."""
    for sign in suspect.signs:
        is_other = not (sign.line in line or line in sign.line) or sign.line.count("Error: ") > 1
        names = [read_name(cure) for cure in sign.symptom.cures]
        if is_other and names and not any(name in step.lower() for name in names):
            step += f" The text has another error. {sign.symptom.says} {sign.symptom.step}"
    return step


def _advise_open_rule(suspect: Suspect, situation: Situation) -> str:
    for rule in situation.stack.open_rules:
        if rule.cause == suspect.cause:
            name = rule.build.packages[0]
            which = f"A build of {name}{rule.build.versions} {rule.summary}"
            return f"{which} `pip show {name}` decides. If that is yours: {rule.fix}"
    return ""


def _describe_partners(suspect: Suspect, situation: Situation, clash: Clash | None) -> str:
    """Such as "torchvision 0.19.0 has a build for torch 2.4.0"."""
    facts, fault = situation.facts, suspect.likely_fault
    said = " ".join(sign.line for sign in suspect.signs[:1]).lower().replace("_", "-")
    named = [name for name in (*facts.packages, *packages()) if name in said]
    blamed = [
        *(fault.packages[:1] if fault else ()),
        *named,
        *(clash.failure.packages[:1] if clash else ()),
    ]
    if fault and fault.rule not in (None, OTHER_HOST):
        return ""
    target = Target(gpus=(), driver=None, platform=facts.likely_platform)
    unlisted = [name for name in facts.packages if name not in packages()]
    for name in dict.fromkeys([*blamed, *([] if clash or named else unlisted)]):
        if name in packages() and not packages()[name].extends:
            continue
        if found := list_partners(name, situation.stack.frameworks, target):
            host, releases = found
            span = " to ".join(dict.fromkeys([releases[0], releases[-1]]))
            return f"{name} {span} has a build for {host.name} {host.version}."
    return ""


def _is_on_jetson(facts: Facts) -> bool:
    gpus = facts.possible_gpus
    return all(map(is_jetson, gpus)) if gpus else facts.jetson


def _describe_details(suspect: Suspect, facts: Facts) -> str:
    """A detail for a general step, such as "This driver runs any build for CUDA 11.4 or older"."""
    fault = suspect.likely_fault
    if suspect.cause == "gpu-arch-unsupported" and not (fault and fault.rule):
        return _describe_cuda_for_gpu(facts, any(sign.symptom.compiles for sign in suspect.signs))
    if suspect.cause == "driver-too-old" and not (fault or _is_on_jetson(facts)):
        return _describe_cuda_for_driver(facts)
    if suspect.cause == "missing-library":
        line = suspect.signs[0].line if suspect.signs else ""
        # The loader names the file that it was asked for, and then the one that is absent.
        names = reversed(re.findall(_LIBRARY_FILE, line))
        return next(filter(None, (_describe_providers(name, facts) for name in names)), "")
    return ""


def _describe_cuda_for_gpu(facts: Facts, compiles: bool) -> str:
    gpus = {gpu.compute_capability: gpu for gpu in facts.possible_gpus}
    if len(gpus) != 1:
        return ""
    (gpu,) = gpus.values()
    known = cuda.load_capabilities().get(gpu.compute_capability)
    if not known or known.desktop_code:  # A Jetson needs builds of its own, whatever the CUDA.
        return ""
    first = known.first if compiles else cuda.load_generations()[known.generation].libraries
    rest = f"to {known.last}, and some builds drop it sooner" if known.last else "or newer"
    return f"The {describe_gpu(gpu)} needs CUDA {first} {rest}."


def _describe_cuda_for_driver(facts: Facts) -> str:
    of_driver = facts.driver and cuda.find_driver_ceiling(facts.driver, facts.likely_platform)
    ceiling = facts.driver_ceiling or of_driver
    return f"This driver runs any build for CUDA {ceiling} or older." if ceiling else ""


def _describe_providers(library: str, facts: Facts) -> str:
    """The wheels that hold the file `library`, or else the conda packages."""
    catalog = Catalog()
    platform: Platform = "win-64" if library.endswith(".dll") else facts.likely_platform
    builds = [
        build
        for name in catalog.list_providers(library, platform)
        for build in catalog.builds(name, platform)
        if library in build.provides
    ]
    wheels = [build for build in builds if not build.conda]
    releases: dict[str, list[str]] = {}
    for build in sorted(wheels or builds, key=lambda b: (b.name, parse_numbers(b.version))):
        releases.setdefault(build.name, []).append(".".join(build.version.split(".")[:2]))
    spans = (f"{name} {' to '.join(dict.fromkeys([r[0], r[-1]]))}" for name, r in releases.items())
    installer = "pip" if wheels else "conda"
    return f"{library} is in {installer}'s {', and in '.join(spans)}." if builds else ""
