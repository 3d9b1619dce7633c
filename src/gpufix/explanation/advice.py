"""Words each suspected cause as a finding, with its evidence and confidence."""

from collections.abc import Iterator, Sequence

from gpufix.catalog.cuda import capabilities
from gpufix.catalog.symptoms import context
from gpufix.explanation.facts import Facts
from gpufix.explanation.scores import LIKELY, Suspect
from gpufix.explanation.situation import Situation
from gpufix.explanation.steps import Place, next_step
from gpufix.findings import Confidence, Finding, Severity
from gpufix.fit import gpu_label

_PLACES = 3
_RIVAL = 0.3
"""A cause with this much of the first one's score leaves it in doubt."""
_FAINT = 0.1
"""Beside a likely cause, one with less of the whole score needs something that speaks for it."""
_UNSURE = ("wording", "secondary", "mention", "harmless")


def findings_for(
    suspects: Sequence[Suspect], situation: Situation, place: Place
) -> tuple[Finding, ...]:
    total = sum(suspect.score for suspect in suspects)
    settled = bool(suspects) and _settled(suspects, situation.facts)
    findings: list[Finding] = []
    for suspect in suspects[:1] if settled else _worth_telling(suspects, total):
        confidence: Confidence = "certain" if settled else _confidence(suspect, total)
        cleared = () if findings else _cleared(suspect, situation)
        fix = next_step(suspect, situation, place)
        if context().causes[suspect.cause].cured_by == "program":
            in_doubt = confidence == "possible"
            fix += " If this is the cause, reinstalling" if in_doubt else " Reinstalling"
            fix += " will not help."
        fault = suspect.fault
        findings.append(
            Finding(
                cause=suspect.cause,
                severity=_severity(suspect),
                confidence=confidence,
                summary=_summary(suspect),
                evidence=(*_evidence(suspect), *cleared),
                fix=fix,
                packages=fault.finding.packages if fault else (),
                rule=fault.finding.rule if fault else None,
            )
        )
    return tuple(findings)


def _worth_telling(suspects: Sequence[Suspect], total: float) -> Sequence[Suspect]:
    if suspects and _confidence(suspects[0], total) == "likely":
        suspects = [s for s in suspects if s.score >= _FAINT * total or _is_backed(s)]
    return suspects[:_PLACES]


def _is_backed(suspect: Suspect) -> bool:
    """Whether the stack has its fault, or it is the first cause of a message of its own."""
    kinds = (sign.symptom.kind for sign in suspect.signs if sign.first_cause == suspect.cause)
    return bool(suspect.likely_fault) or any(kind not in _UNSURE for kind in kinds)


def _confidence(suspect: Suspect, total: float) -> Confidence:
    named = suspect.signs and suspect.signs[0].symptom.kind not in _UNSURE
    return "likely" if named and suspect.score > LIKELY * total else "possible"


def _settled(suspects: Sequence[Suspect], facts: Facts) -> bool:
    """Whether the message has one cause, or names one that every possible stack has."""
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


def _severity(suspect: Suspect) -> Severity:
    fault = suspect.likely_fault
    confirmed = suspect.signs and fault and fault.severity == "error"
    return "error" if confirmed or any(sign.is_fatal for sign in suspect.signs) else "warning"


def _summary(suspect: Suspect) -> str:
    if fault := suspect.likely_fault:
        return _sentence(fault)
    return (suspect.meaning or context().causes[suspect.cause]).says


def _sentence(fault: Finding) -> str:
    # A build that only the text tells of has the version 0, and may be called "the program".
    says = fault.summary.replace(" 0 is ", " is ", 1)
    return says[0].upper() + says[1:] if says.startswith("the ") else says


def _evidence(suspect: Suspect) -> Iterator[str]:
    lines = list(dict.fromkeys(sign.line for sign in suspect.signs))
    yield from (f"in the text: {line}" for line in lines[:2])
    if suspect.fault and suspect.likely_fault:
        yield from suspect.likely_fault.evidence[:3]
        if not suspect.fault.exact:
            yield "the text leaves the exact build or GPU open; this is one reading of it"
    elif suspect.fault:
        yield f"one of the builds that it can be: {_sentence(suspect.fault.finding)}"
    yield from suspect.clues


def _cleared(first: Suspect, situation: Situation) -> Iterator[str]:
    """What people tend to suspect, where the facts rule it out."""
    facts, stack = situation.facts, situation.stack
    if stack.serves_gpus and first.cause != "gpu-arch-unsupported":
        gpus = [gpu for readings in facts.gpus for gpu in readings]
        known = (capabilities().get(gpu.compute_capability) for gpu in gpus)
        kinds = " and ".join(dict.fromkeys(kind.generation for kind in known if kind))
        names = " and ".join(build.name for build in stack.frameworks)
        yield f"{kinds} is supported: the GPU code of {names} runs on the {gpu_label(gpus[0])}"
    if first.cause in ("gpu-arch-unsupported", "known-bad-build") and first.fault:
        for build in stack.frameworks:
            alone = build.source and build.cuda and not build.needs
            if alone and build.name in first.fault.finding.packages:
                toolkit = f" ({facts.toolkit})" if facts.toolkit else ""
                yield f"the system's CUDA toolkit{toolkit} plays no part: {build} has its own"
