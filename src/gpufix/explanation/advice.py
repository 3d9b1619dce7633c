"""Turns each suspected cause into a finding: its confidence, its evidence and the next step."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from gpufix.catalog import cuda
from gpufix.catalog.gpus import FOR_ITS_JETPACK, FROM_JETPACK, is_jetson
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.explanation.candidates import PROGRAM
from gpufix.explanation.facts import Facts
from gpufix.explanation.scores import LIKELY, Suspect
from gpufix.explanation.stacks import Situation
from gpufix.findings import Confidence, Finding, Severity
from gpufix.fit import describe_gpu
from gpufix.target import Platform
from gpufix.versions import parse_numbers

_PLACES = 3
_RIVAL = 0.3
"""The first cause is not certain if another has this share of its score."""
_FAINT = 0.1
"""If one cause is likely, another with less than this share of the total needs its own evidence."""
_UNSURE = ("wording", "secondary", "mention", "harmless")
_LIBRARY_FILE = r"\blib[\w-]{1,40}\.so(?:\.\d{1,3}){1,2}|\b[\w-]{1,40}\.dll"


class CommandContext(Struct, frozen=True):
    """The environment, flags and project files to put into a suggested command."""

    env: str
    flags: tuple[str, ...]
    files: tuple[Path, ...]


def make_findings(
    suspects: Sequence[Suspect], situation: Situation, place: CommandContext
) -> tuple[Finding, ...]:
    total = sum(suspect.score for suspect in suspects)
    settled = bool(suspects) and _is_settled(suspects, situation.facts)
    findings: list[Finding] = []
    for suspect in suspects[:1] if settled else _select_worth_telling(suspects, total):
        confidence: Confidence = "certain" if settled else _rate_confidence(suspect, total)
        cleared = () if findings else _list_ruled_out(suspect, situation)
        fix = _advise_next_step(suspect, situation, place)
        if load_explain_tables().causes[suspect.cause].cured_by == "program":
            in_doubt = confidence == "possible"
            fix += " If this is the cause, reinstalling" if in_doubt else " Reinstalling"
            fix += " will not help."
        fault = suspect.fault
        findings.append(
            Finding(
                cause=suspect.cause,
                severity=_rate_severity(suspect),
                confidence=confidence,
                summary=_summarise(suspect),
                evidence=(*_list_evidence(suspect), *cleared),
                fix=fix,
                packages=fault.finding.packages if fault else (),
                rule=fault.finding.rule if fault else None,
            )
        )
    return tuple(findings)


def _select_worth_telling(suspects: Sequence[Suspect], total: float) -> Sequence[Suspect]:
    if suspects and _rate_confidence(suspects[0], total) == "likely":
        suspects = [s for s in suspects if s.score >= _FAINT * total or _is_backed(s)]
    return suspects[:_PLACES]


def _is_backed(suspect: Suspect) -> bool:
    """Whether the stack has its fault, or it is the first cause of a message of its own."""
    kinds = (sign.symptom.kind for sign in suspect.signs if sign.first_cause == suspect.cause)
    return bool(suspect.likely_fault) or any(kind not in _UNSURE for kind in kinds)


def _rate_confidence(suspect: Suspect, total: float) -> Confidence:
    named = suspect.signs and suspect.signs[0].symptom.kind not in _UNSURE
    return "likely" if named and suspect.score > LIKELY * total else "possible"


def _is_settled(suspects: Sequence[Suspect], facts: Facts) -> bool:
    """Whether the first cause is certain: the message has no other, or every stack has it."""
    first, *others = suspects
    if not first.signs or any(other.score > _RIVAL * first.score for other in others):
        return False
    sign, fault = first.signs[0], first.fault
    if sign.symptom.kind == "decisive" and len(sign.meaning.causes) == 1:
        rivals = (other.signs[0].symptom.kind for other in others if other.signs)
        return not {"decisive", "specific"}.intersection(rivals)
    if not fault or fault.share < 1 or fault.finding.rule or fault.finding.severity != "error":
        return False
    listed = all(n in facts.packages and facts.packages[n].listed for n in fault.finding.packages)
    return listed and sign.meaning.causes[first.cause] >= 90 and len(facts.gpus) <= 1


def _rate_severity(suspect: Suspect) -> Severity:
    fault = suspect.likely_fault
    confirmed = suspect.signs and fault and fault.severity == "error"
    return "error" if confirmed or any(sign.is_fatal for sign in suspect.signs) else "warning"


def _summarise(suspect: Suspect) -> str:
    if fault := suspect.likely_fault:
        return _describe_fault(fault)
    return (suspect.meaning or load_explain_tables().causes[suspect.cause]).says


def _describe_fault(fault: Finding) -> str:
    says = fault.summary
    return says[0].upper() + says[1:] if PROGRAM in fault.packages else says


def _list_evidence(suspect: Suspect) -> Iterator[str]:
    lines = list(dict.fromkeys(sign.line for sign in suspect.signs))
    yield from (f"in the text: {line}" for line in lines[:2])
    if suspect.fault and suspect.likely_fault:
        yield from suspect.likely_fault.evidence[:3]
        if not suspect.fault.exact:
            yield "the text leaves the exact build or GPU open; this is one reading of it"
    elif suspect.fault:
        yield f"one of the builds that it can be: {_describe_fault(suspect.fault.finding)}"
    yield from suspect.clues


def _list_ruled_out(first: Suspect, situation: Situation) -> Iterator[str]:
    """Rules out common wrong guesses, such as "my GPU is too new" or "my CUDA toolkit is wrong"."""
    facts, stack = situation.facts, situation.stack
    if stack.serves_gpus and first.cause != "gpu-arch-unsupported":
        gpus = facts.possible_gpus
        known = (cuda.load_capabilities().get(gpu.compute_capability) for gpu in gpus)
        kinds = " and ".join(dict.fromkeys(kind.generation for kind in known if kind))
        names = " and ".join(build.name for build in stack.frameworks)
        yield f"{kinds} is supported: the GPU code of {names} runs on the {describe_gpu(gpus[0])}"
    if first.cause in ("gpu-arch-unsupported", "known-bad-build") and first.fault:
        for build in stack.frameworks:
            alone = build.source and build.cuda and not build.needs
            if alone and build.name in first.fault.finding.packages:
                toolkit = f" ({facts.toolkit})" if facts.toolkit else ""
                yield f"the system's CUDA toolkit{toolkit} plays no part: {build} has its own"


def _advise_next_step(suspect: Suspect, situation: Situation, place: CommandContext) -> str:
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
    if own and not other_builds_cure:
        return own
    step = f"{fault.fix if fault else general} {_describe_details(suspect, facts)}".strip()
    if place.env:
        where = ("--env", place.env, *place.flags)
        if other_builds_cure:
            return _format_command("apply", "--repair", *where)
        return f"{step} To check: {_format_command('doctor', *where)}"
    if other_builds_cure and (wanted := _list_resolve_arguments(facts, place)):
        if target := _list_target_flags(facts):
            return _format_command("resolve", *wanted, *target)
        command = _format_command("resolve", *wanted)
        return f"{step} To find builds that fit, run this on the machine that fails: {command}"
    return f"{step} To check, run this in the environment that fails: gpufix doctor"


def _is_on_jetson(facts: Facts) -> bool:
    gpus = facts.possible_gpus
    return all(map(is_jetson, gpus)) if gpus else facts.jetson


def _describe_details(suspect: Suspect, facts: Facts) -> str:
    """A detail for a general step, such as "This driver runs any build for CUDA 11.4 or older"."""
    fault = suspect.likely_fault
    if suspect.cause == "gpu-arch-unsupported" and not (fault and fault.rule):
        return _describe_cuda_for_gpu(facts)
    if suspect.cause == "driver-too-old" and not (fault or _is_on_jetson(facts)):
        return _describe_cuda_for_driver(facts)
    if suspect.cause == "missing-library":
        line = suspect.signs[0].line if suspect.signs else ""
        # The loader names the file that it was asked for, and then the one that is absent.
        names = reversed(re.findall(_LIBRARY_FILE, line))
        return next(filter(None, (_describe_providers(name, facts) for name in names)), "")
    return ""


def _describe_cuda_for_gpu(facts: Facts) -> str:
    gpus = {gpu.compute_capability: gpu for gpu in facts.possible_gpus}
    if len(gpus) != 1:
        return ""
    (gpu,) = gpus.values()
    known = cuda.load_capabilities().get(gpu.compute_capability)
    if not known or known.desktop_code:  # A Jetson needs builds of its own, whatever the CUDA.
        return ""
    first = cuda.load_generations()[known.generation].libraries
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


def _list_resolve_arguments(facts: Facts, place: CommandContext) -> list[str]:
    return [word for file in place.files for word in ("--for", str(file))] or [
        name + mention.specifier
        for name, mention in facts.packages.items()
        if name in packages() and not is_library(name)
    ]


def _list_target_flags(facts: Facts) -> list[str]:
    """The --gpu, --driver and further flags for the machine in the text; none if it is unclear."""
    if not facts.driver or not facts.gpus or any(len(readings) > 1 for readings in facts.gpus):
        return []
    capabilities = dict.fromkeys(gpu.compute_capability for gpu in facts.possible_gpus)
    flags = [word for capability in capabilities for word in ("--gpu", capability)]
    flags += ["--driver", facts.driver, "--platform", facts.likely_platform]
    return [*flags, "--python", facts.python] if facts.python else flags


def _format_command(*words: str) -> str:
    return shlex.join(["gpufix", *words])
